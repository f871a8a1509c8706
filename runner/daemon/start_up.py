"""From the first `@first_run` handler until the sources fire."""

from __future__ import annotations

from collections import deque

from runner.daemon.daemon import Daemon
from runner.daemon.firing import Firing
from runner.daemon.overlap import Occasion
from runner.execution.waiting import Latch
from runner.handler import Handler


class StartUp:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        handlers = daemon.handlers if daemon.kind == "daemon" else ()
        self._first_runs = deque(handler for handler in handlers if handler.marks.first_run)
        self._latest: Handler | None = None
        #: Opens when the sources have started.
        self.done = Latch()

    def step(self) -> None:
        """Go on, on the lane's thread, as far as is possible without waiting."""
        daemon = self._daemon
        while not self.done.is_open and not daemon.stopping and daemon.interruption is None:
            if daemon.lane:
                daemon.lane.take_round()
                continue
            if self._is_setting_up():
                return
            daemon.variables = daemon.lane.variables.copy()
            if self._first_runs:
                handler = self._latest = self._first_runs.popleft()
                with daemon.lock:
                    daemon.turnstiles[handler].request(
                        Occasion("first_run", daemon.engine.clock.now(), "allow")
                    )
            else:
                self._take_over()
                self._start_sources()

    def _is_setting_up(self) -> bool:
        """Whether a plain step of the latest waits for a retry. One with sources is no mere set-up."""
        handler = self._latest
        if handler is None or handler.thread or handler.marks.sources:
            return False
        return any(
            isinstance(run.chain, Firing)
            and run.chain.origin.handler is handler
            and not run.state.marks.thread
            for run in self._daemon.runs.copy()
        )

    def _take_over(self) -> None:
        daemon = self._daemon
        for previous in daemon.predecessors():
            previous.on_retire()
            if previous.started.is_open:
                with previous.lock:
                    old = {handler.name: turnstile for handler, turnstile in previous.turnstiles.items()}
                for handler, turnstile in list(daemon.turnstiles.items()):
                    if handler.name in old:
                        turnstile.carry_on_from(old[handler.name])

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
