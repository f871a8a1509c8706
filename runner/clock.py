"""The one source of wall time, monotonic time and waiting."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from queue import Empty, SimpleQueue

#: The longest that the main thread blocks. A signal does not wake it if it lands on another thread,
#: or just before the wait begins.
SIGNAL_CHECK_SECONDS = 0.5

#: Given a callback, has it called from any thread whenever the waiter should wake, until the block ends.
Subscription = Callable[[Callable[[], object]], AbstractContextManager[object]]


class Clock:
    """The machine's clock. Tests and `simulate` pass a subclass."""

    # Both look the function up on each call, so that freezegun's replacements are seen.
    def now(self) -> float:
        """Seconds since the Unix epoch."""
        return time.time()

    def monotonic(self) -> float:
        """Seconds that no clock step changes."""
        return time.monotonic()

    def wait(self, event: threading.Event, seconds: float | None) -> bool:
        """Wait until `event` is set or `seconds` have passed; say whether it is set."""
        while threading.current_thread() is threading.main_thread():
            if seconds is not None and seconds <= SIGNAL_CHECK_SECONDS:
                break
            if event.wait(SIGNAL_CHECK_SECONDS):
                return True
            seconds = None if seconds is None else seconds - SIGNAL_CHECK_SECONDS
        return event.wait(seconds)

    def wait_for(self, condition: Callable[[], object], seconds: float | None, wakeups: Subscription) -> bool:
        """Wait until `condition` holds, looking at each wake-up. It takes no lock, so signals are safe."""
        deadline = None if seconds is None else _real_monotonic() + seconds
        woken: SimpleQueue[None] = SimpleQueue()
        with wakeups(lambda: woken.empty() and woken.put(None)):  # type: ignore[func-returns-value]
            while not condition():
                left = SIGNAL_CHECK_SECONDS if deadline is None else deadline - _real_monotonic()
                if left <= 0:
                    return False
                with suppress(Empty):
                    woken.get(timeout=min(left, SIGNAL_CHECK_SECONDS))
        return True

    def sleep(self, seconds: float, wakeups: Subscription) -> bool:
        """Sleep until the first wake-up; say whether the whole time passed."""
        event = threading.Event()
        with wakeups(event.set):
            return not self.wait(event, seconds)

    async def sleep_on_loop(self, seconds: float, wakeups: Subscription) -> bool:
        """`sleep`, for a coroutine."""
        import asyncio

        loop = asyncio.get_running_loop()
        over: asyncio.Future[bool] = loop.create_future()

        def end(in_full: bool) -> None:
            if not over.done():
                over.set_result(in_full)

        def wake() -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(end, False)

        with wakeups(wake):
            timer = loop.call_later(seconds, end, True)
            try:
                return await over
            finally:
                timer.cancel()


def _real_monotonic(read: Callable[[], float] = time.monotonic) -> float:
    """Bound at import, so that a timeout still ends while freezegun holds the clock."""
    return read()
