"""What the queue does in its own way on SQLite: picking jobs, and sharing syncs between threads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from runner.stores.records import Claim, JobRecord, NewJob
from runner.stores.selection import size
from runner.stores.sql.claiming import BEST_FIRST, Claiming, Group
from runner.stores.sql.database import Row, Transaction
from runner.stores.sql.jobs import SqlJobs
from runner.stores.sql.listing import DUE
from runner.stores.sql.places import parked_on
from runner.stores.sqlite.database import SqliteDatabase
from runner.stores.sqlite.group_commit import GroupCommit
from runner.stores.sqlite.opening import MEMORY
from runner.stores.sqlite.schema import PLACEHOLDER

_CLAIMS = """SELECT id, handler, arguments, queue, priority, attempts + 1, max_attempts, crashes,
    meta, scheduled_at, since, zone, series, group_id, joins FROM jobs"""
_IN_GROUP = f"WHERE {DUE.condition} AND queue = ? AND handler = ? AND risk = ? {BEST_FIRST} LIMIT ?"
_PLACES = "SELECT -priority, id FROM jobs"


class SqliteQueue(SqlJobs):
    def __init__(self, database: SqliteDatabase) -> None:
        super().__init__(database, SqliteClaiming())
        self._group = None if database.location == MEMORY else GroupCommit(database)

    def add(self, jobs: Sequence[NewJob], connection: object = None) -> list[JobRecord]:
        if self._group and connection is None:
            return self._group.add(jobs)
        return super().add(jobs, connection)

    def get(self, job_id: int) -> JobRecord | None:
        job = super().get(job_id)
        return None if job and job.state == PLACEHOLDER else job


class SqliteClaiming(Claiming):
    def best(self, tx: Transaction, groups: Sequence[Group], limit: int) -> list[Claim]:
        if len(groups) == 1:
            rows = tx.rows(f"{_CLAIMS} {_IN_GROUP}", *groups[0].key, min(limit, groups[0].most))
        else:
            ids = [job_id for _, job_id in sorted(_places(tx, groups, limit))[:limit]]
            rows = tx.rows(f"{_CLAIMS} WHERE id = ANY(?) {BEST_FIRST}", tx.array(ids))
        new = tuple.__new__  # a third of the cost of `Claim(*row)`, once for every job
        return [new(Claim, row) for row in rows]

    def parked(self, tx: Transaction, route: Row, lanes: Collection[int], most: int) -> list[Row]:
        best = f"SELECT id FROM jobs WHERE {parked_on(tx)} AND lane = lanes.value {BEST_FIRST} LIMIT ?"
        sql = f"""SELECT -priority, job.id, lane FROM json_each(?) AS lanes CROSS JOIN jobs AS job
                  WHERE job.id IN ({best})"""
        return tx.rows(sql, tx.array(lanes), *route, most)

    def large_arguments(self, tx: Transaction, ids: Sequence[int], max_bytes: int) -> dict[int, str]:
        texts = {}
        for job_id in ids:
            texts[job_id] = tx.value("SELECT text FROM large_arguments WHERE job_id = ?", job_id) or ""
            max_bytes -= size(texts[job_id])
            if max_bytes < 0:
                break
        return texts


def _places(tx: Transaction, groups: Sequence[Group], limit: int) -> list[Row]:
    """The negated priority and the id of enough jobs to hold the best `limit`."""
    places: list[Row] = []
    handlers = defaultdict(list)
    for (queue, handler, risk), most in groups:
        if most < limit:
            places += tx.rows(f"{_PLACES} {_IN_GROUP}", queue, handler, risk, most)
        else:
            handlers[queue, risk].append(handler)
    # SQLite leaves each handler's part of the index as soon as it cannot improve the result.
    together = f"{_PLACES} {_IN_GROUP}".replace("handler = ?", "handler = ANY(?)")
    for (queue, risk), names in handlers.items():
        places += tx.rows(together, queue, tx.array(names), risk, limit)
    return places
