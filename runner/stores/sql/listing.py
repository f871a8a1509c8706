"""Finding and counting jobs without reading them all.

Every job is in just one of four partial indexes. Three of them lead with its route (its queue and
handler), so that a question about some routes costs nothing for the jobs on others.
"""

from __future__ import annotations

from collections import Counter
from math import inf
from typing import NamedTuple

from runner.stores.records import DueJobs, JobCount, JobRecord, JobState
from runner.stores.sql.database import Row, Transaction, where
from runner.stores.sql.text import unpack


class Part(NamedTuple):
    """The jobs of one index."""

    state: JobState
    condition: str
    order: str = ""  # within a route


DUE = Part("queued", "state = 'queued' AND delayed = 0", "risk, priority DESC, id")
DELAYED = Part("queued", "delayed = 1", "due_at")
HELD = Part("running", "member IS NOT NULL")
ENDED = {
    state: Part(state, f"state = '{state}' AND finished_at IS NOT NULL", "finished_at")
    for state in tuple[JobState, ...](("succeeded", "failed", "cancelled"))
}
_PARTS = (DUE, DELAYED, HELD, *ENDED.values())

SELECT_JOBS = """
    SELECT id, handler, /* whole */ arguments, max_attempts, queue, priority, key, label, state, attempts,
        crashes, result, error, enqueued_at, due_at, started_at, finished_at FROM jobs"""
_RECENT = 5000  # ids that `find` reads from the table before it turns to the indexes
_SORTABLE = 20_000


def to_job(row: Row) -> JobRecord:
    job_id, handler, arguments, most, queue, priority, key, label = row[:8]
    state, tries, crashes, result, error = row[8:13]
    head = (job_id, handler, unpack(arguments), most, queue, priority, unpack(key), unpack(label))
    return JobRecord._make((*head, state, tries, crashes, unpack(result), unpack(error), *row[13:]))


def heads(tx: Transaction | type[Transaction], part: Part, group: tuple[str, ...], columns: str) -> str:
    """A query for the queue, handler and `columns` of `head`, the first job of each group in an index."""
    order = ", ".join(dict.fromkeys([*group, *filter(None, part.order.split(", "))]))
    return tx.skip_scan(part.condition, group, order, f"head.queue, head.handler, {columns}")


def count_part(tx: Transaction, part: Part) -> list[Row]:
    """Queue, handler and number of jobs, for each route."""
    if part is HELD:
        return tx.rows(f"SELECT queue, handler, count(*) FROM jobs WHERE {HELD.condition} GROUP BY 1, 2")
    on_route = " AND ".join(f"{name} = head.{name}" for name in tx.route)
    size = f"SELECT count(*) FROM jobs WHERE {part.condition} AND {on_route}"
    return tx.rows(heads(tx, part, tx.route, f"({size})"))


def count(tx: Transaction) -> list[JobCount]:
    totals: Counter[tuple[str, str, JobState]] = Counter()
    for part in _PARTS:
        for queue, handler, jobs in count_part(tx, part):
            totals[queue, handler, part.state] += jobs
    return [JobCount(*group, jobs) for group, jobs in sorted(totals.items())]


def due(tx: Transaction) -> list[DueJobs]:
    earliest: dict[tuple[str, str], float] = {}
    # A delayed job stays in its own index until a worker that could take it finds that it is due.
    for part, group in ((DUE, (*tx.route, "risk")), (DELAYED, tx.route)):
        for queue, handler, due_at in tx.rows(heads(tx, part, group, "head.due_at")):
            earliest[queue, handler] = min(due_at, earliest.get((queue, handler), inf))
    return [DueJobs(*route, tx.now - at) for route, at in sorted(earliest.items()) if at <= tx.now]


def find(
    tx: Transaction, state: JobState | None, handler: str | None, queue: str | None, limit: int
) -> list[JobRecord]:
    parts = [part for part in _PARTS if state in (None, part.state)]
    if not parts:
        return []
    route, parameters = where({"handler = ?": handler, "queue = ?": queue})
    any_part = " OR ".join(f"({part.condition})" for part in parts)
    older = (tx.value("SELECT max(id) FROM jobs") or 0) - _RECENT
    ids = _walk(tx, f"({any_part}) AND {route} AND id > ?", [*parameters, older], limit)
    if len(ids) < limit and older > 0:
        ids = [job_id for part in parts for job_id in _newest(tx, part, handler, queue, limit)]
    newest = tx.array(sorted(ids, reverse=True)[:limit])
    return [to_job(row) for row in tx.rows(f"{SELECT_JOBS} WHERE id = ANY(?) ORDER BY id DESC", newest)]


def _newest(tx: Transaction, part: Part, handler: str | None, queue: str | None, limit: int) -> list[int]:
    """Few matches are quickest to sort, and many are quickest to meet by walking down the table."""
    route, parameters = where({"handler = ?": handler, "queue = ?": queue})
    matches = f"{part.condition} AND {route}"
    if part is not HELD:  # naming the index's first column lets it go straight to the routes
        rows = tx.rows(heads(tx, part, tx.route, f"head.{tx.route[0]}"))
        keys = {row[2] for row in rows if queue in (None, row[0]) and handler in (None, row[1])}
        if not keys:
            return []
        matches, parameters = f"{matches} AND {tx.route[0]} = ANY(?)", [*parameters, tx.array(keys)]
    ((found, top),) = tx.rows(f"SELECT count(*), max(id + 0) FROM jobs WHERE {matches}", *parameters)
    if found > _SORTABLE:
        return _walk(tx, f"{matches} AND id <= ?", [*parameters, top], limit)
    return (
        [job_id for (job_id,) in tx.rows(f"SELECT id FROM jobs WHERE {matches}", *parameters)]
        if found
        else []
    )


def _walk(tx: Transaction, condition: str, parameters: list[object], limit: int) -> list[int]:
    sql = f"SELECT id FROM jobs /* by id */ WHERE {condition} ORDER BY id DESC LIMIT ?"
    return [job_id for (job_id,) in tx.rows(sql, *parameters, limit)]
