"""What an error means for a scheduler: a report, the end of a handler's sources, or the end of all."""

from __future__ import annotations

import threading

from runner.declaring.handler import Handler
from runner.execution.environment import Environment
from runner.execution.reporting import Alerted, Errors
from runner.execution.run import Run
from runner.runtime.lifecycle import Lifecycle
from runner.runtime.pauses import Pauses


class Failures:
    """Called on the threads where runs end."""

    def __init__(self, env: Environment, errors: Errors, lifecycle: Lifecycle, pauses: Pauses) -> None:
        self._env, self._errors, self._lifecycle, self._pauses = env, errors, lifecycle, pauses
        self._lock = threading.Lock()
        #: Failed runs in a row, for the handlers whose last run failed.
        self.streaks: dict[Handler, int] = {}
        self._gave_up: set[Handler] = set()
        #: Whether somebody is waiting in `run()`, to be given a plain handler's error that no callback takes.
        self.are_raised = False

    def succeeded(self, handler: Handler) -> None:
        self.streaks.pop(handler, None)

    def failed(
        self, run: Run, error: BaseException, origin: Handler, in_turn: bool, keep: bool, alerted: Alerted
    ) -> None:
        """Report a run's error, and act on what it means for its sources and for the scheduler."""
        on_main_thread = threading.current_thread() is threading.main_thread()
        if isinstance(error, KeyboardInterrupt | SystemExit) and on_main_thread:
            self._lifecycle.interrupt(error)  # a signal or `sys.exit`, which must end the program
            return
        policy = run.state.marks.max_failures
        streak, is_last = self._count(run.handler, origin)
        is_tolerated = policy is not None or origin.marks.max_failures is not None
        if in_turn and self.are_raised and not is_tolerated and not self._errors.has_callbacks:
            if not self._lifecycle.fail(error):
                self._errors.log(run, error)
            return
        stops = is_last and policy is not None and policy.stop
        if is_last and not stops:
            message = "%s failed %d times in a row, so the sources of %s have ended until it is resumed"
            self._env.log.error(message, run.handler.name, streak, origin.name)
        self._errors.report(error, run, keep and not is_tolerated, alerted)
        if stops:  # after the report, since a stop would cancel its `@on_failure` handlers
            self._lifecycle.fail(error)
            self._pauses.revive([origin.name])  # a later start needs no `resume`

    def forgive_resumed(self) -> None:
        """A handler that has been resumed counts afresh."""
        with self._lock:
            for handler in [each for each in self._gave_up if each.name not in self._pauses.given_up]:
                self._gave_up.remove(handler)
                self.streaks.pop(handler, None)

    def _count(self, handler: Handler, origin: Handler) -> tuple[int, bool]:
        """Its streak, and whether that has just reached its `@max_failures` and ended `origin`'s sources."""
        policy = handler.marks.max_failures
        with self._lock:
            streak = self.streaks[handler] = self.streaks.get(handler, 0) + 1
            is_last = policy is not None and streak >= policy.failures and handler not in self._gave_up
            if is_last:  # under the lock, or a thread that failed after this one could take more work
                self._gave_up.add(handler)
                self._pauses.give_up(origin.name, handler.name)
            return streak, is_last
