"""Finding and counting jobs without reading them all.

Every job is in just one of four partial indexes. Three of them lead with its route (its queue and
handler), so that a question about some routes costs nothing for the jobs in others.
"""

from __future__ import annotations

from collections import Counter
from functools import cache
from typing import NamedTuple

from runner.stores.records import JobCount, JobRecord, JobState
from runner.stores.sql.database import Row, Transaction, where
from runner.stores.sql.text import unpack


class Part(NamedTuple):
    """The jobs of one index."""

    state: JobState
    condition: str
    order: str = ""  # within a route


DUE = Part("queued", "state = 'todo' AND waiting = 0", "priority DESC, id")
WAITING = Part("queued", "waiting = 1", "run_at")
HELD = Part("running", "peer IS NOT NULL")
ENDED = {
    state: Part(state, f"state = '{state}' AND finished_at IS NOT NULL", "finished_at")
    for state in tuple[JobState, ...](("succeeded", "failed", "cancelled"))
}
_PARTS = (DUE, WAITING, HELD, *ENDED.values())

SELECT_JOBS = f"SELECT {', '.join(JobRecord._fields)} FROM jobs".replace("arguments", "/* whole */ arguments")
_STATES = {"todo": "queued", "doing": "running"}
_RECENT = 5000  # ids that `find` reads from the table before it turns to the indexes
_SORTABLE = 20_000


def to_job(row: Row) -> JobRecord:
    job_id, handler, arguments, most, queue, priority, key, label = row[:8]
    state, tries, crashes, result, error = row[8:13]
    head = (job_id, handler, unpack(arguments), most, queue, priority, unpack(key), unpack(label))
    return JobRecord._make(
        (*head, _STATES.get(state, state), tries, crashes, unpack(result), unpack(error), *row[13:])
    )


@cache
def routes(part: Part, columns: str) -> str:
    """A query for each route's queue, handler, and `columns` of its first job, `head`: one seek a route."""
    first = f"SELECT id FROM jobs WHERE {part.condition}"
    in_queue = f"handler, {part.order} LIMIT 1"
    return f"""
        WITH RECURSIVE heads (head_id) AS (
            SELECT ({first} ORDER BY queue, {in_queue})
            UNION ALL
            SELECT coalesce(
                ({first} AND queue = head.queue AND handler > head.handler ORDER BY {in_queue}),
                ({first} AND queue > head.queue ORDER BY queue, {in_queue}))
            FROM heads CROSS JOIN jobs AS head WHERE head.id = head_id)
        SELECT head.queue, head.handler, {columns}
        FROM heads CROSS JOIN jobs AS head WHERE head.id = head_id"""


def count_part(tx: Transaction, part: Part) -> list[Row]:
    """Queue, handler and number of jobs, for each route."""
    if part is HELD:
        held = tx.rows(f"SELECT queue, handler FROM jobs WHERE {part.condition}")
        return [(*route, jobs) for route, jobs in Counter(held).items()]
    size = (
        f"SELECT count(*) FROM jobs WHERE {part.condition} AND queue = head.queue AND handler = head.handler"
    )
    return tx.rows(routes(part, f"({size})"))


def count(tx: Transaction) -> list[JobCount]:
    totals: Counter[tuple[str, str, JobState]] = Counter()
    for part in _PARTS:
        for queue, handler, jobs in count_part(tx, part):
            totals[queue, handler, part.state] += jobs
    return [JobCount(*group, jobs) for group, jobs in sorted(totals.items())]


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
        ids = [job_id for part in parts for job_id in _newest(tx, part, route, parameters, limit)]
    newest = tx.array(sorted(ids, reverse=True)[:limit])
    return [to_job(row) for row in tx.rows(f"{SELECT_JOBS} WHERE id = ANY(?) ORDER BY id DESC", newest)]


def _newest(tx: Transaction, part: Part, route: str, parameters: list[object], limit: int) -> list[int]:
    """Few matches are quickest to sort, and many are quickest to meet by walking down the table."""
    matches = f"{part.condition} AND {route}"
    if part is not HELD:  # naming the queues lets the index go straight to a handler
        queues = {row[0] for row in tx.rows(routes(part, "head.id"))}
        matches, parameters = f"{matches} AND queue = ANY(?)", [*parameters, tx.array(queues)]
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
