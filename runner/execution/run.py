"""A run, the request that it serves, and who hears how it ends."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Mapping
from contextvars import Context as Variables
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, Protocol

from runner.declaring.marks import Retry
from runner.declaring.signatures import SUPPLIED
from runner.execution.cancellation import CancelScope
from runner.execution.context import Context, current_run
from runner.execution.ids import new_id
from runner.execution.limiter import Limiter
from runner.execution.output import Output
from runner.execution.state import HandlerState
from runner.execution.timer import Timer
from runner.execution.waiting import Callback, Latch, Waitable, call_on_loop

if TYPE_CHECKING:
    from datetime import tzinfo

#: "stopped" is a success that raised `Stop`. "retried" is an attempt that another follows: with `Later`
#: as its error, one that does not count. "skipped" never began.
RunOutcome = Literal["succeeded", "stopped", "failed", "interrupted", "retried", "skipped"]
Steps = Generator[Waitable, None, None]

#: The run on whose behalf this code is executing.
current: ContextVar[Run | None] = current_run


class Executor(Protocol):
    """Somewhere for a run's steps to happen."""

    def submit(self, task: Callback, priority: int = 0, /) -> None: ...


class Listener(Protocol):
    """Whoever asked for a run. Each method is called on the thread where the run is."""

    def begin(self, run: Run) -> bool:
        """Its first attempt is about to start. False skips it, and an error fails it with no attempt."""

    def follow(self, run: Run, result: Any) -> None:
        """It has succeeded, and has `@then` steps or is part of a group. An error fails it."""

    def ended(self, run: Run, outcome: RunOutcome, result: Any, error: BaseException | None) -> None:
        """It has its outcome, or with "retried" one attempt has: `result` is then the wait for the next."""

    def released(self, run: Run) -> None:
        """Nothing of it is running any more, not even a thread that outlived its timeout."""


class Request(CancelScope):
    """One reason to run a handler, shared by the steps of its chain: its facts, policies and listener.

    The defaults stand on the class because most requests never change them, and so never pay for them.
    """

    listener: Listener

    #: "call", "schedule", "job" and so on.
    source = "call"
    scheduled_at: float | None = None
    since: float | None = None
    zone: tzinfo | None = None
    #: None: true for a scheduled handler, since this call is off its schedule.
    partial: bool | None = None
    job_id: int | None = None
    queue: str | None = None
    meta: Mapping[str, str] | None = None

    #: Instead of the handler's own `@retry`.
    retry: Retry | None = None
    #: Whether the listener stores each wait for a retry, so that a run makes one attempt only.
    defers_retries = False
    #: Whether a run that a shutdown cuts short will be started again.
    resumes = False
    #: Whether somebody gets the result, and so can tell for themselves whether it was cut short.
    has_asker = False
    #: Whether a first step that is still waiting at its `@limit` may be dropped when it is cancelled.
    expendable = False

    #: If it is stored as jobs: the group that they are in, or the one that they are a join of.
    group_id: int | None = None
    joins: int | None = None
    #: For a job: opens its workflow's `journal`, which stays None unless the handler uses it.
    backend: Callable[[], Any] | None = None
    journal: Any = None

    #: Where its runs wait and its coroutines are awaited, if not on the caller's own.
    timer: Timer | None = None
    loop: Any = None
    #: Its scheduler's, so that a run which was abandoned stays cancelled when the caller carries on.
    shutdown: CancelScope | None = None

    @property
    def is_abandoned(self) -> bool:
        """Whether its scheduler has given up waiting for it, and has killed what it could."""
        return self.shutdown is not None and self.shutdown.is_aborted

    def digest(self, run: Run, generator: Any) -> Any:
        """Work on a generator that the handler returned, as part of its attempt."""
        return generator


class Run:
    """One execution of one handler, through all its attempts. `steps.py` takes it through them."""

    __slots__ = (
        "_id",
        "arguments",
        "asker",
        "attempt",
        "began",
        "blocking",
        "context",
        "cut_short",
        "end_later",
        "env",
        "executor",
        "finished",
        "future",
        "goes_on_in_task",
        "handler",
        "in_line",
        "is_forked",
        "keeps_thread",
        "limiters",
        "lingering",
        "outer",
        "output",
        "parent",
        "places",
        "priority",
        "recorder",
        "request",
        "state",
        "steps",
        "successor",
        "task",
        "variables",
    )

    #: Its `Environment`, once it has started.
    env: Any
    executor: Executor
    steps: Steps
    variables: Variables

    def __init__(self, state: HandlerState, arguments: Mapping[str, Any], request: Request) -> None:
        self.state = state
        self.handler = state.handler
        self.arguments = arguments
        self.request = request
        self._id: str | None = None
        #: The id of the step before it; None at the head of a chain.
        self.parent: str | None = None
        #: The attempts begun so far, and when the first began here, on the monotonic clock.
        self.attempt = 0
        self.began: float | None = None
        #: Whether it is on the thread that asked for it, and so holds that thread while it waits.
        self.blocking = False
        #: Whether it holds its thread while its body runs on the event loop or on a helper thread.
        self.keeps_thread = True
        #: The run that called it directly, on the same thread.
        self.outer: Run | None = None
        #: The run that started it in the background, and may be waiting for its Future.
        self.asker: Run | None = None
        #: Each attempt takes a place in each of these, in order. `places` counts those that it has.
        self.limiters: tuple[Limiter, ...] = ()
        self.places = 0
        #: Among those that wait for its executor.
        self.priority = 0
        self.future: Any = None
        self.context: Context | None = None
        #: The asyncio task that is awaiting its body.
        self.task: Any = None
        #: Whether that task is on the run's own executor, and so can take its next step itself.
        self.goes_on_in_task = False
        #: Whether the handler has seen a cancellation.
        self.cut_short = False
        #: Whether this process is a child that the handler has forked.
        self.is_forked = False
        #: Opens when a body that outlived its timeout has ended.
        self.lingering: Latch | None = None
        #: The runs that take their turns after it, last first, and the one that takes over its thread.
        self.in_line: list[Run] | None = None
        self.successor: Run | None = None
        #: Gives the output of its current attempt, while that is kept; and the latest that it gave.
        self.recorder: Callable[[Run], Output | None] | None = None
        self.output: Any = None
        #: May take over its success, to call `steps.end` later; and if it did, when it had finished.
        self.end_later: Callable[[Run, Any], bool] | None = None
        self.finished: float | None = None

    @property
    def id(self) -> str:
        if self._id is None:
            self._id = new_id()
        return self._id

    @id.setter
    def id(self, run_id: str) -> None:
        self._id = run_id

    def and_outer(self) -> Iterator[Run]:
        """This run and those that are waiting for it, innermost first."""
        run: Run | None = self
        while run is not None:
            yield run
            run = run.outer

    def find_output(self) -> Output | None:
        """Its own, or else that of the nearest run that called it and is recorded."""
        for run in self.and_outer():
            if run.is_forked:
                return None
            if (recorder := run.recorder) is not None:
                return recorder(run)
            if (asker := run.asker) is not None:
                return asker.find_output()
        return None

    def note_cut_short(self) -> None:
        """What a run returns rests on the calls that it made, so theirs is cut short too."""
        for run in self.and_outer():
            run.cut_short = True
            if run.asker is not None:
                run.asker.note_cut_short()

    def cancel_task(self) -> bool:
        """Cancel its coroutine, if one has started, from any thread."""
        task = self.task
        return task is not None and call_on_loop(task.get_loop(), task.cancel)

    def __call__(self) -> None:
        """Go on, until it has to wait or it and its successors have ended."""
        run: Run | None = self
        while run is not None:
            variables = run.variables
            variables.run(current.set, run)
            wait = variables.run(next, run.steps, None)
            if wait is not None:
                in_task, run.goes_on_in_task = run.goes_on_in_task, False
                wait.then(run if in_task else run.resume)
                return
            del run.variables, run.steps  # each refers back to the run
            run.successor, run = None, run.successor

    def resume(self) -> None:
        self.executor.submit(self, self.priority)


def passed_on(inherited: Mapping[str, Any], name: str, value: Any) -> dict[str, Any]:
    """The arguments for a run that is given a result, item or event: as `name`, and a mapping's by key."""
    arguments = {**inherited, name: value}
    if type(value) is dict or (type(value) not in _NEVER_MAPPINGS and isinstance(value, Mapping)):
        for key, item in value.items():
            if isinstance(key, str) and key not in SUPPLIED:
                arguments[key] = item
    return arguments


_NEVER_MAPPINGS = frozenset({type(None), int, str, float, bool, list, tuple, bytes})

Middleware = Callable[[Context, Callable[[], Any]], Any]
