"""When a file is ready: a new version is changing, then perhaps still open in its writer, then ready."""

from __future__ import annotations

import math
import os
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from runner.watching.folder import Folder, Selection
from runner.watching.hints import Hints, Mode
from runner.watching.writers import Writer, Writers

#: How long a writer is waited for before a warning names it.
_WARN_AFTER_SECONDS = 10.0
#: How long to wait for a writer that may never close: one that appends, as to a log, or that cannot be seen.
_DOUBTFUL_WRITER_SECONDS = 60.0
_WARNING_INTERVAL_SECONDS = 300.0
#: A search for writers is followed by a pause this many times as long, so a stream of files shares searches.
_SEARCH_PAUSE_FACTOR = 20


class Change(NamedTuple):
    name: str
    path: str
    event: Literal["created", "modified", "deleted"]
    version: str | None


class _Pending(NamedTuple):
    version: str | None
    since: float


class _WriterWait(NamedTuple):
    writer: Writer
    #: When the wait began. Later writes do not move it.
    since: float


class Watcher:
    """One thread calls it, but any may call `release` and `look_again`.

    `wake` is called from any thread when `step` should be. `warn` takes what a logger's `warning` does.
    """

    def __init__(
        self,
        path: str,
        selection: Selection,
        *,
        settle: float,
        wake: Callable[[], object],
        warn: Callable[..., object],
        mode: Mode = "events",
        wait_for_close: bool = True,
    ) -> None:
        self._settle, self._wake, self._log = settle, wake, warn
        self._mode, self._wait_for_close = mode, wait_for_close
        self._folder = Folder(path, selection, self._warn)
        self._hints = Hints(self._folder, mode, wake, self._warn)
        self._writers = Writers(self._folder)
        self._now = self._next_search = -math.inf
        self._warned: dict[str, float] = {}
        #: The last version of each file that was taken, or was known at the start.
        self._known: dict[str, str] = {}
        # A name is in at most one of these four. The first stays in order of time.
        self._changing = OrderedDict[str, _Pending]()
        self._still_open: dict[str, _Pending] = {}
        self._ready = OrderedDict[str, _Pending]()
        self._taken: set[str] = set()
        self._waits: dict[str, _WriterWait] = {}
        #: Open files whose writer may have gone.
        self._recheck: set[str] = set()
        self._released: deque[str] = deque()

    @property
    def is_settling(self) -> bool:
        """Whether some file has changed too recently to be ready."""
        return bool(self._changing)

    def versions(self) -> dict[str, str]:
        """Of the files that are there now."""
        folder = self._folder
        names = folder.names() if os.path.exists(folder.root) and folder.identity() else ()
        return {name: version for name in names if (version := folder.version(name))}

    def start(self, known: Mapping[str, str]) -> None:
        """From the next `step`, report whatever differs from `known`. It may follow a `close`."""
        self._known = dict(known)
        self.look_again()

    def look_again(self) -> None:
        """Have the next `step` read the whole folder."""
        self._hints.look_again()

    def step(self, now: float) -> float | None:
        """Catch up. Answer with the seconds until the next step is due, or None if only `wake` says."""
        self._now = now
        names = set()
        for kind, name, may_differ in self._hints.events():
            self._writers.hear(kind, name)
            if may_differ:
                names.add(name)
            if kind == "closed" and name in self._still_open:
                self._recheck.add(name)
        while self._released:
            self._taken.discard(name := self._released.popleft())
            names.add(name)
        for name in sorted(names):
            self._notice(name)
        if now >= self._hints.next_look:
            self._hints.look(now, self._known, self._notice)
            self._recheck.update(self._still_open)
        if now >= self._next_search:
            self._advance()
        due = min(self._hints.next_look, max(self._next_search, self._next_advance()))
        return None if due == math.inf else max(0, due - now)

    def take(self) -> Change | None:
        """The oldest change that is ready. No other is given for that file until it is released."""
        while self._ready:
            name, pending = next(iter(self._ready.items()))
            self._notice(name)
            if name not in self._ready:  # it changed while it waited
                self._wake()
                continue
            del self._ready[name]
            self._taken.add(name)
            was_known = self._known.pop(name, None) is not None
            if pending.version is None:
                return Change(name, self._folder.path(name), "deleted", None)
            self._known[name] = pending.version
            return Change(
                name, self._folder.path(name), "modified" if was_known else "created", pending.version
            )
        return None

    def release(self, name: str) -> None:
        self._released.append(name)
        self._wake()

    def close(self) -> None:
        """Stop listening, and drop the changes that were not taken."""
        self._hints.close()
        for stage in (self._changing, self._still_open, self._ready, self._waits):
            stage.clear()

    def _notice(self, name: str) -> None:
        if name in self._taken:
            return
        known = self._known.get(name)
        version = self._folder.version(name, known)
        for stage in (self._changing, self._still_open, self._ready):
            if name in stage:
                if stage[name].version == version:
                    return
                del stage[name]
        if version != known:
            self._changing[name] = _Pending(version, self._now)
        else:
            self._waits.pop(name, None)

    def _advance(self) -> None:
        """Make ready each file that has settled or may have been closed, unless a writer has it open."""
        names = [
            name for name in self._still_open if name in self._recheck or self._now >= self._wait_ends(name)
        ]
        self._recheck.clear()
        for name, pending in self._changing.items():
            if self._now < pending.since + self._settle:
                break
            names.append(name)
        still = {}
        for name in names:
            pending = self._still_open.get(name) or self._changing[name]
            self._notice(name)
            if pending is self._still_open.get(name) or pending is self._changing.get(name):
                still[name] = (self._still_open if name in self._still_open else self._changing).pop(name)
        writers = self._find_writers([name for name in still if self._wait_for_close and still[name].version])
        for name, pending in still.items():
            if name in writers:
                since = self._waits[name].since if name in self._waits else self._now
                self._waits[name], self._still_open[name] = _WriterWait(writers[name], since), pending
            if name not in writers or self._now >= self._wait_ends(name):
                self._still_open.pop(name, None)
                self._waits.pop(name, None)
                self._writers.forget(name)
                self._ready[name] = pending
            elif self._now >= self._waits[name].since + _WARN_AFTER_SECONDS:
                message = "Waiting for %s to close %s. If it is meant to stay open, use wait_for_close=False."
                self._warn(message, writers[name], self._folder.path(name))

    def _find_writers(self, names: list[str]) -> dict[str, Writer]:
        earlier = {name: self._waits[name].writer for name in names if name in self._waits}
        writers = {name: each for name, each in earlier.items() if self._writers.still_writes(name, each)}
        if unknown := [name for name in names if name not in writers]:
            began = time.thread_time()
            writers |= self._writers.find(unknown)
            if self._mode != "told":  # under `tick` and `simulate`, time need not be real
                self._next_search = self._now + (time.thread_time() - began) * _SEARCH_PAUSE_FACTOR
        return writers

    def _wait_ends(self, name: str) -> float:
        writer, since = self._waits[name]
        if writer.descriptor is None:  # an upload may be slow, so each write starts the time again
            return self._still_open[name].since + _DOUBTFUL_WRITER_SECONDS
        return since + _DOUBTFUL_WRITER_SECONDS if writer.appends else math.inf

    def _next_advance(self) -> float:
        if self._recheck:
            return self._now
        oldest = next(iter(self._changing.values()), None)
        settled = math.inf if oldest is None else oldest.since + self._settle
        return min([settled, *map(self._wait_ends, self._still_open)])

    def _warn(self, message: str, *details: object) -> None:
        if message not in self._warned or self._now - self._warned[message] >= _WARNING_INTERVAL_SECONDS:
            self._warned[message] = self._now
            self._log(message, *details)
