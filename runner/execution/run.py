"""A run, and the chain that it belongs to."""

from __future__ import annotations

import itertools
import os
from collections.abc import Generator, Iterator, Mapping
from contextvars import Context as Variables
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, Any

from runner.declaring.marks import Retry
from runner.declaring.signatures import SUPPLIED
from runner.execution.state import HandlerState
from runner.execution.waiting import Latch

if TYPE_CHECKING:
    from datetime import tzinfo

    from runner.execution.context import Context
    from runner.execution.engine import Engine
    from runner.execution.futures import RunFuture
    from runner.execution.timer import Timer

#: The run on whose behalf this code is executing.
current: ContextVar[Run | None] = ContextVar("runner.current", default=None)

_ids: Iterator[int]


def _seed_ids() -> None:
    global _ids
    _ids = itertools.count((int.from_bytes(os.urandom(7)) | 1 << 55) << 24)


def new_id() -> str:
    """Unique among all processes that share a store."""
    return f"{next(_ids):x}"


_seed_ids()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_seed_ids)


class Run:
    """One execution of one handler, through all its attempts.

    The defaults stand on the class because most runs never change them, and so never pay for them.
    """

    #: The id of the step before it; None at the head of a chain.
    parent: str | None = None
    #: The attempts begun so far.
    attempt = 0
    #: Whether it belongs to the thread that asked for it, and so holds that thread while it waits.
    blocking = False
    #: The run that called it directly, on the same thread.
    outer: Run | None = None
    #: When its period began, if it has cut a schedule's short.
    since: float | None = None
    future: RunFuture | None = None
    context: Context | None = None
    #: Opens when a body that outlived its timeout has ended.
    lingering: Latch | None = None
    #: The plain runs that take this thread after it, last first.
    waiting: list[Run] | None = None
    variables: Variables | None = None
    life: Generator[Latch, None, None] | None = None
    #: Whether it is waiting for a place under its `@limit`, and whether it holds one.
    at_gate = in_gate = False
    _id: str | None = None

    def __init__(self, state: HandlerState, arguments: Mapping[str, Any], chain: Chain) -> None:
        self.state = state
        self.handler = state.handler
        self.arguments = arguments
        self.chain = chain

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

    def __call__(self) -> None:
        """Go on in the background, until the run ends or has to wait."""
        self.chain.engine.advance(self)


class Chain:
    """Who asked for a run and its `@then` steps: where they go, and who hears how they end.

    This base is a direct call's background work. Every other way of asking overrides a few methods.
    """

    source = "call"
    scheduled_at: float | None = None
    since: float | None = None
    zone: tzinfo | None = None
    #: None: true for a scheduled handler, since this call is off its schedule.
    partial: bool | None = None
    job_id: int | None = None
    cancelled = aborted = False
    #: The event loop for coroutines, if it is not the caller's.
    loop: Any = None

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    @property
    def timer(self) -> Timer:
        return self.engine.timer

    @property
    def is_cancelled(self) -> bool:
        """By itself, or by shutdown."""
        return self.cancelled or self.engine.stopping

    def start(self, run: Run) -> None:
        """Begin a run in the background, with the context variables of this moment."""
        run.variables = copy_context()
        self.engine.background.add(run)
        self.place(run)

    def place(self, run: Run) -> None:
        """Find a thread for a background run, at first and after each wait."""
        self.engine.threads.submit(run, run.state.marks.priority)

    def follow(self, run: Run, result: Any) -> None:
        """Start the `@then` steps of a run that has succeeded."""
        plain = []
        for follower in self.followers(run, result):
            if follower.state.marks.thread:
                self.start(follower)
            else:
                plain.append(follower)
        run.waiting = [*(run.waiting or ()), *reversed(plain)]

    def followers(self, run: Run, result: Any) -> list[Run]:
        arguments = passed_on(run.arguments, "result", result)
        engine = self.engine
        followers = []
        for handler in engine.registry.followers(run.handler):
            follower = Run(engine.states[handler], arguments, self)
            follower.parent = run.id
            followers.append(follower)
        return followers

    def frees_thread(self, run: Run) -> bool:
        """Whether the run gives up its thread while its body runs on the event loop or a helper."""
        return run.state.marks.thread

    def expendable(self, run: Run) -> bool:
        """Whether a run that `@limit` still holds back at shutdown can be `dropped`, losing nothing."""
        return False

    def retry_policy(self, run: Run) -> Retry | None:
        return run.state.marks.retry

    def defers(self, run: Run, error: BaseException, delay: float) -> bool:
        """Take over the wait for the next attempt, which ends this run; or answer False."""
        return False

    def digest(self, run: Run, result: Any) -> Any:
        """Work on a generator that the handler returned, as part of its attempt."""
        return result

    def began(self, run: Run) -> None:
        """Its first attempt is about to start."""

    def ended(self, run: Run, result: Any, error: BaseException | None) -> None:
        """It has its outcome, and its `@then` steps have been started."""
        future = run.future
        if error is None:
            if future is not None:
                future.succeed(result)
            return
        self.engine.errors.report(error, run)
        if future is not None:
            future.set_exception(error)

    def stopped(self, run: Run) -> None:
        """It raised `Stop`, and is about to end with no result."""

    def dropped(self, run: Run) -> None:
        """It will never begin."""

    def released(self, run: Run) -> None:
        """Nothing of it is running any more."""


def passed_on(inherited: Mapping[str, Any], name: str, value: Any) -> dict[str, Any]:
    """The arguments for a run that is given a result, item or event: as `name`, and a mapping's by key."""
    arguments = {**inherited, name: value}
    if type(value) is dict or (type(value) not in _NEVER_MAPPINGS and isinstance(value, Mapping)):
        for key, item in value.items():
            if isinstance(key, str) and key not in SUPPLIED:
                arguments[key] = item
    return arguments


_NEVER_MAPPINGS = frozenset({type(None), int, str, float, bool, list, tuple, bytes})
