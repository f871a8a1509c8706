"""A chain that a source has fired."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from runner.daemon.sourced import SourcedChain
from runner.execution import tracebacks
from runner.execution.run import Run
from runner.execution.state import HandlerState
from runner.stores.records import RunRecord, RunState

if TYPE_CHECKING:
    from runner.daemon.daemon import Daemon


class Firing(SourcedChain):
    """Its plain steps take turns in the lane. `done` hears when the last step is over."""

    #: Whether the first step raised `Stop`.
    was_stopped = False
    #: Whether any step failed, or was dropped at shutdown.
    failed = False
    begun = False
    #: Whether a run of it that has not begun must run all the same.
    precious = False
    #: Whether the store has given it a slot, which no caller would get again.
    _is_claimed = False
    _open = 0
    _head: Run | None = None

    def __init__(
        self, daemon: Daemon, origin: HandlerState, source: str, done: Callable[[Any], object]
    ) -> None:
        self.engine = daemon.engine
        self.daemon = daemon
        self.origin = origin
        self.source = source
        self._done = done

    def get_ready(self) -> Firing:
        """Build the first run now, for a `fire` that must be quick."""
        run = self._head = Run(self.origin, self.daemon.arguments, self)
        # Set now, since CPython gives an object a dictionary of its own when new attributes come late.
        self.since = self.partial = self.zone = self.scheduled_at = self.result = None
        self.begun, self._open, run.attempt = False, 0, 0
        run.variables = run.context = run.life = run.future = run.parent = run.waiting = run.lingering = None
        self.aborted = False
        return self

    def fire(self, arguments: Mapping[str, Any], recorded_as: str | None = None, attempts: int = 0) -> None:
        """Start the chain. `recorded_as` is the id under which the store already has its first run."""
        if (run := self._head) is None:
            run = Run(self.origin, arguments, self)
        else:
            run.arguments, self._head = arguments, None
        if attempts:
            run.attempt = attempts
        if recorded_as is not None:
            run.id, self._is_claimed = recorded_as, True
        elif self.daemon.history is not None:
            self.record(run, "running")
        self.launch(run)

    def start(self, run: Run) -> None:
        if self.daemon.history is not None:
            self.record(run, "running")
        self.launch(run)

    def launch(self, run: Run) -> None:
        daemon = self.daemon
        self._open += 1
        daemon.runs.add(run)
        if run.state.marks.thread:
            run.variables = daemon.variables.copy() if run.parent is None else copy_context()
            self.engine.background.add(run)
            self.engine.threads.submit(run, run.state.marks.priority)
        else:
            run.variables = daemon.lane.variables
            daemon.lane.put(run.handler, run)

    def drop_at_stop(self, run: Run) -> bool:
        """Drop a run whose turn has come after a stop, unless it is owed; say whether it was dropped."""
        if self.begun or self.precious or self._is_claimed or run.life is not None or self.daemon.retiring:
            return False
        self.dropped(run)
        self.released(run)
        return True

    def place(self, run: Run) -> None:
        if run.state.marks.thread:
            super().place(run)
        else:
            self.daemon.lane.put(run.handler, run)

    def follow(self, run: Run, result: Any) -> None:
        for follower in self.followers(run, result):
            self.start(follower)

    def expendable(self, run: Run) -> bool:
        return run.parent is None and not self.precious

    def began(self, run: Run) -> None:
        self.begun = True

    def stopped(self, run: Run) -> None:
        if run.parent is None:
            self.was_stopped = True

    def fail(self, run: Run, error: BaseException) -> None:
        self.failed = True
        if self.daemon.history is not None:
            self.record(run, "failed", tracebacks.full_text(error))
        self.report(run, error)

    def report(self, run: Run, error: BaseException) -> None:
        self.daemon.failed(run, error, self.origin.handler, in_lane=not run.state.marks.thread)

    def dropped(self, run: Run) -> None:
        self.failed = True
        run.state.skipped += 1
        if self.daemon.history is not None:
            self.record(run, "skipped", "At shutdown it was still waiting for its turn or its @limit.")

    def released(self, run: Run) -> None:
        left = self._open = self._open - 1
        try:
            if not left:
                self._done(self)
        except Exception as error:
            self.daemon.crash(error)
        self.daemon.forget(run)

    def record(self, run: Run, state: RunState, error: str | None = None) -> None:
        engine, history = self.engine, self.daemon.history
        assert history is not None
        now = engine.clock.now()
        began = engine.running.get(run)
        history.record(
            RunRecord(
                run.id,
                run.handler.name,
                self.origin.handler.name,
                self.source if run.parent is None else "chain",
                state,
                now if began is None else now - (engine.monotonic() - began),
                self.scheduled_at,
                None if state == "running" else now,
                run.attempt + (state == "running"),
                error,
                run.parent,
            )
        )
