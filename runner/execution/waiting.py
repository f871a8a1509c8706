"""Small ways to wait: for one thing to happen, for a condition to hold, and across an event loop."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from runner.clock import Clock

Callback = Callable[[], object]


class Waitable(Protocol):
    def then(self, callback: Callback) -> None:
        """Call it once, on any thread, when the wait is over."""


class Latch:
    """Opens once. A thread can wait for that, or leave a callback and go."""

    __slots__ = ("_callbacks", "is_open")

    def __init__(self, is_open: bool = False) -> None:
        self.is_open = is_open
        self._callbacks: list[Callback] = []

    def open(self) -> None:
        self.is_open = True
        while self._callbacks:
            try:
                callback = self._callbacks.pop(0)  # whichever thread pops it calls it, so it runs once
            except IndexError:
                return
            callback()

    def then(self, callback: Callback) -> None:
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
    """Tells subscribers to look again. It takes no lock, so a signal handler may use it."""

    __slots__ = ("_clock", "subscribers")

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.subscribers: list[Callback] = []

    def notify(self) -> None:
        for wake in self.subscribers.copy():
            wake()

    @contextmanager
    def subscribed(self, wake: Callback) -> Iterator[None]:
        self.subscribers.append(wake)
        try:
            yield
        finally:
            self.subscribers.remove(wake)

    def wait_for(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        return self._clock.wait_for(condition, timeout, self.subscribed)


def running_loop() -> Any:
    """The event loop that this thread is in, if any. Never imports asyncio."""
    # Another thread may be half-way through that import.
    find = getattr(sys.modules.get("asyncio"), "get_running_loop", None)
    try:
        return find and find()
    except RuntimeError:
        return None


def call_on_loop(loop: Any, callback: Callable[..., object], *args: object) -> bool:
    """Call from any thread; answer False if the loop has closed."""
    try:
        loop.call_soon_threadsafe(callback, *args)
    except RuntimeError:
        return False
    return True
