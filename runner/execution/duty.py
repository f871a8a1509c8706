"""A background loop made of one step, which a thread repeats or a test calls."""

from __future__ import annotations

import contextvars
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue


class Duty:
    """`step` does what is due and answers with the seconds until it has more, or None to wait for `wake`."""

    def __init__(
        self,
        name: str,
        step: Callable[[], float | None],
        crashed: Callable[[BaseException], object],
        longest_sleep: float = 3600.0,
        keeps_time: bool = False,
    ) -> None:
        #: Whether it is a timer: one that must never be held up, and that a tick steps only once.
        self.keeps_time = keeps_time
        self.name = name
        self._step = step
        self._crashed = crashed
        self._longest_sleep = longest_sleep
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._due: float | None = None
        self.stopped = False

    @property
    def lateness(self) -> float:
        """Seconds by which its thread is overdue for a step."""
        due = self._due
        return 0.0 if due is None or self.stopped else max(0.0, time.monotonic() - due)

    @property
    def woken(self) -> bool:
        return not self._bell.empty()

    def wake(self) -> None:
        """Ask for a step soon. Safe in a signal handler."""
        if self._bell.empty():
            self._bell.put(None)

    def step(self) -> float | None:
        while not self._bell.empty():
            self._bell.get()
        return self._step()

    def start(self) -> None:
        context = contextvars.copy_context()
        thread = threading.Thread(target=context.run, args=(self._loop,), name=self.name, daemon=True)
        thread.start()
        self._thread = thread

    def stop(self, timeout: float | None = None) -> None:
        """Take no more steps, and wait for the one under way."""
        self.stopped = True
        self._bell.put(None)
        if self._thread not in (None, threading.current_thread()):
            self._thread.join(timeout)

    def _loop(self) -> None:
        try:
            while not self.stopped:
                self._due = time.monotonic()
                delay = self.step()
                sleep = self._longest_sleep if delay is None else min(delay, self._longest_sleep)
                self._due = time.monotonic() + sleep
                if sleep > 0 and not self.stopped:
                    try:
                        self._bell.get(timeout=sleep)
                    except Empty:
                        continue
        except BaseException as error:
            self.stopped = True
            self._crashed(error)
