"""The things that `@trigger` takes values from, behind one face."""

from __future__ import annotations

import queue
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from runner.execution.waiting import call_on_loop

#: There is no value now; and there will never be another.
NOTHING: Any = object()
END: Any = object()

#: A wait on a queue cannot be interrupted, so it is made in stretches of this length.
_QUEUE_SECONDS = 0.2


def is_feed(source: object) -> bool:
    is_iterable = isinstance(source, Iterable | AsyncIterable)
    return _is_queue(source) or (is_iterable and not isinstance(source, str | bytes | Mapping))


def _is_queue(source: object) -> bool:
    return not isinstance(source, type) and hasattr(source, "get_nowait")


class Feed:
    #: May wait. None if the wait is `take_async`.
    take: Callable[[], Any] | None = None
    #: Never waits. None if that cannot be promised.
    take_now: Callable[[], Any] | None = None
    _next: Callable[[], Awaitable[Any]]
    _on_loop: Any = None

    def __init__(self, source: Any, event_loop: Callable[[], Any] | None) -> None:
        """With no `event_loop`, an asyncio queue is only ever asked for what it has now."""
        self._source = source
        self.is_queue = _is_queue(source)
        self._empty: Any = queue.Empty
        self._ended: Any = getattr(queue, "ShutDown", ())  # from Python 3.13
        if self.is_queue:
            self._open_queue(event_loop)
        elif isinstance(source, AsyncIterable):
            self._next = partial(anext, aiter(source), END)
        else:
            self.take = partial(next, iter(source), END)
            if isinstance(source, list | tuple | range | set | frozenset):
                self.take_now = self.take

    async def take_async(self) -> Any:
        try:
            return await self._next()
        except self._ended:
            return END

    def task_done(self) -> None:
        """Let a queue's `join` know that a value has been handled."""
        if self._on_loop is not None:
            call_on_loop(self._on_loop, self._count_done)
        elif hasattr(self._source, "task_done"):
            self._count_done()

    def _count_done(self) -> None:
        with suppress(ValueError):  # its handler has done so too
            self._source.task_done()

    def _open_queue(self, event_loop: Callable[[], Any] | None) -> None:
        from inspect import iscoroutinefunction

        source = self._source
        if not iscoroutinefunction(source.get):
            self.take = partial(self._get, partial(source.get, timeout=_QUEUE_SECONDS))
            self.take_now = partial(self._get, source.get_nowait)
            return
        import asyncio

        self._empty, self._ended = asyncio.QueueEmpty, getattr(asyncio, "QueueShutDown", ())
        if event_loop is None:
            self.take_now = partial(self._get, source.get_nowait)
        else:
            self._next, self._on_loop = source.get, event_loop()

    def _get(self, get: Callable[[], Any]) -> Any:
        try:
            return get()
        except self._empty:
            return NOTHING
        except self._ended:
            return END
