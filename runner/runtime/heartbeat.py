"""A process's account of itself, in the forms of `messages`."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable

from runner.declaring.handler import Handler
from runner.execution.run import Run
from runner.runtime.core import SchedulerCore
from runner.runtime.lifecycle import Phase
from runner.runtime.messages import Heartbeat, Profile, Running
from runner.runtime.services import Services
from runner.runtime.stalls import Stalls
from runner.version import __version__


class SelfReport:
    """Called on membership's thread. It reads only what the other parts publish."""

    def __init__(
        self,
        core: SchedulerCore,
        services: Services,
        stalls: Stalls,
        kind: str,
        queues: frozenset[str] | None,
        replica_id: str | None,
    ) -> None:
        self._core, self._services, self._stalls = core, services, stalls
        self._names = [handler.name for handler in core.env.registry.handlers]
        self._profile = Profile(
            kind=kind,
            host=socket.gethostname(),
            pid=os.getpid(),
            version=__version__,
            started_at=core.started_at,
            handlers=self._names,
            queues=None if queues is None else sorted(queues),
            replica_id=replica_id,
        )
        self.broken_sources: Callable[[], dict[str, str]] = dict
        #: Why the last attempt to replace this process failed.
        self.reload_error: str | None = None
        #: Problems that last as long as the process.
        self.lasting_problems: list[str] = []

    def profile(self) -> Profile:
        return self._profile

    def heartbeat(self) -> Heartbeat:
        core = self._core
        return Heartbeat(
            workers=core.env.executors.workers.size,
            stopping=core.lifecycle.is_ending,
            timer_late=core.timer.service.lateness,
            running=self._oldest_runs(),
            paused=core.pauses.paused_among(self._names),
            given_up=sorted(core.pauses.given_up),
            broken=self.broken_sources(),
            reload_error=None if core.lifecycle.has_reached(Phase.RETIRING) else self.reload_error,
            problems=self._problems(),
            stuck_jobs=self._stalls.stuck_jobs,
        )

    def _problems(self) -> list[str]:
        lifecycle = self._core.lifecycle
        if lifecycle.is_broken:
            return [f"The {self._profile['kind']} {self._profile['pid']} has failed, and is stopping."]
        lasting = [] if lifecycle.is_ending else self.lasting_problems
        return [*self._services.problems(), *self._stalls.problems, *lasting]

    def _oldest_runs(self) -> list[Running]:
        """One for each handler: one that is past its timeout, or else its oldest."""
        env = self._core.env
        now = env.monotonic()
        oldest: dict[Handler, tuple[tuple[bool, float], Run]] = {}
        for run in env.running.copy():
            rank = run.lingering is not None and not run.lingering.is_open, now - (run.began or now)
            if run.handler not in oldest or rank > oldest[run.handler][0]:
                oldest[run.handler] = rank, run
        return [
            Running(handler=handler.name, run_id=run.id, job_id=run.request.job_id, age=age, overdue=overdue)
            for handler, ((overdue, age), run) in oldest.items()
        ]
