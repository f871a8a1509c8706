"""Where jobs, history and the newest fired slots are kept."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from runner.errors import UsageError, expected
from runner.stores.protocol import Store

if TYPE_CHECKING:
    from runner.clock import Clock

__all__ = ["Store", "open_store"]

_CHOICES = 'a path, ":memory:", a postgresql:// URL or a Store'


def open_store(spec: str | os.PathLike[str] | Store, clock: Clock | None = None) -> Store:
    """The store that `spec` names. Nothing is opened until it is used.

    A PostgreSQL store ignores `clock`: the server's is the one that all its machines share.
    """
    if isinstance(spec, os.PathLike):
        spec = os.fsdecode(spec)
    if not isinstance(spec, str):
        if isinstance(spec, Store) and not isinstance(spec, type):
            return spec
        # The value stays out of these messages, since it may hold a password.
        raise UsageError(f"store: expected {_CHOICES}, got a value of type {type(spec).__name__}.")
    if not spec.strip() or "\0" in spec:
        raise expected("store", _CHOICES, spec if not spec.strip() else "text with a NUL character")
    # A URL that has been through `Path` has one slash left.
    if url := re.fullmatch(r"\s*([a-z][a-z0-9+.-]+):(//?)(.*?)\s*", spec, re.IGNORECASE | re.DOTALL):
        scheme, slashes, rest = url.groups()
        if scheme.lower() not in ("postgresql", "postgres") or slashes != "//":
            has_driver = scheme.lower().startswith("postgres") and "+" in scheme
            fix = "Leave the +driver out." if has_driver else "For SQLite, give the file's path alone."
            raise UsageError(f"store: expected {_CHOICES}, got a URL that starts {scheme}:{slashes}. {fix}")
        return _open_postgres(f"postgresql://{rest}")
    # Taken for a path, it would give each machine a store of its own, named with the password.
    if re.search(r"(?i)://|postgres(ql)?:/|^[^/\\]{2,}:[^/\\]*@", spec):
        raise UsageError(
            f"store: expected {_CHOICES}, got something like a URL that does not start with postgresql://. "
            "Remove any quotes or prefix."
        )
    if re.search(r"(^|\s)(password|dbname)\s*=", spec):
        raise UsageError(f"store: expected {_CHOICES}, got connection settings. Write them as a URL.")

    from runner.stores.sqlite import SqliteStore

    return SqliteStore(spec, clock)


def _open_postgres(url: str) -> Store:
    from importlib.util import find_spec

    if not find_spec("psycopg"):
        raise UsageError("store: PostgreSQL needs an extra. Run: pip install 'runner-framework[postgres]'")
    try:
        from runner.stores.postgres import PostgresStore
    except ImportError as error:
        raise UsageError(
            f"store: the PostgreSQL driver does not load ({error}). "
            "Install your system's libpq, or run: pip install 'psycopg[binary]'"
        ) from error
    return PostgresStore(url)
