"""Progress on standard error: a bar on a terminal, and elsewhere a line now and then."""

from __future__ import annotations

import io
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

#: How much is done, of how much if that is known, and the same in words.
Reading = tuple[int, int | None, str]

_BAR_SECONDS = 0.1
_LINE_SECONDS = 5.0
_WIPE_LINE = b"\r\x1b[2K"


def showing(
    read: Callable[[], Reading], write: Callable[[str], object], may_draw: bool = True
) -> AbstractContextManager[None]:
    """Call `read` from a thread of its own, so that the work itself pays nothing for being watched."""

    def lines(over: threading.Event) -> None:
        while not over.wait(_LINE_SECONDS):
            write(read()[2])

    def bar(over: threading.Event) -> None:
        if over.wait(_BAR_SECONDS):
            return
        from rich import progress
        from rich.console import Console

        words = progress.TextColumn("{task.description}", markup=False)
        with progress.Progress(
            progress.BarColumn(),
            words,
            progress.TimeRemainingColumn(),
            console=Console(stderr=True, soft_wrap=True),
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        ) as display:
            task = display.add_task("", total=None)
            while not over.is_set():
                done, total, description = read()
                display.update(task, completed=done, total=total, description=description)
                over.wait(_BAR_SECONDS)

    return alongside(bar if may_draw and sys.stderr.isatty() else lines, "runner-progress")


@contextmanager
def alongside(task: Callable[[threading.Event], object], name: str) -> Iterator[None]:
    """Run the task on a thread for the length of the block. It must return once its event is set."""
    over = threading.Event()
    thread = threading.Thread(target=task, args=(over,), name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def write_over_the_bar() -> None:
    """In a process whose parent draws the bar: wipe it before each line. It is soon drawn again below."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is not None and stream.isatty():
            wiping = io.BufferedWriter(_Wiping(stream.fileno(), "w", closefd=False))
            setattr(sys, name, io.TextIOWrapper(wiping, stream.encoding, stream.errors, line_buffering=True))


class _Wiping(io.FileIO):
    def write(self, data: Any, /) -> int:
        return max(0, os.write(self.fileno(), _WIPE_LINE + bytes(data)) - len(_WIPE_LINE))
