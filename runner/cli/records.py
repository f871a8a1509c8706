"""Stored runs and jobs as `--json` shows them."""

from __future__ import annotations

from datetime import tzinfo
from typing import TYPE_CHECKING, Any

from runner.cli import moments
from runner.durations import in_words
from runner.stores.records import JobRecord, RunRecord

if TYPE_CHECKING:
    from runner.jobs.job import Job


def run_as_json(run: RunRecord, zone: tzinfo | None) -> dict[str, Any]:
    return _with_iso_times(run, zone) | {"duration": duration(run)}


def job_as_json(job: Job, zone: tzinfo | None) -> dict[str, Any]:
    from runner.jobs import codec

    stored = job.record.result
    result = None if stored is None else codec.load(stored)["result"]
    return _with_iso_times(job.record, zone) | {"arguments": job.arguments, "result": result}


def duration(run: RunRecord) -> float | None:
    """None unless it ran to its end. An interrupted run's `finished_at` is only when that was noticed."""
    has_ended = run.state in ("succeeded", "failed")
    return run.finished_at - run.started_at if has_ended and run.finished_at is not None else None


def took(run: RunRecord) -> str:
    return "-" if (length := duration(run)) is None else in_words(length)


def _with_iso_times(record: RunRecord | JobRecord, zone: tzinfo | None) -> dict[str, Any]:
    fields = record._asdict().items()
    return {name: moments.iso(value, zone) if name.endswith("_at") else value for name, value in fields}
