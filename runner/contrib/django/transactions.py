"""An enqueue inside `atomic()` takes effect only if that commits.

Where the store is in the transaction's database, the job joins the transaction. Otherwise it is checked now,
and stored after the commit.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NoReturn, TypeVar

from asgiref.sync import sync_to_async
from django.db import connections

from runner.contrib.django import options
from runner.contrib.django.current_store import CurrentStore, is_testing
from runner.errors import UsageError
from runner.jobs.job import Job, Jobs
from runner.stores.records import NewJob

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
            jobs = super().add(new_jobs, None)
            made = [(new, job.id) for new, job in zip(new_jobs, jobs, strict=True) if job.created]
            self.store.for_tests.watch([new for new, _ in made], [id for _, id in made], transactions)
            return jobs
        unstored: list[Job[Any]] = [_UnstoredJob(self) for _ in new_jobs]

        def store() -> None:
            for job, stored in zip(unstored, Jobs.add(self, new_jobs, None), strict=True):
                job.record, job.created = stored.record, stored.created

        _after_commit(transactions, store)
        return unstored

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

    def _transactions(self, given: object) -> tuple[list[Any], object]:
        """The transactions to wait for, or else the connection to store through."""
        if given is not None and not is_testing():
            return [], given
        known: Sequence[Any] = connections.all(initialized_only=True)
        transactions = [each for each in known if each.in_atomic_block]
        for each in transactions:
            each.validate_no_broken_transaction()
        if len(transactions) == 1 and self._is_in(transactions[0]):
            return [], transactions[0].connection
        return transactions, None

    def _is_in(self, database: Any) -> bool:
        # `--store` may have put another store in the place of the project's.
        is_the_projects = isinstance(self.store, CurrentStore) and not is_testing()
        return is_the_projects and database.alias == options.shared_database()


def _after_commit(transactions: Sequence[Any], action: Callable[[], object]) -> None:
    waiting = {each.alias for each in transactions}

    def committed(alias: str) -> None:
        waiting.remove(alias)
        if not waiting:
            action()

    for each in transactions:
        each.on_commit(partial(committed, each.alias))
