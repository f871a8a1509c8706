"""Noticing that the Python files in the runner folders have changed, and have stopped changing."""

from __future__ import annotations

import math
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from runner.cli.logs import log

_SETTLE_SECONDS = 0.15
_POLL_SECONDS = 1.0
_EVENTS: list[type[events.FileSystemEvent]] = [
    # Where closing can be heard, the store's many writes beneath the folder need not be.
    events.FileClosedEvent if sys.platform == "linux" else events.FileModifiedEvent,
    *(events.FileCreatedEvent, events.FileDeletedEvent, events.FileMovedEvent),
    *(events.DirCreatedEvent, events.DirDeletedEvent, events.DirMovedEvent),
]


class Edits(events.FileSystemEventHandler):
    """An event is only a reason to look: what counts is whether the files differ."""

    def __init__(self, folders: Sequence[str], wake: Callable[[], object]) -> None:
        self._folders = [os.path.abspath(os.path.expanduser(folder)) for folder in folders]
        self._wake = wake
        self._observer: BaseObserver | None = None
        self._watched: list[tuple[int, int] | None] = []
        self._polling = self._lost = False
        #: When to look next, on the monotonic clock.
        self.due = math.inf
        self._watch()
        self._reported = self._seen = self._versions()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        paths = [os.fsdecode(path) for path in (event.src_path, event.dest_path) if path]
        if event.is_directory and paths[0] in map(os.path.realpath, self._folders):
            self._lost = True  # a new folder may well get the number of the one that went
        if any(map(_may_be_source, paths)) and self.due == math.inf:
            self.due = time.monotonic() + _SETTLE_SECONDS
            self._wake()

    def have_settled(self) -> bool:
        """Call it when `due`, and about once a second. True once for each finished round of edits."""
        if self._lost or self._watched != self._identities():  # a deploy has replaced a folder
            self._watch()
            self.due = 0.0
        if time.monotonic() < self.due:
            return False
        self.due = time.monotonic() + _POLL_SECONDS if self._polling else math.inf
        before, self._seen = self._seen, self._versions()
        if self._seen != before:
            self.due = time.monotonic() + _SETTLE_SECONDS
            return False
        before, self._reported = self._reported, self._seen
        return self._seen != before

    def close(self) -> None:
        if self._observer is not None:
            self._observer.stop()
            self._observer = None

    def _watch(self) -> None:
        self.close()
        self._watched, self._lost = self._identities(), False
        if self._polling:
            return
        observer = self._observer = Observer()
        try:
            for folder, identity in zip(self._folders, self._watched, strict=True):
                if identity is not None:
                    observer.schedule(self, os.path.realpath(folder), recursive=True, event_filter=_EVENTS)
            observer.start()
        except FileNotFoundError:
            self._lost = True
        except OSError as error:
            log.warning("The runner folders cannot be watched (%s), so they are looked at each second", error)
            self._polling, self.due = True, 0.0

    def _identities(self) -> list[tuple[int, int] | None]:
        return [_identity(folder) for folder in self._folders]

    def _versions(self) -> dict[str, tuple[int, int, int, int]]:
        versions = {}
        for top in self._folders:
            for folder, subfolders, names in os.walk(top):
                is_environment = "pyvenv.cfg" in names and folder != top
                subfolders[:] = [name for name in subfolders if not is_environment and not _is_skipped(name)]
                for name in names:
                    if name.endswith(".py") and not _is_skipped(name):
                        with suppress(OSError):
                            found = os.stat(path := os.path.join(folder, name))
                            versions[path] = found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
        return versions


def _identity(folder: str) -> tuple[int, int] | None:
    try:
        found = os.stat(folder)
    except OSError:
        return None
    return found.st_dev, found.st_ino


def _is_skipped(name: str) -> bool:
    return name.startswith(".") or name == "__pycache__"


def _may_be_source(path: str) -> bool:
    """A Python file, or what may be a folder or a link to one."""
    is_ours = not {".runner", "__pycache__"}.isdisjoint(path.split(os.sep))
    return not is_ours and os.path.splitext(path)[1] in ("", ".py")
