"""A connection that knows which files it has open, and keeps locks on them that cannot be dropped.

Each of SQLite's own locks (see sqlite.org/walformat.html) has a stand-in here:

- While it is open, it shares the bytes that say that the database and the log's index are in use.
  So no other program takes itself for the last user and deletes the log, or for the first and
  resets the index.
- While it reads, it shares two of the readers' bytes, so that no one overwrites what it is reading.
- While it writes, it has an `flock` on the log. Checkpoints happen within commits, so they take turns
  with writers too. That also rules out a race in SQLite before 3.51.3, which can lose a commit.
"""

from __future__ import annotations

import os
import sqlite3
import sys
import time
from contextlib import ExitStack, suppress

from runner.stores.sqlite import gate, locks
from runner.stores.sqlite.sidecars import MISSING, Identity, identify

# Each is a first byte and a length.
_DATABASE_IN_USE = (0x40000002, 510)
_INDEX_IN_USE = (128, 1)
_READING = (123, 2)  # a checkpoint needs the first byte to itself, and a restart of the log the second

#: Seconds to wait for the gate. After that the log is left for the next connection to fold in.
_CLOSING_TIMEOUT = 0.25


class Files:
    """The database, its log and the log's index, as one connection found them."""

    def __init__(self, path: str, database: Identity) -> None:
        self.path = path
        self._log_path, self._index_path = f"{path}-wal", f"{path}-shm"
        self.database, self.log, self.index = database, identify(self._log_path), identify(self._index_path)
        self._folder = os.path.dirname(path)
        self._folder_stamp, self._stamped_at, self._is_stamp_final = (0, 0), 0.0, False
        with ExitStack() as stack:
            # Windows needs no lock on the log, and would not let SQLite remove one that we had open.
            self._turn = os.open(os.devnull if sys.platform == "win32" else self._log_path, os.O_RDONLY)
            stack.callback(os.close, self._turn)
            self._database_bytes = locks.SharedBytes(path, database)
            stack.callback(self._database_bytes.close)
            self._index_bytes = locks.SharedBytes(self._index_path, self.index)
            stack.pop_all()

    def are_current(self) -> bool:
        """Whether their names still lead to them."""
        return (
            identify(self.path) == self.database
            and identify(self._log_path) == self.log
            and identify(self._index_path) == self.index
        )

    def are_still_current(self) -> bool:
        """`are_current`, in one system call for as long as no name in the folder changes.

        It also spares the log a `stat`, after which Linux gives the next write a fine timestamp, at
        the cost of a third of a commit.
        """
        try:
            folder = os.stat(self._folder)
        except (FileNotFoundError, NotADirectoryError):
            return False
        stamp = folder.st_ino, folder.st_ctime_ns
        if stamp != self._folder_stamp:
            self._is_stamp_final = False
            self._folder_stamp, self._stamped_at = stamp, time.monotonic()
        elif self._is_stamp_final:
            return True
        # A second change within one tick of the file system's clock would leave the stamp as it is.
        tick = 0.02 if folder.st_ctime_ns % 10_000_000 else 2.0
        has_tick_passed = time.monotonic() - self._stamped_at > tick
        is_current = self.are_current()
        self._is_stamp_final = is_current and has_tick_passed
        return is_current

    def is_database_gone(self) -> bool:
        if identify(self.path) == self.database:
            return False
        self._is_stamp_final = False  # in case the file system keeps no times for folders
        return True

    def are_same_store(self) -> bool:
        """The index holds nothing that cannot be rebuilt."""
        return identify(self.path) == self.database and identify(self._log_path) == self.log

    def mark_in_use(self) -> None:
        self._database_bytes.lock(*_DATABASE_IN_USE)
        self._index_bytes.lock(*_INDEX_IN_USE)

    def mark_unused(self) -> None:
        self._database_bytes.unlock()
        self._index_bytes.unlock()

    def lock(self, writing: bool) -> None:
        """Raises `BlockingIOError` if it must wait."""
        if writing:
            locks.lock(self._turn)
        else:
            self._index_bytes.lock(*_READING)

    def unlock(self, writing: bool) -> None:
        if writing:
            locks.unlock(self._turn)
        else:
            self._index_bytes.unlock(*_READING)

    def close(self) -> None:
        locks.unlock(self._turn)
        os.close(self._turn)
        self._index_bytes.close()
        self._database_bytes.close()


class Connection(sqlite3.Connection):
    #: None in memory, and until the log is open.
    files: Files | None = None
    #: Whether it was this connection that created or upgraded the tables.
    has_migrated = False

    def close(self) -> None:
        if files := self.files:
            with suppress(OSError, sqlite3.Error):
                gate.holding(files.path, _CLOSING_TIMEOUT, self.close_within)
        self.close_as_is()

    def close_within(self, held: gate.Gate) -> None:
        """`close`, for the holder of the gate."""
        files = self.files
        if files and files.are_current():
            files.mark_unused()  # so that SQLite folds the log in and removes it, if no one else uses it
            self.close_as_is()
            held.forget_removed_log()
        elif files:
            self._settle_log(files, held)
        self.close_as_is()

    def _settle_log(self, files: Files, held: gate.Gate) -> None:
        log, index = identify(f"{files.path}-wal"), identify(f"{files.path}-shm")
        if identify(files.path) != files.database:
            if log == files.log:
                held.set_log_aside()
        elif log == MISSING and index in (files.index, MISSING):
            # Only the log was removed, and no one has begun another: its commits can still be saved.
            locks.patiently(_CLOSING_TIMEOUT, self._checkpoint, files)

    def _checkpoint(self, files: Files) -> None:
        files.lock(writing=True)
        if self.execute("PRAGMA wal_checkpoint(FULL)").fetchall()[0][0]:
            raise BlockingIOError

    def close_as_is(self) -> None:
        """While the files are marked as in use, SQLite leaves alone whatever now has their names."""
        super().close()
        files, self.files = self.files, None
        if files:
            files.close()

    def __del__(self) -> None:
        """With no warning, since a store need not be closed."""
        with suppress(sqlite3.ProgrammingError):  # it never opened
            self.close()
