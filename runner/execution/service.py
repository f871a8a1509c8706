"""A background loop made of one step, which a thread repeats or a test calls."""

from __future__ import annotations

import contextvars
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue

Step = Callable[[], float | None]


class Service:
    """`step` does what is due and answers with the seconds until it has more, or None to wait for `wake`.

    Its thread also steps it unasked, at least `every` so many seconds.
    """

    def __init__(
        self, name: str, step: Step, crashed: Callable[[BaseException], object], every: float = 3600.0
    ) -> None:
        self.name = name
        self._step = step
        self._crashed = crashed
        self._every = every
        self._wakeups: SimpleQueue[None] = SimpleQueue()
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
        return not self._wakeups.empty()

    def wake(self) -> None:
        """Ask for a step soon. Safe in a signal handler."""
        if self._wakeups.empty():
            self._wakeups.put(None)

    def step(self) -> float | None:
        while not self._wakeups.empty():
            self._wakeups.get()
        return self._step()

    def start(self) -> None:
        context = contextvars.copy_context()
        thread = threading.Thread(target=context.run, args=(self._loop,), name=self.name, daemon=True)
        thread.start()
        self._thread = thread

    def stop(self, timeout: float | None = None) -> None:
        """Take no more steps, and wait for the one under way."""
        self.stopped = True
        self._wakeups.put(None)
        if self._thread not in (None, threading.current_thread()):
            self._thread.join(timeout)

    def _loop(self) -> None:
        try:
            while not self.stopped:
                self._due = time.monotonic()
                delay = self.step()
                sleep = self._every if delay is None else min(delay, self._every)
                self._due = time.monotonic() + sleep
                if sleep > 0 and not self.stopped:
                    try:
                        self._wakeups.get(timeout=sleep)
                    except Empty:
                        continue
        except BaseException as error:
            self.stopped = True
            self._crashed(error)
