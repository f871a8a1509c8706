"""Which files may have changed. An event is only a reason to look: what counts is the file's version."""

from __future__ import annotations

import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Literal

from runner.watching.folder import Folder
from runner.watching.observers import Listener, SharedObserver

if TYPE_CHECKING:
    from watchdog.events import FileSystemEvent

#: How changes are found. The last two start no thread.
#: - "events": the system reports each write.
#: - "closes": on Linux it reports only finished files, which is cheaper beside a busy database.
#: - "poll": the folder is read each second.
#: - "told": the folder is read after `look_again`.
Mode = Literal["events", "closes", "poll", "told"]

#: How often a polled folder is read, and how often any other is checked for having been replaced.
_LOOK_SECONDS = 1.0
#: Some changes give no event, so the whole folder is read this often, or less if that would take more than
#: this share of a core.
_RESCAN_SECONDS, _RESCAN_SHARE = 30.0, 0.0003
#: watchdog 6 does not say when the system has dropped events, so a burst of this many ends with a rescan.
_BURST_EVENTS = 1000
_READING = ("opened", "closed_no_write")


class Hints:
    def __init__(
        self, folder: Folder, mode: Mode, wake: Callable[[], object], warn: Callable[..., None]
    ) -> None:
        self._folder, self._mode, self._wake, self._warn = folder, mode, wake, warn
        self._joined: tuple[SharedObserver, Listener] | None = None
        self._identity: tuple[int, int] | None = None
        self._next_rescan = -math.inf
        self._in_burst = False
        self._counted = 0
        self.next_look = -math.inf
        # Other threads write these.
        self._events: deque[tuple[str, str]] = deque()
        self._heard = 0
        self._stale = self._replaced = False

    def look_again(self) -> None:
        self._stale, self.next_look = True, -math.inf

    def events(self) -> Iterator[tuple[str, str, bool]]:
        """Each since the last call: watchdog's word for it, the name, and whether the file may differ."""
        for _ in range(len(self._events)):
            kind, name = self._events.popleft()
            yield kind, name, kind not in _READING

    def look(self, now: float, known: Iterable[str], notice: Callable[[str], None]) -> None:
        """Call it at `next_look`. If the whole folder has to be read, it has every name noticed."""
        self.next_look = math.inf if self._mode == "told" else now + _LOOK_SECONDS
        if not self._follow_root():
            return  # a folder that is away, such as a lost mount, says nothing about its files
        heard = self._heard
        was_in_burst, self._in_burst = self._in_burst, heard - self._counted > _BURST_EVENTS
        self._counted = heard
        has_events = self._joined is not None and self._joined[0].is_running
        is_due = self._stale or now >= self._next_rescan or (was_in_burst and not self._in_burst)
        if is_due or not has_events or self._folder.only is not None:
            self._stale, began = False, time.thread_time()
            for name in sorted({*self._folder.names(), *known}):
                notice(name)
            self._next_rescan = now + max(_RESCAN_SECONDS, (time.thread_time() - began) / _RESCAN_SHARE)

    def close(self) -> None:
        joined, self._joined, self._identity = self._joined, None, None
        if joined is not None:
            joined[0].leave(joined[1])

    def _follow_root(self) -> bool:
        identity = self._folder.identity()
        if identity != self._identity or self._replaced:
            self.close()
            self._identity, self._replaced, self._stale = identity, False, True
            if identity is not None and self._mode in ("events", "closes"):
                recursive, every_write = self._folder.recursive, self._mode == "events"
                listener = Listener(self._hear, self._missed, self._warn, recursive, every_write)
                self._joined = SharedObserver.join(self._folder.root, listener), listener
        return identity is not None

    def _missed(self) -> None:
        self._stale = True

    def _hear(self, event: FileSystemEvent, names: list[str]) -> None:
        self._heard += 1
        kind, folder = event.event_type, self._folder
        if event.is_directory or "" in names:
            # The folder has gone, events were lost, or the watches on subfolders are out of date.
            if kind not in _READING and any(not name or folder.includes_subfolder(name) for name in names):
                self._replaced = True
            return
        for name in filter(folder.matches, names):
            self._events.append((kind, name))
            if kind not in _READING:
                self._wake()
        # A new link may change what other names lead to, as `..data` does in a Kubernetes volume.
        path = folder.path(names[-1])
        if kind in ("created", "moved") and os.path.islink(path) and os.path.isdir(path):
            self._stale = True
