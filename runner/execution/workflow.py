"""What stands behind `ctx.step`, `wait`, `wait_for` and `gather`. Outside a job nothing is stored.

A workflow has two halves. Its front runs beside the handler. Its backend stays in the caller's process even
under `@process`, and names the front's class as `front`.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

from runner.clock import Clock, Subscription
from runner.errors import InterruptedRun, Later, UsageError

Mappings = Iterable[Mapping[str, Any]]
#: Calls a method of the backend in the parent process.
Ask = Callable[..., Any]


class Wanted(NamedTuple):
    """What the list of a gather is to hold."""

    results: bool
    errors: bool  # if not, they are raised


class Suspended(BaseException):
    """Unwinds a job's handler, to give its worker back. Like a cancellation, it is no `Exception`."""


class Waits(Later):
    """How the run of a suspended job ends. The store knows until when."""


class Attempt(Protocol):
    """As much of a `Context` as a workflow needs."""

    saw_cancellation: bool

    @property
    def handler(self) -> str: ...

    @property
    def cancelled(self) -> bool: ...

    @property
    def clock(self) -> Clock: ...

    @property
    def hooked(self) -> Subscription: ...


class Workflow:
    """Outside a job. With `awaited`, each call gives a coroutine."""

    def __init__(self, attempt: Attempt, backend: Any) -> None:
        self._attempt, self._backend = attempt, backend

    def step(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], awaited: bool
    ) -> Any:
        return called(function, args, kwargs) if awaited else refuse_awaitable(function(*args, **kwargs))

    def wait(self, delay: float | None, until: float | None, awaited: bool) -> Any:
        attempt = self._attempt
        length = max(0.0, until - attempt.clock.now()) if until is not None else delay or 0.0
        if awaited:
            return self._sleep_on_loop(length)
        return self._have_slept(attempt.clock.sleep(length, attempt.hooked))

    def wait_for(self, name: str, timeout: float | None, awaited: bool) -> Any:
        raise UsageError(
            f"{self._attempt.handler}: ctx.wait_for() needs a job, to which a message can be sent. "
            "Enqueue the handler, or mark it @queued."
        )

    def gather(self, which: Any, mappings: Mappings, wanted: Wanted, awaited: bool) -> Any:
        if awaited:
            return self._backend.gather_on_loop(which, mappings, wanted)
        return self._backend.gather(which, mappings, wanted)

    async def _sleep_on_loop(self, length: float) -> None:
        self._have_slept(await self._attempt.clock.sleep_on_loop(length, self._attempt.hooked))

    def _have_slept(self, in_full: bool) -> None:
        if not in_full and self._attempt.cancelled:
            raise InterruptedRun(f"{self._attempt.handler} was cancelled during ctx.wait().")


async def called(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    result = function(*args, **kwargs)
    return await result if isinstance(result, Awaitable) else result


def refuse_awaitable(result: Any) -> Any:
    if hasattr(type(result), "__await__"):
        getattr(result, "close", lambda: None)()
        raise UsageError("ctx.step() got an async function in a plain handler. Make the handler `async def`.")
    return result


class RemoteBackend:
    """In the child of a `@process` handler: passes each call to the parent's backend."""

    def __init__(self, ask: Ask, is_job: bool) -> None:
        self._ask = ask
        self.front = ask("front") if is_job else Workflow

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda *arguments: self._ask(method, *arguments)

    def gather(self, which: Any, mappings: Mappings, *more: Any) -> Any:
        # A bound method would bring its runner along.
        return self._ask("gather", getattr(which, "__func__", which), list(mappings), *more)

    async def gather_on_loop(self, *arguments: Any) -> Any:
        return self.gather(*arguments)  # the loop is this handler's alone

    async def save_on_loop(self, *arguments: Any) -> Any:
        return self._ask("save", *arguments)
