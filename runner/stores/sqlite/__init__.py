"""The store in one SQLite file, or in memory."""

from runner.stores.sqlite.store import SqliteStore

__all__ = ["SqliteStore"]
