"""The ways in which a job enters the table."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from runner.stores.records import FRAGILE, ORDINARY, JobRecord, NewJob, risk
from runner.stores.sql.database import Columns, Row, Transaction
from runner.stores.sql.listing import SELECT_JOBS, to_job
from runner.stores.sql.outcomes import CUT_OFF, due_time
from runner.stores.sql.text import pack, pack_all

INSERT_JOB = """
    INSERT INTO jobs (handler, max_attempts, queue, priority, enqueued_at, due_at, delayed, risk,
                      arguments, key, label)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"""
ARGUMENTS_AT = 8
_SKIP_KEYS_IN_USE = "ON CONFLICT DO NOTHING"
_INSERT_UNLESS_KEY_IN_USE = f"{INSERT_JOB} {_SKIP_KEYS_IN_USE}"
_WITH_KEY = f"""{SELECT_JOBS}
    WHERE digest(handler) = digest(?) AND digest(key) = digest(?)
    AND key IS NOT NULL AND finished_at IS NULL"""
_CHUNK_JOBS = 2000
_CHUNK_CHARACTERS = 1 << 20

AnyJob = TypeVar("AnyJob", NewJob, JobRecord)


def job_row(job: NewJob, now: float) -> Row:
    """The parameters of `INSERT_JOB`."""
    handler, arguments, max_attempts, queue, priority, delay, at, key, label = job
    due_at = now if at is None and not delay else due_time(now, delay, at)
    place = (due_at, 1 if due_at > now else 0, ORDINARY if max_attempts > 1 else FRAGILE)
    texts = (pack(arguments), key and pack(key), label and pack(label))
    return (handler, max_attempts, queue, priority, now, *place, *texts)


def queued(job_id: int, job: NewJob, now: float) -> JobRecord:
    """The record of a job that has just been inserted."""
    run_at = now if job.at is None and not job.delay else due_time(now, job.delay, job.at)
    return JobRecord._make((job_id, *job[:5], *job[7:], "queued", 0, 0, None, None, now, run_at, None, None))


def add_one(tx: Transaction, job: NewJob) -> JobRecord:
    # Between the two statements another job may take the key, and then finish.
    while True:
        if job.key is not None and (holder := tx.rows(_WITH_KEY, job.handler, pack(job.key))):
            return to_job(holder[0])
        if job_id := tx.insert_one(_INSERT_UNLESS_KEY_IN_USE, job_row(job, tx.now)):
            tx.topics.add("jobs")
            return queued(job_id, job, tx.now)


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
    times = zip(columns.pop("delay"), columns.pop("at"), strict=True)
    columns["due_at"] = [now if at is None and not delay else due_time(now, delay, at) for delay, at in times]
    columns["delayed"] = [1 if due_at > now else 0 for due_at in columns["due_at"]]
    columns["risk"] = [ORDINARY if most > 1 else FRAGILE for most in columns["max_attempts"]]
    columns["enqueued_at"] = [now] * len(chunk[0])
    return _insert(tx, columns)


def restore_chunk(tx: Transaction, chunk: Sequence[Row]) -> int:
    """Insert one of the `chunks` of dumped jobs, and count those added."""
    jobs = [_as_restored(JobRecord._make(row), tx.now) for row in zip(*chunk, strict=True)]
    columns: dict[str, Sequence[Any]] = dict(zip(JobRecord._fields, zip(*jobs, strict=True), strict=True))
    del columns["id"]
    columns["due_at"] = columns.pop("run_at")
    columns["risk"] = [risk(job.crashes, job.attempts + 1, job.max_attempts) for job in jobs]
    columns["delayed"] = [int(job.state == "queued" and job.run_at > tx.now) for job in jobs]
    return _insert(tx, columns)


def _as_restored(job: JobRecord, now: float) -> JobRecord:
    if job.state not in ("queued", "running"):
        return job if job.finished_at is not None else job._replace(finished_at=now)
    if job.attempts >= job.max_attempts:
        return job._replace(state="failed", error=CUT_OFF, finished_at=now)
    return job._replace(state="queued", finished_at=None)


def _insert(tx: Transaction, columns: Columns) -> int:
    free_text = ("arguments", "key", "label", "result", "error")
    packed = {name: pack_all(values) if name in free_text else values for name, values in columns.items()}
    if added := tx.insert("jobs", packed, _SKIP_KEYS_IN_USE):
        tx.topics.add("jobs")
    return added
