"""The one limiter: behind `@limit`, and the bounds on coroutines and child processes."""

from __future__ import annotations

import sys
import threading
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterable
from weakref import WeakValueDictionary

from runner.execution.waiting import Callback


class Limiter:
    """So many places, given out in the order asked for; and with a `rate`, so many starts in a period.

    With `per` it limits nothing itself, and `of` gives the limiter for each value of that argument.
    """

    def __init__(
        self, size: int | None, rate: tuple[int, float] | None = None, per: str | None = None
    ) -> None:
        self.size = sys.maxsize if per else size or sys.maxsize
        self.rate = None if per else rate
        self.per = per
        #: Whether a run is to keep its place between attempts, so that none overtakes it.
        self.keeps_order = per is not None and size == 1
        self._each = (size, rate)
        self._whole: Limiter | None = None
        #: A value's limiter lasts while a run refers to it, or while its starts still count.
        self._by_value = WeakValueDictionary[Hashable, Limiter]()
        self._counting = OrderedDict[Limiter, float]()
        self._lock = threading.Lock()
        self._values_lock = threading.RLock()  # a value's `__eq__` runs under it, and may call anything
        self._taken = 0
        self._reserved = 0
        self._waiters = OrderedDict[Callback, None]()
        self._booked: deque[float] = deque()
        self._started: deque[float] = deque()

    @property
    def whole(self) -> Limiter:
        """The limiter whose `of` gave this one, or else itself."""
        return self._whole or self

    def of(self, value: object) -> Limiter:
        try:
            hash(value)
        except TypeError:
            value = (type(value), repr(value))
        with self._values_lock:
            limiter = self._by_value.get(value)
            if limiter is None:
                limiter = self._by_value[value] = Limiter(*self._each)
                limiter._whole, limiter.keeps_order = self, self.keeps_order
            return limiter

    @property
    def places(self) -> int:
        """Those that this process may use."""
        return max(0, self.size - self._reserved)

    @property
    def free(self) -> int:
        with self._lock:
            return self.places - self._taken - len(self._waiters)

    def try_acquire(self) -> bool:
        with self._lock:
            is_free = self._taken + self._reserved < self.size
            self._taken += is_free
            return is_free

    def then(self, callback: Callback) -> None:
        """Call it, on any thread, once a place has been taken for it."""
        with self._lock:
            if self._taken + self._reserved >= self.size:
                self._waiters[callback] = None
                return
            self._taken += 1
        callback()

    def withdraw(self, callback: Callback) -> None:
        """Give up the wait, or the place if that has come meanwhile."""
        with self._lock:
            if callback in self._waiters:
                del self._waiters[callback]
                return
        self.release()

    def release(self) -> None:
        with self._lock:
            if not self._waiters or self._taken + self._reserved > self.size:
                self._taken -= 1
                return
            granted = self._waiters.popitem(last=False)[0]
        granted()

    def resize(self, size: int) -> None:
        self.size = size
        self.reserve(self._reserved)

    def reserve(self, places: int, starts: Iterable[float] = ()) -> None:
        """Leave this many places to another process, and count its recent starts as ours."""
        granted = []
        with self._lock:
            self._reserved = places
            for recent in (self._booked, self._started):
                merged = sorted([*recent, *starts])
                recent.clear()
                recent.extend(merged)
            while self._waiters and self._taken + places < self.size:
                self._taken += 1
                granted.append(self._waiters.popitem(last=False)[0])
        for callback in granted:
            callback()

    def book(self, now: float) -> float:
        """Seconds until this run's turn under the rate. Booking keeps waiting runs in order."""
        with self._lock:
            turn = self._next_turn(self._booked, now)
            self._booked.append(turn)
            return turn - now

    def start(self, now: float) -> float:
        """Count a start, or say how long until one is allowed: runs woken late must not bunch up."""
        with self._lock:
            turn = self._next_turn(self._started, now)
            if turn <= now:
                self._started.append(now)
        if self._whole is not None and self.rate is not None:
            self._whole._keep(self, now, self.rate[1])
        return turn - now

    def _keep(self, limiter: Limiter, now: float, period: float) -> None:
        with self._values_lock:
            counting = self._counting
            counting[limiter] = now + period
            counting.move_to_end(limiter)
            while next(iter(counting.values())) < now:
                counting.popitem(last=False)

    def starts_left(self, now: float) -> tuple[int, float]:
        """How many runs the rate lets start now, and if none, the seconds until it lets one."""
        if self.rate is None:
            return sys.maxsize, 0.0
        with self._lock:
            wait = max(self._next_turn(starts, now) for starts in (self._booked, self._started)) - now
            return 0 if wait > 0 else self.rate[0] - len(self._booked), wait

    def recent_starts(self) -> list[float]:
        with self._lock:
            return list(self._started)

    def _next_turn(self, starts: deque[float], now: float) -> float:
        count, period = self.rate or (0, 0.0)
        while starts and (len(starts) > count or starts[0] + period <= now):
            starts.popleft()
        return starts[0] + period if starts and len(starts) == count else now
