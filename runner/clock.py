"""The one source of wall time, monotonic time and waiting."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

#: The longest that the main thread blocks. A signal does not wake it if it lands on another thread,
#: or just before the wait begins.
SIGNAL_CHECK_SECONDS = 0.5


class Clock:
    """The machine's clock. Tests and `simulate` pass a subclass."""

    #: Whether waiting moves this clock on, instead of taking time.
    virtual = False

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

    def wait_for(self, condition: Callable[[], object], seconds: float | None) -> bool:
        """Let time pass until `condition` holds. Only a virtual clock sees every change, so only it can."""
        raise NotImplementedError
