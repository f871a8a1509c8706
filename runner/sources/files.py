"""`@watch`: one run for each version of each matching file, once it has stopped changing."""

from __future__ import annotations

import math
import os
from collections import OrderedDict, deque
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote_to_bytes

from runner.daemon.firing import Firing
from runner.daemon.source import Source
from runner.declaring import options
from runner.declaring.handler import Handler
from runner.declaring.marks import Decorator, SourceMark, source_decorator
from runner.durations import seconds
from runner.errors import expected
from runner.sources.folder_view import FolderView

if TYPE_CHECKING:
    from runner.daemon.daemon import Daemon
    from runner.durations import Duration

#: Noted beside the files, so that an empty folder is known to have been seen.
_SEEN = "/"
_IGNORED = (".*", "*.tmp", "*.part", "*~")


def watch(
    path: str | os.PathLike[str],
    pattern: str | Sequence[str] = "*",
    *,
    ignore: str | Sequence[str] = _IGNORED,
    recursive: bool = False,
    settle: Duration = 1,
    existing: bool = True,
    deleted: bool = False,
    poll: bool = False,
    per_process: bool | None = None,
) -> Decorator:
    """Run with `path` and `event` ("created", "modified" or "deleted") for files in a folder."""
    if not isinstance(path, str | os.PathLike):
        fix = "The decorator needs parentheses and a path." if callable(path) else ""
        raise expected("@watch(path)", "a path", path, fix)
    mark = WatchMark()
    mark.path = options.text(os.fspath(path), "@watch(path)")
    mark.patterns, mark.ignore = _patterns(pattern, "@watch(pattern)"), _patterns(ignore, "@watch(ignore)")
    if not mark.patterns:
        raise expected("@watch(pattern)", "at least one pattern", pattern)
    if ignore is _IGNORED:  # whoever asks for ".env" or "*.tmp" means it
        asked = [each.lower() for each in mark.patterns]
        mark.ignore = tuple(each for each in _IGNORED if not any(fnmatchcase(one, each) for one in asked))
    mark.settle = seconds(settle, "@watch(settle)")
    mark.recursive = options.flag(recursive, "@watch(recursive)")
    mark.existing = options.flag(existing, "@watch(existing)")
    mark.deleted = options.flag(deleted, "@watch(deleted)")
    mark.poll = options.flag(poll, "@watch(poll)")
    mark.per_process = options.optional_flag(per_process, "@watch(per_process)")
    return source_decorator(mark)


def _patterns(given: object, where: str) -> tuple[str, ...]:
    patterns = [given] if isinstance(given, str) else given
    if not isinstance(patterns, list | tuple | set):
        raise expected(where, 'a pattern such as "*.csv", or a list of them', given)
    for pattern in patterns:
        if "/" in options.text(pattern, where):
            raise expected(
                where, "a pattern for a file's name", pattern, "For subfolders, use recursive=True."
            )
    return tuple(patterns)


class WatchMark(SourceMark):
    kind = "watch"
    path: str
    patterns: tuple[str, ...]
    ignore: tuple[str, ...]
    settle: float
    recursive: bool
    existing: bool
    deleted: bool
    poll: bool
    per_process: bool | None

    @property
    def words(self) -> str:
        return f"for each file {' or '.join(self.patterns)} {'under' if self.recursive else 'in'} {self.path}"

    @property
    def supplies(self) -> frozenset[str]:
        return frozenset({"path", "event"})

    @staticmethod
    def open(daemon: Daemon, handler: Handler, marks: Sequence[Any]) -> Iterable[Source]:
        return [Watch(daemon, handler, mark) for mark in marks]


class Watch(Source):
    """Its own duty alone touches what it knows. Other threads only leave word of what has ended."""

    def __init__(self, daemon: Daemon, handler: Handler, mark: WatchMark) -> None:
        super().__init__(daemon, handler)
        self._mark = mark
        self._state = daemon.engine.states[handler]
        self._duty = daemon.duty("runner-watch", daemon.outage.patient(self._step))
        self._view = FolderView(mark, daemon.manual, self._duty.wake, partial(daemon.warn, self))
        # By the path as written, so that a deploy into a new folder keeps its memory.
        self._topic = f"watch:{handler.name}:{mark.path}:{'|'.join(mark.patterns)}"[: options.LONGEST_NAME]
        if daemon.is_shared(handler, mark.per_process):
            self.lease = self._topic
        #: The files to pass over at a first start. Listed now, so that all that comes after `start()` is new.
        self._existing = {} if mark.existing else self._view.versions()
        #: Name to version: of the last that was delivered, and of those not yet still for long enough.
        self._delivered: dict[str, str] | None = None
        self._changing = OrderedDict[str, tuple[str | None, float]]()
        self._still = OrderedDict[str, str | None]()
        self._going: set[str] = set()
        self._ended: deque[str] = deque()

    @property
    def working(self) -> bool:
        return len(self._going) > len(self._ended)

    def recall(self) -> None:
        """The first start's files are written down now, as its lease may come much later or never."""
        store, journal = self.daemon.store, self.daemon.journal
        if self.lease and store and journal:
            if not store.notes.get(self._topic):
                for name, version in {_SEEN: "", **self._existing}.items():
                    self._remember(name, version)
                journal.flush()
            self._existing = {}

    def refresh(self) -> None:
        self._duty.wake()

    def look(self) -> None:
        self._view.look_again()
        self._duty.wake()

    def close(self) -> None:
        self._view.close()

    def _attach(self) -> None:
        if self.daemon.store and self.lease:
            remembered = self.daemon.store.notes.get(self._topic)
            self._delivered = {_from_key(key): version for key, version in remembered.items() if key != _SEEN}
        else:
            self._delivered = self._existing
        self._view.look_again()

    def _remember(self, name: str, version: str | None) -> None:
        if self.daemon.journal is not None and self.lease:
            self.daemon.journal.note(self._topic, _to_key(name), version)

    def _step(self) -> float | None:
        if not self.daemon.firing or not self.alive:
            return None
        if not self.leased:
            self._delivered = None
            self._changing.clear()
            self._still.clear()
            self._view.close()
            return None
        if self._delivered is None:
            self._attach()
        assert self._delivered is not None
        now = self.daemon.engine.clock.monotonic()
        names = self._view.changes(now, self._delivered)
        while self._ended:
            self._going.discard(self._ended[0])
            names.add(self._ended.popleft())
        for name in sorted(names):
            self._notice(name, self._version(name), now)
        wait = self._find_still(now)
        self._deliver()
        wait = min(wait, self._view.next_look - now)
        return None if wait == math.inf else wait

    def _version(self, name: str) -> str | None:
        assert self._delivered is not None
        return self._view.version(name, self._delivered.get(name))

    def _notice(self, name: str, version: str | None, now: float) -> None:
        assert self._delivered is not None
        if name in self._changing and self._changing[name][0] == version:
            return
        if name in self._still and self._still[name] == version:
            return
        self._changing.pop(name, None)
        self._still.pop(name, None)
        if version != self._delivered.get(name) and name not in self._going:
            self._changing[name] = version, now  # last, so the dict stays in order of time

    def _find_still(self, now: float) -> float:
        """Move on the files that have settled, and answer with the seconds until the next may have."""
        due = []
        for name, (version, since) in self._changing.items():
            if now < since + self._mark.settle:
                break
            due.append((name, version))
        for name, version in due:
            self._notice(name, self._version(name), now)
            if name in self._changing and self._changing[name][0] == version:
                self._still[name] = self._changing.pop(name)[0]
        for _, since in self._changing.values():
            return since + self._mark.settle - now
        return math.inf

    def _deliver(self) -> None:
        daemon, delivered = self.daemon, self._delivered
        assert delivered is not None
        most = daemon.engine.workers.size if self.handler.thread else 1
        while self._still and len(self._going) < most and self.active:
            name, version = self._still.popitem(last=False)
            if (current := self._version(name)) != version:  # it changed while it waited
                self._notice(name, current, daemon.engine.clock.monotonic())
                self._duty.wake()
                continue
            event = "deleted" if version is None else "modified" if name in delivered else "created"
            if version is None:
                delivered.pop(name, None)
            else:
                delivered[name] = version
            if version is None and not self._mark.deleted:
                self._remember(name, None)
                continue
            self._going.add(name)
            arguments = {**daemon.arguments, "path": Path(self._view.root, name), "event": event}
            with daemon.lock:
                if not daemon.drained:
                    Firing(daemon, self._state, "watch", partial(self._done, name, version)).fire(arguments)

    def _done(self, name: str, version: str | None, firing: Firing) -> None:
        if not firing.failed:
            self._remember(name, version)
        self._ended.append(name)
        self._duty.wake()


def _to_key(name: str) -> str:
    """A file's name may hold bytes that are not text, which a store could not keep."""
    return quote(os.fsencode(name), safe="/ ")


def _from_key(key: str) -> str:
    return os.fsdecode(unquote_to_bytes(key))
