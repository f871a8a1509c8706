"""What `@limit` keeps count of: runs under way, and recent starts."""

from __future__ import annotations

import threading
from collections import deque

from runner.declaring.marks import Limit
from runner.execution.waiting import Latch


class Gate:
    def __init__(self, limit: Limit) -> None:
        self.concurrency = limit.concurrency
        self._count, self._period = limit.rate or (0, 0.0)
        self._lock = threading.Lock()
        self._inside = 0
        self._queue: dict[Latch, None] = {}
        self._booked: deque[float] = deque()
        self._started: deque[float] = deque()

    def enter(self) -> Latch | None:
        """Take a place, or else a ticket that opens when one has been handed to it."""
        with self._lock:
            if self.concurrency is None or self._inside < self.concurrency:
                self._inside += 1
                return None
            ticket = Latch()
            self._queue[ticket] = None
            return ticket

    def leave(self, ticket: Latch | None = None) -> None:
        """Give up a place, or the wait for one."""
        with self._lock:
            if ticket in self._queue:
                del self._queue[ticket]
                return
            if not self._queue:
                self._inside -= 1
                return
            following = next(iter(self._queue))
            del self._queue[following]
        following.open()

    def book(self, now: float) -> float:
        """Seconds until this run's turn under the rate. Booking keeps waiting runs in order."""
        with self._lock:
            turn = self._earliest(self._booked, now)
            self._booked.append(turn)
            return turn - now

    def start(self, now: float) -> float:
        """Count a start, or say how long until one is allowed: runs woken late must not bunch up."""
        with self._lock:
            turn = self._earliest(self._started, now)
            if turn <= now:
                self._started.append(now)
            return turn - now

    def _earliest(self, starts: deque[float], now: float) -> float:
        while starts and (len(starts) > self._count or starts[0] + self._period <= now):
            starts.popleft()
        return starts[0] + self._period if starts and len(starts) == self._count else now
