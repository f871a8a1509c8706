"""What a caller knows about each of its handlers."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

from runner.declaring.handler import Handler
from runner.declaring.registry import Registry
from runner.declaring.resources import Needs
from runner.execution import tracebacks
from runner.execution.context import asks_for_current
from runner.execution.limiter import Limiter

if TYPE_CHECKING:
    from datetime import datetime


class Period:
    """The time that a scheduled handler's runs have yet to cover. Slots and direct calls take from it."""

    __slots__ = ("_lock", "_since", "_whole")

    def __init__(self, since: float, lock: threading.RLock) -> None:
        self._lock = lock
        self._since = since
        #: Whether it began at a slot.
        self._whole = False

    def take(self, until: float, at_slot: bool) -> tuple[float, bool]:
        """When the period that ends now began, and whether it is only part of a whole one."""
        with self._lock:
            since, is_partial = self._since, not (at_slot and self._whole)
            self._since, self._whole = until if until > since else since, at_slot
            return since, is_partial

    def go_back(self, to: float, whole: bool | None = None) -> None:
        """The time since then has not been covered after all."""
        with self._lock:
            if to < self._since:
                self._since, self._whole = to, self._whole if whole is None else whole

    def restore(self, since: float, whole: bool) -> None:
        with self._lock:
            self._since, self._whole = since, whole

    def read(self) -> tuple[float, bool]:
        with self._lock:
            return self._since, self._whole


class HandlerState:
    """Its counts change only through `States.count`."""

    __slots__ = (
        "executed",
        "failed",
        "handler",
        "is_bare",
        "is_coroutine",
        "last_error",
        "limiter",
        "marks",
        "needs",
        "period",
        "signature",
        "skipped",
        "supplied",
        "wants_context",
    )

    def __init__(self, handler: Handler, needs: Needs | None) -> None:
        self.handler = handler
        marks = self.marks = handler.marks
        self.read_signature(needs)
        #: Whether it is an `async def` that runs in this process, perhaps under a plain decorator.
        self.is_coroutine = not marks.process and (handler.is_async or _wraps_coroutine(handler))
        self.executed = self.failed = self.skipped = 0
        self.last_error: str | None = None
        self.reset()

    def read_signature(self, needs: Needs | None) -> None:
        """Again whenever a runner that is added brings resources."""
        marks = self.marks
        signature = self.signature = self.handler.signature
        self.needs = needs
        #: Which of `ctx` and `partial` it declares.
        self.supplied = signature.supplied
        self.wants_context = bool(self.supplied) or asks_for_current(type(self.handler.runner))
        has_parameters = signature.parameters or signature.takes_any or signature.resources
        #: Whether an attempt is just `function()`, on this thread.
        self.is_bare = not (has_parameters or self.wants_context or marks.timeout or marks.process)

    def reset(self) -> None:
        limit = self.marks.limit
        self.limiter = None if limit is None else Limiter(limit.concurrency, limit.rate, limit.per)
        #: Set while a scheduler has the handler.
        self.period: Period | None = None


def _wraps_coroutine(handler: Handler) -> bool:
    if not handler.wrapped:
        return False
    from inspect import iscoroutinefunction, unwrap

    return iscoroutinefunction(unwrap(handler.function))


class States(dict[Handler, HandlerState]):
    """The one counter of outcomes, for direct calls, sources and jobs alike."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._resources_known = 0
        # Reentrant, since a signal handler may make a call while the main thread is counting.
        self.lock = threading.RLock()

    def __missing__(self, handler: Handler) -> HandlerState:
        return self.setdefault(handler, HandlerState(handler, self._registry.needs(handler)))

    def refresh(self) -> None:
        """A runner that was added since may have brought resources."""
        if (count := self._registry.resources.count) != self._resources_known:
            for state in self.copy().values():
                state.read_signature(self._registry.needs(state.handler))
            self._resources_known = count

    def count(self, state: HandlerState, executed: int = 0, failed: int = 0, skipped: int = 0) -> None:
        with self.lock:
            state.executed += executed
            state.failed += failed
            state.skipped += skipped

    def note_error(self, state: HandlerState, error: BaseException) -> None:
        state.last_error = tracebacks.summary(error)
        tracebacks.name_handler(error, state.handler.name)

    def after_fork(self) -> None:
        self.lock = threading.RLock()
        for state in self.values():
            state.reset()


class HandlerStatus(dict[str, Any]):
    """One handler in `status()`. Read it by key or by attribute."""

    #: Runs under way, those that wait for a retry or have outlived their timeout included.
    running: int
    #: Runs that have ended, and how many of them failed. An attempt that is followed by another is neither.
    executed: int
    failed: int
    #: Slots passed over because a run was still going, or the handler was paused.
    skipped: int
    #: The age in seconds of the oldest run under way; 0 if there is none.
    busy: float
    last_error: str | None
    next_at: datetime | None

    if not TYPE_CHECKING:  # or a type checker would accept any name

        def __getattr__(self, name: str) -> Any:
            try:
                return self[name]
            except KeyError:
                raise AttributeError(name) from None
