"""The signals that a daemon takes."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

HANGUP = getattr(signal, "SIGHUP", None)
_DEFAULTS: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
    **({HANGUP: signal.SIG_DFL} if HANGUP else {}),
}


@contextmanager
def sent_to(hear: Callable[[int], object]) -> Iterator[None]:
    """`hear` interrupts code that may hold any lock, so it must do no more than `SimpleQueue.put`."""

    def handler(number: int, frame: object) -> None:
        hear(number)

    def restore() -> None:
        for number, default in _DEFAULTS.items():
            if signal.getsignal(number) is handler:
                signal.signal(number, default)

    for number in _DEFAULTS:
        signal.signal(number, handler)
    if hasattr(os, "register_at_fork"):  # or a child that a handler forks could not be terminated
        os.register_at_fork(after_in_child=restore)
    try:
        yield
    finally:
        restore()
        if HANGUP:
            signal.signal(HANGUP, signal.SIG_IGN)
