"""An inbox of callbacks, for now or for later on the monotonic clock. A wait here holds no thread."""

from __future__ import annotations

import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from heapq import heapify, heappop, heappush

from runner.clock import Clock
from runner.execution.service import Service
from runner.execution.waiting import Callback


class Timer:
    """Any thread may leave a callback. They run one at a time on the thread that steps `service`.

    They must be quick. An error in one goes to `failed`, and the rest run all the same.
    """

    def __init__(
        self,
        name: str,
        clock: Clock,
        failed: Callable[[BaseException], object],
        after_callbacks: Callback = lambda: None,
    ) -> None:
        self._clock = clock
        self._failed = failed
        self._after_callbacks = after_callbacks
        self._lock = threading.Lock()
        self._heap: list[tuple[float, int]] = []
        self._callbacks: dict[int, Callback] = {}
        self._inbox: deque[Callback] = deque()
        self._tickets = itertools.count()
        self._repeated: tuple[float, Callback] | None = None
        self._repeat_at = 0.0
        self.service = Service(name, self._step, failed)

    @property
    def has_mail(self) -> bool:
        """Whether a callback that waits for no time has yet to run."""
        return bool(self._inbox)

    def call_soon(self, callback: Callback) -> None:
        """Safe in a signal handler."""
        self._inbox.append(callback)
        self.service.wake()

    def post(self, callback: Callback) -> None:
        """`call_soon`, but it leaves the thread asleep. The callback still runs before any later one."""
        self._inbox.append(callback)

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
            self.service.wake()
        return ticket

    def repeat(self, seconds: float, callback: Callback) -> None:
        """Call it that often in real time, whatever the clock does. Set it before the thread starts."""
        self._repeated = seconds, callback

    def cancel(self, ticket: int) -> None:
        with self._lock:
            self._callbacks.pop(ticket, None)
            if len(self._heap) > 2 * len(self._callbacks) + 64:
                self._heap = [entry for entry in self._heap if entry[1] in self._callbacks]
                heapify(self._heap)

    def empty_inbox(self) -> None:
        """Run the callbacks that wait for no time."""
        for _ in range(len(self._inbox)):  # not those that come meanwhile, which could starve the timers
            self._call(self._inbox.popleft())
        self._call(self._after_callbacks)

    def _step(self) -> float | None:
        now = self._clock.monotonic()
        with self._lock:
            heap, due = self._heap, []
            while heap and (heap[0][0] <= now or heap[0][1] not in self._callbacks):
                due.append(heappop(heap)[1])
            self._inbox.extend(map(self._callback_for, due))
        if self._repeated is not None and time.monotonic() >= self._repeat_at:
            self._repeat_at = time.monotonic() + self._repeated[0]
            self._inbox.append(self._repeated[1])
        self.empty_inbox()
        with self._lock:
            wait = self._heap[0][0] - self._clock.monotonic() if self._heap else math.inf
        wait = wait if self._repeated is None else min(wait, self._repeat_at - time.monotonic())
        return None if wait == math.inf else wait

    def _callback_for(self, ticket: int) -> Callback:
        """It is looked up at the last moment, since an earlier callback may cancel it."""

        def call() -> None:
            with self._lock:
                callback = self._callbacks.pop(ticket, None)
            if callback is not None:
                callback()

        return call

    def _call(self, callback: Callback) -> None:
        try:
            callback()
        except Exception as error:
            self._failed(error)
