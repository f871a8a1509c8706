"""How far a scheduler has got, and why it stops. Any thread may read it, or ask for a stop."""

from __future__ import annotations

from enum import IntEnum

from runner.execution.environment import Environment
from runner.execution.waiting import Changes


class Phase(IntEnum):
    """A scheduler only moves down this list, though it may leave phases out."""

    #: Joining the store, running the `@first_run` handlers, and waiting for the process that it replaces.
    STARTING = 0
    RUNNING = 1
    #: Replaced by a reload: it fires nothing new, and all that is under way ends as it would have.
    RETIRING = 2
    #: It fires nothing new, and its runs are asked to end.
    STOPPING = 3
    #: Its last run has ended, or has been abandoned.
    DRAINED = 4
    STOPPED = 5


class Lifecycle:
    def __init__(self, env: Environment) -> None:
        self._env = env
        # The phase is the latest of these, so that threads and signal handlers can move it without a lock.
        self._reached = {Phase.STARTING}
        self._has_started = self._is_ending = False
        self._failures: list[BaseException] = []
        self._interruptions: list[BaseException] = []
        #: Whether a part of the scheduler itself has failed, so that waiting for the rest could be in vain.
        self.is_broken = False
        #: Whether it is to wait for no run.
        self.is_cut_short = False
        #: Notified at each change of phase.
        self.changes = Changes(env.clock)

    @property
    def phase(self) -> Phase:
        return max(self._reached.copy())

    @property
    def is_firing(self) -> bool:
        return self._has_started and not self._is_ending

    @property
    def has_started(self) -> bool:
        return self._has_started

    @property
    def is_ending(self) -> bool:
        """Whether it is retiring, stopping or beyond."""
        return self._is_ending

    def has_reached(self, phase: Phase) -> bool:
        return phase in self._reached

    def move_to(self, phase: Phase) -> None:
        """Safe in a signal handler."""
        if phase is Phase.STOPPING and self.phase < Phase.DRAINED:
            self._env.shutdown.cancel_called = True  # at once; waking those who wait takes locks
        self._reached.add(phase)
        if phase is Phase.RUNNING:
            self._has_started = True
        else:
            self._is_ending = True
        self.changes.notify()

    def fail(self, error: BaseException) -> bool:
        """Stop, and have `run()` raise the error. False if it will raise an earlier one."""
        self._failures.append(error)
        self.move_to(Phase.STOPPING)
        return self._failures[0] is error

    def break_down(self, error: BaseException) -> None:
        """For an error in a service, or in the scheduler's own code."""
        self.is_broken = True
        self._env.log.critical("The scheduler has failed, and stops", exc_info=error)
        self.fail(error)

    def interrupt(self, error: BaseException) -> None:
        """Ctrl-C or `sys.exit` has come on the main thread. During a stop, it ends the wait for runs."""
        self.is_cut_short = self.has_reached(Phase.STOPPING)
        self._interruptions.append(error)
        self.move_to(Phase.STOPPING)

    @property
    def error(self) -> BaseException | None:
        return next(iter(self._interruptions[-1:] or self._failures), None)

    def raise_error(self) -> None:
        """Raise what stopped it, the first time that this is called."""
        error = self.error
        if self._interruptions and self._failures:
            self._env.log.error("An error came before the interruption", exc_info=self._failures[0])
        self._interruptions, self._failures = [], []
        if error is not None:
            raise error
