"""Wake-ups between processes: a writer touches a file for the topic, and listeners watch those files.

They are plain files, so that anything that copies the folder can read them. They are made by the
first listener, and a writer pays one system call whether they are there or not.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Collection, Iterable
from contextlib import ExitStack, suppress

from runner.stores import wakeups
from runner.stores.records import Topic
from runner.stores.sqlite.sidecars import identify, make_folder, match_owner
from runner.stores.wakeups import TOPICS

_POLL = 0.1


def send(store: str, topics: Collection[Topic]) -> None:
    """Never blocks and never fails: the commit that it announces has already happened."""
    for topic in topics:
        try:  # noqa: SIM105  # `suppress` would slow every commit
            os.utime(f"{store}-wake/{topic}")
        except OSError:
            pass


class Signals:
    """A store's receiver, while it has one."""

    def __init__(self, store: str) -> None:
        self._store = store
        self._receiver: _Watching | None = None

    def open_receiver(self) -> wakeups.Receiver:
        if sys.platform != "win32":
            with suppress(OSError):  # a user may have only so many watchers
                self._receiver = _Watching(self._store)
                return self._receiver
        return _Poller()

    def mend(self) -> None:
        if self._receiver:
            self._receiver.mend()


class _Watching:
    def __init__(self, store: str) -> None:
        from runner.stores.sqlite.watcher import Watcher  # a producer has no need of it

        self._store = store
        self._lock = threading.RLock()
        self._files: dict[Topic, int] = {}  # open, so that no new file can pass for one that was removed
        with ExitStack() as stack:
            stack.callback(self._close_files)
            self._interruptions, self._interrupter = os.pipe()
            stack.callback(os.close, self._interruptions)
            stack.callback(os.close, self._interrupter)
            os.set_blocking(self._interrupter, False)
            self._watcher = Watcher(self._interruptions)
            stack.callback(self._watcher.close)
            self._watch()
            self._resources = stack.pop_all()

    def _watch(self) -> bool:
        """Watch the files that have the topics' names now. True if any is new."""
        folder, is_new = f"{self._store}-wake", False
        for topic in TOPICS:
            path, old = f"{folder}/{topic}", self._files.get(topic)
            if old is not None and identify(path) == identify(old):
                continue
            os.stat(self._store)  # nothing is made where there is no store
            make_folder(folder, self._store)
            with suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
                match_owner(path, self._store)
            descriptor = os.open(path, os.O_RDONLY)
            try:
                self._watcher.watch(topic, path, descriptor)
            except BaseException:
                os.close(descriptor)
                raise
            self._files[topic], is_new = descriptor, True
            if old is not None:
                os.close(old)
        return is_new

    def mend(self) -> None:
        """Make again whatever was removed, and then cover for the signals that were missed."""
        with self._lock, suppress(OSError):
            if self._files and self._watch():
                self.interrupt()

    def receive(self) -> Iterable[Topic]:
        if topics := self._watcher.wait(wakeups.SPARE_WAKE):
            return topics
        self.mend()
        return TOPICS

    def interrupt(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._interrupter, b".")

    def _close_files(self) -> None:
        while self._files:
            os.close(self._files.popitem()[1])

    def close(self) -> None:
        with self._lock:
            self._resources.close()

    def abandon(self) -> None:
        self._lock = threading.RLock()  # its holder may not have come through the fork
        self.close()


class _Poller:
    """For Windows, and wherever files cannot be watched."""

    def __init__(self) -> None:
        self._interrupted = threading.Event()

    def receive(self) -> Iterable[Topic]:
        return () if self._interrupted.wait(_POLL) else TOPICS

    def interrupt(self) -> None:
        self._interrupted.set()

    def close(self) -> None:
        """It holds nothing."""

    abandon = close
