"""An enqueue inside `atomic()` takes effect only if that commits.

Where the store is in the transaction's database, the job joins the transaction. Otherwise it is checked now,
and stored after the commit.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NoReturn, TypeVar

from asgiref.sync import sync_to_async
from django.db import connections

from runner.contrib.django import options
from runner.contrib.django.current_store import CurrentStore, MemoryStore, Undo, is_testing
from runner.errors import KeyInUse, UsageError
from runner.jobs.job import Job, Jobs
from runner.jobs.schedules import Schedules
from runner.stores.records import NewJob, ScheduleRecord
from runner.stores.sql.keys import are_alike
from runner.stores.stored_schedules import ScheduleChange

Result = TypeVar("Result")


class _UnstoredJob(Job[Any]):
    """It gets its record when the transaction commits."""

    __slots__ = ()

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs

    def __getattr__(self, name: str) -> NoReturn:
        if name not in ("record", "created"):
            raise AttributeError(name)
        raise UsageError(
            "This job is stored only when its atomic() block commits, and has no id or state until then. "
            "Read it after the block, or give it a key to find it by."
        )

    def __repr__(self) -> str:
        try:
            return super().__repr__()
        except UsageError:
            return "<Job that is not stored>"


class AtomicJobs(Jobs):
    def add(self, new_jobs: Sequence[NewJob], connection: object) -> list[Job[Any]]:
        transactions, joined = self._transactions(connection)
        if not transactions:
            return super().add(new_jobs, joined)
        if is_testing() and isinstance(self.store, CurrentStore):
            return self.store.for_tests.change(partial(self._add_in_a_test, new_jobs), transactions)
        for new in new_jobs:
            self._refuse_key_in_use(new)
        unstored: list[Job[Any]] = [_UnstoredJob(self) for _ in new_jobs]

        def store() -> None:
            for job, stored in zip(unstored, Jobs.add(self, new_jobs, None), strict=True):
                job.record, job.created = stored.record, stored.created

        _after_commit(transactions, store)
        return unstored

    def _add_in_a_test(self, new_jobs: Sequence[NewJob], store: MemoryStore) -> tuple[list[Job[Any]], Undo]:
        put_back = store.keep_copies([new for new in new_jobs if new.if_key_in_use == "replace"])
        jobs = super().add(new_jobs, None)
        made = [job.id for job in jobs if job.created]

        def undo() -> None:
            store.remove(made)
            put_back()

        return jobs, undo

    def add_many(self, new_jobs: Iterable[NewJob], connection: object) -> int:
        transactions, joined = self._transactions(connection)
        if not transactions:
            return super().add_many(new_jobs, joined)
        checked = list(new_jobs)
        if is_testing():
            return len(self.add(checked, None))
        _after_commit(transactions, partial(super().add_many, checked, None))
        return len(checked)

    async def off_loop(self, function: Callable[[], Result]) -> Result:
        """To the thread that has this request's connection, which may be in a transaction."""
        return await sync_to_async(function)()

    def _refuse_key_in_use(self, new: NewJob) -> None:
        """Now, while the error can still roll the transaction back."""
        if new.key is None or new.if_key_in_use != "refuse":
            return
        for holder in self.store.jobs.find(handler=new.handler, key=new.key, limit=1):
            is_rival = holder.finished_at is None and holder.id != new.enqueued_by
            if is_rival and not are_alike(new.arguments, holder.arguments):
                raise KeyInUse(
                    f"Job {holder.id} of {holder.handler} has the key {holder.key!r} and other arguments. "
                    "Say replace=True for the new ones to win, or replace=False to keep the old."
                )

    def _transactions(self, given: object) -> tuple[list[Any], object]:
        """The transactions to wait for, or else the connection to store through."""
        if given is not None and not is_testing():
            return [], given
        transactions = _open_transactions()
        if len(transactions) == 1 and self._is_in(transactions[0]):
            return [], transactions[0].connection
        return transactions, None

    def _is_in(self, database: Any) -> bool:
        # `--store` may have put another store in the place of the project's.
        is_the_projects = isinstance(self.store, CurrentStore) and not is_testing()
        return is_the_projects and database.alias == options.shared_database()


class AtomicSchedules(Schedules):
    """A change is checked now, and made after the commit."""

    def delete(self, name: str) -> bool:
        return self._atomically(name, partial(super().delete, name), lambda: self.get(name) is not None)

    def _change(
        self, name: str, change: Callable[[ScheduleRecord | None], ScheduleRecord | None]
    ) -> ScheduleRecord | None:
        make = partial(super()._change, name, change)
        return self._atomically(name, make, lambda: change(self._store.schedules.get(name)))

    def _atomically(self, name: str, make: Callable[[], Result], foresee: Callable[[], Result]) -> Result:
        if not (transactions := _open_transactions()):
            return make()
        if is_testing() and isinstance(self._store, CurrentStore):

            def make_in_a_test(store: MemoryStore) -> tuple[Result, Undo]:
                old = self.get(name)
                return make(), partial(_put_back, store, name, old.record if old else None)

            return self._store.for_tests.change(make_in_a_test, transactions)
        foreseen = foresee()
        _after_commit(transactions, make)
        return foreseen


def _put_back(store: MemoryStore, name: str, old: ScheduleRecord | None) -> None:
    store.schedules.delete(name)
    if old is not None:
        store.schedules.change([ScheduleChange(old, None)])


def _open_transactions() -> list[Any]:
    known: Sequence[Any] = connections.all(initialized_only=True)
    transactions = [each for each in known if each.in_atomic_block]
    for each in transactions:
        each.validate_no_broken_transaction()
    return transactions


def _after_commit(transactions: Sequence[Any], action: Callable[[], object]) -> None:
    waiting = {each.alias for each in transactions}

    def committed(alias: str) -> None:
        waiting.remove(alias)
        try:
            if not waiting:
                action()
        except KeyInUse:  # raising it would make Django drop the transaction's other jobs
            logging.getLogger("runner").exception("A job was not stored after its transaction had committed")

    for each in transactions:
        each.on_commit(partial(committed, each.alias))
