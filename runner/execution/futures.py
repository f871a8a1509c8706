"""Standard Futures, built for less: making and locking their `Condition` was half the cost of a run."""

from __future__ import annotations

import _thread
import threading
from concurrent.futures import Future
from typing import Any

_PENDING = Future()._state


class _LateCondition(_thread.RLock):  # type: ignore[misc]
    """A lock that becomes a `Condition` only if someone waits on it. Both methods are called under it."""

    __slots__ = ("_condition",)

    def wait(self, timeout: float | None = None) -> bool:
        if self._condition is None:
            self._condition: threading.Condition | None = threading.Condition(self)
        return self._condition.wait(timeout)

    def notify_all(self) -> None:
        if self._condition is not None:
            self._condition.notify_all()
            self._condition = None  # it refers back to this lock, and no one waits on a finished Future


def new_future() -> Future[Any]:
    """Sets what `Future.__init__` sets; a test compares the two."""
    future: Any = object.__new__(Future)
    future._condition = lock = _LateCondition()
    lock._condition = future._result = future._exception = None
    future._state = _PENDING
    future._waiters = []
    future._done_callbacks = []
    return future  # type: ignore[no-any-return]
