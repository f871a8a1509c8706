"""A job's handler runs from the top each time. This numbers its calls, and answers those that are stored."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from runner.declaring.annotations import return_type
from runner.errors import Fail, ReplayMismatch, UsageError
from runner.execution.waiting import running_loop
from runner.execution.workflow import Attempt, Mappings, Suspended, Workflow, called, refuse_awaitable
from runner.jobs import codec
from runner.stores.records import StepRecord

MOST_STEPS = 100_000

#: The workflow whose step this code is part of.
_inside_step: ContextVar[object] = ContextVar("runner.step", default=None)
_result_types = WeakKeyDictionary[Any, tuple[Any, tuple[str, ...]]]()


class _Call(NamedTuple):
    position: int
    name: str
    digest: str


class Replay(Workflow):
    """Its backend is a `Journal`, or in a child process stands for one."""

    def __init__(self, attempt: Attempt, backend: Any) -> None:
        super().__init__(attempt, backend)
        self._lock = threading.Lock()
        self._next = 0
        self._stored: dict[int, StepRecord] | None = None
        #: The latest step, if it raised. A loop that tries it again uses the same place.
        self._raised: _Call | None = None
        #: The thread or task that has been suspended.
        self._suspended: object = None

    def step(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], awaited: bool
    ) -> Any:
        if _inside_step.get() is self:  # it is part of the outer step, and is not met when that is replayed
            return super().step(function, args, kwargs, awaited)
        inner: Any = function
        values, named = args, kwargs
        while isinstance(inner, partial):
            inner, values, named = inner.func, (*inner.args, *values), inner.keywords | named
        name = getattr(inner, "__qualname__", type(inner).__qualname__).rpartition("<locals>.")[2]
        call = self._place(name, codec.fingerprint(values, named))
        if awaited:
            return self._step_on_loop(call, inner, partial(called, function, args, kwargs))
        if stored := self._replayed(call, "step"):
            return self._result(stored, inner)
        began, token = self._begin(), _inside_step.set(self)
        try:
            result = refuse_awaitable(function(*args, **kwargs))
        except BaseException:
            self._raised = call
            raise
        finally:
            _inside_step.reset(token)
        text = self._text(call, inner, result)
        with self._noting():
            self._backend.save(*call, text, began)
        return result

    async def _step_on_loop(self, call: _Call, function: Any, start: Callable[[], Any]) -> Any:
        await self._load_on_loop()
        if stored := self._replayed(call, "step"):
            return self._result(stored, function)
        began, token = self._begin(), _inside_step.set(self)
        try:
            result = await start()
        except BaseException:
            self._raised = call
            raise
        finally:
            _inside_step.reset(token)
        text = self._text(call, function, result)
        with self._noting():
            await self._backend.save_on_loop(*call, text, began)
        return result

    def wait(self, delay: float | None, until: float | None, awaited: bool) -> Any:
        return self._wait("wait", "", awaited, lambda at: self._backend.wait(at, "wait", "", delay, until))

    def wait_for(self, name: str, timeout: float | None, awaited: bool) -> Any:
        def receive(position: int) -> Any:
            return self._backend.wait(position, "wait_for", name, timeout, None)

        return self._wait("wait_for", name, awaited, receive)

    def gather(self, which: Any, mappings: Mappings, return_errors: bool, awaited: bool) -> Any:
        name = which if isinstance(which, str) else getattr(which, "__name__", "")

        def gather(position: int) -> Any:
            return self._backend.gather(which, mappings, return_errors, position, name)

        return self._wait("gather", name, awaited, gather)

    def _wait(self, kind: str, name: str, awaited: bool, ask: Callable[[int], Any]) -> Any:
        if _inside_step.get() is self:
            where = f"{self._attempt.handler} called ctx.{kind}() inside a step"
            raise self._failure(Fail(f"{where}, which has to run to its end. Call it between steps."))
        call = self._place(name, "")
        if awaited:
            return self._wait_on_loop(call, kind, ask)
        self._replayed(call, kind)
        with self._noting():
            return ask(call.position)

    async def _wait_on_loop(self, call: _Call, kind: str, ask: Callable[[int], Any]) -> Any:
        import asyncio

        await self._load_on_loop()
        self._replayed(call, kind)
        with self._noting():
            return await asyncio.to_thread(ask, call.position)

    async def _load_on_loop(self) -> None:
        if self._stored is None:
            import asyncio

            self._stored = await asyncio.to_thread(self._backend.stored)

    def _place(self, name: str, digest: str) -> _Call:
        if self._suspended is not None:
            # A `finally` block, or another task, is left to do its steps when the job goes on.
            if self._suspended is _thread_or_task() and not _is_unwinding():
                raise self._failure(swallowed(self._attempt.handler))
            raise Suspended
        with self._lock:
            raised, self._raised = self._raised, None
            if raised == (self._next - 1, name, digest) and digest:
                return _Call(self._next - 1, name, digest)
            position, self._next = self._next, self._next + 1
        if position >= MOST_STEPS:
            limit = (
                f"{self._attempt.handler} has reached the limit of {MOST_STEPS:,} steps and waits in one job."
            )
            raise self._failure(Fail(f"{limit} Enqueue a new job to go on, or use ctx.gather."))
        return _Call(position, name, digest)

    def _replayed(self, call: _Call, kind: str) -> StepRecord | None:
        if self._stored is None:
            self._stored = self._backend.stored()
        stored = self._stored.get(call.position)
        if stored is None:
            return None
        if (stored.kind, stored.name) != (kind, call.name):
            change = f"was {_in_words(stored.kind, stored.name)}, and is now {_in_words(kind, call.name)}"
        elif kind == "step" and stored.digest != call.digest:
            change = f"({call.name}) has other arguments than when it ran"
        else:
            return stored
        raise self._failure(mismatch(self._attempt.handler, call.position, change))

    def _begin(self) -> float:
        """At a shutdown, or if it is cancelled, a job gives its worker back between two steps."""
        if self._attempt.cancelled:
            with self._noting():
                self._backend.give_way()
        return self._attempt.clock.now()

    def _result(self, stored: StepRecord, function: Any) -> Any:
        if stored.result is None:
            return None
        try:
            return codec.load_result(stored.result, lambda name: _result_type(function)[0])[0]
        except UsageError as error:
            change = f"({stored.name}) has another return annotation. {error}".rstrip(".")
            raise self._failure(mismatch(self._attempt.handler, stored.position, change)) from None

    def _text(self, call: _Call, function: Any, result: Any) -> str | None:
        if self._attempt.saw_cancellation:  # so it may have left work undone
            with self._noting():
                self._backend.give_way()
        if result is None:
            return None
        kind, enums = _result_type(function)
        try:
            where = f"{self._attempt.handler}, step {call.position + 1} ({call.name})"
            return codec.dump({"result": result}, lambda name: kind, where, enums)
        except UsageError as error:
            raise self._failure(Fail(f"A step's result cannot be stored. {error}")) from None

    def _failure(self, error: Fail) -> Fail:
        """The job fails with it, even if the handler catches it."""
        self._backend.fail(error)
        return error

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except Suspended:
            self._suspended = _thread_or_task()
            raise


def mismatch(handler: str, position: int, change: str) -> ReplayMismatch:
    return ReplayMismatch(
        f"{handler}: step {position + 1} {change}. Its code has changed, or depends on something outside a "
        "step, such as the time. Put the old code back and retry the job, or enqueue a new one."
    )


def swallowed(handler: str) -> Fail:
    return Fail(
        f"{handler} swallowed a wait, and went on as if it were over. A bare `except:` or "
        "`except BaseException:` does that. Write `except Exception:`, or raise it again."
    )


def _in_words(kind: str, name: str) -> str:
    return f"ctx.{kind}({name})"


def _is_unwinding() -> bool:
    error = sys.exception()
    while error is not None and not isinstance(error, Suspended):
        error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__context__
    return error is not None


def _thread_or_task() -> object:
    return sys.modules["asyncio"].current_task() if running_loop() else threading.current_thread()


def _result_type(function: Any) -> tuple[Any, tuple[str, ...]]:
    """Its return annotation, and `enums` for `codec.dump`."""
    key = getattr(function, "__func__", function)
    with suppress(KeyError, TypeError):
        return _result_types[key]
    try:
        kind = function if isinstance(function, type) else return_type(function)
    except (TypeError, ValueError):  # a built-in with no signature
        kind = None
    found = kind, ("result",) * codec.holds_enum(kind)
    with suppress(TypeError):
        _result_types[key] = found
    return found
