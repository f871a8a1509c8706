"""A process's two connections to the file: one that writes and one that reads."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from runner.clock import Clock
from runner.errors import StoreUnavailable, UsageError
from runner.stores.records import JobRecord, NewJob, Topic
from runner.stores.sql.adding import INSERT_JOB, job_row, queued
from runner.stores.sql.database import Database, Transaction
from runner.stores.sqlite import opening
from runner.stores.sqlite.opening import FAULTS, MEMORY, patiently, translate
from runner.stores.sqlite.transaction import SqliteTransaction

_JOBS: tuple[Topic] = ("jobs",)


class Line:
    """One connection, used by one thread at a time."""

    def __init__(self, path: str, checked: threading.Event) -> None:
        self.lock = threading.RLock()
        self._path = path
        self._checked = checked  # set once any line has looked the file over
        self._connection: sqlite3.Connection | None = None

    def connection(self) -> sqlite3.Connection:
        """For the holder of the lock."""
        if self._connection is None:
            self._connection = opening.connect(self._path, thorough=not self._checked.is_set())
            self._checked.set()
        elif self._connection.in_transaction:
            raise StoreUnavailable(f"The store {self._path} is in use by the code that a signal interrupted.")
        return self._connection

    def close(self) -> None:
        with self.lock:
            if self._connection and not self._connection.in_transaction:
                connection, self._connection = self._connection, None
                connection.close()


class SqliteDatabase(Database):
    def __init__(self, path: str, clock: Clock, announce: Callable[[Collection[Topic]], None]) -> None:
        self.location = path
        self.clock = clock
        self.announce = announce
        checked = threading.Event()
        self.writer = Line(path, checked)
        self._reader = self.writer if path == MEMORY else Line(path, checked)
        with _forking:
            _databases.add(self)

    def read(self) -> AbstractContextManager[Transaction]:
        return self._transaction(self._reader, _begin_reading, 60.0)

    def write(self) -> AbstractContextManager[Transaction]:
        return self._transaction(self.writer, _begin_writing, opening.PATIENCE)

    @contextmanager
    def _transaction(
        self, line: Line, begin: Callable[[sqlite3.Connection], None], patience: float
    ) -> Iterator[Transaction]:
        if not line.lock.acquire(timeout=patience):
            raise opening.locked(self.location)
        try:
            connection = line.connection()
            try:
                patiently(begin, connection)
                tx = SqliteTransaction(connection, self.clock.now())
                yield tx
                connection.commit()
            except BaseException:
                with suppress(sqlite3.Error):
                    connection.rollback()
                raise
        except FAULTS as error:
            raise translate(error, self.location) from error
        finally:
            line.lock.release()
        if tx.topics:
            self.announce(tx.topics)

    def add_alone(self, job: NewJob) -> JobRecord:
        """Commit one job that has no key, in one statement: the commonest write, kept short."""
        writer, now = self.writer, self.clock.now()
        if not writer.lock.acquire(True, opening.PATIENCE):
            raise opening.locked(self.location)
        try:
            job_id = patiently(writer.connection().execute, INSERT_JOB, job_row(job, now)).lastrowid
        except FAULTS as error:
            raise translate(error, self.location) from error
        finally:
            writer.lock.release()
        self.announce(_JOBS)
        return queued(job_id or 0, job, now)

    def joining(self, connection: object) -> AbstractContextManager[Transaction]:
        raise UsageError(
            "connection: a SQLite store cannot join the application's transaction. "
            "Enqueue after it commits, or use a postgresql:// store."
        )

    def give_way(self) -> None:
        if self.location != MEMORY:
            time.sleep(0.002)

    def close(self) -> None:
        if self.location != MEMORY:  # there, the connection is the data
            self._reader.close()
            self.writer.close()


def _begin_writing(connection: sqlite3.Connection) -> None:
    connection.execute("BEGIN IMMEDIATE")


def _begin_reading(connection: sqlite3.Connection) -> None:
    if not connection.in_transaction:
        connection.execute("BEGIN")
    # It is the first read that may have to wait, while another process recovers or removes the log.
    connection.execute("PRAGMA user_version").fetchall()


# A child that inherits an open connection believes that it holds the parent's file locks, even
# through new connections, and may then write to a log that the parent has deleted. So none is open
# during a fork.
_databases: weakref.WeakSet[SqliteDatabase] = weakref.WeakSet()
_forking = threading.RLock()
_paused: list[threading.RLock] = []


def _before_fork() -> None:
    _forking.acquire()
    for database in list(_databases):
        for line in (database.writer, database._reader):
            line.lock.acquire()
            _paused.append(line.lock)
        database.close()


def _after_fork() -> None:
    while _paused:
        _paused.pop().release()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
