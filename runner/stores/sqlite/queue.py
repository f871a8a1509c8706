"""What the queue does in its own way on SQLite: picking jobs, and sharing syncs between threads."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Sequence

from runner.stores.records import JobRecord, NewJob
from runner.stores.sql.database import Row, Transaction
from runner.stores.sql.jobs import CLAIM_COLUMNS, Route, SqlJobs
from runner.stores.sql.listing import DUE
from runner.stores.sqlite.database import SqliteDatabase
from runner.stores.sqlite.group_commit import GroupCommit
from runner.stores.sqlite.opening import MEMORY
from runner.stores.sqlite.schema import PLACEHOLDER

_IN_LANE = f"SELECT {CLAIM_COLUMNS} FROM jobs WHERE {DUE.condition} AND queue = ? AND handler = ?"
_IN_LANES = f"SELECT -priority, id FROM jobs WHERE {DUE.condition} AND queue = ? AND handler = ANY(?)"
_BEST = f"ORDER BY {DUE.order} LIMIT ?"


class SqliteQueue(SqlJobs):
    def __init__(self, database: SqliteDatabase) -> None:
        super().__init__(database)
        self._group = None if database.location == MEMORY else GroupCommit(database)

    def add(self, jobs: Sequence[NewJob], connection: object = None) -> list[JobRecord]:
        if self._group and connection is None:
            return self._group.add(jobs)
        return super().add(jobs, connection)

    def get(self, job_id: int) -> JobRecord | None:
        job = super().get(job_id)
        return None if job and job.state == PLACEHOLDER else job

    def _best(self, tx: Transaction, among: Sequence[Route], limit: int) -> list[Row]:
        if len(among) == 1:
            return tx.rows(f"{_IN_LANE} {_BEST}", *among[0], limit)
        handlers = defaultdict(list)
        for queue, handler in among:
            handlers[queue].append(handler)
        # SQLite leaves each handler's part of the index as soon as it cannot improve the result.
        best = [
            tx.rows(f"{_IN_LANES} {_BEST}", queue, tx.array(names), limit)
            for queue, names in handlers.items()
        ]
        ids = [job_id for _, job_id in heapq.merge(*best)][:limit]
        return tx.rows(
            f"SELECT {CLAIM_COLUMNS} FROM jobs WHERE id = ANY(?) ORDER BY {DUE.order}", tx.array(ids)
        )
