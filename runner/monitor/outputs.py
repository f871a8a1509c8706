"""Matches history's records with what their attempts wrote."""

from __future__ import annotations

from runner.stores.outputs import OutputRecord
from runner.stores.protocol import Store
from runner.stores.records import RunRecord


def output_of(store: Store, run: RunRecord) -> OutputRecord | None:
    """None if the attempt was silent. A run that is still going, or was cut off, gives its latest."""
    if run.job_id is not None:
        found = (each for each in store.history.outputs(job_id=run.job_id) if each.attempt == run.attempts)
        # A job that is retried counts its attempts from 1 again.
        return min(found, key=lambda each: _distance(each, run), default=None)
    run_id = run.parent if run.state == "retried" and run.parent else run.id
    is_exact = run.state not in ("running", "interrupted")
    outputs = store.history.outputs(run_id=run_id)
    return next((each for each in outputs if each.attempt == run.attempts or not is_exact), None)


def records_of(store: Store, run_id: str) -> list[RunRecord]:
    """The run's own record, if it has one, after those of its earlier attempts."""
    chain = store.history.chain(run_id)
    earlier = [each for each in chain if each.parent == run_id and each.state == "retried"]
    return sorted(earlier, key=lambda each: each.attempts) + [each for each in chain if each.id == run_id]


def record_of(store: Store, output: OutputRecord) -> RunRecord | None:
    """None for a job's attempt that is running or has succeeded, which has the job's own row."""
    if output.job_id is None:
        records = records_of(store, output.run_id)
        fitting = (each for each in records if each.state != "retried" or each.attempts == output.attempt)
        return next(fitting, None)
    found = store.history.find(job_id=output.job_id)
    return next((run for run in found if run.attempts == output.attempt and _is_of(store, run, output)), None)


def is_running(store: Store, output: OutputRecord) -> bool:
    """A killed process leaves its output open until another finds it dead."""
    if not output.is_open:
        return False
    orphans = store.members.orphans()
    return output.run_id not in orphans.runs and output.job_id not in orphans.jobs


def running_progress(store: Store) -> list[OutputRecord]:
    """The attempts under way that have told their progress, oldest first and without their text."""
    if not (found := store.history.progress()):
        return []
    orphans = store.members.orphans()
    return [each for each in found if each.run_id not in orphans.runs and each.job_id not in orphans.jobs]


def _is_of(store: Store, run: RunRecord, output: OutputRecord) -> bool:
    own = output_of(store, run)
    return own is not None and own.number == output.number


def _distance(output: OutputRecord, run: RunRecord) -> float:
    """0 if it began during the run. Their clocks may differ a little."""
    return max(
        0.0, run.started_at - output.started_at, output.started_at - (run.finished_at or run.started_at)
    )
