"""Futures that lock nothing until someone needs it: their `Condition` was half the cost of a run."""

from __future__ import annotations

import threading
from concurrent.futures import Future
from concurrent.futures._base import FINISHED, PENDING, RUNNING
from typing import Any

_Guards = tuple[threading.Condition, list[Any], list[Any]]


def _guard(index: int) -> Any:
    def get(future: RunFuture) -> Any:
        if future._guards is None:
            made: _Guards = threading.Condition(), [], []
            future._guards = future._guards or made  # another thread may have been quicker
        return future._guards[index]

    return property(get)


class RunFuture(Future[Any]):
    """Every inherited method starts by taking `_condition`. Until one has, no one can be waiting.

    Each check of `_guards` shares a line with its assignment, where even a debugger cannot switch threads.
    """

    __slots__ = ("_exception", "_guards", "_result", "_state")

    _condition, _waiters, _done_callbacks = _guard(0), _guard(1), _guard(2)

    def __init__(self) -> None:
        self._state = PENDING
        self._result = self._exception = None
        self._guards: _Guards | None = None

    def begin(self) -> bool:
        """False if it was cancelled."""
        self._state = RUNNING if (unwatched := self._guards is None) else self._state
        return unwatched or self.set_running_or_notify_cancel()

    def succeed(self, result: Any) -> None:
        self._result = result
        self._state = FINISHED if (unwatched := self._guards is None) else self._state
        if not unwatched:
            self.set_result(result)

    def result(self, timeout: float | None = None) -> Any:
        if self._state is FINISHED and self._exception is None:
            return self._result
        try:
            return super().result(timeout)
        finally:
            del self  # else its error's traceback would keep it alive
