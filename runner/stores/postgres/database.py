"""Transactions on a few reused connections, or on the application's own."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import psycopg

from runner.errors import StoreUnavailable, UsageError
from runner.stores.postgres import schema
from runner.stores.postgres.server import PATIENCE, SCHEMA, Connection, Server, Silence
from runner.stores.postgres.transaction import PostgresTransaction
from runner.stores.sql.database import Database, Row, Transaction

_MOST_CONNECTIONS = 8
_READING = 20.0  # seconds for a statement that may count or sort millions of rows
_FAULTS = (psycopg.Error, UnicodeEncodeError)
_IDENTITY = f"SELECT current_database()::text, to_regclass('{SCHEMA}.procrastinate_jobs')::oid::bigint"


class _Pool:
    """psycopg's pool runs threads that do not survive a fork, and hides why it cannot connect."""

    def __init__(self) -> None:
        self.owner = os.getpid()
        self.idle: list[Connection] = []
        self.places = threading.Semaphore(_MOST_CONNECTIONS)

    def take(self) -> Connection | None:
        try:
            return self.idle.pop()
        except IndexError:
            return None

    def empty(self) -> None:
        while connection := self.take():
            connection.close()


class PostgresDatabase(Database):
    def __init__(self, server: Server) -> None:
        self.location = server.location
        self._server = server
        self._pool = _Pool()
        self._identity: Row | None = None

    def _own_pool(self) -> _Pool:
        if self._pool.owner != os.getpid():
            self._pool = _Pool()
        return self._pool

    def read(self) -> AbstractContextManager[Transaction]:
        # The clock is read in a transaction of its own, as the isolation level must come before any query.
        begin = f"""BEGIN; COMMIT; BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
                    SET LOCAL statement_timeout = '{_READING:g}s'"""
        return self._transaction(begin, _READING)

    def write(self) -> AbstractContextManager[Transaction]:
        return self._transaction("BEGIN", PATIENCE)

    @contextmanager
    def _transaction(self, begin: str, patience: float) -> Iterator[Transaction]:
        pool = self._own_pool()
        if not pool.places.acquire(timeout=PATIENCE):
            raise StoreUnavailable(f"The store {self.location} is unavailable: every connection is waiting.")
        try:
            connection, tx = self._begin(pool, begin)
            try:
                connection.patience += patience - PATIENCE
                yield tx
                notify = "".join(f"NOTIFY {schema.CHANNEL}, '{topic}'; " for topic in tx.topics)
                connection.execute(f"{notify}COMMIT".encode(), prepare=False)
            except BaseException:
                connection.close()  # which rolls back, without waiting for a server that may be silent
                raise
            del connection.patience
            pool.idle.append(connection)
        except _FAULTS as error:
            raise self._server.translate(error) from None
        finally:
            pool.places.release()

    def _begin(self, pool: _Pool, statements: str) -> tuple[Connection, PostgresTransaction]:
        while True:
            reused = pool.take()
            connection = reused or self._server.connect()
            try:
                if not reused:
                    schema.ensure(connection, self.location)
                tx = PostgresTransaction(connection)
                tx.begin(statements)
                return connection, tx
            except BaseException as error:
                connection.close()
                pool.empty()  # whatever broke this one has probably broken the others
                if not reused or isinstance(error, Silence) or not isinstance(error, psycopg.Error):
                    raise

    def joining(self, connection: object) -> AbstractContextManager[Transaction]:
        if not isinstance(connection, psycopg.Connection):
            raise UsageError(
                "connection: expected a psycopg 3 Connection (not an asynchronous one), "
                f"got a value of type {type(connection).__name__}."
            )
        if connection.closed:
            raise UsageError("connection: expected an open connection, got one that is closed.")
        return self._joining(connection)

    @contextmanager
    def _joining(self, connection: psycopg.Connection[Any]) -> Iterator[Transaction]:
        try:
            tx = PostgresTransaction(connection)
            # This first statement opens the application's transaction if it has not begun, so that
            # the block below is a savepoint in it and commits nothing.
            search_path = tx.value("SELECT current_setting('search_path')")
            self._check_same_database(tx)
            with connection.transaction():
                tx.begin(f"SET LOCAL search_path = {SCHEMA}")
                yield tx
                tx.run("SELECT set_config('search_path', ?, true)", search_path)
        except _FAULTS as error:
            raise self._server.translate(error) from None

    def _check_same_database(self, theirs: Transaction) -> None:
        if self._identity is not None and theirs.rows(_IDENTITY) == [self._identity]:
            return
        with self.read() as ours:
            (self._identity,) = ours.rows(_IDENTITY)
        # Reading a catalog table makes the application's session notice a schema that is brand new.
        theirs.rows("SELECT 1 FROM pg_catalog.pg_am LIMIT 1")
        if theirs.rows(_IDENTITY) != [self._identity]:
            raise UsageError(
                f"connection: expected one to the store's database, {self.location}, got another."
            )

    def give_way(self) -> None:
        """Row locks hold no one else up."""

    def close(self) -> None:
        self._own_pool().empty()
