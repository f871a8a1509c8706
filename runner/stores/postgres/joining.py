"""The store's statements on an application's own connection, whichever driver that is."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from runner.errors import UsageError
from runner.stores.borrowing import Borrowed, is_a, is_asynchronous, under_sqlalchemy
from runner.stores.postgres.schema import SCHEMA
from runner.stores.postgres.transaction import NOW, PostgresTransaction, numbered
from runner.stores.sql.database import Row

_SAVEPOINT = "SAVEPOINT runner_enqueue"


class Joined(PostgresTransaction):
    """Each driver's errors are raised as psycopg's, which the store knows how to word."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.topics = set()

    @abstractmethod
    def _execute(self, sql: str, parameters: Row, fetches: bool) -> Any:
        """Give the rows, or else count those changed. With no parameters, it may be several statements."""

    def _is_in_transaction(self) -> bool:
        return bool(self.connection.info.transaction_status != TransactionStatus.IDLE)

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        return [tuple(row) for row in self._execute(sql, parameters, True)]

    def run(self, sql: str, *parameters: object) -> int:
        return int(self._execute(sql, parameters, False))

    def send(self, sql: str, *parameters: object) -> None:
        self.run(sql, *parameters)

    def run_each(self, sql: str, rows: Sequence[Row]) -> None:
        for row in rows:
            self.run(sql, *row)

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Leaves the application's transaction as it found it, but for the jobs."""
        # This statement opens that transaction if it has not begun. Under autocommit there is none.
        ((search_path, self.now),) = self.rows(f"SELECT current_setting('search_path'), {NOW}")
        begin, commit, undo = "BEGIN", "COMMIT", "ROLLBACK"
        if self._is_in_transaction():
            begin, commit = _SAVEPOINT, f"RELEASE {_SAVEPOINT}"
            undo = f"ROLLBACK TO {_SAVEPOINT}; {commit}"
        self.run(f"{begin}; SET LOCAL search_path = {SCHEMA}")
        try:
            yield
            self.rows("SELECT set_config('search_path', ?, true)", search_path)
        except BaseException:
            with suppress(psycopg.Error):  # the connection is lost, and the first error says so
                self.run(undo)
            raise
        self.run(f"{self.notifications()}{commit}")


class _Psycopg(Joined):
    def _execute(self, sql: str, parameters: Row, fetches: bool) -> Any:
        with psycopg.RawCursor(self.connection, row_factory=tuple_row) as cursor:
            cursor.execute(numbered(sql), parameters or None, prepare=False)
            return cursor.fetchall() if fetches else cursor.rowcount


class _Psycopg2(Joined):
    def _execute(self, sql: str, parameters: Row, fetches: bool) -> Any:
        import psycopg2.extensions  # type: ignore[import-untyped]

        try:
            with self.connection.cursor(cursor_factory=psycopg2.extensions.cursor) as cursor:
                cursor.execute(sql.replace("%", "%%").replace("?", "%s"), parameters)
                return cursor.fetchall() if fetches else cursor.rowcount
        except psycopg2.Error as error:
            raise _as_psycopg(error.pgcode, error.diag.message_primary or str(error)) from None


class _Asynchronous(Joined):
    def __init__(self, borrowed: Borrowed) -> None:
        super().__init__(borrowed.connection)
        self._wait = borrowed.wait

    @abstractmethod
    async def _aexecute(self, sql: str, parameters: Row, fetches: bool) -> Any: ...

    def _execute(self, sql: str, parameters: Row, fetches: bool) -> Any:
        return self._wait(lambda: self._aexecute(sql, parameters, fetches))


class _AsyncPsycopg(_Asynchronous):
    async def _aexecute(self, sql: str, parameters: Row, fetches: bool) -> Any:
        async with psycopg.AsyncRawCursor(self.connection, row_factory=tuple_row) as cursor:
            await cursor.execute(numbered(sql), parameters or None, prepare=False)
            return await cursor.fetchall() if fetches else cursor.rowcount


class _Asyncpg(_Asynchronous):
    async def _aexecute(self, sql: str, parameters: Row, fetches: bool) -> Any:
        import asyncpg  # type: ignore[import-untyped]

        try:
            if fetches:
                return await self.connection.fetch(numbered(sql).decode(), *parameters)
            count = (await self.connection.execute(numbered(sql).decode(), *parameters)).rpartition(" ")[2]
            return count if count.isdecimal() else 0
        except (asyncpg.PostgresError, asyncpg.InterfaceError, OSError) as error:
            message = getattr(error, "message", None) or str(error)
            raise _as_psycopg(getattr(error, "sqlstate", None), message) from None

    def _is_in_transaction(self) -> bool:
        return bool(self.connection.is_in_transaction())

    def array(self, values: Collection[int] | Collection[str]) -> object:
        return list(values)


def _as_psycopg(sqlstate: str | None, message: str) -> psycopg.Error:
    try:
        return psycopg.errors.lookup(sqlstate or "")(message)
    except KeyError:
        return psycopg.OperationalError(message)


def join(given: object) -> Joined:
    if is_asynchronous(given):
        raise UsageError("connection: an asynchronous one needs `await aenqueue(...)` or `aenqueue_many`.")
    connection: Any = given.connection if isinstance(given, Borrowed) else under_sqlalchemy(given)
    joined: Joined
    if isinstance(given, Borrowed) and isinstance(connection, psycopg.AsyncConnection):
        joined = _AsyncPsycopg(given)
    elif isinstance(given, Borrowed) and is_a(connection, "asyncpg", "Connection"):
        joined = _Asyncpg(given)
    elif isinstance(connection, psycopg.Connection):
        joined = _Psycopg(connection)
    elif is_a(connection, "psycopg2.extensions", "connection"):
        joined = _Psycopg2(connection)
    else:
        raise UsageError(
            "connection: expected a connection of psycopg, psycopg2 or asyncpg, or a SQLAlchemy session or "
            f"connection on one of those, got a value of type {type(connection).__name__}."
        )
    if connection.is_closed() if isinstance(joined, _Asyncpg) else connection.closed:
        raise UsageError("connection: expected an open connection, got one that is closed.")
    return joined
