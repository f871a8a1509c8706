"""--reload: noticing that the Python files in the runner folders have changed, and have stopped changing."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable, Sequence

from runner.supervisor import links
from runner.watching import Selection, Watcher

_SETTLE_SECONDS = 0.15
_SOURCES = Selection(
    ["*.py"],
    ignore=[".*", "__pycache__", "node_modules"],
    recursive=True,
    ignore_holding="pyvenv.cfg",
    by_inode=True,
)


class Edits:
    def __init__(self, folders: Sequence[str], on_change: Callable[[], object]) -> None:
        """`on_change` is called on another thread, once for each finished round of edits."""
        self._on_change = on_change
        self._woken = threading.Event()
        self._is_closed = False
        self._watchers = [
            Watcher(
                folder,
                _SOURCES,
                settle=_SETTLE_SECONDS,
                wake=self._woken.set,
                warn=logging.getLogger("runner").warning,
                mode="closes",  # the default store is written to all the time, in the same folder
                wait_for_close=False,
            )
            for folder in map(links.absolute, folders)
            if os.path.isdir(folder)  # a missing one fails the start, with a better message
        ]
        for watcher in self._watchers:
            watcher.start(watcher.versions())
        threading.Thread(target=self._follow, name="runner-edits", daemon=True).start()

    def close(self) -> None:
        self._is_closed = True
        self._woken.set()

    def _follow(self) -> None:
        has_changed = False
        while not self._is_closed:
            self._woken.clear()
            waits = [watcher.step(time.monotonic()) for watcher in self._watchers]
            for watcher in self._watchers:
                while change := watcher.take():
                    has_changed = True
                    watcher.release(change.name)
            if has_changed and not any(watcher.is_settling for watcher in self._watchers):
                has_changed = False
                self._on_change()
            self._woken.wait(min((wait for wait in waits if wait is not None), default=None))
        for watcher in self._watchers:
            watcher.close()
