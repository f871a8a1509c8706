"""How many runs a trigger or a watch may have under way, so that the rest wait where they are."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from runner.declaring.handler import Handler
from runner.execution.limiter import Limiter
from runner.runtime.source import SourceContext


class Backpressure:
    """One run at a time, or with `@thread` as many as `workers`. One thread at a time may acquire."""

    def __init__(self, context: SourceContext, handler: Handler, within: Iterable[Limiter] = ()) -> None:
        """There are never more than the smallest limiter in `within` allows."""
        self._context, self._handler = context, handler
        self._most = min((each.size for each in within), default=sys.maxsize)
        self._limiter = Limiter(1)
        self.release = self._limiter.release

    @property
    def is_idle(self) -> bool:
        return self._limiter.free == self._limiter.places

    def try_acquire(self) -> bool:
        if self._handler.thread:  # `scale` or a reload may have changed the workers
            size = min(self._context.capacity(self._handler), self._most)
            if size != self._limiter.size:
                self._limiter.resize(size)
        return self._limiter.try_acquire()
