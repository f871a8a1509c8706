"""Creating, checking and migrating the file, and putting SQLite's errors into our words.

Only SQLite ever opens an existing file: closing any other descriptor of it would drop every lock
that this process has on it.
"""

from __future__ import annotations

import errno
import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from runner.errors import RunnerError, StoreError, StoreUnavailable, UsageError
from runner.stores.sql.database import Conflict
from runner.stores.sqlite import schema

MEMORY = ":memory:"
#: Seconds to wait for another process's write lock.
PATIENCE = 5.0

_PAGE_SIZE = 2048  # a commit writes whole pages, and most commits are small
_CHECKED_WHOLE = 8 << 20  # a larger file would take too long; its damage shows when it is read
_TRY = 0.008
_ELSEWHERE = "Choose another place with store= or --store."

#: Held from creating a file until that descriptor is closed.
_creating = threading.RLock()

T = TypeVar("T")


def patiently(action: Callable[..., T], *arguments: object) -> T:
    """Try until no other process is in the way.

    SQLite's own waiting backs off so far that a busy worker starves other writers, is deaf to
    Ctrl-C, and is skipped altogether in the switch to WAL.
    """
    waited = 0.0
    while True:
        try:
            return action(*arguments)
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY or waited >= PATIENCE:
                raise
        pause = min(0.0002 + waited / 4, _TRY)
        time.sleep(pause)
        waited += pause


def connect(path: str, thorough: bool) -> sqlite3.Connection:
    """Open a store that is ours and up to date. With `thorough`, look for damage first."""
    if sqlite3.sqlite_version_info < (3, 35):
        raise StoreError(f"The store needs SQLite 3.35 or later; this Python has {sqlite3.sqlite_version}.")
    if path != MEMORY:
        size = _create(path)
        if 0 < size < 512:  # SQLite takes some files this short for empty ones
            raise _foreign(path)
        thorough = thorough and size <= _CHECKED_WHOLE
        # A connection that can write would fold a leftover log into the file, whoever owns it.
        if os.path.exists(f"{path}-wal") or (size > _PAGE_SIZE and os.path.exists(f"{path}-journal")):
            with closing(_connect(f"{Path(path).as_uri()}?mode=ro")) as reader:
                patiently(_inspect, reader, path, thorough)
            thorough = False
    connection = _connect(path if path == MEMORY else Path(path).as_uri())
    try:
        version = patiently(_inspect, connection, path, thorough)
        patiently(_configure, connection)
        if version < len(schema.MIGRATIONS):
            _migrate(connection, path)
    except BaseException:
        connection.close()
        raise
    return connection


class _Connection(sqlite3.Connection):
    def __del__(self) -> None:
        """With no warning, since a store need not be closed."""
        with suppress(sqlite3.ProgrammingError):  # it never opened
            self.close()


def _connect(uri: str) -> sqlite3.Connection:
    return sqlite3.connect(
        uri,
        uri=True,
        timeout=0,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=256,
        factory=_Connection,
    )


def _create(path: str) -> int:
    """Make the file and its folders, private, unless they exist. Return the file's size."""
    with _creating:
        if not os.path.exists(path):
            for folder in reversed(Path(path).parents):
                if not folder.is_dir():
                    folder.mkdir(0o700, exist_ok=True)
                    _sync_folder(folder.parent)
            with suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    if not os.path.isfile(path):
        raise StoreError(f"The store {path} is not a file. {_ELSEWHERE}")
    return os.path.getsize(path)


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # not every system can
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _inspect(connection: sqlite3.Connection, path: str, thorough: bool) -> int:
    """The schema's version, which is 0 for an empty file. Writes nothing."""
    owner, version, tables = connection.execute(
        """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
           FROM pragma_application_id, pragma_user_version"""
    ).fetchall()[0]
    if owner != schema.APPLICATION_ID and (owner or version or tables):
        raise _foreign(path)
    if version > len(schema.MIGRATIONS):
        raise StoreError(
            f"The store {path} was written by a newer runner (schema {version}; this one reads up to "
            f"{len(schema.MIGRATIONS)}), and was left untouched. Upgrade runner-framework."
        )
    if thorough and (report := connection.execute("PRAGMA quick_check(1)").fetchall()[0][0]) != "ok":
        raise _damaged(path, report.splitlines()[-1])
    return int(version)


def _configure(connection: sqlite3.Connection) -> None:
    for setting in (
        f"page_size = {_PAGE_SIZE}",
        "journal_mode = WAL",
        "synchronous = FULL",
        "fullfsync = ON",  # on macOS a plain sync stops at the drive's cache
        "cache_size = -8000",
        f"journal_size_limit = {16 << 20}",
    ):
        connection.execute(f"PRAGMA {setting}").fetchall()


def _migrate(connection: sqlite3.Connection, path: str) -> None:
    patiently(connection.execute, "BEGIN IMMEDIATE")
    for step in schema.MIGRATIONS[_inspect(connection, path, False) :]:
        statement = ""
        for piece in step.split(";"):  # `executescript` would commit first
            statement += f"{piece};"
            if sqlite3.complete_statement(statement):
                connection.execute(statement)
                statement = ""
    connection.execute(f"PRAGMA application_id = {schema.APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {len(schema.MIGRATIONS)}")
    connection.execute("COMMIT")


#: What `translate` takes.
FAULTS = (sqlite3.Error, OSError, OverflowError, UnicodeEncodeError)


def translate(error: Exception, path: str) -> RunnerError:
    code = _code(error)
    if isinstance(error, OSError):
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.EIO, errno.ENOLCK):
            code = sqlite3.SQLITE_IOERR
        else:
            code = sqlite3.SQLITE_CANTOPEN
    match code:
        case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED | sqlite3.SQLITE_PROTOCOL:
            return locked(path)
        case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR | sqlite3.SQLITE_NOMEM:
            return StoreUnavailable(f"The store {path} cannot be written ({error}). Is the disk full?")
        case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM:
            return StoreError(
                f"The store {path} cannot be opened for writing ({error}). "
                f"This user must be able to write the file and its folder. {_ELSEWHERE}"
            )
        case sqlite3.SQLITE_NOTADB:
            return _foreign(path)
        case sqlite3.SQLITE_CORRUPT:
            return _damaged(path, str(error))
        case sqlite3.SQLITE_CONSTRAINT if "UNIQUE" in str(error):
            return Conflict(f"The store {path} has that row already ({error}).")
    if code in (sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_TOOBIG) or not isinstance(error, sqlite3.Error):
        return UsageError(f"The store {path} cannot hold a value that it was given ({error}).")
    return StoreError(f"The store {path} failed: {error}.")


def locked(path: str) -> StoreUnavailable:
    return StoreUnavailable(f"The store {path} is locked: another writer has held it for {PATIENCE:g} s.")


def _code(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _foreign(path: str) -> StoreError:
    return StoreError(f"The file {path} is not a runner store, and was left untouched. {_ELSEWHERE}")


def _damaged(path: str, detail: str) -> StoreError:
    return StoreError(
        f"The store {path} is damaged ({detail}). Restore a backup, or move it aside to start afresh."
    )
