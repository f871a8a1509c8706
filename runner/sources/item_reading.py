"""Reading what a `@populate` method gave, a stretch at a time."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from runner.errors import Stop

#: A slow generator's items are handed over this often, and it lets other plain handlers have a turn.
STRETCH_SECONDS = 0.02


class Reading:
    """An iterator of items, and those taken from it that have not been handed over."""

    def __init__(
        self, items: Iterator[Any] | AsyncIterator[Any], now: Callable[[], float], is_own: bool = False
    ) -> None:
        self._items = items
        self._now = now
        #: Whether the handler is the generator, so that nobody else can want the rest of it.
        self._is_own = is_own
        self._deadline = math.inf
        self.taken: deque[Any] = deque()
        #: Called with the first item of each stretch, after which the iterator may block for long.
        self.on_first: Callable[[Reading], object] | None = None
        self.exhausted = self.stopped = self.cleared = False

    def read(self, most: int) -> Any:
        """Take some more, or if cleared, close. Gives itself, or something to await for that."""
        self._deadline = math.inf
        items = self._items
        if self.cleared:
            self._items, self.exhausted = iter(()), True
            close = getattr(items, "aclose", None) or getattr(items, "close", None)
            return (close() if close and self._is_own else None) or self
        if isinstance(items, AsyncIterator):
            return self._read_async(items, most)
        try:
            for item in items:
                if self._take(item, most):
                    return self
        except Stop:
            self.stopped = True
        self.exhausted = True
        return self

    async def _read_async(self, items: AsyncIterator[Any], most: int) -> Reading:
        try:
            async for item in items:
                if self._take(item, most):
                    return self
        except Stop:
            self.stopped = True
        self.exhausted = True
        return self

    def _take(self, item: Any, most: int) -> bool:
        """Whether the stretch is over."""
        self.taken.append(item)
        now = self._now()
        if self._deadline == math.inf:
            self._deadline = now + STRETCH_SECONDS
            if self.on_first is not None:
                self.on_first(self)
        return len(self.taken) >= most or now >= self._deadline
