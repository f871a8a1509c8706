"""Runs a failed step again, as a job. The step's own process wrote that job down when it failed."""

from __future__ import annotations

import json
import shlex
from datetime import UTC, datetime

from runner.errors import UsageError, brief
from runner.stores.protocol import Store
from runner.stores.records import JobRecord, NewJob, RunRecord


def job_to_retry(store: Store, run_id: str) -> NewJob | JobRecord:
    """The job to add, or one that is stored: the run's own, or its retry."""
    run = next((each for each in store.history.chain(run_id) if each.id == run_id), None)
    found = run or next((each for each in store.history.outputs(run_id=run_id, limit=1) if each.job_id), None)
    if found is not None and found.job_id is not None:
        if (job := store.jobs.get(found.job_id)) is None:
            raise UsageError(f"Run {run_id} was an attempt of job {found.job_id}, which is no longer stored.")
        return job
    if run is None:
        raise UsageError(f"There is no run {brief(run_id)} in {store.location}. It may have been pruned.")
    if run.state == "retried" and run.parent is not None:  # one attempt of that run
        return job_to_retry(store, run.parent)
    if run.state not in ("failed", "interrupted"):
        state = {"running": "is running", "succeeded": "has succeeded"}.get(run.state, f"was {run.state}")
        raise UsageError(f"Run {run_id} {state}. Only a failed run can be retried.{_other_way(run)}")
    key = f"retry of {run_id}"
    if earlier := store.jobs.find(handler=run.handler, key=key, limit=1):
        return earlier[0]
    fields = json.loads(store.history.rerun(run_id) or '{"refusal": "Its arguments were not kept."}')
    if "refusal" in fields:
        raise UsageError(f"Run {run_id} cannot be retried. {fields['refusal']}{_other_way(run)}")
    is_alone = fields.pop("alone", False)
    new = NewJob(**fields)._replace(key=key)
    if not is_alone:
        return new
    if (added := store.schedules.add_alone(new)) is None:
        raise UsageError(
            f"{run.handler} has a run or a job under way, and must not overlap. Retry after that."
        )
    return added


def _other_way(run: RunRecord) -> str:
    if run.scheduled_at is None or run.state == "running":
        return ""
    slot = datetime.fromtimestamp(run.scheduled_at, UTC).isoformat()
    return f" To run its slot from the start: runner poke {shlex.quote(run.origin)} --slot {slot}"
