"""Progress on standard error: a bar on a terminal, and elsewhere a line now and then."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

#: How much is done, of how much if that is known, and the same in words.
Reading = tuple[int, int | None, str]

_BAR_SECONDS = 0.1
_LINE_SECONDS = 5.0


@contextmanager
def showing(
    read: Callable[[], Reading], write: Callable[[str], object], may_draw: bool = True
) -> Iterator[None]:
    """Call `read` from a thread of its own, so that the work itself pays nothing for being watched."""
    over = threading.Event()

    def lines() -> None:
        while not over.wait(_LINE_SECONDS):
            write(read()[2])

    def bar() -> None:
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

    shown = bar if may_draw and sys.stderr.isatty() else lines
    thread = threading.Thread(target=shown, name="runner-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
