"""The `-lock` file, which is held to open or close a connection, and says whose log the `-wal` is.

SQLite pairs a database with its write-ahead log by name alone. If a backup is moved over the
database, it would apply the old database's log to the backup, and corrupt it.

So the file records which two belong together. Setting a sound log aside would lose commits, and inode
numbers alone could lead to that: files that are restored get those of the files that were just deleted.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from typing import NamedTuple, TypeVar

from runner.stores.sqlite import locks
from runner.stores.sqlite.sidecars import Identity, born_at, identify, match_owner

T = TypeVar("T")

#: Seconds by which the file's own times may follow the time that is written in it.
_WRITING_TAKES = 0.003

_log = logging.getLogger("runner.store")


class _File(NamedTuple):
    """With no device, whose number may change at a reboot."""

    inode: int
    born_at: int  # 0 if it is not known

    @classmethod
    def at(cls, path: str) -> _File:
        return cls(identify(path)[1], born_at(path))

    def is_same(self, other: _File) -> bool:
        births = self.born_at, other.born_at
        return self.inode == other.inode and (births[0] == births[1] or not all(births))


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
        if not os.path.exists(log):
            with suppress(FileNotFoundError):
                os.unlink(index)
        elif not os.path.getsize(self._store) or self._is_log_of_another():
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
        files = _File.at(self._store), _File.at(f"{self._store}-wal")
        if (identify(self._store), identify(f"{self._store}-wal")) != (database, log):  # replaced just now
            files = _File(database[1], 0), _File(log[1], 0)
        for _ in range(20):  # again, if this process was held up while writing
            if self._read(bool(files[1].born_at)) == files:
                return
            self._file.truncate(0)
            self._file.seek(0)
            self._file.write(b"%d %d %d %d " % (*files[0], *files[1]))
            self._file.write(b"%f\n" % os.fstat(self._file.fileno()).st_ctime)

    def _is_log_of_another(self) -> bool:
        """Whether the log is the very file that was recorded, and the database is not."""
        database, log = _File.at(self._store), _File.at(f"{self._store}-wal")
        recorded = self._read(bool(log.born_at))
        return bool(recorded and recorded[1].is_same(log) and not recorded[0].is_same(database))

    def _read(self, has_births: bool) -> tuple[_File, _File] | None:
        """None if there is no record, or if this is a copy of it, which says nothing of the files here."""
        self._file.seek(0)
        try:
            *numbers, written_at = self._file.readall().split()
            database, database_born_at, log, log_born_at = map(int, numbers)
            # A copy may keep its mtime, so without birth times only the ctime will do, though chmod moves it.
            found = os.fstat(self._file.fileno())
            changed_at = found.st_mtime if has_births and log_born_at else found.st_ctime
            if abs(changed_at - float(written_at)) >= _WRITING_TAKES:
                return None
        except ValueError:
            return None
        return _File(database, database_born_at), _File(log, log_born_at)
