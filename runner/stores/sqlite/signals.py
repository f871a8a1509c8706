"""Wake-ups between processes: each listening store reads a FIFO in a folder beside the file.

The folder exists only while someone listens, so a writer usually pays for one failed system call.
Unlike a socket, a FIFO may have a path of any length.
"""

from __future__ import annotations

import errno
import os
import selectors
import threading
from collections.abc import Collection, Iterable
from contextlib import suppress

from runner.stores import wakeups
from runner.stores.records import Topic
from runner.stores.sqlite.sidecars import make_folder, match_owner
from runner.stores.wakeups import TOPICS, Receiver

_LETTERS: dict[Topic, bytes] = {"jobs": b"j", "control": b"c"}
_POLL = 0.1


def send(store: str, topics: Collection[Topic]) -> None:
    """Never blocks and never fails: the commit that it announces has already happened."""
    folder = f"{store}-wake"
    if not os.access(folder, os.F_OK):
        return
    message = b"".join([_LETTERS[topic] for topic in topics])
    with suppress(OSError):
        for name in os.listdir(folder):
            if not name.startswith("."):
                _write(f"{folder}/{name}", message)


def _write(fifo: str, message: bytes) -> None:
    try:
        descriptor = os.open(fifo, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            os.write(descriptor, message)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno == errno.ENXIO:  # its reader has died
            _remove(fifo)


def _remove(fifo: str) -> None:
    with suppress(OSError):
        os.unlink(fifo)
        os.rmdir(os.path.dirname(fifo))


def open_receiver(store: str) -> Receiver:
    if hasattr(os, "mkfifo"):
        # The last listener to leave removes the folder, perhaps just as this one arrives.
        for _ in range(20):
            with suppress(OSError):
                return Fifo(store)
    return Poller()


class Fifo:
    def __init__(self, store: str) -> None:
        self._store = store
        self._path, self._descriptor = self._open()
        self._replacing = threading.Lock()

    def _open(self) -> tuple[str, int]:
        folder, name = f"{self._store}-wake", f"{os.getpid()}-{os.urandom(6).hex()}"
        # Hidden until it has a reader, or a writer would clear it away.
        hidden, path = f"{folder}/.{name}", f"{folder}/{name}"
        make_folder(folder, self._store)
        os.mkfifo(hidden, 0o600)
        match_owner(hidden, self._store)
        descriptor = os.open(hidden, os.O_RDWR | os.O_NONBLOCK)
        os.rename(hidden, path)
        return path, descriptor

    def receive(self) -> Iterable[Topic]:
        with selectors.PollSelector() as selector:
            selector.register(self._descriptor, selectors.EVENT_READ)
            ready = selector.select(wakeups.SPARE_WAKE)
        if not ready:
            self._replace_if_removed()
            return TOPICS
        letters = os.read(self._descriptor, 1 << 16)
        if len(letters) >= 512:  # it may have been full, and have turned a letter away
            return TOPICS
        return [topic for topic, letter in _LETTERS.items() if letter in letters]

    def _replace_if_removed(self) -> None:
        if not os.path.exists(self._path):
            with self._replacing, suppress(OSError):
                stale = self._descriptor
                self._path, self._descriptor = self._open()
                os.write(self._descriptor, b".")  # in case `interrupt` wrote to the old one
                os.close(stale)

    def interrupt(self) -> None:
        with self._replacing, suppress(BlockingIOError):
            os.write(self._descriptor, b".")

    def close(self) -> None:
        _remove(self._path)
        os.close(self._descriptor)

    def abandon(self) -> None:
        os.close(self._descriptor)


class Poller:
    """For Windows, and for file systems that have no FIFOs."""

    def __init__(self) -> None:
        self._interrupted = threading.Event()

    def receive(self) -> Iterable[Topic]:
        return () if self._interrupted.wait(_POLL) else TOPICS

    def interrupt(self) -> None:
        self._interrupted.set()

    def close(self) -> None:
        """It holds nothing."""

    abandon = close
