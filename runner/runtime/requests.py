"""What a source asks for: a run now, or a slot that the overlap rule decides about."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from runner.declaring.handler import Handler
from runner.execution.run import Request, RunOutcome
from runner.stores.records import Overlap

if TYPE_CHECKING:
    from datetime import tzinfo


class SourceRequest(Request):
    """A source's request for a run, and how its chain has gone so far.

    The methods are called on the thread where the run is, which may be an event loop's.
    """

    expendable = True
    #: Whether its plain steps go to the workers, as items and jobs do, instead of taking turns.
    pooled = False
    #: Whether it goes before all that wait for a worker.
    is_urgent = False
    #: Whether each run is a record in history. If not, failures are, and successes are counted.
    is_recorded = True
    #: Whether `join` raises an error of its own that no callback took.
    keeps_errors = True
    #: Other handlers that run after the first, with the same arguments.
    also: tuple[Handler, ...] = ()
    #: The id under which the store already has its first run, and the attempts that this has had.
    run_id: str | None = None
    attempts = 0
    #: If it is stored as a job: that job's series, and whether it is a loop's turn, which waits for that.
    series: str | None = None
    is_turn = False

    submitted_at = 0.0
    begun = False
    #: Whether its steps run though they are paused, as those of a poke do.
    ignores_pauses = False
    #: Whether its slot was dropped, since a pause came before its turn.
    was_paused = False
    #: Of the first step: its result, and whether it raised `Stop`.
    result: Any = None
    was_stopped = False
    #: Whether any step failed, was cut short or was dropped; and the first error.
    failed = False
    error: BaseException | None = None
    #: Steps that have yet to end, once there is more than one.
    open_steps = 0
    #: Whether it was one of a crowd, and its end was seen to afterwards, on the scheduler's thread.
    ended_late = False

    def __init__(
        self, handler: Handler, source: str, arguments: Mapping[str, Any], on_done: Callable[[Any], object]
    ) -> None:
        self.handler = handler
        self.source = source
        self.arguments = arguments
        self._on_done = on_done
        # Every run uses these. One that is set only later needs a dict, and the class's are slower to read.
        self.expendable = self.expendable
        self.begun = self.was_stopped = self.ended_late = self.is_aborted = False
        self.result = self.journal = self.job_id = None
        self.open_steps = 0

    def take(self) -> Mapping[str, Any] | None:
        """The first step can start now: give its arguments, or None to call it off."""
        return self.arguments

    def store_steps(self, result: Any) -> bool:
        """Take over the `@then` steps of a run that has succeeded, or answer False to have them run here."""
        return False

    def step_ended(self, outcome: RunOutcome, value: Any, error: BaseException | None, lingers: bool) -> None:
        """Called once any error has been reported. `lingers`: its thread has outlived its timeout."""

    def done(self) -> None:
        """Nothing of its chain is running any more."""
        self._on_done(self)


class FireRequest(NamedTuple):
    """One reason to run: the same for every handler of a slot, so they can share it."""

    source: str  # "schedule", "poke", "first_run", "shutdown" or "recovery"
    at: float
    overlap: Overlap = "skip"
    shared: bool = False  # whether the store decides which process runs it
    stream: str | None = ""  # follows the handler's name in the key of its newest slot; None: no key
    zone: tzinfo | None = None
    attempts: int = 0  # already made, before a crash
    stepped_back: float | None = None  # the newest slot from which the clock has gone back
    repeats: str | None = None  # the id of the interrupted run that it makes again

    def replaces(self, other: FireRequest) -> bool:
        """Whether it takes the other's place, if that one is still waiting."""
        return self.stream == other.stream and self.repeats == other.repeats
