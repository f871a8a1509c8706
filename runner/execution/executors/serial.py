"""Plain handlers taking turns on one thread."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import repeat
from operator import attrgetter
from queue import Empty, SimpleQueue
from typing import Any

from runner.declaring.handler import Handler
from runner.execution.waiting import Callback

#: A turn that takes this long is passed to `on_slow`.
_SLOW_SECONDS = 1.0
_by_rank = attrgetter("handler.rank")


class Errand:
    """A task that is no run, but takes its handler's turn."""

    def __init__(self, handler: Handler, task: Callback) -> None:
        self.handler, self._task = handler, task

    def __call__(self) -> None:
        self._task()


class SerialExecutor:
    """Takes runs and errands. They go in rounds, each by priority, so that a busy loop starves no one."""

    def __init__(self, monotonic: Callable[[], float], on_slow: Callable[[Handler, float], object]) -> None:
        self._monotonic = monotonic
        self._on_slow = on_slow
        self._inbox: deque[Any] = deque()
        self._round: list[Any] = []
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._asleep = False
        #: Whose turn it is.
        self.current: Handler | None = None
        self._is_in_round = False
        #: Once set, no more turns are taken.
        self.halted = False

    def __bool__(self) -> bool:
        return bool(self._inbox or self._round)

    @property
    def is_idle(self) -> bool:
        return not self._inbox and not self._is_in_round

    def submit(self, task: Callback, priority: int = 0, /) -> None:
        self._inbox.append(task)
        if self._asleep:
            self.wake()

    def submit_all(self, tasks: list[Any]) -> None:
        self._inbox.extend(tasks)
        if self._asleep:
            self.wake()

    def waiting(self) -> list[Any]:
        """Those that wait for a turn, next first."""
        return [*reversed(self._round.copy()), *self._inbox.copy()]

    def wake(self) -> None:
        """Safe in a signal handler."""
        self._asleep = False
        self._wakeups.put(None)

    def wait(self, seconds: float) -> None:
        self._asleep = True
        if not self:
            with suppress(Empty):
                self._wakeups.get(timeout=seconds)
        self._asleep = False

    def take_round(self) -> None:
        turns, inbox, monotonic = self._round, self._inbox, self._monotonic
        self._is_in_round = True
        if not turns:
            turns += map(deque.popleft, repeat(inbox, len(inbox)))
            if len(turns) > 1:
                turns[:] = sorted(turns, key=_by_rank)[::-1]
        began = monotonic()
        try:
            while turns and not self.halted:
                task = turns.pop()
                self.current = task.handler
                task.__call__()  # quicker than `task()`, which goes through C
                ended = monotonic()
                if ended - began >= _SLOW_SECONDS:
                    self._on_slow(task.handler, ended - began)
                began = ended
        finally:
            self.current, self._is_in_round = None, False
