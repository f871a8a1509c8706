"""One watchdog observer for each folder, shared by all who watch it: macOS refuses a second on one path."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from watchdog.events import FileSystemEvent
    from watchdog.observers.api import BaseObserver


class Listener(NamedTuple):
    #: Called on watchdog's thread, with paths relative to the folder, which is itself "".
    hear: Callable[[FileSystemEvent, list[str]], None]
    #: Called when the observer has been replaced, so that events may have been missed.
    missed: Callable[[], None]
    warn: Callable[..., None]
    recursive: bool
    #: If False, Linux reports a file when it is closed, and not each time it is opened or written.
    every_write: bool


class SharedObserver:
    def __init__(self, real_path: str) -> None:
        self._path = real_path
        self._listeners: tuple[Listener, ...] = ()
        self._observer: BaseObserver | None = None

    @property
    def is_running(self) -> bool:
        return self._observer is not None

    @staticmethod
    def join(path: str, listener: Listener) -> SharedObserver:
        """It starts afresh, since the folder at that path may be a new one, or have new subfolders."""
        real_path = os.path.realpath(path)  # inotify would watch a link itself
        with _lock:
            shared = _observers.setdefault(real_path, SharedObserver(real_path))
            shared._stop(listener)
            shared._listeners += (listener,)
            shared._start(listener)
        return shared

    def leave(self, listener: Listener) -> None:
        with _lock:
            self._listeners = tuple(each for each in self._listeners if each is not listener)
            if not self._listeners and _observers.get(self._path) is self:
                del _observers[self._path]
                self._stop(listener)

    def _start(self, asker: Listener) -> None:
        from watchdog import events, observers

        # The base class lets through the kinds that only watchdog 7 has, for `touch` and for an overflow.
        # The others choose what the system is asked for.
        kinds = [events.FileSystemEvent, events.FileClosedEvent]
        kinds += [events.FileCreatedEvent, events.FileMovedEvent, events.FileDeletedEvent]
        kinds += [events.DirCreatedEvent, events.DirMovedEvent, events.DirDeletedEvent]
        if sys.platform != "linux" or any(each.every_write for each in self._listeners):
            kinds += [events.FileModifiedEvent, events.FileOpenedEvent, events.FileClosedNoWriteEvent]
        handler = events.FileSystemEventHandler()
        handler.dispatch = self._dispatch  # type: ignore[method-assign]
        recursive = any(each.recursive for each in self._listeners)
        try:
            self._observer = observers.Observer()
            self._observer.schedule(handler, self._path, recursive=recursive, event_filter=kinds)
            self._observer.start()
        except (OSError, RuntimeError) as error:  # such as the system's limit on watches, or on threads
            asker.warn("Polling %s, since it cannot be watched: %s", self._path, error)
            self._stop(asker)
        for listener in self._listeners:
            listener.missed()

    def _stop(self, asker: Listener) -> None:
        observer, self._observer = self._observer, None
        if observer is None:
            return
        try:
            observer.stop()
            if observer.is_alive():
                observer.join()
        except Exception as error:  # as under gevent
            asker.warn("The observer of %s did not stop cleanly: %r", self._path, error)

    def _dispatch(self, event: FileSystemEvent) -> None:
        if event.is_directory and event.event_type in ("modified", "attrib"):
            return  # it comes with each change to a file in that folder
        prefix = os.path.join(self._path, "")
        paths = [os.fsdecode(path) for path in (event.src_path, event.dest_path) if path]
        names = [path.removeprefix(prefix) if path.startswith(prefix) else "" for path in paths]
        for listener in self._listeners:
            listener.hear(event, names)


_observers: dict[str, SharedObserver] = {}
_lock = threading.Lock()


def _forget_after_fork() -> None:
    """A forked child has none of the observers' threads."""
    global _lock
    _observers.clear()
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
