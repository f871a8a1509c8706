"""Connects a daemon to the jobs that it stores: those of `@queued` handlers, and of stored schedules."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from runner.declaring.handler import Handler
from runner.errors import UsageError

if TYPE_CHECKING:
    from runner.jobs.job import Jobs
    from runner.runtime.source import Source, SourceContext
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


def connect(context: SourceContext, jobs: Jobs) -> Source:
    from runner.jobs.job import Job
    from runner.sources.stored_schedules import StoredSchedules

    context.reruns.new_job = new_job = partial(job_for, jobs)
    if context.queueing is not None:
        context.queueing.new_job = new_job
        context.queueing.result_of = lambda record: Job(jobs, record).result
    assert context.link is not None
    return StoredSchedules(context, context.link)


def job_for(jobs: Jobs, handler: Handler, arguments: Mapping[str, Any]) -> NewJob:
    """Unlike `enqueue` it asks for no missing argument, since the worker may have been given that."""
    from runner.stores.records import NewJob

    assert jobs.schemas is not None
    schema, queue = jobs.schemas[handler.name], handler.marks.queued or "default"
    text = schema.dump(arguments)
    return NewJob(handler.name, text, schema.max_attempts, queue, handler.priority, attempts_given=False)
