"""Backfills: which slots still need a job, and letting those jobs go a few at a time.

A backfill's jobs have a series of their own, "backfill NAME", so they hold up none of the schedule's slots.
Until its turn comes a job is blocked, and its series is "N backfill NAME", where N is the concurrency.
So the jobs under way can be counted without reading those that wait.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from runner.stores.records import JobRecord, NewJob
from runner.stores.sql.adding import add_one
from runner.stores.sql.database import Row, Transaction
from runner.stores.sql.listing import BLOCKED, IN_LINE
from runner.stores.sql.series import OF_HANDLER, UNFINISHED
from runner.stores.stored_schedules import Backfill

_PREFIX = "backfill "
_IN_SERIES = f"{UNFINISHED} AND name_hash(series) = name_hash(?)"
_IN_RANGE = f"{OF_HANDLER} AND scheduled_at >= ? AND scheduled_at <= ?"
# A join that still waits has not succeeded. Whether its slot goes on is told by the jobs that it waits for.
_STATE = "CASE WHEN state = 'waiting' AND joins + 0 = awaits + 0 THEN 'failed' ELSE state END"
_JOBS = f"SELECT enqueued_at, id, scheduled_at, {_STATE}, series FROM jobs WHERE {_IN_RANGE}"
_RUNS = f"""SELECT started_at, 0, scheduled_at, state, origin FROM {{}}
            WHERE {_IN_RANGE} AND job_id IS NULL AND state NOT IN ('skipped', 'missed', 'retried')"""
_ENDED = ("succeeded", "failed", "cancelled", "interrupted")


def still_to_run(tx: Transaction, backfill: Backfill) -> list[NewJob]:
    jobs, steps, again, _ = backfill
    if not jobs:
        return []
    head, name = jobs[0].handler, jobs[0].series
    #: By slot, the latest state of each step.
    states: defaultdict[float, dict[str, str]] = defaultdict(dict)
    left_out: set[float | None] = set()
    for step in {head, *steps}:
        span = step, jobs[0].scheduled_at, jobs[-1].scheduled_at
        queries = _JOBS, _RUNS.format("runs"), _RUNS.format("active_runs")
        rows = [row for sql in queries for row in tx.rows(sql, *span) if _schedule_of(row[4] or "") == name]
        for _, _, slot, state, _ in sorted(rows):
            states[slot][step] = state
            if state not in _ENDED:
                left_out.add(slot)
    if not again:
        left_out.update(
            slot for slot, each in states.items() if head in each and {*each.values()} == {"succeeded"}
        )
    return [job for job in jobs if job.scheduled_at not in left_out]


def _schedule_of(series: str) -> str:
    number, _, rest = series.partition(" ")
    return (rest if number.isdecimal() else series).removeprefix(_PREFIX)


def add(tx: Transaction, backfill: Backfill) -> list[JobRecord]:
    jobs = still_to_run(tx, backfill)
    if not jobs:
        return []
    series = f"{_PREFIX}{jobs[0].series}"
    if backfill.concurrency is None:
        return [add_one(tx, job._replace(series=series)) for job in jobs]
    waiting = f"{backfill.concurrency} {series}"
    added = [add_one(tx, job._replace(series=waiting)) for job in jobs]
    tx.run(f"UPDATE jobs SET delayed = {IN_LINE} WHERE id = ANY(?)", tx.array([job.id for job in added]))
    _let_go(tx, waiting)
    return added


def let_the_next_go(tx: Transaction, routes: Sequence[Row]) -> bool:
    """Make due the jobs whose turn has come on these routes, and say whether there were any."""
    on_route = " AND ".join(f"{name} = ?" for name in tx.route)
    first = (
        f"SELECT series FROM jobs WHERE {BLOCKED.condition} AND {on_route} AND delayed = {IN_LINE} LIMIT 1"
    )
    return sum(_let_go(tx, tx.value(first, *route) or "") for route in routes) > 0


def _let_go(tx: Transaction, waiting: str) -> int:
    number, _, series = waiting.partition(" ")
    if not number.isdecimal():
        return 0
    under_way = f"SELECT count(DISTINCT scheduled_at) FROM jobs WHERE {_IN_SERIES}"
    if tx.value(under_way, series) >= int(number):
        return 0
    # Counted again after the choice: if another member has let jobs go meanwhile, this chooses those too.
    oldest = f"SELECT id FROM jobs WHERE {_IN_SERIES} AND delayed + 0 = {IN_LINE} ORDER BY id LIMIT ?"
    ids = [job_id for (job_id,) in tx.rows(oldest, waiting, int(number))]
    ids = ids[: max(0, int(number) - tx.value(under_way, series))]
    sql = f"""UPDATE jobs SET delayed = 0, due_at = ?, series = ? WHERE id IN (
                  SELECT id FROM jobs WHERE id = ANY(?) AND delayed + 0 = {IN_LINE} FOR UPDATE SKIP LOCKED)"""
    if moved := tx.run(sql, tx.now, series, tx.array(ids)):
        tx.topics.add("jobs")
    return moved
