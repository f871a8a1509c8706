"""A generator that stands around something: the one mechanism behind resources and generator middleware.

Plain and async generators go through the same coroutines. On a thread those never suspend, and `at_once`
runs them. An error travels as a value, since Python would replace a `StopIteration` that left a coroutine.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, Coroutine, Generator
from typing import Any, TypeVar

from runner.errors import Stop, UsageError

#: A result, and an error that stands in its place.
Ending = tuple[Any, BaseException | None]
Answer = TypeVar("Answer")


class Layer:
    """Middleware may skip what is inside it, replace its result and swallow its error."""

    __slots__ = ("_generator", "is_async", "name", "value")

    def __init__(self, generator: Any, name: str) -> None:
        self._generator = generator
        self.is_async = isinstance(generator, AsyncGenerator)
        self.name = name
        #: What it last yielded or returned.
        self.value: Any = None

    async def enter(self) -> bool:
        """Run it up to its `yield`. False if it ended without one."""
        return await self._resume(None, None)

    async def leave(self, result: Any, error: BaseException | None) -> Ending:
        """Run the rest, with the result or the error at its `yield`."""
        traceback = None if error is None else error.__traceback__
        try:
            if await self._resume(result, error):
                await self._generator.aclose() if self.is_async else self._generator.close()
                raise yielded_twice(self.name)
        except BaseException as raised:
            is_replaced = isinstance(error, StopIteration | StopAsyncIteration) and raised.__cause__ is error
            if error is None or not (raised is error or is_replaced):
                return None, raised
            return None, BaseException.with_traceback(error, traceback)
        return result if self.value is None else self.value, None

    async def _resume(self, result: Any, error: BaseException | None) -> bool:
        generator = self._generator
        try:
            if self.is_async:
                self.value = await (generator.asend(result) if error is None else generator.athrow(error))
            else:
                self.value = generator.send(result) if error is None else generator.throw(error)
        except (StopIteration, StopAsyncIteration) as end:
            self.value = getattr(end, "value", None)
            return False
        return True


class ResourceLayer(Layer):
    """A resource sees how the attempt ended, and can fail it, but cannot make a success of it."""

    __slots__ = ()

    def __init__(self, made: Any, name: str, is_async: bool) -> None:
        if not isinstance(made, Generator | AsyncGenerator):  # it has nothing to close
            made = _yield_awaited(made) if is_async else _yield(made)
        super().__init__(made, f"The resource {name}")

    async def enter(self) -> bool:
        if not await super().enter():
            raise UsageError(f"{self.name} ended without a `yield`.")
        return True

    async def leave(self, result: Any, error: BaseException | None) -> Ending:
        traceback = None if error is None else error.__traceback__
        _, own = await super().leave(None, None if isinstance(error, Stop) else error)
        if own is not None:
            return None, own
        return result, None if error is None else BaseException.with_traceback(error, traceback)


def yielded_twice(name: str) -> UsageError:
    return UsageError(f"{name} yielded twice. Keep one `yield`.")


def _yield(value: Any) -> Generator[Any]:
    yield value


async def _yield_awaited(awaitable: Any) -> AsyncGenerator[Any]:
    yield await awaitable


def at_once(coroutine: Coroutine[Any, Any, Answer]) -> Answer:
    """Run a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        answer: Answer = end.value
        return answer
    raise AssertionError("a plain layer has suspended")


def unwrap(ending: Ending) -> Any:
    """Return the result, or raise the error."""
    if ending[1] is None:
        return ending[0]
    try:
        raise ending[1]
    finally:
        del ending  # else this frame and the traceback would keep each other alive
