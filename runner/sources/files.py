"""`@watch`: one run for each version of each matching file, once it has stopped changing."""

from __future__ import annotations

import os
from collections import deque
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
from runner.watching import Change, Selection, Watcher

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
    wait_for_close: bool = True,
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
    mark.wait_for_close = options.flag(wait_for_close, "@watch(wait_for_close)")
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
    wait_for_close: bool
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
    """Fires a run for each change that the watcher has ready, and remembers those that succeeded."""

    def __init__(self, daemon: Daemon, handler: Handler, mark: WatchMark) -> None:
        super().__init__(daemon, handler)
        self._mark = mark
        self._state = daemon.engine.states[handler]
        self._duty = daemon.duty("runner-watch", daemon.outage.patient(self._step))
        self._watcher = Watcher(
            mark.path,
            Selection(mark.patterns, mark.ignore, mark.recursive),
            settle=mark.settle,
            wake=self._duty.wake,
            warn=daemon.log.warning,
            mode="told" if daemon.manual else "poll" if mark.poll else "events",
            wait_for_close=mark.wait_for_close,
        )
        # By the path as written, so that a deploy into a new folder keeps its memory.
        self._topic = f"watch:{handler.name}:{mark.path}:{'|'.join(mark.patterns)}"[: options.LONGEST_NAME]
        if daemon.is_shared(handler, mark.per_process):
            self.lease = self._topic
        #: The files to pass over at a first start. Listed now, so that all that comes after `start()` is new.
        self._existing = {} if mark.existing else self._watcher.versions()
        self._is_watching = False
        #: One entry for each run under way. Runs end on other threads.
        self._running: deque[None] = deque()

    @property
    def working(self) -> bool:
        return bool(self._running)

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
        self._watcher.look_again()
        self._duty.wake()

    def close(self) -> None:
        self._watcher.close()

    def _known(self) -> dict[str, str]:
        if not (self.daemon.store and self.lease):
            return self._existing
        remembered = self.daemon.store.notes.get(self._topic)
        return {_from_key(key): version for key, version in remembered.items() if key != _SEEN}

    def _remember(self, name: str, version: str | None) -> None:
        if self.daemon.journal is not None and self.lease:
            self.daemon.journal.note(self._topic, _to_key(name), version)

    def _step(self) -> float | None:
        if not self.daemon.firing or not self.alive:
            return None
        if not self.leased:
            self._is_watching = False
            self._watcher.close()
            return None
        if not self._is_watching:
            self._watcher.start(self._known())
            self._is_watching = True
        wait = self._watcher.step(self.daemon.engine.clock.monotonic())
        most = self.daemon.engine.workers.size if self.handler.thread else 1
        while len(self._running) < most and self.active and (change := self._watcher.take()):
            self._fire(change)
        return wait

    def _fire(self, change: Change) -> None:
        if change.event == "deleted" and not self._mark.deleted:
            self._remember(change.name, None)
            self._watcher.release(change.name)
            return
        daemon = self.daemon
        arguments = {**daemon.arguments, "path": Path(change.path), "event": change.event}
        with daemon.lock:
            if not daemon.drained:
                self._running.append(None)
                Firing(daemon, self._state, "watch", partial(self._done, change)).fire(arguments)

    def _done(self, change: Change, firing: Firing) -> None:
        if not firing.failed:
            self._remember(change.name, change.version)
        self._running.pop()
        self._watcher.release(change.name)


def _to_key(name: str) -> str:
    """A file's name may hold bytes that are not text, which a store could not keep."""
    return quote(os.fsencode(name), safe="/ ")


def _from_key(key: str) -> str:
    return os.fsdecode(unquote_to_bytes(key))
