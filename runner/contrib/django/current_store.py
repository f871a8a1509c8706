"""The project's store, or one in memory while Django's tests run."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from django.db import connections
from django.db.models.signals import post_migrate

from runner.contrib.django import options
from runner.stores import Store, open_store
from runner.stores.records import NewJob
from runner.stores.sql.keys import holders
from runner.stores.sqlite import SqliteStore

Result = TypeVar("Result")
Undo = Callable[[], object]

#: The tables that `replace=True` changes, and the column that names the job.
_ROWS_OF_A_JOB = {"jobs": "id", "large_arguments": "job_id", "steps": "job", "messages": "job"}


def is_testing() -> bool:
    """Whether `setup_test_environment()` is in force, as under `manage.py test` and pytest-django."""
    # Django has no public way to ask. `mail.outbox` is no proof: the locmem back end makes it anywhere.
    utils = sys.modules.get("django.test.utils")
    return hasattr(getattr(utils, "_TestState", None), "saved_data")


class CurrentStore:
    """Stands for whichever store is in force, since the caller is built before any test begins."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._real: Store | None = None
        self.for_tests = StoreForTests()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.for_tests.get() if is_testing() else self._real or self._open(), name)

    def _open(self) -> Store:
        with self._lock:
            self._real = self._real or open_store(options.store())
            return self._real


class MemoryStore(SqliteStore):
    def __init__(self) -> None:
        super().__init__(":memory:")

    def remove(self, ids: Sequence[int]) -> None:
        with self._database.write() as tx:
            tx.run_each("DELETE FROM jobs WHERE id = ?", [(each,) for each in ids])

    def keep_copies(self, replacing: Sequence[NewJob]) -> Undo:
        """Copy the jobs that have these jobs' keys. What it gives puts back those that are still queued."""
        with self._database.write() as tx:
            columns = ", ".join(name for (name,) in tx.rows("SELECT name FROM pragma_table_info('jobs')"))
            copies = {
                (job.id, table): tx.rows(f"SELECT * FROM {table} WHERE {column} = ?", job.id)
                for new in replacing
                for job in holders(tx, new)
                if job.state == "queued"
                for table, column in _ROWS_OF_A_JOB.items()
            }

        def put_back() -> None:
            with self._database.write() as tx:
                for (job_id, table), rows in copies.items():
                    if not tx.rows("SELECT 1 FROM jobs WHERE id = ? AND state = 'queued'", job_id):
                        continue
                    if table == "jobs":
                        marks = ", ".join("?" * len(rows[0]))
                        tx.run(f"UPDATE jobs SET ({columns}) = ({marks}) WHERE id = ?", *rows[0], job_id)
                        continue
                    tx.run(f"DELETE FROM {table} WHERE {_ROWS_OF_A_JOB[table]} = ?", job_id)
                    for row in rows:
                        tx.run(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", *row)

        return put_back


@dataclass
class _Uncommitted:
    make: Callable[[MemoryStore], tuple[object, Undo]]
    undo: Undo
    #: One for each transaction that has yet to commit. Django drops a callback when it rolls back.
    callbacks: dict[str, weakref.ref[Callable[[], None]]]

    @property
    def has_rolled_back(self) -> bool:
        return any(callback() is None for callback in self.callbacks.copy().values())

    @property
    def is_open(self) -> bool:
        return bool(self.callbacks) and not self.has_rolled_back


class StoreForTests:
    """Each test starts with an empty one, but for the jobs and schedules of `setUpTestData`.

    A `TestCase` never commits. So a change is made at once, and undone if its transaction rolls back.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._store: MemoryStore | None = None
        self._uncommitted: list[_Uncommitted] = []
        #: The test's connection, and the `atomic()` that Django put around the test.
        self._test: tuple[Any, object] | None = None
        post_migrate.connect(self._drop)  # sent when a TransactionTestCase empties the database

    def get(self) -> MemoryStore:
        with self._lock:
            test = _running_test()
            has_ended = self._test is not None and self._test[1] not in self._test[0].atomic_blocks
            if has_ended or (test is not None and (self._test is None or test[1] is not self._test[1])):
                self._test = test
                self._drop()
            undone = [each for each in self._uncommitted if each.has_rolled_back]
            self._uncommitted = [each for each in self._uncommitted if each.is_open]
            if self._store is None:
                self._store = MemoryStore()
                for each in self._uncommitted:
                    each.undo = each.make(self._store)[1]
            else:
                for each in reversed(undone):
                    each.undo()
            return self._store

    def change(
        self, make: Callable[[MemoryStore], tuple[Result, Undo]], transactions: Sequence[Any]
    ) -> Result:
        """Make a change inside these transactions. While they are open, each new store gets it too."""
        result, undo = make(self.get())
        entry = _Uncommitted(make, undo, {})
        for each in transactions:

            def committed(alias: str = each.alias) -> None:
                # `captureOnCommitCallbacks` calls this too, though the test will roll back.
                if not connections[alias].in_atomic_block:
                    entry.callbacks.pop(alias, None)

            each.on_commit(committed)
            entry.callbacks[each.alias] = weakref.ref(committed)
        with self._lock:
            self._uncommitted.append(entry)
        return result

    def _drop(self, **details: object) -> None:
        with self._lock:
            if self._store is not None:
                self._store.close()
            self._store = None


def _running_test() -> tuple[Any, object] | None:
    for each in connections.all(initialized_only=True):
        for block in reversed(each.atomic_blocks):
            if getattr(block, "_from_testcase", False):
                return each, block
    return None
