"""Transactions on a few reused connections, or on the application's own."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any

import psycopg

from runner.errors import StoreUnavailable, UsageError
from runner.stores.postgres import migration
from runner.stores.postgres.joining import Joined, join
from runner.stores.postgres.schema import FORMAT, LOCK_SPACE, SCHEMA
from runner.stores.postgres.server import PATIENCE, Connection, Server, Silence
from runner.stores.postgres.transaction import NOW, PostgresTransaction
from runner.stores.sql.database import Database, Row, Transaction

_MOST_CONNECTIONS = 8
#: Seconds for which a client may be silent in the middle of a transaction.
MOST_IDLE = 10.0
#: Each write of our own shares this advisory lock, which tells it from an application's transaction.
OWN_WRITE = 4
_READING = 20.0  # seconds for a statement that may count or sort millions of rows
_MAINTAINING = 600.0
_FAULTS = (psycopg.Error, UnicodeEncodeError)
_IDENTITY = f"SELECT current_database()::text, to_regclass('{SCHEMA}.jobs')::oid::bigint"
# A queue's size swings too fast for statistics, and every statement here has an index meant for it.
_PLANS = ("enable_seqscan", "enable_bitmapscan", "enable_hashjoin", "enable_mergejoin", "enable_sort", "jit")
_SETTINGS = f"""
    SET LOCAL search_path = {SCHEMA};
    SET LOCAL idle_in_transaction_session_timeout = '{MOST_IDLE:g}s';
    SET LOCAL extra_float_digits = 3;
    SET LOCAL max_parallel_workers_per_gather = 0;
    {"; ".join(f"SET LOCAL {name} = off" for name in _PLANS)}"""
_BEGIN_READING = f"""
    BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_SETTINGS}; {{naming}};
    SET LOCAL statement_timeout = '{_READING:g}s';
    SELECT {NOW}"""
DURABLY = """CASE current_setting('synchronous_commit')
    WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"""
_BEGIN_WRITING = f"""
    BEGIN ISOLATION LEVEL READ COMMITTED; {_SETTINGS}; {{naming}};
    SET LOCAL statement_timeout = '{PATIENCE:g}s';
    SELECT {NOW}, {DURABLY}, pg_advisory_xact_lock_shared({LOCK_SPACE}, {OWN_WRITE})"""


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
        return self._transaction(writing=False)

    def write(self) -> AbstractContextManager[Transaction]:
        return self._transaction(writing=True)

    def alone(self, sql: str, *parameters: object, writing: bool) -> Any:
        """The value of one statement, which may be repeated and needs none of our settings."""
        pool = self._own_pool()
        if pool.places.acquire(blocking=False):
            connection = pool.take()
            try:
                if connection:
                    value = PostgresTransaction(connection).value(sql, *parameters)
                    pool.idle.append(connection)
                    return value
            except BaseException as error:
                assert connection is not None
                connection.close()
                if isinstance(error, Silence):
                    raise self._server.translate(error) from None
                if not isinstance(error, _FAULTS):
                    raise
            finally:
                pool.places.release()
        with self._transaction(writing) as tx:  # which connects afresh
            return tx.value(sql, *parameters)

    def migrate(self) -> bool:
        with self._apart() as connection:
            return migration.migrate(connection, self.location)

    def maintain(self, sql: str) -> None:
        """Run a statement that cannot be in a transaction, and may take long."""
        with self._apart() as connection:
            connection.patience = _MAINTAINING
            connection.execute(sql.encode())

    def exists(self) -> bool:
        with self._apart() as connection:
            return bool(migration.format_of(connection, self.location))

    @contextmanager
    def _apart(self) -> Iterator[Connection]:
        try:
            with closing(self._server.connect()) as connection:
                yield connection
        except _FAULTS as error:
            raise self._server.translate(error) from None

    @contextmanager
    def _transaction(self, writing: bool) -> Iterator[Transaction]:
        pool = self._own_pool()
        if not pool.places.acquire(timeout=PATIENCE):
            raise StoreUnavailable(f"The store {self.location} is unavailable: every connection is waiting.")
        try:
            connection, tx = self._begin(pool, writing)
            try:
                connection.patience += 0 if writing else _READING - PATIENCE
                yield tx
                tx.commit()
            except BaseException:
                connection.close()  # which rolls back, without waiting for a server that may be silent
                raise
            del connection.patience
            pool.idle.append(connection)
        except _FAULTS as error:
            raise self._server.translate(error) from None
        finally:
            pool.places.release()

    def _begin(self, pool: _Pool, writing: bool) -> tuple[Connection, PostgresTransaction]:
        while True:
            reused = pool.take()
            connection = reused or self._server.connect()
            try:
                if not reused:
                    prepare = migration.migrate if writing else migration.require_current
                    prepare(connection, self.location)
                tx = PostgresTransaction(connection)
                tx.begin((_BEGIN_WRITING if writing else _BEGIN_READING).format(naming=connection.naming))
                return connection, tx
            except BaseException as error:
                connection.close()
                pool.empty()  # whatever broke this one has probably broken the others
                if not reused or isinstance(error, Silence) or not isinstance(error, psycopg.Error):
                    raise

    def joining(self, connection: object) -> AbstractContextManager[Transaction]:
        return self._joining(join(connection))

    @contextmanager
    def _joining(self, tx: Joined) -> Iterator[Transaction]:
        try:
            # asyncpg does not say what address it has reached.
            same_address = hasattr(tx.connection, "info") and self._server.is_reached_by(tx.connection)
            self._check_same_database(tx, same_address)
            with tx.all_or_nothing():
                yield tx
        except _FAULTS as error:
            raise self._server.translate(error) from None

    def _check_same_database(self, theirs: Transaction, same_address: bool) -> None:
        if self._identity is not None and theirs.rows(_IDENTITY) == [self._identity]:
            return
        # Behind a pooler whose connections are all in transactions, we would wait for one of our own.
        has_tables = same_address and theirs.value(f"SELECT to_regclass('{SCHEMA}.members')::text")
        if has_tables and theirs.value(f"SELECT runner FROM {SCHEMA}.version") == FORMAT:
            (self._identity,) = theirs.rows(_IDENTITY)
            return
        with self.write() as ours:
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
