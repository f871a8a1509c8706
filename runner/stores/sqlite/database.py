"""Transactions on a process's two connections to the file: one that writes and one that reads."""

from __future__ import annotations

import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TypeVar

from runner.clock import Clock
from runner.errors import UsageError
from runner.stores.records import JobRecord, NewJob, Topic
from runner.stores.sql.adding import ARGUMENTS_AT, INSERT_JOB, job_row, queued
from runner.stores.sql.database import Database, Row, Transaction
from runner.stores.sqlite import opening
from runner.stores.sqlite.connection import Connection
from runner.stores.sqlite.faults import FAULTS, Replaced, translate
from runner.stores.sqlite.line import Line, Origin
from runner.stores.sqlite.locks import patiently
from runner.stores.sqlite.opening import MEMORY
from runner.stores.sqlite.transaction import LARGE_ARGUMENTS, SqliteTransaction, insert_job

T = TypeVar("T")

_JOBS: tuple[Topic] = ("jobs",)
_READ_TIMEOUT = 60.0


class _Latest(threading.local):
    """The transaction that this thread began last."""

    manager: weakref.ref[AbstractContextManager[Transaction]] | None = None


class SqliteDatabase(Database):
    def __init__(self, path: str, clock: Clock, announce: Callable[[Collection[Topic]], None]) -> None:
        self.location = path
        self.clock = clock
        self.announce = announce
        self.origin = Origin(path)
        self.writer = Line(self.origin, writing=True)
        self._reader = self.writer if path == MEMORY else Line(self.origin, writing=False)
        #: Runs in a connection's first write, for what a process must do before it uses a file.
        self.prepare: Callable[[Transaction], None] = lambda tx: None
        self._prepared: Callable[[], Connection | None] = lambda: None
        self._latest = _Latest()

    def write(self, on_commit: Callable[[], None] | None = None) -> AbstractContextManager[Transaction]:
        """`on_commit` is called at least once if it commits, even if Ctrl-C strikes just then."""
        manager = self._writing(on_commit)
        self._latest.manager = weakref.ref(manager)
        return manager

    def interruptible(self, action: Callable[..., T], *arguments: object) -> T:
        """Call something that uses `write`, so that Ctrl-C cannot leave the transaction open.

        Between a `with` statement and the generator behind it, an interrupt is seen by neither. The
        generator would keep its locks for as long as the traceback lives.
        """
        earlier = self._latest.manager
        try:
            return action(*arguments)
        except BaseException as error:
            latest = self._latest.manager
            if latest is not earlier and latest and (manager := latest()):
                manager.__exit__(type(error), error, error.__traceback__)
            raise

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        line = self._reader
        depth, connection = line.depth(), None
        try:
            # Reading creates nothing. Where there is no store, it sees an empty one.
            connection = line.enter(depth, _READ_TIMEOUT) or opening.in_memory()
            patiently(opening.PATIENCE, _begin_reading, connection)
            yield SqliteTransaction(connection, self.clock.now())
            connection.commit()
            connection = None
            line.leave(depth)
        except BaseException as error:
            _roll_back(connection)
            line.leave(depth)
            if isinstance(error, FAULTS):
                raise translate(error, self.location) from error
            raise

    @contextmanager
    def _writing(self, on_commit: Callable[[], None] | None) -> Iterator[Transaction]:
        line = self.writer
        depth, connection, tx = line.depth(), None, None
        is_committing = False
        try:
            connection = line.enter(depth, opening.PATIENCE)
            assert connection is not None
            patiently(opening.PATIENCE, connection.execute, "BEGIN IMMEDIATE")
            tx = SqliteTransaction(connection, self.clock.now())
            if not self.is_prepared(connection):
                self.prepare(tx)
            yield tx
            is_committing = True
            connection.commit()
            self._prepared = weakref.ref(connection)
            if connection.files and connection.files.is_database_gone():
                raise Replaced.at(self.location)
            if on_commit:
                on_commit()
            connection = None  # once the line is left, it is another thread's
            line.leave(depth)
        except BaseException as error:
            was_interrupted = is_committing and not isinstance(error, sqlite3.Error | Replaced)
            has_committed = was_interrupted and not (connection and connection.in_transaction)
            _roll_back(connection)
            line.leave(depth)
            if has_committed and on_commit:
                on_commit()
            if has_committed and tx and tx.topics:
                self.announce(tx.topics)
            if isinstance(error, FAULTS):
                raise translate(error, self.location) from error
            raise
        if tx.topics:
            self.announce(tx.topics)

    def alone(self, write: Callable[[Connection, Row], T], row: Row, topics: Collection[Topic] = ()) -> T:
        """Let `write` make one commit, with no `prepare`. For the commonest writes, so it is kept short."""
        line, timeout = self.writer, opening.PATIENCE
        depth, connection = line.depth(), None
        try:
            connection = line.enter(depth, timeout)
            assert connection is not None
            answer = patiently(timeout, write, connection, row)
            if connection.files and connection.files.is_database_gone():
                raise Replaced.at(self.location)
            connection = None  # once the line is left, it is another thread's
            line.leave(depth)
        except BaseException as error:
            _roll_back(connection)
            line.leave(depth)
            if isinstance(error, FAULTS):
                raise translate(error, self.location) from error
            self.announce(topics)  # an interrupt may have followed the commit
            raise
        self.announce(topics)
        return answer

    def add_alone(self, job: NewJob) -> JobRecord:
        """Commit one job that has no key."""
        row = job_row(job, now := self.clock.now())
        return queued(self.alone(_add_job, row, _JOBS) or 0, job, now)

    def is_prepared(self, connection: Connection) -> bool:
        return self._prepared() is connection

    def migrate(self) -> bool:
        """Opening the file for writing does it."""
        if self.writer.connection and not self.writer.is_stale(self.location):
            return False
        with self.write():
            return self.writer.connection is not None and self.writer.connection.has_migrated

    def joining(self, connection: object) -> AbstractContextManager[Transaction]:
        raise UsageError(
            "connection: a SQLite store cannot join the application's transaction. "
            "Enqueue after it commits, or use a postgresql:// store."
        )

    def give_way(self) -> None:
        if self.location != MEMORY:
            time.sleep(0.002)

    def close(self) -> None:
        self._reader.close()
        self.writer.close()


def _add_job(connection: Connection, row: Row) -> int | None:
    if len(row[ARGUMENTS_AT]) <= LARGE_ARGUMENTS:
        return connection.execute(INSERT_JOB[len(row)], row).lastrowid
    connection.execute("BEGIN IMMEDIATE")
    job_id = insert_job(connection, INSERT_JOB[len(row)], row, ARGUMENTS_AT)
    connection.commit()
    return job_id


def _begin_reading(connection: sqlite3.Connection) -> None:
    if not connection.in_transaction:
        connection.execute("BEGIN")
    # It is the first read that may have to wait, while another process recovers or removes the log.
    connection.execute("PRAGMA user_version").fetchall()


def _roll_back(connection: sqlite3.Connection | None) -> None:
    if connection:
        with suppress(sqlite3.Error):
            connection.rollback()
