"""Groups among jobs: making the joins that wait for one, and reading its results."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from runner.declaring.handler import Handler
from runner.errors import Fail
from runner.jobs import codec
from runner.jobs.schemas import JobSchema, JobSchemas
from runner.jobs.target import Target
from runner.stores.records import Claim, NewJob
from runner.stores.workflows import Member, WorkflowStore

_FIX = (
    "An @after gets the arguments that all of the call's jobs share. Pass it to each, or give it a default."
)


def new_group_id() -> int:
    """Odd, so that it is never 0, even when an import has changed its other bits."""
    return int.from_bytes(os.urandom(8)) >> 1 | 1


def join_arguments(join: Target, shared: Mapping[str, Any]) -> dict[str, Any]:
    """What a join's job holds. Its `results` are read when it runs."""
    join.require(shared, _FIX)
    return {name: value for name, value in shared.items() if name != "results"}


def following_job(schema: JobSchema, claim: Claim, arguments: str) -> NewJob:
    """A job that carries on where another has been."""
    return NewJob(
        schema.name,
        arguments,
        schema.max_attempts,
        schema.handler.marks.queued or claim.queue,
        schema.priority or claim.priority,
        attempts_given=False,
        meta=claim.meta,
        scheduled_at=claim.scheduled_at,
        since=claim.since,
        zone=claim.zone,
        series=claim.series,
    )


def next_jobs(
    schemas: JobSchemas, handler: Handler, claim: Claim, arguments: Mapping[str, Any]
) -> tuple[NewJob, ...]:
    """The jobs of a handler's `@then`, and after them their joins."""
    registry = schemas.registry
    followers, joins = registry.followers(handler), registry.joins(handler.marks.then)
    jobs = [following_job(each := schemas[step.name], claim, each.dump(arguments)) for step in followers]
    if not joins:
        return tuple(jobs)
    groups = _groups([join.marks.after or "" for join in joins], followers)
    for index, follower in enumerate(followers):
        own = (groups[tag] for tag in follower.tags if tag in groups)
        jobs[index] = jobs[index]._replace(group_id=next(own, None))
    for join in joins:
        schema = schemas[join.name]
        text = schema.dump(join_arguments(schema, arguments))
        jobs.append(following_job(schema, claim, text)._replace(joins=groups[join.marks.after or ""]))
    return tuple(jobs)


def _groups(tags: Sequence[str], handlers: Sequence[Handler]) -> dict[str, int]:
    """A job is in one group, so tags that have a handler in common share theirs."""
    groups = {tag: new_group_id() for tag in tags}
    for handler in handlers:
        own = {groups[tag] for tag in handler.tags if tag in groups}
        groups = {tag: min(own) if group in own else group for tag, group in groups.items()}
    return groups


def results_for(join: Handler, schemas: JobSchemas, store: WorkflowStore, group_id: int) -> list[Any]:
    """Those of its own tag, since a group may have others' jobs too."""
    known, tag = schemas.registry.by_name, join.marks.after
    members = store.members(group_id)
    return [
        result_of(schemas, each)
        for each in members
        if each.handler not in known or tag in known[each.handler].tags
    ]


def result_of(schemas: JobSchemas, member: Member) -> Any:
    if member.result is None:
        return None
    types = schemas[member.handler].result_type if member.handler in schemas.registry.by_name else None
    result, refusal = codec.load_result(member.result, types)
    if refusal is not None:
        raise Fail(
            f"Job {member.id} ({member.handler}) succeeded, but its result could not be stored. {refusal}"
        )
    return result
