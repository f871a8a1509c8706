"""Ending the process while the user's code is still running."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from typing import NoReturn

from runner.cli.logs import log
from runner.cli.supervision.generation import Generation

_FLUSH_SECONDS = 0.5


def abandon(generations: Collection[Generation], patience: float) -> list[str]:
    """Give up on their runs, and name them. A store that does not answer gets only `patience` seconds."""
    names = {name for each in generations for name, row in each.caller.status().items() if row["running"]}
    found: list[str] = []

    def tell_store() -> None:
        for generation in generations:
            if generation.lifecycle is not None:
                found.extend(generation.lifecycle.abandon())

    thread = threading.Thread(target=tell_store, name="runner-abandon", daemon=True)
    thread.start()
    thread.join(patience)
    for generation in generations:
        generation.caller.engine.abort()
    return sorted(names.union(found))


def exit_now(code: int) -> NoReturn:
    """Wait for no thread: neither one of the user's, nor one that is stuck writing to a full pipe."""
    flusher = threading.Thread(target=_flush, daemon=True)
    with suppress(RuntimeError):  # no thread can start once the interpreter is exiting
        flusher.start()
        flusher.join(_FLUSH_SECONDS)
    os._exit(code)


def exit_by(deadline: float, code: int) -> None:
    """Let the interpreter exit as usual, unless a thread of the user's holds it up past the deadline."""

    def wait() -> None:
        time.sleep(max(1.0, deadline - time.monotonic()))
        threads = (each for each in threading.enumerate() if not each.daemon and each.is_alive())
        names = ", ".join(each.name for each in threads if each is not threading.main_thread())
        log.warning("The grace time is over. Exiting without waiting for %s", names or "exit hooks")
        exit_now(code)

    threading.Thread(target=wait, name="runner-exit", daemon=True).start()


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
