"""What a scheduler keeps over a reload besides its sources' own state: periods, pauses and `scale`."""

from __future__ import annotations

from runner.execution.environment import Environment
from runner.runtime.handover import Handover
from runner.runtime.lifecycle import Lifecycle, Phase
from runner.runtime.overlap import Guards
from runner.runtime.pauses import Change, Pauses


class Inheritance:
    """Both ends: the old process passes these on, and the new one takes them. On the scheduler's thread."""

    def __init__(
        self,
        env: Environment,
        lifecycle: Lifecycle,
        pauses: Pauses,
        guards: Guards,
        handover: Handover,
        started_at: float,
    ) -> None:
        self._env, self._lifecycle, self._pauses, self._guards = env, lifecycle, pauses, guards
        self.handover, self._started_at = handover, started_at
        self._configured_workers = env.executors.workers.size
        #: Pauses and resumes for the next process, and how many of the last one's have been applied here.
        self._pause_log: list[Change] = []
        self._pauses_taken = 0

    def take_all(self) -> None:
        """Call it just before the sources start."""
        periods = self.handover.take("periods") or {}
        for handler, guard in self._guards.items():
            if handler.name in periods and guard.period.read()[0] == self._started_at:
                guard.period.restore(*periods[handler.name])
        if workers := self.handover.take("workers"):
            self._env.executors.scale(workers)
        own = self._pauses.as_changes()
        self.take_pauses()
        for names, paused in own:  # what this process's set-up has chosen comes on top
            self._pauses.change(names, paused)

    def take_pauses(self) -> None:
        changes = (self.handover.take("pauses") or [])[self._pauses_taken :]
        self._pauses_taken += len(changes)
        for names, paused in changes:
            self._pauses.change(names, paused)

    def pass_on_all(self) -> None:
        """Call it once the sources have stopped. The next process then starts its own."""
        if self._lifecycle.has_started:
            # With `partial`, this process's last call covers the rest of the period.
            guards = (
                each for each in self._guards.values() if "partial" not in each.handler.signature.supplied
            )
            self.handover.pass_on("periods", {each.handler.name: each.period.read() for each in guards})
            workers = self._env.executors.workers.size
            self.handover.pass_on("workers", None if workers == self._configured_workers else workers)
            self.pass_on_pauses(self._pauses.as_changes())
        self.handover.retire()

    def pass_on_pauses(self, changes: list[Change]) -> None:
        self._pause_log += changes
        if not self._lifecycle.has_reached(Phase.STOPPING):
            self.handover.pass_on("pauses", self._pause_log)
