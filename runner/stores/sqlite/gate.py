"""The `-lock` file, which is held to open or close a connection, and says whose log the `-wal` is.

SQLite pairs a database with its write-ahead log by name alone. If a backup is moved over the
database, it would apply the old database's log to the backup, and corrupt it.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from typing import TypeVar

from runner.stores.sqlite import locks
from runner.stores.sqlite.sidecars import Identity, identify, match_owner

T = TypeVar("T")

#: Seconds by which the file's change time may follow the time that is written in it.
_WRITING_TAKES = 0.003

_log = logging.getLogger("runner.store")


def create(store: str) -> None:
    with suppress(FileExistsError):
        os.close(os.open(f"{store}-lock", os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        match_owner(f"{store}-lock", store)


def remove(store: str) -> None:
    with suppress(OSError):
        os.unlink(f"{store}-lock")


def holding(store: str, timeout: float, action: Callable[[Gate], T]) -> T:
    """Not a context manager, whose lock Ctrl-C could strand between `with` and the generator."""
    with FileIO(f"{store}-lock", "r+") as file:
        try:
            locks.patiently(timeout, locks.lock, file.fileno())
            return action(Gate(store, file))
        finally:
            locks.unlock(file.fileno())


class Gate:
    def __init__(self, store: str, file: FileIO) -> None:
        self._store = store
        self._file = file

    def clear_stale_files(self, timeout: float) -> None:
        """Before SQLite opens the log: make sure that it, and its index, are this database's."""
        log, index = f"{self._store}-wal", f"{self._store}-shm"
        database_inode, log_inode = identify(self._store)[1], identify(log)[1]
        recorded = self._read()
        if not log_inode:
            with suppress(FileNotFoundError):
                os.unlink(index)
        elif not os.path.getsize(self._store) or (
            recorded and recorded[1] == log_inode and recorded[0] != database_inode
        ):
            self.set_log_aside()
        elif not os.path.exists(index):
            # A commit that is under way with the removed index must end before a new one is built.
            with FileIO(log) as file:
                try:
                    locks.patiently(timeout, locks.lock, file.fileno())
                finally:
                    locks.unlock(file.fileno())

    def set_log_aside(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{self._store}-shm")
        os.replace(f"{self._store}-wal", f"{self._store}-wal.stale")
        self.forget_removed_log()
        _log.warning(
            "%s-wal belonged to a store that was removed or replaced. It is now %s-wal.stale",
            self._store,
            os.path.basename(self._store),
        )

    def forget_removed_log(self) -> None:
        """Another file may get its inode."""
        if not os.path.exists(f"{self._store}-wal"):
            self._file.truncate(0)

    def record(self, database: Identity, log: Identity) -> None:
        inodes = database[1], log[1]  # a device's number may change at a reboot
        for _ in range(20):  # again, if this process was held up while writing
            if self._read() == inodes:
                return
            self._file.truncate(0)
            self._file.seek(0)
            self._file.write(b"%d %d " % inodes)
            self._file.write(b"%f\n" % os.fstat(self._file.fileno()).st_ctime)

    def _read(self) -> tuple[int, int] | None:
        self._file.seek(0)
        try:
            database, log, written_at = self._file.readall().split()
            # In a copy of the folder the numbers mean nothing, though they may match by chance.
            is_original = abs(os.fstat(self._file.fileno()).st_ctime - float(written_at)) < _WRITING_TAKES
            return (int(database), int(log)) if is_original else None
        except ValueError:
            return None
