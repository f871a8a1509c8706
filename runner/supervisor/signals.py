"""The signals that a supervisor and its children take."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

HANGUP = getattr(signal, "SIGHUP", None)
_DEFAULTS: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
    **({HANGUP: signal.SIG_DFL} if HANGUP else {}),
}


def send_to(hear: Callable[[int], object]) -> None:
    """From now on. `hear` interrupts code that may hold any lock, so it may do only `SimpleQueue.put`."""

    def handler(number: int, frame: object) -> None:
        hear(number)

    def restore() -> None:
        for number, default in _DEFAULTS.items():
            if signal.getsignal(number) is handler:
                signal.signal(number, default)

    for number in _DEFAULTS:
        signal.signal(number, handler)
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=restore)  # or a handler's fork could not be terminated
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _DEFAULTS)


def ignore() -> None:
    """For the last moments: the interpreter drops its handlers before it exits."""
    for number in _DEFAULTS:
        signal.signal(number, signal.SIG_IGN)


@contextmanager
def blocked() -> Iterator[None]:
    """Threads and processes that start in here get none of the signals, until they call `send_to`."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _DEFAULTS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
