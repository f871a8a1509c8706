"""An application's own connection, lent to the store for one `enqueue`.

The store's code is synchronous. For an asynchronous connection it runs on a thread, and hands each
statement back to the task that owns the connection. No driver is imported here.
"""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

from runner.errors import UsageError

Result = TypeVar("Result")

# SQLAlchemy and its drivers begin a transaction only at the first statement that it sends itself.
_BEGIN = "SELECT 1"


class Borrowed(NamedTuple):
    """An asynchronous driver's connection, for use on another thread."""

    connection: Any
    #: Has the owning task call the function and await it, and gives the result.
    wait: Callable[[Callable[[], Awaitable[Any]]], Any]


def is_a(value: object, module: str, *names: str) -> bool:
    """`isinstance`, for a library that need not be installed."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, name) for name in names))


def is_asynchronous(connection: object) -> bool:
    return (
        is_a(connection, "psycopg", "AsyncConnection")
        or is_a(connection, "asyncpg", "Connection")
        or is_a(
            connection, "sqlalchemy.ext.asyncio", "AsyncSession", "async_scoped_session", "AsyncConnection"
        )
    )


def for_this_thread(connection: Any) -> object:
    """A scoped session stands for another session on each thread."""
    return connection() if is_a(connection, "sqlalchemy.orm", "scoped_session") else connection


def under_sqlalchemy(connection: Any) -> object:
    """The driver's connection under a session or a connection of SQLAlchemy's. Any other, as it is."""
    if is_a(connection, "sqlalchemy.orm", "Session", "scoped_session"):
        connection = connection.connection()
    if not is_a(connection, "sqlalchemy", "Connection"):
        return connection
    _require_postgres(connection)
    connection.exec_driver_sql(_BEGIN)
    return connection.connection.driver_connection


async def _under_async_sqlalchemy(connection: Any) -> object:
    if is_a(connection, "sqlalchemy.ext.asyncio", "AsyncSession", "async_scoped_session"):
        connection = await connection.connection()
    if not is_a(connection, "sqlalchemy.ext.asyncio", "AsyncConnection"):
        return connection
    _require_postgres(connection)
    await connection.exec_driver_sql(_BEGIN)
    return (await connection.get_raw_connection()).driver_connection


def _require_postgres(connection: Any) -> None:
    if connection.dialect.name != "postgresql":
        raise UsageError(f"connection: expected one to PostgreSQL, got one to {connection.dialect.name}.")


async def lend(connection: object, call: Callable[[Borrowed], Result]) -> Result:
    """Make the call on a thread. Even when cancelled, return only once that has let go of the connection."""
    import asyncio
    import contextvars
    import threading
    from concurrent.futures import Future

    loop, driver = asyncio.get_running_loop(), await _under_async_sqlalchemy(connection)
    requests: asyncio.Queue[tuple[Callable[[], Awaitable[Any]], Future[Any]] | None] = asyncio.Queue()
    outcome: Future[Result] = Future()

    def wait(statement: Callable[[], Awaitable[Any]]) -> Any:
        reply: Future[Any] = Future()
        loop.call_soon_threadsafe(requests.put_nowait, (statement, reply))
        return reply.result()

    def work() -> None:
        try:
            outcome.set_result(call(Borrowed(driver, wait)))
        except BaseException as error:
            outcome.set_exception(error)
        loop.call_soon_threadsafe(requests.put_nowait, None)

    # Not the loop's pool: calls that wait for another transaction's key could fill that, and starve it.
    threading.Thread(
        target=contextvars.copy_context().run, args=(work,), name="runner-enqueue", daemon=True
    ).start()
    cancelled: BaseException | None = None
    is_told = False
    while True:
        try:
            request = await requests.get()
        except asyncio.CancelledError as error:
            cancelled = error
            continue
        if request is None:
            break
        statement, reply = request
        try:
            if cancelled and not is_told:  # the statements after this one undo what was done
                raise cancelled
            reply.set_result(await statement())
        except BaseException as error:
            reply.set_exception(error)
            if not isinstance(error, Exception):
                cancelled, is_told = error, True
    if cancelled:
        raise cancelled
    return outcome.result()
