"""SQLite's errors, in our words."""

from __future__ import annotations

import errno
import sqlite3

from runner.errors import RunnerError, StoreError, StoreUnavailable, UsageError
from runner.stores.sql.database import Conflict

ELSEWHERE = "Choose another place with store= or --store."


class _Foreign(StoreError):
    """The file is not a store."""


class Replaced(StoreUnavailable):
    """The file was removed or replaced while it was being opened or written."""

    @classmethod
    def at(cls, path: str) -> Replaced:
        return cls(f"The store {path} was removed or replaced just now. Try again.")


#: What `translate` takes.
FAULTS = (sqlite3.Error, OSError, OverflowError, UnicodeEncodeError)


def translate(error: Exception, path: str) -> RunnerError:
    code = _code(error)
    if isinstance(error, BlockingIOError):
        code = sqlite3.SQLITE_BUSY
    elif isinstance(error, OSError):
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
                f"This user must be able to write the file and its folder. {ELSEWHERE}"
            )
        case sqlite3.SQLITE_NOTADB:
            return foreign(path)
        case sqlite3.SQLITE_CORRUPT:
            return damaged(path, str(error))
        case sqlite3.SQLITE_CONSTRAINT if "UNIQUE" in str(error):
            return Conflict(f"The store {path} has that row already ({error}).")
    if code in (sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_TOOBIG) or not isinstance(error, sqlite3.Error):
        return UsageError(f"The store {path} cannot hold a value that it was given ({error}).")
    return StoreError(f"The store {path} failed: {error}.")


def locked(path: str) -> StoreUnavailable:
    return StoreUnavailable(f"The store {path} is locked: another writer has held it for too long.")


def _code(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def foreign(path: str) -> StoreError:
    return _Foreign(f"The file {path} is not a runner store, and was left untouched. {ELSEWHERE}")


def is_foreign(error: Exception) -> bool:
    return isinstance(error, _Foreign) or _code(error) == sqlite3.SQLITE_NOTADB


def damaged(path: str, detail: str) -> StoreError:
    return StoreError(
        f"The store {path} is damaged ({detail}). Restore a backup, or move it aside to start afresh."
    )
