"""A job's workflow as `runner jobs show` draws it: its steps, its children, and the join it has or is."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import tzinfo
from typing import Any

from runner.cli import moments
from runner.durations import in_words
from runner.jobs import codec
from runner.jobs.job import Job
from runner.jobs.waiting import states_in_words
from runner.jobs.workflows.failures import is_failure
from runner.stores.protocol import Store
from runner.stores.records import StepRecord

#: A long workflow is drawn with this many steps at each end, and a gather with this many of its failures.
_AT_EACH_END, _FAILURES = 25, 5


def as_json(store: Store, job: Job, zone: tzinfo | None) -> list[dict[str, Any]]:
    return [
        {
            "kind": step.kind,
            "name": step.name,
            "started_at": moments.iso(step.started_at, zone),
            "finished_at": moments.iso(step.finished_at, zone),
            "until": moments.iso(step.until, zone),
            "result": None if step.group_id else codec.shown_result(step.result)[0],
            "children": step.group_id and store.workflows.states(step.group_id),
        }
        for step in store.workflows.steps(job.id)
    ]


def lines(store: Store, job: Job, zone: tzinfo | None) -> Iterator[str]:
    if job.record.joins is not None:
        yield f"{'after':13} {states_in_words(store.workflows.states(job.record.joins)) or 'no jobs'}"
    steps = store.workflows.steps(job.id)
    if steps:
        yield "steps"
    left_out = range(_AT_EACH_END, len(steps) - _AT_EACH_END)
    for index, step in enumerate(steps):
        if index in left_out:
            yield from [f"  ┆  {len(left_out):,} more (for all, give --json)"] * (index == left_out[0])
            continue
        corner, bar = ("└─", " ") if step is steps[-1] else ("├─", "│")
        call = f"{step.kind} {step.name}".strip()
        began = moments.shown(step.started_at, zone)
        yield f"  {corner} {step.position + 1:>2}  {call:30}  {began}  {_progress(step, zone)}"
        if step.group_id is not None:
            states = store.workflows.states(step.group_id)
            yield f"  {bar}      {step.size:,} children: {states_in_words(states) or 'none are kept'}"
            if "failed" in states:
                for child in store.jobs.find("failed", limit=_FAILURES, parents=[job.id]):
                    if child.group_id == step.group_id:
                        yield f"  {bar}      job {child.id} of {child.handler} failed"


def _progress(step: StepRecord, zone: tzinfo | None) -> str:
    if step.finished_at is None:
        return "not over" if step.until is None else f"until {moments.shown(step.until, zone)}"
    took = in_words(max(0.0, step.finished_at - step.started_at))
    if is_failure(step.result):
        return f"raised after {took}"
    return f"timed out after {took}" if step.kind == "wait_for" and step.result is None else f"took {took}"
