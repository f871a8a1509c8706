"""Telling systemd that the service is ready, reloading, alive or stopping. Elsewhere it does nothing."""

from __future__ import annotations

import logging
import math
import os
import socket
import time

log = logging.getLogger("runner")

#: While a set-up runs, systemd is asked this often for this much more time.
_EXTEND_EVERY, _EXTEND_BY = 5.0, 30.0


class Notifier:
    def __init__(self) -> None:
        # Taken out of the environment, so that no command which a handler starts speaks for the service.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        microseconds = os.environ.pop("WATCHDOG_USEC", "")
        is_ours = os.environ.pop("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        is_watched = address and is_ours and microseconds.isdecimal() and int(microseconds)
        self.watchdog_interval = int(microseconds) / 3e6 if is_watched else math.inf
        #: When the watchdog is next to be fed, on the monotonic clock.
        self.due = time.monotonic() + self.watchdog_interval
        self._extended_at = -math.inf

    def ready(self, status: str) -> None:
        self._extended_at = -math.inf
        self._send(f"READY=1\nSTATUS={status}")

    def reloading(self) -> None:
        self._send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def extend_timeout(self) -> None:
        """Call it every second or so while a set-up runs, or a long one would end in a restart loop."""
        if (now := time.monotonic()) >= self._extended_at + _EXTEND_EVERY:
            self._extended_at = now
            self._send(f"EXTEND_TIMEOUT_USEC={_EXTEND_BY * 1e6:.0f}")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def feed_watchdog(self, timer_late: float) -> None:
        """Unless a child's timer has stalled: then systemd is to restart the service."""
        self.due = time.monotonic() + self.watchdog_interval
        if timer_late < max(self.watchdog_interval, 1.0):
            self._send("WATCHDOG=1")

    def _send(self, message: str) -> None:
        if self._address:
            try:
                with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                    sender.settimeout(1)
                    sender.sendto(message.encode(), self._address)
            except OSError as error:
                log.warning("systemd could not be notified: %s", error)
