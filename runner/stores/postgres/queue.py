"""What the queue does in its own way on PostgreSQL, where workers claim side by side."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any

from runner.stores.postgres.database import PostgresDatabase
from runner.stores.postgres.vacuum import Vacuum
from runner.stores.records import Claim, JobCount, Retention
from runner.stores.sql.claiming import BEST_FIRST, LARGE_ARGUMENTS, Claiming, Group
from runner.stores.sql.database import ONE_PLAN, Row, Transaction
from runner.stores.sql.jobs import SqlJobs
from runner.stores.sql.listing import DUE
from runner.stores.sql.places import parked_on

_LOCK_CLAIMS = f"""
    SELECT id, handler, CASE WHEN octet_length(arguments) > {LARGE_ARGUMENTS} THEN '' ELSE arguments END
        AS arguments, queue, priority, attempts + 1 AS attempt, max_attempts, crashes,
        meta, scheduled_at, since, zone, series, group_id, joins
    FROM jobs WHERE {{}} {BEST_FIRST} LIMIT ? FOR UPDATE SKIP LOCKED"""
_IN_GROUP = ONE_PLAN + _LOCK_CLAIMS.format(f"{DUE.condition} AND route = ? AND risk = ?")
_AMONG = _LOCK_CLAIMS.format(f"id = ANY(?) AND ({DUE.condition}) IS TRUE")
_PLACES = f"""
    SELECT number, priority, id
    FROM unnest(?::int[], ?::bigint[], ?::smallint[], ?::int[]) AS wanted (number, route, risk, depth),
    LATERAL (SELECT priority, id FROM jobs WHERE {DUE.condition} AND route = wanted.route
             AND risk = wanted.risk {BEST_FIRST} LIMIT depth) AS best"""
# `octet_length` reads no text.
_LARGE = """
    SELECT id, arguments FROM (
        SELECT id, arguments, sum(octet_length(arguments)) OVER (ORDER BY turn) - octet_length(arguments)
            AS before
        FROM unnest(?::bigint[]) WITH ORDINALITY AS chosen (id, turn) JOIN jobs USING (id)) AS sized
    WHERE before <= ?"""
# An index alone can count only the jobs on pages that a vacuum has seen. For each of the others it
# reads the page, and where those are many, it is quicker to read the table once.
_IS_UNVACUUMED = """SELECT relallvisible < 0.8 * pg_relation_size(oid) / current_setting('block_size')::int
    FROM pg_class WHERE oid = 'jobs'::regclass"""
_COUNTS = """SELECT job.queue, job.handler, counted.state, size
    FROM (SELECT state, min(id) AS one, count(*) AS size FROM jobs GROUP BY route, state) AS counted,
    LATERAL (SELECT queue, handler FROM jobs WHERE id = one OFFSET 0) AS job"""


class PostgresQueue(SqlJobs):
    def __init__(self, database: PostgresDatabase, claiming: Claiming) -> None:
        super().__init__(database, claiming)
        self._vacuum = Vacuum(database)

    def prune(self, keep: Retention) -> None:
        super().prune(keep)
        self._vacuum.run_if_due()

    def _count_all(self, tx: Transaction) -> list[JobCount]:
        if not tx.value(_IS_UNVACUUMED):
            return super()._count_all(tx)
        tx.send("SET LOCAL enable_seqscan = on")
        return sorted(map(JobCount._make, tx.rows(_COUNTS)))

    def _delete_all(self, tx: Transaction, condition: str, parameters: list[object]) -> int:
        """In steps, each of which fits in the statement timeout."""
        pages = tx.pages(f"SELECT id FROM jobs WHERE {condition} FOR UPDATE", *parameters, size=2000)
        delete = "DELETE FROM jobs WHERE id = ANY(?)"
        return sum(tx.run(delete, tx.array([job_id for (job_id,) in page])) for page in pages)


class PostgresClaiming(Claiming):
    def best(self, tx: Transaction, groups: Sequence[Group], limit: int) -> list[Claim]:
        if len(groups) == 1:
            return _claims(tx, _IN_GROUP, *groups[0].key, min(limit, groups[0].most))
        # Locking the best of every group would hide jobs from other workers, so the groups only nominate.
        count = limit + 10
        while True:
            nominees = _nominate(tx, groups, count)
            claims = _claims(tx, _AMONG, tx.array(nominees), limit)
            if len(claims) == limit or len(nominees) < count:
                return claims
            count *= 3  # other workers are claiming those

    def parked(self, tx: Transaction, route: Row, lanes: Collection[int], most: int) -> list[Row]:
        sql = f"""SELECT -priority AS rank, id, lane FROM unnest(?::bigint[]) AS lanes (value), LATERAL (
            SELECT priority, id, lane FROM jobs WHERE {parked_on(tx)} AND lane = lanes.value
            {BEST_FIRST} LIMIT ?) AS best"""
        return [*zip(*_columns(tx, sql, ("rank", "id", "lane"), tx.array(lanes), *route, most), strict=True)]

    def large_arguments(self, tx: Transaction, ids: Sequence[int], max_bytes: int) -> dict[int, str]:
        return dict(tx.rows(_LARGE, tx.array(ids), max(0, max_bytes)))


def _nominate(tx: Transaction, groups: Sequence[Group], count: int) -> list[int]:
    """The ids of the best `count` jobs. Each group gives a share, and more while it is still ahead."""
    places: dict[int, list[Row]] = {}
    numbers, depth = list(range(len(groups))), count // len(groups) + 2
    while True:
        wanted = [(number, *groups[number].key, min(depth, groups[number].most)) for number in numbers]
        places |= {number: [] for number in numbers}
        columns = _columns(
            tx, _PLACES, ("number", "priority", "id"), *map(tx.array, zip(*wanted, strict=True))
        )
        for number, priority, job_id in zip(*columns, strict=True):
            places[number].append((-priority, job_id))
        best = sorted(chain.from_iterable(places.values()))[:count]
        numbers = [
            number
            for number in numbers
            if len(places[number]) == depth < groups[number].most
            and (len(best) < count or max(places[number]) < best[-1])
        ]
        if not numbers:
            return [job_id for _, job_id in best]
        depth = min(count, max(3 * depth, count // len(numbers)))  # at `count`, none is still ahead


def _claims(tx: Transaction, query: str, *parameters: object) -> list[Claim]:
    new = tuple.__new__  # a third of the cost of `Claim(*row)`, once for every job
    return [new(Claim, row) for row in zip(*_columns(tx, query, Claim._fields, *parameters), strict=True)]


def _columns(tx: Transaction, query: str, names: Sequence[str], *parameters: object) -> list[list[Any]]:
    """A query's columns. One JSON value is far cheaper for the driver than a value for each cell."""
    arrays = ", ".join(f"array_agg({name})" for name in names)
    text = tx.value(f"SELECT json_build_array({arrays})::text FROM ({query}) AS found", *parameters)
    return [column or [] for column in json.loads(text)]
