"""Callbacks at later times on the monotonic clock. A wait here holds no thread of its own."""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Callable
from heapq import heapify, heappop, heappush

from runner.clock import Clock
from runner.execution.duty import Duty

Callback = Callable[[], object]


class Timer:
    """The callbacks run in order on whichever thread steps `duty`, and must be quick."""

    def __init__(self, clock: Clock, crashed: Callable[[BaseException], object]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._heap: list[tuple[float, int]] = []
        self._callbacks: dict[int, Callback] = {}
        self._soon: deque[Callback] = deque()
        self._tickets = itertools.count()
        self.duty = Duty("runner-timer", self._step, crashed, keeps_time=True)

    def call_soon(self, callback: Callback) -> None:
        """Safe in a signal handler."""
        self._soon.append(callback)
        self.duty.wake()

    def call_later(self, seconds: float, callback: Callback) -> int:
        return self.call_at(self._clock.monotonic() + seconds, callback)

    def call_at(self, when: float, callback: Callback) -> int:
        """Returns a ticket for `cancel`."""
        with self._lock:
            ticket = next(self._tickets)
            self._callbacks[ticket] = callback
            heappush(self._heap, (when, ticket))
            is_first = self._heap[0][1] == ticket
        if is_first:
            self.duty.wake()
        return ticket

    def cancel(self, ticket: int) -> bool:
        """Whether the callback had yet to run."""
        with self._lock:
            cancelled = self._callbacks.pop(ticket, None) is not None
            if len(self._heap) > 2 * len(self._callbacks) + 64:
                self._heap = [entry for entry in self._heap if entry[1] in self._callbacks]
                heapify(self._heap)
        return cancelled

    def _step(self) -> float | None:
        while self._soon:
            self._soon.popleft()()
        now = self._clock.monotonic()
        due = []
        with self._lock:
            while self._heap and (self._heap[0][0] <= now or self._heap[0][1] not in self._callbacks):
                if callback := self._callbacks.pop(heappop(self._heap)[1], None):
                    due.append(callback)
        for callback in due:
            callback()
        with self._lock:
            return self._heap[0][0] - self._clock.monotonic() if self._heap else None
