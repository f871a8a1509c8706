"""What an error means for a daemon: a report, the end of a handler's sources, or the end of all."""

from __future__ import annotations

import threading
from functools import partial
from typing import TYPE_CHECKING

from runner.daemon.firing import Firing
from runner.declaring.handler import Handler
from runner.execution import tracebacks
from runner.execution.run import Chain, Run

if TYPE_CHECKING:
    from runner.daemon.daemon import Daemon


class Failures:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._errors = daemon.engine.errors

    def failed(
        self, run: Run, error: BaseException, origin: Handler, in_lane: bool, keep: bool = True
    ) -> None:
        """Report a sourced run's error, and act on what it means for its sources and for the daemon."""
        state = run.state
        on_main_thread = threading.current_thread() is threading.main_thread()
        if isinstance(error, KeyboardInterrupt | SystemExit) and on_main_thread:
            self._daemon.interruption = error  # a signal or `sys.exit`, which must end the program
            return
        state.streak += 1
        policy = state.marks.max_failures
        is_tolerated = policy is not None or origin.marks.max_failures is not None
        if in_lane and not is_tolerated and not self._errors.has_callbacks:
            self.crash(error, run)
            return
        is_last = policy is not None and state.streak >= policy.failures and not state.gave_up
        if is_last and policy is not None and not policy.stop:  # first, so that a callback can `resume`
            self._give_up(run, origin)
        self._errors.report(error, run, keep and not is_tolerated, self._record_alert)
        if is_last and policy is not None and policy.stop:
            self.crash(error)

    def report(
        self, handler: Handler, error: BaseException, keep: bool = False, scheduled_at: float | None = None
    ) -> None:
        """Report an error that belongs to no run, on a thread where a slow callback delays nothing."""
        daemon = self._daemon
        chain = Chain(daemon.engine)
        chain.scheduled_at = chain.since = scheduled_at
        run = Run(daemon.engine.states[handler], {}, chain)
        tracebacks.trim(error)
        run.state.last_error = tracebacks.summary(error)
        daemon.runs.add(run)
        task = partial(daemon.variables.copy().run, self._deliver, run, error, keep)
        in_lane = daemon.manual and not daemon.drained
        daemon.lane.put(handler, task) if in_lane else daemon.engine.threads.submit(task)

    def crash(self, error: BaseException, unreported: Run | None = None) -> None:
        """Stop, and have `run()` raise the error."""
        daemon = self._daemon
        with daemon.lock:
            is_first = daemon.failure is None
            daemon.failure = error if is_first else daemon.failure
        if not is_first and unreported is not None:
            self._errors.log_failure(unreported, error)
        elif not is_first and error is not daemon.failure:
            daemon.log.error("Another error came while stopping", exc_info=error)
        daemon.on_stop()

    def _give_up(self, run: Run, origin: Handler) -> None:
        daemon, state = self._daemon, run.state
        reason = f"{state.handler.name} failed {state.streak} times in a row"
        for handler in {state.handler, origin}:
            daemon.holds.given_up.add(handler.name)
            daemon.engine.states[handler].gave_up = True
        daemon.holds.blamed[origin.name] = state.handler.name
        daemon.log.error("%s, so the sources of %s have ended until it is resumed", reason, origin.name)
        daemon.refresh()

    def _record_alert(self, run: Run, error: BaseException | None) -> None:
        """An alert cannot tell of its own failure, so history must."""
        if self._daemon.history is not None:
            text = None if error is None else tracebacks.full_text(error)
            firing = Firing(self._daemon, run.state, "failure", lambda firing: None)
            firing.record(run, "succeeded" if error is None else "failed", text)

    def _deliver(self, run: Run, error: BaseException, keep: bool) -> None:
        try:
            self._errors.report(error, run, keep, self._record_alert)
        finally:
            self._daemon.forget(run)
