"""Counting jobs without reading them all.

Every job is in just one of `PARTS`, each a partial index. Most of them lead with its route (its queue and
handler), so that a question about some routes costs nothing for the jobs on others.
"""

from __future__ import annotations

from collections import Counter
from math import inf
from typing import NamedTuple

from runner.stores.records import DueJobs, JobCount, JobRecord, JobState
from runner.stores.sql.database import Row, Transaction, bounded
from runner.stores.sql.text import unpack


class Part(NamedTuple):
    """The jobs of one index."""

    state: JobState
    condition: str
    order: str = ""  # within a route


DUE = Part("queued", "state = 'queued' AND delayed = 0", "risk, priority DESC, id")
DELAYED = Part("queued", "delayed = 1 AND state = 'queued'", "due_at")
#: Values of `delayed` for jobs that wait for something other than their time.
BEHIND_KEY, AT_LIMIT, IN_LINE = 2, 3, 4
# Given `delayed > 1`, SQLite would scan that range instead of seeking one value and lane.
BLOCKED = Part("queued", "delayed - 1 > 0", "delayed")
HELD = Part("running", "member IS NOT NULL")
ENDED = {
    state: Part(state, f"state = '{state}' AND finished_at IS NOT NULL", "finished_at")
    for state in tuple[JobState, ...](("succeeded", "failed", "cancelled"))
}
#: A job that waits for a message or for other jobs is due at its timeout, or at `NEVER`.
WAITING = Part("waiting", "delayed = 1 AND state = 'waiting'", "due_at")
#: `DELAYED` and `WAITING` together. Their index leads with the state, so neither steps over the other.
TIMED = Part("queued", "delayed = 1", "due_at")
NEVER = 253_402_300_799.0  # the end of the year 9999
PARTS = (DUE, DELAYED, BLOCKED, HELD, WAITING, *ENDED.values())
#: Jobs that are done with their places under a limit. See `limits.py`.
FREED = Part("queued", "place > 0 AND (finished_at IS NOT NULL OR (place = 1 AND delayed = 1))")

SELECT_JOBS = """
    SELECT id, handler, /* whole */ arguments, max_attempts, queue, priority, key, label, state, attempts,
        crashes, result, error, enqueued_at, due_at, started_at, finished_at, attempts_given, meta,
        scheduled_at, since, zone, series, parent, group_id, joins, behind, cancelling, awaits FROM jobs"""


def to_job(row: Row) -> JobRecord:
    job_id, handler, arguments, most, queue, priority, key, label = row[:8]
    state, tries, crashes, result, error = row[8:13]
    head = (job_id, handler, unpack(arguments), most, queue, priority, unpack(key), unpack(label))
    tail = (*row[13:17], bool(row[17]), *row[18:-2], bool(row[-2]), row[-1])
    return JobRecord._make((*head, state, tries, crashes, unpack(result), unpack(error), *tail))


def heads(tx: Transaction | type[Transaction], part: Part, group: tuple[str, ...], columns: str) -> str:
    """A query for the queue, handler and `columns` of `head`, the first job of each group in an index."""
    order = ", ".join(dict.fromkeys([*group, *filter(None, part.order.split(", "))]))
    return tx.skip_scan(part.condition, group, order, f"head.queue, head.handler, {columns}")


def on_route(tx: Transaction) -> str:
    """A condition whose parameters are one route."""
    return " AND ".join(f"{name} = ?" for name in tx.route)


def count_part(tx: Transaction, part: Part, most: int | None = None) -> list[Row]:
    """Queue, handler and number of jobs, for each route."""
    if part is HELD:  # there are no more than workers have room for
        return tx.rows(f"SELECT queue, handler, count(*) FROM jobs WHERE {HELD.condition} GROUP BY 1, 2")
    same_route = " AND ".join(f"{name} = head.{name}" for name in tx.route)
    size = f"SELECT count(*) FROM jobs WHERE {part.condition} AND {same_route}"
    if most is not None:
        some = f"SELECT 1 FROM jobs WHERE {part.condition} AND {same_route} LIMIT {bounded(most)}"
        size = f"SELECT count(*) FROM ({some}) AS first_jobs"
    return tx.rows(heads(tx, part, tx.route, f"({size})"))


def count(tx: Transaction, most: int | None) -> list[JobCount]:
    totals: Counter[tuple[str, str, JobState]] = Counter()
    for part in PARTS:
        for queue, handler, jobs in count_part(tx, part, most):
            totals[queue, handler, part.state] += jobs
    return [JobCount(*group, jobs) for group, jobs in sorted(totals.items())]


def due(tx: Transaction) -> list[DueJobs]:
    earliest: dict[tuple[str, str], float] = {}
    # A delayed job stays in its own index until a worker that could take it finds that it is due.
    for part, group in ((DUE, (*tx.route, "risk")), (TIMED, ("state", *tx.route))):
        for queue, handler, due_at in tx.rows(heads(tx, part, group, "head.due_at")):
            earliest[queue, handler] = min(due_at, earliest.get((queue, handler), inf))
    return [DueJobs(*route, tx.now - at) for route, at in sorted(earliest.items()) if at <= tx.now]
