"""The jobs that a daemon stores in place of runs: for `@queued`, a backfill and `runner retry`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from runner.declaring.handler import Handler
from runner.errors import UsageError

if TYPE_CHECKING:
    from runner.jobs.job import Jobs
    from runner.runtime.source import JobFormat
    from runner.stores.records import NewJob


def refuse_faults(handlers: Iterable[Handler], has_store: bool) -> None:
    for handler in (each for each in handlers if each.marks.queued):
        if not has_store:
            raise UsageError(
                f"{handler.name} is @queued, which needs a store. Give the caller "
                'store="state.db" (a SQLite file), store=":memory:", or store="postgresql://...".'
            )
        if handler.scheduled and "partial" in handler.signature.supplied:
            raise UsageError(
                f"{handler.name} takes `partial`, to flush what this process holds, so it cannot be @queued: "
                "any worker might run it. Use ctx.since, or leave out @queued."
            )


def job_format(jobs: Jobs) -> JobFormat:
    from runner.jobs.job import Job
    from runner.runtime.source import JobFormat

    return JobFormat(partial(job_for, jobs), lambda record: Job(jobs, record).result)


def job_for(jobs: Jobs, handler: Handler, arguments: Mapping[str, Any]) -> NewJob:
    """Unlike `enqueue` it asks for no missing argument, since the worker may have been given that."""
    from runner.stores.records import NewJob

    assert jobs.schemas is not None
    schema, queue = jobs.schemas[handler.name], handler.marks.queued or "default"
    text = schema.dump(arguments)
    return NewJob(handler.name, text, schema.max_attempts, queue, handler.priority, attempts_given=False)
