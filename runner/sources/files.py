"""`@watch`: one run for each version of each matching file, once it has stopped changing."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote_to_bytes

from runner.declaring import options
from runner.declaring.handler import Handler
from runner.declaring.marks import Decorator, SourceMark, source_decorator
from runner.durations import seconds
from runner.errors import expected
from runner.runtime.source import Source, SourceContext, SourceRequest
from runner.sources.backpressure import Backpressure
from runner.watching import Change, Selection, Watcher
from runner.watching.hints import Mode

if TYPE_CHECKING:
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
    def open(context: SourceContext, marked: Mapping[Handler, Sequence[Any]]) -> Iterable[Source]:
        return [Watch(context, handler, mark) for handler, marks in marked.items() for mark in marks]


class Watch(Source):
    """Its service fires a run for each change that is ready. Those that succeed are remembered."""

    def __init__(self, context: SourceContext, handler: Handler, mark: WatchMark) -> None:
        super().__init__(context, [handler])
        self._handler, self._mark, self._submit = handler, mark, context.submitter([handler])
        self._service = context.service("runner-watch", self._step)
        self._watcher = self._new_watcher("told")
        # By the path as written, so that a deploy into a new folder keeps its memory.
        self._topic = f"watch:{handler.name}:{mark.path}:{'|'.join(mark.patterns)}"[: options.LONGEST_NAME]
        is_shared = context.is_shared(handler, mark.per_process)
        self._link = context.link if is_shared else None
        self._lease = context.lease(self._topic, is_shared)
        #: The files to pass over at a first start. Listed now, so that all that comes after `start()` is new.
        self._existing = {} if mark.existing else self._watcher.versions()
        self._is_watching = False
        self._backpressure = Backpressure(context, handler)
        self._ended: deque[Change] = deque()

    @property
    def settled(self) -> bool:
        return not self._lease.in_use

    def recall(self) -> None:
        """The first start's files are written down now, as its lease may come much later or never."""
        if self._link is not None:
            if not self._link.store.notes.get(self._topic):
                for name, version in {_SEEN: "", **self._existing}.items():
                    self._remember(name, version)
                self._link.flush()
            self._existing = {}

    def listen(self) -> None:
        self._watcher = self._new_watcher("poll" if self._mark.poll else "events")

    def poll(self) -> None:
        self._watcher.look_again()
        self._service.wake()

    def refresh(self) -> None:
        self._service.wake()

    def close(self) -> None:
        self._watcher.close()

    def _new_watcher(self, mode: Mode) -> Watcher:
        mark = self._mark
        return Watcher(
            mark.path,
            Selection(mark.patterns, mark.ignore, mark.recursive),
            settle=mark.settle,
            wake=self._service.wake,
            warn=self.context.log.warning,
            mode=mode,
            wait_for_close=mark.wait_for_close,
        )

    def _known(self) -> dict[str, str]:
        if self._link is None:
            return self._existing
        remembered = self._link.store.notes.get(self._topic)
        return {_from_key(key): version for key, version in remembered.items() if key != _SEEN}

    def _remember(self, name: str, version: str | None) -> None:
        if self._link is not None:
            self._link.note(self._topic, _to_key(name), version)

    def _step(self) -> float | None:
        while self._ended:
            self._backpressure.release()
            self._watcher.release(self._ended.popleft().name)
        try:
            return self._deliver() if self.context.is_firing else None
        finally:
            self._lease.in_use = not self._backpressure.is_idle
            if self.context.is_ending and self.context.link is not None:
                self.context.link.renew_leases()

    def _deliver(self) -> float | None:
        if not self._lease.is_held:
            self._is_watching = False
            self._watcher.close()
            return None
        if not self._is_watching:
            self._watcher.start(self._known())
            self._is_watching = True
        wait = self._watcher.step(self.context.clock.monotonic())
        self._lease.in_use = True  # first, or a stop could give the lease away just as a run begins
        while self.is_active and self._backpressure.try_acquire():
            if (change := self._next_change()) is None:
                self._backpressure.release()
                break
            arguments = {**self.context.arguments, "path": Path(change.path), "event": change.event}
            self._submit(SourceRequest(self._handler, "watch", arguments, partial(self._done, change)))
        return wait

    def _next_change(self) -> Change | None:
        """The next that the handler wants. Of a deletion that it does not want, only the note is changed."""
        while (change := self._watcher.take()) and change.event == "deleted" and not self._mark.deleted:
            self._remember(change.name, None)
            self._watcher.release(change.name)
        return change

    def _done(self, change: Change, request: SourceRequest) -> None:
        if not request.failed:
            self._remember(change.name, change.version)
        self._ended.append(change)
        self._service.wake()


def _to_key(name: str) -> str:
    """A file's name may hold bytes that are not text, which a store could not keep."""
    return quote(os.fsencode(name), safe="/ ")


def _from_key(key: str) -> str:
    return os.fsdecode(unquote_to_bytes(key))
