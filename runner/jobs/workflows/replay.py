"""A job's handler runs from the top each time. This numbers its calls, and answers those that are stored."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from runner.declaring.annotations import return_type
from runner.errors import Fail, JobFailed, ReplayMismatch, UsageError
from runner.execution.waiting import running_loop
from runner.execution.workflow import Attempt, Mappings, Suspended, Wanted, Workflow, called, refuse_awaitable
from runner.jobs import codec
from runner.jobs.workflows import failures
from runner.stores.records import StepRecord

MOST_STEPS = 100_000

#: The workflow whose step this code is part of.
_inside_step: ContextVar[object] = ContextVar("runner.step", default=None)
_result_types = WeakKeyDictionary[Any, tuple[Any, tuple[str, ...]]]()


class _Call(NamedTuple):
    position: int
    name: str
    digest: str
    owner: object  # the thread or task that made it


class _Raised(NamedTuple):
    call: _Call
    error: BaseException
    store: Callable[[], object]


class Replay(Workflow):
    """Its backend is a `Journal`, or in a child process stands for one."""

    def __init__(self, attempt: Attempt, backend: Any) -> None:
        super().__init__(attempt, backend)
        self._lock = threading.Lock()
        self._next = 0
        self._stored: dict[int, StepRecord] | None = None
        #: Failures that are not stored, since they may yet end the attempt, and then a retry calls again.
        self._raised: list[_Raised] = []
        #: Failures that the handler has gone on from. They are stored before anything that follows them.
        self._passed: list[_Raised] = []
        self._storing = threading.Lock()
        #: The thread or task that has been suspended.
        self._suspended: object = None
        #: A future for each awaited step that has begun, and is not stored yet.
        self._under_way: set[Any] = set()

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
        if name.endswith("<lambda>") and isinstance(inner, FunctionType):
            from runner.jobs.workflows import lambdas

            call = self._place(name, lambdas.digest(inner, values, named))
        else:
            call = self._place(name, codec.fingerprint(values, named))
        if awaited:
            return self._step_on_loop(call, inner, partial(called, function, args, kwargs))
        self._store_passed()
        stored = self._replayed(call, "step")
        if stored and not failures.is_failure(stored.result):
            return self._result(stored, inner)
        with self._calling(call, stored) as began:
            result = refuse_awaitable(function(*args, **kwargs))
        text, result = self._as_stored(call, inner, result)
        with self._noting():
            self._backend.save(*call[:3], text, began)
        return result

    async def _step_on_loop(self, call: _Call, function: Any, start: Callable[[], Any]) -> Any:
        self._under_way.add(ended := running_loop().create_future())
        try:
            return await self._run_on_loop(call, function, start)
        finally:
            self._under_way.discard(ended)
            ended.set_result(None)

    async def _run_on_loop(self, call: _Call, function: Any, start: Callable[[], Any]) -> Any:
        await self._prepare_on_loop()
        stored = self._replayed(call, "step")
        if stored and not failures.is_failure(stored.result):
            return self._result(stored, function)
        if self._suspended is not None:  # its task has started too late for it to be stored
            raise Suspended
        with self._calling(call, stored) as began:
            result = await start()
        text, result = self._as_stored(call, function, result)
        with self._noting():
            await self._backend.save_on_loop(*call[:3], text, began)
        return result

    @contextmanager
    def _calling(self, call: _Call, failed: StepRecord | None) -> Iterator[float]:
        """Around a step's function. If it has `failed` for good, it is called only to get its error again."""
        if failed and (copy := failures.rebuilt(failed.result or "")) is not None:
            raise copy
        began, token = self._begin(), _inside_step.set(self)
        try:
            yield began
        except BaseException as error:
            if not failed and not isinstance(error, Suspended):
                store = partial(self._backend.save, *call[:3], failures.dump(error), began)
                with self._lock:
                    self._raised.append(_Raised(call, error, store))
            raise
        finally:
            _inside_step.reset(token)
        if failed:
            change = f"({call.name}) has succeeded, but the job had gone on from its error"
            raise self._failure(mismatch(self._attempt.handler, call.position, change))

    def _store_passed(self) -> None:
        if self._passed:
            self._begin()  # an error that a shutdown caused must not stand
            with self._storing, self._noting():
                while self._passed:
                    self._passed[0].store()
                    del self._passed[0]

    def wait(self, delay: float | None, until: float | None, awaited: bool) -> Any:
        return self._wait("wait", "", awaited, lambda at: self._backend.wait(at, "wait", "", delay, until))

    def wait_for(self, name: str, timeout: float | None, awaited: bool) -> Any:
        def receive(position: int) -> Any:
            return self._backend.wait(position, "wait_for", name, timeout, None)

        return self._wait("wait_for", name, awaited, receive)

    def gather(self, which: Any, mappings: Mappings, wanted: Wanted, awaited: bool) -> Any:
        name = which if isinstance(which, str) else getattr(which, "__name__", "")

        def gather(position: int) -> Any:
            return self._backend.gather(which, mappings, wanted, position, name)

        return self._wait("gather", name, awaited, gather)

    def _wait(self, kind: str, name: str, awaited: bool, ask: Callable[[int], Any]) -> Any:
        if _inside_step.get() is self:
            where = f"{self._attempt.handler} called ctx.{kind}() inside a step"
            raise self._failure(Fail(f"{where}, which has to run to its end. Call it between steps."))
        call = self._place(name, "")
        if awaited:
            return self._wait_on_loop(call, kind, ask)
        self._store_passed()
        self._replayed(call, kind)
        with self._waiting(call):
            return ask(call.position)

    async def _wait_on_loop(self, call: _Call, kind: str, ask: Callable[[int], Any]) -> Any:
        import asyncio

        await self._prepare_on_loop()
        self._replayed(call, kind)
        with self._waiting(call):
            try:
                return await asyncio.to_thread(ask, call.position)
            except (Suspended, JobFailed):
                # These end the attempt, and a step that they cut off in another task would run again.
                loop = running_loop()
                while steps := [each for each in self._under_way.copy() if each.get_loop() is loop]:
                    await asyncio.wait(steps)
                raise

    @contextmanager
    def _waiting(self, call: _Call) -> Iterator[None]:
        try:
            with self._noting():
                yield
        except JobFailed as error:
            with self._lock:
                self._raised.append(_Raised(call, error, partial(self._backend.keep_errors, call.position)))
            raise

    async def _prepare_on_loop(self) -> None:
        import asyncio

        if self._passed:
            with self._noting():
                await asyncio.to_thread(self._store_passed)
        if self._stored is None:
            self._stored = await asyncio.to_thread(self._backend.stored)

    def _place(self, name: str, digest: str) -> _Call:
        if self._suspended is not None:
            # A `finally` block, or another task, is left to do its steps when the job goes on.
            if self._suspended is _thread_or_task() and not _is_unwinding():
                raise self._failure(swallowed(self._attempt.handler))
            raise Suspended
        with self._lock:
            call = _Call(self._next, name, digest, _thread_or_task())
            self._next += 1
            raised, self._raised = self._raised, []
            for each in raised:
                (self._passed if _goes_on_from(each, call) else self._raised).append(each)
        if call.position >= MOST_STEPS:
            limit = (
                f"{self._attempt.handler} has reached the limit of {MOST_STEPS:,} steps and waits in one job."
            )
            raise self._failure(Fail(f"{limit} Enqueue a new job to go on, or use ctx.gather."))
        return call

    def _replayed(self, call: _Call, kind: str) -> StepRecord | None:
        if self._stored is None:
            self._stored = self._backend.stored()
        stored = self._stored.get(call.position)
        if stored is None:
            return None
        if (stored.kind, stored.name) != (kind, call.name):
            change = f"was {_in_words(stored.kind, stored.name)}, and is now {_in_words(kind, call.name)}"
        elif kind == "step" and not _agree(stored.digest, call.digest):
            other = "other code or values" if call.name.endswith("<lambda>") else "other arguments"
            change = f"({call.name}) has {other} than when it ran"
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

    def _as_stored(self, call: _Call, function: Any, result: Any) -> tuple[str | None, Any]:
        """Its text, and what that is read back as, so that the first pass gets what a replay will."""
        if self._attempt.saw_cancellation:  # so it may have left work undone
            with self._noting():
                self._backend.give_way()
        if result is None:
            return None, None
        kind, enums = _result_type(function)
        try:
            where = f"{self._attempt.handler}, step {call.position + 1} ({call.name})"
            text = codec.dump({"result": result}, lambda name: kind, where, enums)
            return text, codec.load_result(text, lambda name: kind)[0]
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
        "step, such as the time or an error that has gone away. Put the old code back and retry the job, "
        "or enqueue a new one."
    )


def swallowed(handler: str) -> Fail:
    return Fail(
        f"{handler} swallowed a wait, and went on as if it were over. A bare `except:` or "
        "`except BaseException:` does that. Write `except Exception:`, or raise it again."
    )


def _agree(digest: str, other: str) -> bool:
    """That of a lambda is shorter where its source could not be read."""
    return digest.startswith(other) or other.startswith(digest)


def _in_words(kind: str, name: str) -> str:
    return f"ctx.{kind}({name})"


def _goes_on_from(raised: _Raised, call: _Call) -> bool:
    """A step that tidies up after an error, or runs beside it, leaves the error open to a retry.

    That is safe only if a replay that takes another path can tell this call from the one in its place.
    """
    is_wait = not call.digest
    if is_wait or call.name.endswith("<lambda>") or call[1:3] == raised.call[1:3]:
        return True
    return call.owner is raised.call.owner and not _is_handling(raised.error, sys.exception())


def _is_handling(wanted: BaseException, error: BaseException | None) -> bool:
    while error is not None and error is not wanted:
        if isinstance(error, BaseExceptionGroup) and any(_is_handling(wanted, e) for e in error.exceptions):
            return True
        error = error.__context__
    return error is not None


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
    found = kind, ("result",) * codec.equals_its_json(kind)
    with suppress(TypeError):
        _result_types[key] = found
    return found
