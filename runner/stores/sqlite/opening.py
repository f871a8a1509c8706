"""Creating the file, checking that it is ours and sound, and opening it."""

from __future__ import annotations

import os
import sqlite3
import stat
import sys
from contextlib import suppress
from pathlib import Path

from runner.errors import StoreError
from runner.stores.sqlite import faults, gate, migration
from runner.stores.sqlite.connection import Connection, Files
from runner.stores.sqlite.locks import patiently
from runner.stores.sqlite.sidecars import Identity, identify

MEMORY = ":memory:"
#: Seconds to wait for another process's lock.
PATIENCE = 5.0

_PAGE_SIZE = 8192  # a commit writes whole pages: smaller ones slow large arguments, larger ones small commits
# The log is folded in at this length, and then overwritten. A sync that lengthens it takes twice as long.
_LOG_PAGES = 250
_CHECKED_WHOLE = 8 << 20  # a larger file would take too long; its damage shows when it is read
# SQLite closes a file only once its statements are freed. Free-threaded Python leaves that to the thread that
# made each, whenever it next runs, so a cached one would keep the file open past `close`, and into a fork.
_CACHED_STATEMENTS = 0 if "t" in getattr(sys, "abiflags", "") else 256


def connect(path: str, writing: bool, thorough: bool) -> Connection | None:
    """Open a store that is ours and up to date. With `thorough`, look for damage first.

    Only a writer creates or migrates it. A reader gets None if there is no store yet.
    """
    if sqlite3.sqlite_version_info < (3, 34):
        raise StoreError(f"The store needs SQLite 3.34 or later; this Python has {sqlite3.sqlite_version}.")
    if path == MEMORY:
        return in_memory()
    if writing:
        _create(path)
    try:
        found = os.stat(path)
    except FileNotFoundError:
        if writing:
            raise faults.Replaced.at(path) from None
        return None
    if not stat.S_ISREG(found.st_mode):
        raise StoreError(f"The store {path} is not a file. {faults.ELSEWHERE}")
    size = found.st_size
    if 0 < size < 512:  # SQLite takes some files this short for empty ones
        raise faults.foreign(path)
    if not size and not writing:
        return None
    thorough = thorough and size <= _CHECKED_WHOLE
    try:
        gate.create(path)
        opened = gate.holding(path, PATIENCE, lambda held: _open(path, held, writing, thorough))
    except FileNotFoundError:
        raise faults.Replaced.at(path) from None
    except (StoreError, sqlite3.Error) as error:
        if faults.is_foreign(error):  # nothing is left beside a file that is not ours
            gate.remove(path)
        elif identify(path) != (found.st_dev, found.st_ino):
            raise faults.Replaced.at(path) from None
        raise
    if opened is None:
        return None
    connection, version = opened
    if version < migration.latest():
        try:
            migration.migrate(connection, path, PATIENCE)
        except BaseException:
            connection.close()
            raise
    return connection


def in_memory() -> Connection:
    """A new, empty store."""
    connection = _connect(MEMORY)
    _configure(connection)
    migration.migrate(connection, MEMORY, PATIENCE)
    return connection


def _open(path: str, held: gate.Gate, writing: bool, thorough: bool) -> tuple[Connection, int] | None:
    database = identify(path)
    held.clear_stale_files(PATIENCE)
    # A connection that can write would fold a leftover log into the file, whoever owns it.
    has_journal = os.path.getsize(path) > _PAGE_SIZE and os.path.exists(f"{path}-journal")
    if has_journal or os.path.exists(f"{path}-wal"):
        reader = _connect(f"{Path(path).as_uri()}?mode=ro")
        try:
            _inspect(reader, path, database, thorough)
        finally:
            reader.close_as_is()
        thorough = False
    connection = _connect(f"{Path(path).as_uri()}?mode=rw")
    try:
        version = _inspect(connection, path, database, thorough)
        if version < migration.latest() and not writing:
            if version:
                raise migration.needed(path, version)
            connection.close_within(held)
            return None
        patiently(PATIENCE, _configure, connection)
        _attach(connection, path, database)
        if connection.files is None:
            raise StoreError(f"The store {path} cannot have a write-ahead log there. {faults.ELSEWHERE}")
        held.record(database, connection.files.log)
    except BaseException:
        connection.close_within(held)
        raise
    return connection, version


def _connect(uri: str) -> Connection:
    return sqlite3.connect(
        uri,
        uri=True,
        timeout=0,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=_CACHED_STATEMENTS,
        factory=Connection,
    )


def _attach(connection: Connection, path: str, database: Identity) -> None:
    """Have SQLite open the log, if the file uses one, and add our locks to SQLite's."""
    if identify(path) != database:  # the log has been checked against another file than SQLite has
        raise faults.Replaced.at(path)
    patiently(PATIENCE, connection.execute, "PRAGMA user_version").fetchall()
    if connection.files is None and os.path.exists(f"{path}-wal"):
        connection.files = Files(path, database)
        patiently(PATIENCE, connection.files.mark_in_use)


def _inspect(connection: Connection, path: str, database: Identity, thorough: bool) -> int:
    """The file's format. Writes nothing."""
    _attach(connection, path, database)
    files = connection.files
    try:
        if files:
            patiently(PATIENCE, files.lock, False)
        version = patiently(PATIENCE, migration.version_of, connection, path)
        if thorough:
            report = patiently(PATIENCE, connection.execute, "PRAGMA quick_check(1)").fetchall()[0][0]
            if report != "ok":
                raise faults.damaged(path, report.splitlines()[-1])
    finally:
        if files:
            files.unlock(False)
    return version


def _create(path: str) -> None:
    """Make the file and its folders, private, unless they exist."""
    if not os.path.exists(path):
        for folder in reversed(Path(path).parents):
            if not folder.is_dir():
                folder.mkdir(0o700, exist_ok=True)
                _sync_folder(folder.parent)
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # not every system can
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _configure(connection: sqlite3.Connection) -> None:
    for setting in (
        f"page_size = {_PAGE_SIZE}",
        "journal_mode = WAL",
        "synchronous = FULL",
        "fullfsync = ON",  # on macOS a plain sync stops at the drive's cache
        "cache_size = -2000",  # in a larger one, each new page is written to memory that has gone cold
        "cache_spill = 1000",  # but a large transaction may keep this many pages
        f"wal_autocheckpoint = {_LOG_PAGES}",
        f"journal_size_limit = {16 << 20}",
    ):
        connection.execute(f"PRAGMA {setting}").fetchall()
