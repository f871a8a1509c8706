"""The ways in which a claim ends.

No statement here reads a job that it was not asked about, since a member may hold 100,000.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from runner.stores.records import NewJob, Outcome, RunRecord, RunState, risk
from runner.stores.sql import activity, groups, runs
from runner.stores.sql.database import ONE_PLAN, Row, Transaction
from runner.stores.sql.listing import NEVER
from runner.stores.sql.text import pack, unpack

CUT_OFF = "Its worker stopped before the job had finished."
CRASHED = "Its worker died, or lost touch with the store, before the job had finished."

_AT_ONCE = 5000  # jobs in one statement, so that none meets a timeout
# `coalesce` keeps the database from searching among all that the member holds.
_HELD_BY = "coalesce(member, 0) = ?"
# `cancelling` stays as it is: a job that has it is not queued again, except by `retry`.
_LET_GO = "member = NULL"
_SUCCEED = "state = 'succeeded', error = NULL, finished_at = ?, member = NULL"
_IN_ATTEMPT = f"{_HELD_BY} AND attempts = ?"
_SUCCEED_ALIKE = f"{ONE_PLAN} UPDATE jobs SET {_SUCCEED}, result = ? WHERE id = ANY(?) AND {_IN_ATTEMPT}"
_LOCK = f"""
    SELECT id, attempts, max_attempts, crashes, cancelling, handler, started_at, label, scheduled_at
    FROM jobs WHERE id = ANY(?) AND {_HELD_BY} FOR UPDATE"""
_END = "state = ?, result = ?, error = ?, finished_at = ?, crashes = ?"
_REQUEUE = "state = 'queued', error = ?, due_at = ?, delayed = ?, attempts = ?, crashes = ?, risk = ?"
_UNCLAIM = "attempts = attempts - 1, started_at = CASE WHEN attempts > 1 THEN started_at END"
_RELEASE = f"state = 'queued', {_UNCLAIM}"
_CANCEL_UNSTARTED = f"state = 'cancelled', finished_at = ?, {_UNCLAIM}"


def due_time(now: float, delay: float, at: float | None = None) -> float:
    """Always a time that can be stored and shown, even for an infinite delay."""
    due_at = now + delay if at is None else at
    return min(due_at, NEVER) if due_at > -62_135_596_800 else now


def end(tx: Transaction, member: int, outcomes: Sequence[Outcome]) -> list[NewJob]:
    """Accept the outcomes of attempts that the member holds, and return their next jobs."""
    results: defaultdict[int, dict[int, str | None]] = defaultdict(dict)  # by attempt, then by job
    others = []
    for outcome in outcomes:
        if outcome.next_jobs or outcome.state != "succeeded":
            others.append(outcome)
        else:
            results[outcome.attempt][outcome.id] = outcome.result
    following = [job for part in _parts(others) for job in _end_each(tx, member, part)]
    for attempt, by_job in results.items():
        _succeed(tx, member, attempt, by_job)
    return following


def release_all_but(tx: Transaction, member: int, holding: Collection[int]) -> None:
    kept, group_ids = set(holding), groups.held_by(tx, member)
    end(tx, member, [Outcome(*held, "released") for held in _held(tx, member) if held[0] not in kept])
    groups.wake(tx, group_ids)


def abandon(tx: Transaction, member: int, crashed: bool) -> None:
    """End every claim of a member that is gone."""
    outcome = Outcome(0, 0, "retry", error=CRASHED) if crashed else Outcome(0, 0, "interrupted")
    group_ids = groups.held_by(tx, member)
    for part in _parts([Outcome._make(held + outcome[2:]) for held in _held(tx, member)]):
        _end_each(tx, member, part, is_gone=True, crashed=crashed)
    groups.wake(tx, group_ids)


def _held(tx: Transaction, member: int) -> list[tuple[int, int]]:
    return tx.rows("SELECT id, attempts FROM jobs WHERE member = ?", member)


def _parts(outcomes: list[Outcome]) -> Iterator[list[Outcome]]:
    return (outcomes[at : at + _AT_ONCE] for at in range(0, len(outcomes), _AT_ONCE))


def _succeed(tx: Transaction, member: int, attempt: int, results: dict[int, str | None]) -> None:
    """The common case needs no reading: the update itself checks who holds each job."""
    ids, distinct = list(results), set(results.values())
    for at in range(0, len(ids), _AT_ONCE):
        part = ids[at : at + _AT_ONCE]
        activity.count(tx, member, "succeeded", part, attempt)
        if len(distinct) == 1:
            tx.send(_SUCCEED_ALIKE, tx.now, pack(results[part[0]]), tx.array(part), member, attempt)
        else:
            texts = {job_id: pack(results[job_id]) for job_id in part}
            tx.update_each("result", texts, (_SUCCEED, tx.now), (_IN_ATTEMPT, member, attempt))


def _end_each(
    tx: Transaction, member: int, outcomes: list[Outcome], is_gone: bool = False, crashed: bool = False
) -> list[NewJob]:
    now = tx.now
    held = {row[0]: row for row in tx.rows(_LOCK, tx.array([each.id for each in outcomes]), member)}
    changes: defaultdict[Row, list[int]] = defaultdict(list)
    ended: defaultdict[str, list[int]] = defaultdict(list)
    following: list[NewJob] = []
    attempts: list[RunRecord] = []
    for job_id, attempt, state, result, error, delay, next_jobs, *_ in outcomes:
        if job_id not in held or held[job_id][1] != attempt:
            continue
        _, _, max_attempts, crashes, cancelled, handler, started_at, label, slot = held.pop(job_id)
        crashes += crashed
        if state == "interrupted":
            error = error or CUT_OFF
        counted = attempt - (state == "later" or (state == "interrupted" and max_attempts > 1))
        change: Row
        recorded: RunState | None = None
        if state == "succeeded":
            change = (_END, state, pack(result), None, now, crashes)
        elif state == "released":
            change = (_CANCEL_UNSTARTED, now) if cancelled else (_RELEASE,)
        elif cancelled:
            change, recorded = (_END, "cancelled", None, pack(error), now, crashes), "interrupted"
        elif state == "failed" or counted >= max_attempts:
            change, recorded = (_END, "failed", None, pack(error), now, crashes), "failed"
        else:
            due_at, next_risk = due_time(now, delay), risk(crashes, counted + 1, max_attempts)
            change = (_REQUEUE, pack(error), due_at, int(due_at > now), counted, crashes, next_risk)
            if state != "later":
                recorded = "retried" if state == "retry" and not crashed else "interrupted"
        changes[change].append(job_id)
        if recorded or state == "succeeded":
            ended[recorded or state].append(job_id)
        if recorded:
            run = RunRecord(os.urandom(8).hex(), handler, handler, "job", recorded, started_at or now, slot)
            ended_at = max(now, run.started_at)
            attempts.append(run._replace(finished_at=ended_at, attempts=attempt, error=error, job_id=job_id))
        if not cancelled:
            following += [job._replace(parent=job_id, label=unpack(label)) for job in next_jobs]
    for how, ids in ended.items():
        activity.count(tx, member, how, ids)
    _save(tx, changes)
    # A job that an outcome failed is reported by its worker.
    runs.add_ended(tx, attempts, [is_gone and run.state == "failed" for run in attempts])
    return following


def _save(tx: Transaction, changes: dict[Row, list[int]]) -> None:
    """Changes that are alike share a statement."""
    singles: defaultdict[str, list[Row]] = defaultdict(list)
    for (assignments, *values), ids in changes.items():
        if assignments in (_REQUEUE, _RELEASE):
            tx.topics.add("jobs")
        if len(ids) == 1:
            singles[assignments].append((*values, ids[0]))
        else:
            tx.run(f"UPDATE jobs SET {assignments}, {_LET_GO} WHERE id = ANY(?)", *values, tx.array(ids))
    for assignments, rows in singles.items():
        tx.run_each(f"UPDATE jobs SET {assignments}, {_LET_GO} WHERE id = ?", rows)
