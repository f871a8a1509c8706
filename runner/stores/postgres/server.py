"""Reaching the server: its URL, connections that never hang, and its errors in our words."""

from __future__ import annotations

import os
import re
import sys
import weakref
from contextlib import suppress
from time import monotonic
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from runner.errors import RunnerError, StoreError, StoreUnavailable, UsageError
from runner.stores.sql.database import Conflict, Row

#: Seconds that a statement may take, unless it is a read or a migration.
PATIENCE = 5.0

_CONNECTION_DEFAULTS = {
    "connect_timeout": "4",
    "keepalives_idle": "10",
    "keepalives_interval": "3",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
}

# libpq gives no code for a failure to connect.
_REFUSED = re.compile("authentication|password|does not exist|pg_hba|permission denied for|invalid .* value")
# Connection, transaction rollback, resources, lock, operator and system errors; a read-only standby.
_PASSING = ("08", "40", "53", "55P03", "57", "58", "25006", "25P03")


class Silence(psycopg.OperationalError):
    """The server has not answered, though the connection looks open."""


class Connection(psycopg.Connection[Row]):
    #: Seconds to wait for an answer. The server's own timeout comes first if it is working at all.
    patience = PATIENCE + 1.5

    is_pooled = False
    #: What each transaction must say to carry our name, if the connection does not.
    naming = ""

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(self._with_deadline(gen), *args, **kwargs)

    def _with_deadline(self, steps: Any) -> Any:
        deadline = monotonic() + self.patience
        try:
            awaited = next(steps)
            while True:
                ready = yield awaited
                if not ready and monotonic() > deadline:
                    raise Silence(f"no answer for {self.patience:g} s")
                awaited = steps.send(ready)
        except StopIteration as done:
            return done.value

    def __del__(self, *_: Any) -> None:
        """No warning: a store need not be closed, and libpq's handle closes itself."""


class Server:
    def __init__(self, url: str) -> None:
        self._settings = _parse(url)
        user, host, port, name = (self._settings.get(key, "") for key in ("user", "host", "port", "dbname"))
        if host.startswith("/"):  # the folder of a socket
            self.location = f"postgresql://{user and f'{user}@'}/{name}?host={host}{port and f'&port={port}'}"
        else:
            self.location = f"postgresql://{user and f'{user}@'}{host}{port and f':{port}'}/{name}"

    def connect(self) -> Connection:
        """If a pooler shares it, nothing may be set or prepared for longer than a transaction."""
        settings: dict[str, Any] = _CONNECTION_DEFAULTS | self._settings | {"client_encoding": "utf8"}
        try:
            connection = Connection.connect(autocommit=True, prepare_threshold=None, **settings)
        except psycopg.Error as error:
            reason = _one_line(error)
        else:
            _connections.add(connection)
            self._introduce(connection)
            return connection
        # Raised out here because the driver's error carries the connection's settings.
        if _REFUSED.search(reason):
            raise StoreError(f"The store {self.location} refused the connection: {reason}. Check its URL.")
        raise StoreUnavailable(f"The store {self.location} cannot be reached: {reason}.")

    def _introduce(self, connection: Connection) -> None:
        # A pooler makes up the process id that it gives a new client.
        pid = connection.execute("SELECT pg_backend_pid()").fetchall()[0][0]
        connection.is_pooled = pid != connection.info.backend_pid
        if not connection.is_pooled:
            connection.prepare_threshold = sys.maxsize  # only when asked; with None, not even then
        if "application_name" in self._settings:
            return
        if connection.is_pooled:  # even a name given on connecting would stay for the next client
            connection.naming = "SET LOCAL application_name = 'runner'"
        else:
            connection.execute("SET application_name = 'runner'")

    def is_reached_by(self, connection: psycopg.Connection[Any]) -> bool:
        """Whether it has this very host, port and database. It may reach them by another name too."""
        info, ours = connection.info, {"port": "5432"} | self._settings
        return (info.host, str(info.port), info.dbname) == (
            ours.get("host"),
            ours["port"],
            ours.get("dbname"),
        )

    def translate(self, error: Exception) -> RunnerError:
        state = getattr(error, "sqlstate", None) or ""
        reason = _one_line(error)
        if isinstance(error, psycopg.errors.UniqueViolation):
            return Conflict(f"The store {self.location} has that row already ({reason}).")
        if state.startswith(_PASSING) or (not state and isinstance(error, psycopg.OperationalError)):
            return StoreUnavailable(f"The store {self.location} is unavailable: {reason}.")
        if isinstance(error, psycopg.DataError | UnicodeEncodeError) or state.startswith(("23", "54")):
            return UsageError(f"The store {self.location} cannot hold a value that it was given ({reason}).")
        return StoreError(f"The store {self.location} failed: {reason}.")


def _one_line(error: Exception) -> str:
    """Without the server's details, which may quote a job's arguments."""
    primary = error.diag.message_primary if isinstance(error, psycopg.Error) else None
    return " ".join((primary or str(error).partition("\n\t")[0]).split()).rstrip(".")


def _parse(url: str) -> dict[str, str]:
    """No message quotes the URL: in a mistyped one, any part may be a piece of the password."""
    with suppress(psycopg.Error, UnicodeError):
        settings = {key: str(value) for key, value in conninfo_to_dict(url).items()}
        stray_at = "@" in settings.get("host", "") + settings.get("dbname", "")
        if not stray_at and re.fullmatch("[0-9,]*", settings.get("port", "")):
            return settings
    raise UsageError(
        "store: expected a URL that can be read. Check its port and any ?options, and write @ / % and "
        "spaces in a password as %40 %2F %25 %20."
    )


_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


def _after_fork() -> None:
    """Cut the child off from its parent's sockets, without a word to the server."""
    for connection in list(_connections):
        with suppress(psycopg.Error, OSError), open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), connection.pgconn.socket, inheritable=False)
    _connections.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
