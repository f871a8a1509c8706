"""One connection, used by one thread at a time, to whichever file has the store's name."""

from __future__ import annotations

import logging
import os
import threading
import weakref
from collections.abc import Callable
from threading import get_ident

from runner.errors import StoreUnavailable
from runner.stores.sqlite import faults, opening
from runner.stores.sqlite.connection import Connection, Files
from runner.stores.sqlite.locks import patiently
from runner.stores.sqlite.sidecars import identify

_log = logging.getLogger("runner.store")


class Origin:
    """Which store a process's lines have found at the path, and who hears when that changes."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.is_checked = False
        self.on_replaced: Callable[[], None] = lambda: None
        self.on_opened: Callable[[], None] = lambda: None
        self._files: Files | None = None
        self._lock = threading.RLock()

    def opened(self, files: Files | None) -> None:
        """`files` is None if there is no store."""
        with self._lock:
            # The log comes and goes with the connections, so only the database can be compared.
            database = files.database if files else identify(self.path)
            if self._files and self._files.database != database:
                self._replace()
            if files:
                self._files, self.is_checked = files, True
        if files:
            self.on_opened()

    def lost(self, files: Files) -> None:
        with self._lock:
            if self._files and (self._files.database, self._files.log) == (files.database, files.log):
                self._replace()

    def _replace(self) -> None:
        self._files, self.is_checked = None, False
        _log.warning("The store %s was removed or replaced. What is there now will be used", self.path)
        self.on_replaced()


class Line:
    """A signal handler may use it in the middle of its thread's own use, or raise at any point. So a
    user notes `depth` first, and gives that to `leave`, which undoes whatever `enter` got done."""

    def __init__(self, origin: Origin, writing: bool) -> None:
        self._origin = origin
        self._writing = writing
        self._lock = threading.RLock()
        self._holder: int | None = None
        self._has_file_lock = False
        self.connection: Connection | None = None
        with _forking:
            _lines.add(weakref.ref(self, _lines.discard))

    def depth(self) -> int:
        """What this thread has: 0 for nothing, 1 for the line, 2 for its lock on the files too."""
        return 1 + self._has_file_lock if self._holder == get_ident() else 0

    def enter(self, depth: int, timeout: float) -> Connection | None:
        """The connection, locked and current. None for a reader, if there is no store."""
        if not depth:
            if not self._lock.acquire(True, timeout):
                raise faults.locked(self._origin.path)
            self._holder = get_ident()
        elif self.connection and self.connection.in_transaction:
            raise StoreUnavailable(
                f"The store {self._origin.path} is in use by the code that a signal interrupted."
            )
        for _ in range(3):
            try:
                connection = self.connection or self._open()
            except faults.Replaced:
                continue
            if connection is None or (files := connection.files) is None:
                return connection
            self._has_file_lock = True
            if patiently(timeout, _lock_if_current, files, self._writing):
                return connection
            self._drop()
        raise faults.Replaced.at(self._origin.path)

    def leave(self, depth: int) -> None:
        """May be called again, if it was interrupted."""
        if depth < 2 and self._holder == get_ident():
            self._has_file_lock = False
            if self.connection and self.connection.files:
                self.connection.files.unlock(self._writing)
            if not depth:
                self._holder = None
        if not depth:
            try:  # noqa: SIM105  # `suppress` would slow every call
                self._lock.release()
            except RuntimeError:  # this thread does not have it
                pass

    def _open(self) -> Connection | None:
        origin = self._origin
        patiently(opening.PATIENCE, _drop_all_stale, origin.path)
        self.connection = opening.connect(origin.path, self._writing, not origin.is_checked)
        origin.opened(self.connection.files if self.connection else None)
        return self.connection

    def _drop(self) -> None:
        connection, self.connection = self.connection, None
        if connection and connection.files:
            if not connection.files.are_same_store():
                self._origin.lost(connection.files)
            connection.close()

    def is_stale(self, path: str) -> bool:
        files = self.connection and self.connection.files
        return bool(files and files.path == path and not files.are_current())

    def drop_if_stale(self, path: str) -> None:
        """Raises `BlockingIOError` if it is stale but in use."""
        if self.is_stale(path):
            depth = self.depth()
            try:
                if depth or not self._lock.acquire(False):
                    raise BlockingIOError
                if self.is_stale(path):
                    self._drop()
            finally:
                if not depth:
                    self.leave(depth)

    def close(self) -> None:
        with self._lock:
            # In memory, the connection is the data.
            if self.connection and self.connection.files and not self.depth():
                self._drop()


def _lock_if_current(files: Files, writing: bool) -> bool:
    try:
        files.lock(writing)
    except BlockingIOError:
        if files.are_still_current():
            raise
        return False  # do not wait for a file that is gone
    return files.are_still_current()


def _drop_all_stale(path: str) -> None:
    """SQLite shares one index between a process's connections, so a new one would inherit a stale one."""
    for line in _all_lines():
        line.drop_if_stale(path)


_lines: set[weakref.ref[Line]] = set()
_forking = threading.RLock()
_paused: list[threading.RLock] = []


def _all_lines() -> list[Line]:
    return [line for reference in _lines.copy() if (line := reference())]


def _before_fork() -> None:
    """A child must inherit no connection: it would share our locks, and believe that it has SQLite's."""
    _forking.acquire()
    lines = sorted(_all_lines(), key=lambda line: not line._writing)
    for line in lines:
        line._lock.acquire()
        _paused.append(line._lock)
    for line in lines:
        line.close()


def _after_fork() -> None:
    while _paused:
        _paused.pop().release()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
