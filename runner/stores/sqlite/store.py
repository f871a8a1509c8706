"""Puts the shared logic together with SQLite's connections, locks and wake-ups."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from functools import partial

from runner.clock import Clock
from runner.stores.records import NewJob, Topic
from runner.stores.sql.store import SqlStore
from runner.stores.sqlite import signals
from runner.stores.sqlite.database import SqliteDatabase
from runner.stores.sqlite.liveness import Liveness, LockFiles, OwnPeers
from runner.stores.sqlite.members import SqliteMembers
from runner.stores.sqlite.opening import MEMORY
from runner.stores.sqlite.queue import SqliteQueue
from runner.stores.sqlite.workflows import SqliteWorkflows
from runner.stores.wakeups import Listeners


class _Jobs(SqliteQueue):
    _database: SqliteDatabase

    def add_many(self, jobs: Iterable[NewJob], connection: object = None) -> int:
        return self._database.interruptible(super().add_many, jobs, connection)


class SqliteStore(SqlStore):
    def __init__(self, path: str, clock: Clock | None = None) -> None:
        self.liveness: Liveness
        if path == MEMORY:
            self.liveness = OwnPeers(shared=False)
            listeners = Listeners(None)
            database = SqliteDatabase(path, clock or Clock(), listeners.call)
        else:
            # Every process must find the same files beside it, whatever name it knows the store by.
            path = os.path.realpath(os.path.expanduser(path))
            self.liveness = OwnPeers(shared=True) if sys.platform == "win32" else LockFiles(path)
            wake_files = signals.Signals(path)
            listeners = Listeners(wake_files.open_receiver)
            database = SqliteDatabase(path, clock or Clock(), partial(signals.send, path))
            database.origin.on_opened = wake_files.mend
        members = SqliteMembers(database, self.liveness, on_heartbeat=database.origin.on_opened)
        super().__init__(database, _Jobs(database), members, listeners)
        self.workflows = SqliteWorkflows(database)

    def listen(self, wake: Callable[[Topic], None]) -> Callable[[], None]:
        with self._database.read():  # refuses a file that is not ours, or is in an older format
            pass
        self.migrate()  # so this can only create it, for the files that go beside it
        return super().listen(wake)
