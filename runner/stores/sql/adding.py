"""The ways in which a job enters the table."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from runner.stores.records import FRAGILE, ORDINARY, ExistingJob, JobRecord, KeyTaken, NewJob, risk
from runner.stores.sql import groups, keys
from runner.stores.sql.database import Columns, Row, Transaction
from runner.stores.sql.listing import BEHIND_KEY, SELECT_JOBS, to_job
from runner.stores.sql.outcomes import CUT_OFF, due_time
from runner.stores.sql.text import pack, pack_all

#: What a job is given, and keeps as it is, beyond the columns that every job has.
_EXTRAS = ("meta", "scheduled_at", "since", "zone", "series", "parent", "group_id", "joins")
_COLUMNS = (
    *("handler", "max_attempts", "queue", "priority", "enqueued_at", "due_at", "delayed", "risk"),
    *("arguments", "attempts_given", "key", "label", *_EXTRAS, "behind"),
)
ARGUMENTS_AT = _COLUMNS.index("arguments")
_ALWAYS = _COLUMNS.index("key")
_NOTHING_MORE = (None,) * (len(_COLUMNS) - _ALWAYS)
_SKIP_KEYS_IN_USE = "ON CONFLICT DO NOTHING"
#: By the length of a `job_row`.
INSERT_JOB = {
    count: f"INSERT INTO jobs ({', '.join(_COLUMNS[:count])}) VALUES ({', '.join('?' * count)})"
    for count in (_ALWAYS, len(_COLUMNS))
}
_CHUNK_JOBS = 2000
_CHUNK_CHARACTERS = 1 << 20

AnyJob = TypeVar("AnyJob", NewJob, JobRecord)


def job_row(job: NewJob, now: float, behind: int | None = None) -> Row:
    """The parameters of `INSERT_JOB`. Most jobs need only the first few, and binding the rest takes time."""
    handler, arguments, max_attempts, queue, priority, delay, at, key, label, given = job[:10]
    due_at = now if at is None and not delay else due_time(now, delay, at)
    delayed = BEHIND_KEY if behind else 1 if due_at > now else 0
    place = (due_at, delayed, ORDINARY if max_attempts > 1 else FRAGILE)
    row = (handler, max_attempts, queue, priority, now, *place, pack(arguments), 1 if given else 0)
    more = (key and pack(key), label and pack(label), *job[10:13], *job[15:], behind)
    return row if more == _NOTHING_MORE else row + more


def queued(job_id: int, job: NewJob, now: float, behind: int | None = None) -> JobRecord:
    """The record of a job that has just been inserted."""
    run_at = now if job.at is None and not job.delay else due_time(now, job.delay, job.at)
    progress = ("queued", 0, 0, None, None, now, run_at, None, None)
    return JobRecord._make(
        (job_id, *job[:5], *job[7:9], *progress, *job[9:13], *job[15:], behind, False, None)
    )


def add_one(tx: Transaction, job: NewJob) -> JobRecord:
    if job.joins is not None:
        return _add_join(tx, job, job.joins)
    # Between two statements another job may take the key, or its holder may start or finish.
    while True:
        behind = None
        if holders := keys.holders(tx, job):
            newest = holders[-1]
            is_own = holders[0].id == job.enqueued_by and holders[0].state == "running"
            if newest.state != "queued" and (is_own or job.if_key_in_use == "replace"):
                behind = newest.id
            elif job.if_key_in_use == "replace":
                if replaced := keys.replace(tx, newest, job):
                    return replaced
                continue
            elif job.if_key_in_use == "keep" or is_own or keys.are_alike(job.arguments, newest.arguments):
                return ExistingJob._make(newest)
            else:
                raise KeyTaken(newest)
        row = job_row(job, tx.now, behind)
        if job_id := tx.insert_one(f"{INSERT_JOB[len(row)]} {_SKIP_KEYS_IN_USE}", row):
            tx.topics.add("jobs")
            return queued(job_id, job, tx.now, behind)


def _add_join(tx: Transaction, job: NewJob, group_id: int) -> JobRecord:
    """Its key is that of its group's jobs. If they were all there before, so was their join."""
    if job.key is not None and not groups.has_jobs(tx, group_id):
        with_key = "key IS NOT NULL AND name_hash(key) = name_hash(?) AND finished_at + 0 IS NULL"
        joins = f"joins IS NOT NULL AND joins IN (SELECT group_id FROM jobs WHERE {with_key})"
        sql = f"{SELECT_JOBS} WHERE {joins} AND (handler = ?) IS TRUE"
        found = max(map(to_job, tx.rows(sql, pack(job.key), job.handler)), default=None)
        if found and job.if_key_in_use == "replace":
            tx.set_arguments(found.id, pack(job.arguments))
        return ExistingJob._make(found or queued(0, job, tx.now))
    row = job_row(job._replace(key=None), tx.now)
    job_id = tx.insert_one(INSERT_JOB[len(row)], row)
    groups.hold_joins(tx, [group_id])
    return to_job(tx.rows(f"{SELECT_JOBS} WHERE id = ?", job_id)[0])


def chunks(jobs: Iterable[AnyJob]) -> Iterator[list[Row]]:
    """Cut jobs into pieces of bounded size, each turned into its columns."""
    chunk: list[AnyJob] = []
    room = _CHUNK_CHARACTERS
    for job in jobs:
        chunk.append(job)
        room -= len(job.arguments)
        if room < 0 or len(chunk) == _CHUNK_JOBS:
            yield list(zip(*chunk, strict=True))
            chunk, room = [], _CHUNK_CHARACTERS
    if chunk:
        yield list(zip(*chunk, strict=True))


def add_chunk(tx: Transaction, chunk: Sequence[Row]) -> int:
    """Insert one of the `chunks` of new jobs, and count those added."""
    now = tx.now
    columns: dict[str, Sequence[Any]] = dict(zip(NewJob._fields, chunk, strict=True))
    del columns["if_key_in_use"], columns["enqueued_by"]
    times = zip(columns.pop("delay"), columns.pop("at"), strict=True)
    columns["due_at"] = [now if at is None and not delay else due_time(now, delay, at) for delay, at in times]
    columns["delayed"] = [1 if due_at > now else 0 for due_at in columns["due_at"]]
    columns["risk"] = [ORDINARY if most > 1 else FRAGILE for most in columns["max_attempts"]]
    columns["enqueued_at"] = [now] * len(chunk[0])
    added = _insert(tx, columns)
    groups.hold_joins(tx, set(filter(None, columns["joins"])))
    return added


def restore_chunk(tx: Transaction, chunk: Sequence[Row]) -> int:
    """Insert one of the `chunks` of dumped jobs, and count those added."""
    jobs = [_as_restored(JobRecord._make(row), tx.now) for row in zip(*chunk, strict=True)]
    columns: dict[str, Sequence[Any]] = dict(zip(JobRecord._fields, zip(*jobs, strict=True), strict=True))
    del columns["id"], columns["cancelling"]  # jobs get new ids
    columns["due_at"] = columns.pop("run_at")
    columns["risk"] = [risk(job.crashes, job.attempts + 1, job.max_attempts) for job in jobs]
    columns["delayed"] = [BEHIND_KEY if job.behind else int(_is_delayed(job, tx.now)) for job in jobs]
    return _insert(tx, columns)


def _is_delayed(job: JobRecord, now: float) -> bool:
    return job.state == "waiting" or (job.state == "queued" and job.run_at > now)


def _as_restored(job: JobRecord, now: float) -> JobRecord:
    if job.state == "waiting":
        return job._replace(finished_at=None, behind=None)
    if job.state not in ("queued", "running"):
        return job._replace(finished_at=now if job.finished_at is None else job.finished_at, behind=None)
    if job.attempts >= job.max_attempts:
        return job._replace(state="failed", error=CUT_OFF, finished_at=now, behind=None)
    return job._replace(state="queued", finished_at=None)


def _insert(tx: Transaction, columns: Columns) -> int:
    free_text = ("arguments", "key", "label", "result", "error")
    packed = {
        name: pack_all(values) if name in free_text else values
        for name, values in columns.items()
        if values[0] is not None or values.count(None) < len(values)
    }
    packed["attempts_given"] = [*map(int, columns["attempts_given"])]
    if added := tx.insert("jobs", packed, _SKIP_KEYS_IN_USE):
        tx.topics.add("jobs")
    return added
