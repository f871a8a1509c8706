"""Being first at exit: the standard executors' own hooks make them refuse the work of runs still going."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache

#: What to do when the main thread has ended.
callbacks: list[Callable[[], object]] = []
#: Whether it has.
is_exiting = False


def _call() -> None:
    global is_exiting
    is_exiting = True
    for callback in callbacks:
        callback()


def register() -> None:
    """Hooks run last first, so call it again after importing an executor."""
    # `atexit` comes too late: by then no thread can start. This is how the executors themselves do it.
    with suppress(RuntimeError):  # the exit has begun
        threading._register_atexit(_call)  # type: ignore[attr-defined]


@cache
def come_before_executors() -> None:
    with suppress(RuntimeError):
        import concurrent.futures.thread  # noqa: F401
    register()
