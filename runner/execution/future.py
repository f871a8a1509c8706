"""The Future of a `@thread` run."""

from __future__ import annotations

import os
import threading
from concurrent.futures import Future
from typing import Any

_PENDING, _RUNNING, _SUCCEEDED, _SET_UP = range(4)
#: Reentrant, since a signal handler may use a Future while the main thread has the lock.
_lock = threading.RLock()


class LazyFuture(Future[Any]):
    """A Future that is set up when first needed: its locks and lists cost more than the rest of a run.

    Most are never looked at, or only once they have a result. Any other use meets a missing attribute.
    """

    __slots__ = ("_stage", "_value")

    def __init__(self) -> None:
        self._stage = _PENDING
        self._value: Any = None

    def __getattr__(self, name: str) -> Any:
        with _lock:
            if object.__getattribute__(self, "_stage") != _SET_UP:
                ordinary: Future[Any] = Future()
                if self._stage != _PENDING:
                    ordinary.set_running_or_notify_cancel()
                if self._stage == _SUCCEEDED:
                    ordinary.set_result(self._value)
                vars(self).update(vars(ordinary))
                self._stage = _SET_UP
        return object.__getattribute__(self, name)

    def set_running_or_notify_cancel(self) -> bool:
        with _lock:
            if self._stage == _PENDING:
                self._stage = _RUNNING
                return True
        return super().set_running_or_notify_cancel()

    def set_result(self, result: Any) -> None:
        with _lock:
            if self._stage == _RUNNING:
                self._value, self._stage = result, _SUCCEEDED
                return
        super().set_result(result)

    def result(self, timeout: float | None = None) -> Any:
        return self._value if self._stage == _SUCCEEDED else super().result(timeout)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
