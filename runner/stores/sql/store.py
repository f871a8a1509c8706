"""`Store` in SQL."""

from __future__ import annotations

import threading
from collections.abc import Callable

from runner.stores.records import Retention, Topic
from runner.stores.sql import activity, outputs, runs
from runner.stores.sql.database import Database
from runner.stores.sql.history import SqlHistory
from runner.stores.sql.jobs import SqlJobs
from runner.stores.sql.members import SqlMembers
from runner.stores.sql.notes import SqlNotes
from runner.stores.sql.schedules import SqlSchedules
from runner.stores.sql.workflows import SqlWorkflows
from runner.stores.wakeups import Listeners

_CLOSING_SECONDS = 5.0


class SqlStore:
    def __init__(self, database: Database, jobs: SqlJobs, members: SqlMembers, listeners: Listeners) -> None:
        self._listeners = listeners
        self._database = database
        self.jobs = jobs
        self.schedules = SqlSchedules(database)
        self.workflows = SqlWorkflows(database)
        self.history = SqlHistory(database)
        self.members = members
        self.notes = SqlNotes(database)
        self.location = database.location
        self._pruning = threading.RLock()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.location}>"

    def listen(self, wake: Callable[[Topic], None]) -> Callable[[], None]:
        return self._listeners.add(wake)

    def migrate(self) -> bool:
        return self._database.migrate()

    def prune(self, keep: Retention) -> None:
        with self._pruning:
            runs.prune(self._database, keep)
            self.jobs.prune(keep)
            outputs.prune(self._database, keep)
            activity.merge_old(self._database)

    def close(self) -> None:
        self._listeners.clear()
        self._database.is_closing = True
        try:  # a pruning on another thread would open the store again
            if self._pruning.acquire(timeout=_CLOSING_SECONDS):
                self._pruning.release()
        finally:
            self._database.is_closing = False
        self._database.close()
