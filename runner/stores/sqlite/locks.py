"""File locks that stay when the process closes another descriptor of the file.

SQLite's POSIX locks do not: a handler that merely copies the store's folder drops them all. `flock`
and open-file-description (OFD) locks belong to one descriptor instead. A forked child shares them,
so they are released by name, and not just by closing. Windows has neither the fault nor these locks.
"""

from __future__ import annotations

import errno
import os
import sqlite3
import struct
import sys
import threading
import time
from collections.abc import Callable
from typing import TypeVar

if sys.platform != "win32":
    import fcntl

T = TypeVar("T")

_LONGEST_PAUSE = 0.008
#: F_OFD_SETLK, by number since Python names it on macOS only if it was built with a recent SDK.
_SET_OFD_LOCK = {"linux": 37, "darwin": 90}.get(sys.platform)


def patiently(timeout: float, action: Callable[..., T], *arguments: object) -> T:
    """Try until no lock is in the way.

    SQLite's own waiting backs off so far that a busy worker starves other writers, is deaf to
    Ctrl-C, and is skipped altogether in the switch to WAL. A blocking `flock` has no time limit.
    """
    waited = 0.0
    while True:
        try:
            return action(*arguments)
        except (sqlite3.OperationalError, BlockingIOError) as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_BUSY) & 0xFF
            if code != sqlite3.SQLITE_BUSY or waited >= timeout:
                raise
        pause = min(0.0002 + waited / 4, _LONGEST_PAUSE)
        time.sleep(pause)
        waited += pause


def lock(descriptor: int) -> None:
    """Lock the whole file, or raise `BlockingIOError`."""
    if sys.platform != "win32":
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def unlock(descriptor: int) -> None:
    if sys.platform != "win32":
        fcntl.flock(descriptor, fcntl.LOCK_UN)


class SharedBytes:
    """Shared OFD locks on parts of a file that SQLite locks too. Without OFD locks it does nothing."""

    # Closing a descriptor would drop the POSIX locks of this process's other connections, which other
    # programs still go by. So for each file, descriptors are kept for reuse until none is in use.
    _descriptors: dict[tuple[int, int], tuple[set[int], list[int]]] = {}  # noqa: RUF012
    _changing = threading.RLock()

    def __init__(self, path: str, identity: tuple[int, int]) -> None:
        self._identity = identity
        self._descriptor: int | None = None
        if _SET_OFD_LOCK is not None:
            with self._changing:
                in_use, spare = self._descriptors.setdefault(identity, (set(), []))
                self._descriptor = spare.pop() if spare else os.open(path, os.O_RDONLY)
                in_use.add(self._descriptor)

    def lock(self, start: int, length: int) -> None:
        """Raises `BlockingIOError` while SQLite has any of these bytes to itself."""
        self._set(True, start, length)

    def unlock(self, start: int = 0, length: int = 0) -> None:
        """By default, everything."""
        self._set(False, start, length)

    def _set(self, locked: bool, start: int, length: int) -> None:
        if sys.platform == "win32" or _SET_OFD_LOCK is None or self._descriptor is None:
            return
        kind = fcntl.F_RDLCK if locked else fcntl.F_UNLCK
        if sys.platform == "darwin":
            request = struct.pack("qqihh", start, length, 0, kind, os.SEEK_SET)
        else:
            request = struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0)
        try:
            fcntl.fcntl(self._descriptor, _SET_OFD_LOCK, request)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # a kernel without OFD locks
                raise

    def close(self) -> None:
        self.unlock()
        with self._changing:
            descriptor, self._descriptor = self._descriptor, None
            if descriptor is not None:
                in_use, spare = self._descriptors[self._identity]
                in_use.remove(descriptor)
                spare.append(descriptor)
                if not in_use:
                    del self._descriptors[self._identity]
                    while spare:
                        os.close(spare.pop())

    @classmethod
    def _after_fork(cls) -> None:
        cls._changing = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=SharedBytes._after_fork)
