"""Two small ways to wait: for one thing to happen, and for a condition to hold."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue

from runner.clock import SIGNAL_CHECK_SECONDS, Clock


class Latch:
    """Opens once. A thread can wait for that, or leave a callback and go."""

    __slots__ = ("_callbacks", "is_open")

    def __init__(self) -> None:
        self.is_open = False
        self._callbacks: list[Callable[[], object]] = []

    def open(self) -> None:
        self.is_open = True
        while self._callbacks:
            try:
                callback = self._callbacks.pop(0)  # whichever thread pops it calls it, so it runs once
            except IndexError:
                return
            callback()

    def then(self, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)
        if self.is_open:
            self.open()

    def wait(self, clock: Clock, seconds: float | None = None) -> bool:
        if not self.is_open:
            event = threading.Event()
            self.then(event.set)
            clock.wait(event, seconds)
        return self.is_open


class Changes:
    """Lets threads wait for a condition. It takes no lock, so a signal handler may use it."""

    __slots__ = ("_clock", "listeners")

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.listeners: list[SimpleQueue[None]] = []

    def notify(self) -> None:
        for bell in tuple(self.listeners):
            if bell.empty():
                bell.put(None)

    def wait_for(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        if self._clock.virtual:
            return self._clock.wait_for(condition, timeout)
        deadline = None if timeout is None else _real_monotonic() + timeout
        bell: SimpleQueue[None] = SimpleQueue()
        self.listeners.append(bell)
        try:
            while not condition():
                left = SIGNAL_CHECK_SECONDS if deadline is None else deadline - _real_monotonic()
                if left <= 0:
                    return False
                try:
                    bell.get(timeout=min(left, SIGNAL_CHECK_SECONDS))
                except Empty:
                    continue
            return True
        finally:
            self.listeners.remove(bell)


def _real_monotonic(read: Callable[[], float] = time.monotonic) -> float:
    """Bound at import, so that a timeout still ends while freezegun holds the clock."""
    return read()
