"""The calls that store jobs, with the types that checkers see. `Caller` and `using(...)` both have them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar, overload

if TYPE_CHECKING:
    from runner.declaring.base import Runner
    from runner.declaring.handler import Which
    from runner.execution.context import Context
    from runner.jobs.job import Job

P = ParamSpec("P")
R = TypeVar("R")
Owner = TypeVar("Owner", bound="Runner")


class EnqueueCalls(ABC):
    """A method may come from a class or an instance, take `ctx` first or not, and be a coroutine or not."""

    @abstractmethod
    def _enqueue(self, which: Which, values: tuple[Any, ...], named: dict[str, Any]) -> Any: ...

    @abstractmethod
    def _enqueue_many(self, which: Which, mappings: Iterable[Mapping[str, Any]]) -> int: ...

    @abstractmethod
    async def _off_loop(self, call: Callable[[EnqueueCalls], R]) -> R:
        """Make the call on another thread."""

    @overload
    def enqueue(self, which: str, /, **kwargs: Any) -> list[Job[Any]]: ...
    @overload
    def enqueue(
        self,
        which: Callable[Concatenate[Owner, P], Coroutine[Any, Any, R]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Job[R]: ...
    @overload
    def enqueue(
        self, which: Callable[Concatenate[Owner, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> Job[R]: ...
    @overload
    def enqueue(
        self,
        which: Callable[Concatenate[Owner, Context, P], Coroutine[Any, Any, R]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Job[R]: ...
    @overload
    def enqueue(
        self, which: Callable[Concatenate[Owner, Context, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> Job[R]: ...
    @overload
    def enqueue(
        self, which: Callable[P, Coroutine[Any, Any, R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Job[R]: ...
    @overload
    def enqueue(self, which: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Job[R]: ...
    @overload
    def enqueue(
        self,
        which: Callable[Concatenate[Context, P], Coroutine[Any, Any, R]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Job[R]: ...
    @overload
    def enqueue(
        self, which: Callable[Concatenate[Context, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> Job[R]: ...
    def enqueue(self, which: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Store one job for each handler that a tag or name selects, or the one job of a method.

        Once this returns, none can be lost.
        """
        return self._enqueue(which, args, kwargs)

    @overload
    async def aenqueue(self, which: str, /, **kwargs: Any) -> list[Job[Any]]: ...
    @overload
    async def aenqueue(
        self,
        which: Callable[Concatenate[Owner, P], Coroutine[Any, Any, R]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Job[R]: ...
    @overload
    async def aenqueue(
        self, which: Callable[Concatenate[Owner, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> Job[R]: ...
    @overload
    async def aenqueue(
        self,
        which: Callable[Concatenate[Owner, Context, P], Coroutine[Any, Any, R]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Job[R]: ...
    @overload
    async def aenqueue(
        self, which: Callable[Concatenate[Owner, Context, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> Job[R]: ...
    @overload
    async def aenqueue(
        self, which: Callable[P, Coroutine[Any, Any, R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Job[R]: ...
    @overload
    async def aenqueue(self, which: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Job[R]: ...
    @overload
    async def aenqueue(
        self,
        which: Callable[Concatenate[Context, P], Coroutine[Any, Any, R]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Job[R]: ...
    @overload
    async def aenqueue(
        self, which: Callable[Concatenate[Context, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> Job[R]: ...
    async def aenqueue(self, which: Any, /, *args: Any, **kwargs: Any) -> Any:
        """`enqueue`, without blocking the event loop."""
        return await self._off_loop(lambda calls: calls._enqueue(which, args, kwargs))

    def enqueue_many(self, which: Which, kwargs_iterable: Iterable[Mapping[str, Any]]) -> int:
        """Store jobs for each mapping of arguments, all or none, and count them."""
        return self._enqueue_many(which, kwargs_iterable)

    async def aenqueue_many(self, which: Which, kwargs_iterable: Iterable[Mapping[str, Any]]) -> int:
        """`enqueue_many`, without blocking the event loop. The mappings are read on another thread."""
        return await self._off_loop(lambda calls: calls._enqueue_many(which, kwargs_iterable))
