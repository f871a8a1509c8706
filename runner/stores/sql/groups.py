"""Groups of jobs, and the jobs that wait for them.

A group has no counter that could drift. Whatever ends one of its jobs asks the index, in the same commit,
whether any is left. Those who do so take turns by `lock_groups`, which comes before any lock on a job.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from runner.stores.records import FRAGILE, ORDINARY, Outcome
from runner.stores.sql.database import Transaction
from runner.stores.sql.listing import NEVER

RETRY = f"""
    UPDATE jobs SET state = 'queued', attempts = 0, crashes = 0, result = NULL, error = NULL, due_at = ?,
        started_at = NULL, finished_at = NULL, cancelling = 0,
        risk = CASE WHEN max_attempts > 1 THEN {ORDINARY} ELSE {FRAGILE} END"""
CANCEL = "UPDATE jobs SET state = 'cancelled', delayed = 0, behind = NULL, finished_at = ?"
WAKE = "UPDATE jobs SET state = 'queued', delayed = 0, awaits = NULL, due_at = ?"
# A job that waits is a delayed one, due at its timeout or never. So claims do not see it, and once its
# place under a limit is an ordinary one, that comes free.
_SUSPEND = """UPDATE jobs SET state = ?, delayed = 1, due_at = ?, awaits = ?,
    place = CASE WHEN place > 0 THEN 1 ELSE 0 END"""
_IN_GROUP = "group_id IS NOT NULL AND group_id = ?"
_UNFINISHED, _UNSUCCESSFUL = "'queued', 'running', 'waiting'", "'failed', 'cancelled'"
_NOT_STARTED, _RUNNING = "'queued', 'waiting'", "'running'"
#: This row of `jobs` is part of a workflow that may still read its outcome.
IS_NEEDED = f"""(group_id IS NOT NULL AND (
    EXISTS (SELECT 1 FROM jobs AS other WHERE other.joins IS NOT NULL AND other.joins = jobs.group_id
            AND other.state <> 'succeeded')
    OR EXISTS (SELECT 1 FROM steps WHERE steps.group_id IS NOT NULL AND steps.group_id = jobs.group_id
               AND (SELECT state FROM jobs AS other WHERE other.id = steps.job) <> 'succeeded')
    OR EXISTS (SELECT 1 FROM jobs AS other WHERE other.group_id IS NOT NULL AND other.group_id = jobs.group_id
               AND other.state IN ({_UNFINISHED}))))"""
_AT_ONCE = 2000  # jobs in one statement, so that none meets a timeout


def has_ended(tx: Transaction, group_id: int) -> bool:
    return not _has(tx, group_id, _UNFINISHED)


def has_jobs(tx: Transaction, group_id: int) -> bool:
    return bool(tx.rows(f"SELECT 1 FROM jobs WHERE {_IN_GROUP} LIMIT 1", group_id))


def _has(tx: Transaction, group_id: int, states: str) -> bool:
    return bool(tx.rows(f"SELECT 1 FROM jobs WHERE {_IN_GROUP} AND state IN ({states}) LIMIT 1", group_id))


def wake(tx: Transaction, group_ids: Collection[int]) -> None:
    """Queue the jobs that have waited long enough for these groups."""
    for group_id in group_ids:
        if has_ended(tx, group_id):
            who = "(joins IS NULL OR joins + 0 <> awaits)" if _has(tx, group_id, _UNSUCCESSFUL) else "true"
            sql = f"{WAKE} WHERE awaits IS NOT NULL AND awaits = ? AND (state = 'waiting' AND {who}) IS TRUE"
            if tx.run(sql, tx.now, group_id):
                tx.topics.add("jobs")


def hold_joins(tx: Transaction, group_ids: Collection[int]) -> None:
    """Make the joins that have just been added wait. They come after their groups' jobs."""
    for group_id in group_ids:
        sql = f"{_SUSPEND} WHERE joins IS NOT NULL AND joins = ?"
        tx.run(sql, "waiting", NEVER, group_id, group_id)
    wake(tx, group_ids)


def lock_for(tx: Transaction, outcomes: Sequence[Outcome]) -> None:
    links = [each.links for each in outcomes if each.links]
    tx.lock_groups({group for each in links for group in (each.group_id, each.awaits) if group})


def follow_up(tx: Transaction, outcomes: Sequence[Outcome]) -> None:
    """These outcomes have just been recorded. Doing this twice for one of them does no harm."""
    groups: set[int | None] = set()
    for outcome in outcomes:
        if links := outcome.links:
            groups.add(links.group_id)
            if outcome.state == "later" and links.step is not None:
                _suspend(tx, outcome.id, links.step)
                groups.add(links.awaits)
            elif outcome.state == "failed" and links.awaits:
                sql = "UPDATE jobs SET awaits = ? WHERE id = ? AND (state = 'failed') IS TRUE"
                tx.run(sql, links.awaits, outcome.id)
    wake(tx, sorted(filter(None, groups)))


def _suspend(tx: Transaction, job_id: int, position: int) -> None:
    """The job has been queued again. It stays so if its message came while it was on its way here."""
    sql = """SELECT kind, until, group_id FROM steps WHERE job = ? AND position = ? AND finished_at IS NULL
        AND NOT EXISTS (SELECT 1 FROM messages WHERE messages.job = steps.job AND messages.name = steps.name
                        AND kind = 'wait_for')"""
    for kind, until, group_id in tx.rows(sql, job_id, position):
        state, due_at = "queued" if kind == "wait" else "waiting", NEVER if until is None else until
        tx.run(f"{_SUSPEND} WHERE id = ? AND (state = 'queued') IS TRUE", state, due_at, group_id, job_id)


def held_by(tx: Transaction, member: int) -> list[int]:
    """Lock all groups, and give those with a job that the member holds."""
    tx.lock_groups(None)
    rows = tx.rows("SELECT DISTINCT group_id + 0 FROM jobs WHERE member = ?", member)
    return [group_id for (group_id,) in rows if group_id]


def cancel_children(tx: Transaction, ids: list[int]) -> None:
    """These jobs have been cancelled, or asked to end. So are their children, at any depth."""
    rows = tx.rows("SELECT DISTINCT group_id + 0 FROM jobs WHERE id = ANY(?)", tx.array(ids))
    gathers = _open_gathers(tx, ids)
    while gathers:
        _, _, group_id = gathers.pop()
        for page in _pages(tx, group_id, _UNFINISHED):
            among = "WHERE id = ANY(?) AND (state IN ({})) IS TRUE"
            # In this order, a child that is being claimed is met by the second.
            tx.run(f"{CANCEL} {among.format(_NOT_STARTED)}", tx.now, tx.array(page))
            if tx.run(f"UPDATE jobs SET cancelling = 1 {among.format(_RUNNING)}", tx.array(page)):
                tx.topics.add("control")
            tx.topics.add("jobs")
            gathers += _open_gathers(tx, page)
    wake(tx, [group_id for (group_id,) in rows if group_id])


def retry_children(tx: Transaction, ids: list[int]) -> None:
    """These jobs have been retried. So are the children that failed them or were cancelled, at any depth."""
    pages = [ids]
    while pages:
        ids = pages.pop()
        sql = """SELECT id, awaits, joins FROM jobs
                 WHERE id = ANY(?) AND (state = 'queued' AND awaits IS NOT NULL) IS TRUE"""
        awaited = {}
        for job_id, awaits, joins in tx.rows(sql, tx.array(ids)):
            if awaits == joins:  # a join that was cancelled before its time
                tx.run(f"{_SUSPEND} WHERE id = ?", "waiting", NEVER, awaits, job_id)
                wake(tx, [awaits])
            else:
                tx.run("UPDATE jobs SET awaits = NULL WHERE id = ?", job_id)
                awaited[job_id] = awaits
        for job_id, _, group_id in _open_gathers(tx, ids):
            is_cause = awaited.get(job_id) == group_id
            for page in _pages(tx, group_id, _UNSUCCESSFUL if is_cause else "'cancelled'"):
                tx.run(f"{RETRY} WHERE id = ANY(?)", tx.now, tx.array(page))
                pages.append(page)


def _open_gathers(tx: Transaction, ids: Sequence[int]) -> list[tuple[int, int, int]]:
    sql = """SELECT job, position, group_id FROM steps
             WHERE job = ANY(?) AND kind = 'gather' AND finished_at IS NULL"""
    return tx.rows(sql, tx.array(ids))


def _pages(tx: Transaction, group_id: int, states: str) -> Iterator[list[int]]:
    rows = tx.rows(f"SELECT id FROM jobs WHERE {_IN_GROUP} AND state IN ({states})", group_id)
    return ([row[0] for row in rows[at : at + _AT_ONCE]] for at in range(0, len(rows), _AT_ONCE))
