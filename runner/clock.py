"""The one source of wall time, monotonic time and waiting."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable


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
        return event.wait(seconds)

    def wait_for(self, condition: Callable[[], object], seconds: float | None) -> bool:
        """Let time pass until `condition` holds. Only a virtual clock sees every change, so only it can."""
        raise NotImplementedError
