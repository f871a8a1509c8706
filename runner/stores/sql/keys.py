"""A key belongs to one unfinished job of its handler, which may have one successor waiting behind it.

Adding a successor does not lock the running job, or an application's open transaction would hold up
that job's worker. Instead each claim looks for successors whose key has come free.
"""

from __future__ import annotations

import json
from collections.abc import Sequence

from runner.stores.records import ExistingJob, JobRecord, NewJob, risk
from runner.stores.sql.database import Row, Transaction
from runner.stores.sql.listing import BEHIND_KEY, BLOCKED, SELECT_JOBS, on_route, to_job
from runner.stores.sql.outcomes import due_time
from runner.stores.sql.text import pack

_HOLDERS = f"""{SELECT_JOBS}
    WHERE digest(handler) = digest(?) AND digest(key) = digest(?)
    AND key IS NOT NULL AND finished_at IS NULL"""
#: No job has the key of this row of `jobs`, other than as a successor.
IS_FREE = """NOT EXISTS (
    SELECT 1 FROM jobs AS holder
    WHERE digest(holder.handler) = digest(jobs.handler) AND digest(holder.key) = digest(jobs.key)
    AND holder.key IS NOT NULL AND holder.finished_at IS NULL AND holder.behind IS NULL)"""
_REPLACE = f"""
    UPDATE jobs SET max_attempts = ?, attempts_given = ?, risk = ?, queue = ?, priority = ?, label = ?,
        meta = ?, scheduled_at = ?, since = ?, zone = ?, series = ?, due_at = ?,
        delayed = CASE WHEN behind IS NULL THEN ? ELSE {BEHIND_KEY} END,
        attempts = 0, crashes = 0, error = NULL, started_at = NULL
    WHERE id = ? AND (state = 'queued') IS TRUE"""


def holders(tx: Transaction, job: NewJob) -> list[JobRecord]:
    """The unfinished jobs with this one's key, the successor last."""
    if job.key is None:
        return []
    found = map(to_job, tx.rows(_HOLDERS, job.handler, pack(job.key)))
    return sorted(found, key=lambda holder: holder.behind is not None)


def newest_of_each(tx: Transaction, ids: list[int]) -> list[int]:
    """The ids, less each job that has the same key as a newer one among them."""
    sql = "SELECT id, handler, key FROM jobs WHERE id = ANY(?) AND (key IS NOT NULL) IS TRUE"
    keyed = sorted(tx.rows(sql, tx.array(ids)))
    older = {row[0] for row in keyed}.difference({row[1:]: row[0] for row in keyed}.values())
    return [job_id for job_id in ids if job_id not in older]


def replace(tx: Transaction, old: JobRecord, job: NewJob) -> ExistingJob | None:
    """Make a queued job over into the new one. None if it has just left the queue."""
    due_at = due_time(tx.now, job.delay, job.at)
    attempts = (job.max_attempts, int(job.attempts_given), risk(0, 1, job.max_attempts))
    facts = (job.queue, job.priority, pack(job.label), job.meta, job.scheduled_at, job.since, job.zone)
    if not tx.run(_REPLACE, *attempts, *facts, job.series, due_at, int(due_at > tx.now), old.id):
        return None
    tx.set_arguments(old.id, pack(job.arguments))
    tx.run("DELETE FROM steps WHERE job = ?", old.id)  # a workflow starts over
    tx.run("DELETE FROM messages WHERE job = ?", old.id)  # they were about the old arguments
    tx.topics.add("jobs")
    return ExistingJob._make(to_job(tx.rows(f"{SELECT_JOBS} WHERE id = ?", old.id)[0]))


def are_alike(arguments: str, others: str) -> bool:
    """Whether they differ in no more than the order of their keys."""
    try:
        return arguments == others or _sorted(arguments) == _sorted(others)
    except (ValueError, RecursionError):
        return False


def _sorted(arguments: str) -> str:
    return json.dumps(json.loads(arguments), sort_keys=True)


def let_successors_go(tx: Transaction, routes: Sequence[Row]) -> bool:
    """Give each free key on these routes to its successor, and say whether there were any."""
    sql = f"""
        UPDATE jobs SET behind = NULL, delayed = CASE WHEN due_at > ? THEN 1 ELSE 0 END WHERE id IN (
            SELECT id FROM jobs WHERE {BLOCKED.condition} AND {on_route(tx)} AND delayed = {BEHIND_KEY}
            AND {IS_FREE} FOR UPDATE SKIP LOCKED)"""
    moved = sum(tx.run(sql, tx.now, *route) for route in routes)
    if moved:
        tx.topics.add("jobs")
    return bool(moved)


def wake_for_successors(tx: Transaction) -> None:
    """For a member that ends jobs but claims none: others may now claim what waited for those."""
    if tx.rows(f"SELECT 1 FROM jobs WHERE {BLOCKED.condition} LIMIT 1"):
        tx.topics.add("jobs")
