"""The project's store, or one in memory while Django's tests run."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from django.db import connections
from django.db.models.signals import post_migrate

from runner.contrib.django import options
from runner.stores import Store, open_store
from runner.stores.records import NewJob
from runner.stores.sqlite import SqliteStore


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


class _MemoryStore(SqliteStore):
    def __init__(self) -> None:
        super().__init__(":memory:")

    def remove(self, ids: Sequence[int]) -> None:
        with self._database.write() as tx:
            tx.run_each("DELETE FROM jobs WHERE id = ?", [(each,) for each in ids])


class _Uncommitted(NamedTuple):
    new_jobs: Sequence[NewJob]
    ids: list[int]
    #: One for each transaction that has yet to commit. Django drops a callback when it rolls back.
    callbacks: dict[str, weakref.ref[Callable[[], None]]]

    @property
    def has_rolled_back(self) -> bool:
        return any(callback() is None for callback in self.callbacks.copy().values())

    @property
    def is_open(self) -> bool:
        return bool(self.callbacks) and not self.has_rolled_back


class StoreForTests:
    """Each test starts with an empty one, but for the jobs of `setUpTestData`.

    A `TestCase` never commits. So a job is stored at once, and taken out if its transaction rolls back.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._store: _MemoryStore | None = None
        self._uncommitted: list[_Uncommitted] = []
        #: The test's connection, and the `atomic()` that Django put around the test.
        self._test: tuple[Any, object] | None = None
        post_migrate.connect(self._drop)  # sent when a TransactionTestCase empties the database

    def get(self) -> Store:
        with self._lock:
            test = _running_test()
            has_ended = self._test is not None and self._test[1] not in self._test[0].atomic_blocks
            if has_ended or (test is not None and (self._test is None or test[1] is not self._test[1])):
                self._test = test
                self._drop()
            undone = [each for each in self._uncommitted if each.has_rolled_back]
            self._uncommitted = [each for each in self._uncommitted if each.is_open]
            if self._store is None:
                self._store = _MemoryStore()
                for each in self._uncommitted:
                    each.ids[:] = [record.id for record in self._store.jobs.add(each.new_jobs)]
            else:
                for each in undone:
                    self._store.remove(each.ids)
            return self._store

    def watch(self, new_jobs: Sequence[NewJob], ids: list[int], transactions: Sequence[Any]) -> None:
        """Take note of jobs that have just been stored inside these transactions."""
        entry = _Uncommitted(new_jobs, ids, {})
        for each in transactions:

            def committed(alias: str = each.alias) -> None:
                # `captureOnCommitCallbacks` calls this too, though the test will roll back.
                if not connections[alias].in_atomic_block:
                    entry.callbacks.pop(alias, None)

            each.on_commit(committed)
            entry.callbacks[each.alias] = weakref.ref(committed)
        with self._lock:
            self._uncommitted.append(entry)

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
