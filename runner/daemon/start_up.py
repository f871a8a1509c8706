"""From the first `@first_run` handler until the sources fire."""

from __future__ import annotations

from collections import deque

from runner.daemon import hand_over
from runner.daemon.daemon import Daemon
from runner.daemon.firing import Firing
from runner.daemon.overlap import Occasion
from runner.declaring.handler import Handler
from runner.errors import RunnerError
from runner.execution.waiting import Latch


class StartUp:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        handlers = daemon.handlers if daemon.kind == "daemon" else ()
        self._first_runs = deque(handler for handler in handlers if handler.marks.first_run)
        #: The latest of them, if start-up waits for it. One with sources is no mere set-up.
        self._set_up: Handler | None = None
        self._has_begun = False
        #: Opens when the sources have started.
        self.done = Latch()

    def step(self) -> None:
        """Go on, on the lane's thread, as far as is possible without waiting."""
        daemon = self._daemon
        if not self._has_begun:
            self._has_begun = True
            hand_over.join_lineage(daemon)
        while not self.done.is_open and not daemon.stopping and daemon.interruption is None:
            if daemon.lane:
                daemon.lane.take_round()
                continue
            if self._is_setting_up() or self._refuse_failed_set_up():
                return
            daemon.variables = daemon.lane.variables.copy()
            if self._first_runs:
                handler = self._first_runs.popleft()
                self._set_up = None if handler.thread or handler.marks.sources else handler
                with daemon.lock:
                    daemon.turnstiles[handler].request(
                        Occasion("first_run", daemon.engine.clock.now(), "allow")
                    )
            else:
                hand_over.take_over(daemon)
                self._start_sources()

    def is_on_trial(self, name: str) -> bool:
        """Whether a failure of this handler now would end this daemon, and leave its predecessor firing."""
        return any(step.name == name for step in self._steps_on_trial())

    def _is_setting_up(self) -> bool:
        """Whether a plain step of the set-up waits for a retry."""
        handler = self._set_up
        return handler is not None and any(
            isinstance(run.chain, Firing)
            and run.chain.origin.handler is handler
            and not run.state.marks.thread
            for run in self._daemon.runs.copy()
        )

    def _refuse_failed_set_up(self) -> bool:
        for step in self._steps_on_trial():
            if (state := self._daemon.engine.states[step]).streak:
                self._daemon.crash(RunnerError(f"{step.name} failed at start-up: {state.last_error}"))
                return True
        return False

    def _steps_on_trial(self) -> list[Handler]:
        daemon, handler = self._daemon, self._set_up
        if handler is None or not any(each.firing for each in daemon.predecessors()):
            return []
        return [step for step in daemon.engine.registry.reachable([handler]) if not step.thread]

    def _start_sources(self) -> None:
        daemon = self._daemon
        daemon.firing = True
        if daemon.stopping:  # looked at second, since a signal can come between any two lines
            daemon.firing = False
            return
        for source in daemon.sources:
            source.start()
        daemon.predecessor = None
        daemon.refresh()
        daemon.started.open()
        self.done.open()
        daemon.changes.notify()
