"""Which files of a watched folder may have changed: by watchdog's events, and by looking."""

from __future__ import annotations

import math
import os
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from watchdog.events import FileSystemEvent
    from watchdog.observers.api import BaseObserver

    from runner.sources.files import WatchMark

#: How often a polled folder is read, and how often any other is checked for having been replaced.
_LOOK_SECONDS = 1.0
#: The system drops events when they come faster than they are read, so a burst ends with a full look.
_BURST_EVENTS = 1000
_LONGEST_BURST_LOOKS = 30


class FolderView:
    def __init__(
        self, mark: WatchMark, when_told: bool, wake: Callable[[], None], warn: Callable[..., None]
    ) -> None:
        self.root = os.path.abspath(os.path.expanduser(mark.path))
        self._mark = mark
        #: Whether it looks only after `look_again`, and has no thread.
        self._when_told = when_told
        self._wake, self._warn = wake, warn
        self._patterns = [pattern.lower() for pattern in mark.patterns]
        self._ignore = [pattern.lower() for pattern in mark.ignore]
        self._only: str | None = None
        self._observer: BaseObserver | None = None
        self._identity: tuple[int, int] | None = None
        self._hints: deque[str] = deque()
        self._events = self._busy_looks = 0
        self._stale = self._replaced = False
        self.next_look = 0.0

    def look_again(self) -> None:
        self._stale, self.next_look = True, -math.inf

    def version(self, name: str, known: str | None = None) -> str | None:
        """What tells this content of the file from others; None if it is not there, `known` if unsure."""
        try:
            found = os.stat(os.path.join(self.root, name))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:  # a share that does not answer has not lost its files
            self._cannot_read(error)
            return known
        # No inode number: it changes on a remount or a restore, when the files have not.
        return f"{found.st_size}:{found.st_mtime_ns}" if stat.S_ISREG(found.st_mode) else None

    def versions(self) -> dict[str, str]:
        self._narrow_to_file()
        return {name: version for name in self._names() if (version := self.version(name))}

    def changes(self, now: float, known: Iterable[str]) -> set[str]:
        """The names to look at. `known` are among them whenever the whole folder has to be read."""
        names = {self._hints.popleft() for _ in range(len(self._hints))}
        if now >= self.next_look:
            self.next_look = math.inf if self._when_told else now + _LOOK_SECONDS
            is_there = self._follow_root()
            events, self._events = self._events, 0
            self._busy_looks += events > _BURST_EVENTS or self._busy_looks > 0
            if self._busy_looks and (events <= _BURST_EVENTS or self._busy_looks > _LONGEST_BURST_LOOKS):
                self._stale, self._busy_looks = True, 0
            # A folder that is away, such as a lost mount, says nothing about its files.
            if is_there and (self._stale or self._observer is None):
                self._stale = False
                names.update(self._names(), known)
        return names

    def close(self) -> None:
        observer, self._observer, self._identity = self._observer, None, None
        if observer is not None:
            observer.stop()
            observer.join()

    def _narrow_to_file(self) -> None:
        if self._only is None and os.path.isfile(self.root):
            self.root, self._only = os.path.split(self.root)

    def _follow_root(self) -> bool:
        self._narrow_to_file()
        try:
            found = os.stat(self.root)
        except OSError as error:
            self.close()
            self._warn("Waiting for the watched folder %s: %s", self.root, error.strerror)
            return False
        if self._replaced or self._identity != (found.st_dev, found.st_ino):
            self.close()
            self._identity, self._replaced, self._stale = (found.st_dev, found.st_ino), False, True
            if not self._mark.poll and not self._when_told:
                self._observe()
        return True

    def _observe(self) -> None:
        from watchdog import events
        from watchdog.observers import Observer

        # Reading a file, as its handler will, is not an event worth waking for.
        kinds: list[type[FileSystemEvent]] = [events.FileModifiedEvent]
        kinds += [events.FileCreatedEvent, events.FileMovedEvent, events.FileDeletedEvent]
        kinds += [events.DirCreatedEvent, events.DirMovedEvent, events.DirDeletedEvent]
        listener = events.FileSystemEventHandler()
        listener.dispatch = self._hear  # type: ignore[method-assign]
        observer = Observer()
        try:
            observer.schedule(listener, self.root, recursive=self._recursive, event_filter=kinds)
            observer.start()
        except OSError as error:  # such as the system's limit on watches
            self._warn("Polling %s, since it cannot be watched: %s", self.root, error)
        else:
            self._observer = observer

    def _hear(self, event: FileSystemEvent) -> None:
        self._events += 1
        paths = [os.fsdecode(path) for path in (event.src_path, event.dest_path) if path]
        if event.is_directory or self.root in paths:
            self._replaced |= self.root in paths or self._recursive  # watches on subfolders go stale too
            return
        for path in paths:
            name = path.removeprefix(os.path.join(self.root, ""))
            if name != path and self._matches(name):
                self._hints.append(name)
                self._wake()

    @property
    def _recursive(self) -> bool:
        return self._mark.recursive and self._only is None

    def _ignores(self, part: str) -> bool:
        return any(fnmatchcase(part.lower(), pattern) for pattern in self._ignore)

    def _matches(self, name: str) -> bool:
        if self._only is not None:
            return name == self._only
        parts = name.split(os.sep)
        wanted = any(fnmatchcase(parts[-1].lower(), pattern) for pattern in self._patterns)
        return wanted and (len(parts) == 1 or self._recursive) and not any(map(self._ignores, parts))

    def _names(self) -> Iterator[str]:
        prefix = os.path.join(self.root, "")
        for folder, subfolders, files in os.walk(prefix, onerror=self._cannot_read):
            subfolders[:] = [name for name in subfolders if self._recursive and not self._ignores(name)]
            names = (os.path.join(folder.removeprefix(prefix), file) for file in files)
            yield from filter(self._matches, names)

    def _cannot_read(self, error: OSError) -> None:
        self._warn("The watched path %s cannot be read: %s", error.filename, error.strerror)
