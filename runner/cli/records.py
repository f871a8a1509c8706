"""Stored runs and jobs as `--json` shows them."""

from __future__ import annotations

from datetime import tzinfo
from typing import TYPE_CHECKING, Any

from runner.cli import moments
from runner.durations import in_words
from runner.stores import records
from runner.stores.records import JobRecord, RunRecord

if TYPE_CHECKING:
    from runner.jobs.job import Job
    from runner.monitor import Absence


def run_as_json(run: RunRecord, zone: tzinfo | None) -> dict[str, Any]:
    return _with_iso_times(run, zone) | {"duration": records.took(run)}


def job_as_json(job: Job, zone: tzinfo | None) -> dict[str, Any]:
    from runner.jobs import codec

    result, refusal = codec.shown_result(job.record.result)
    values = {"arguments": codec.shown(job.record.arguments), "result": result, "result_error": refusal}
    return _with_iso_times(job.record, zone) | values


def absence_as_json(absence: Absence | None) -> dict[str, bool]:
    return {"process_gone": absence == "gone", "process_silent": absence == "not answering"}


def state(record: RunRecord | JobRecord, absence: Absence | None) -> str:
    return f"{record.state} (process {absence})" if absence else record.state


def took(run: RunRecord) -> str:
    return "-" if (length := records.took(run)) is None else in_words(length)


def _with_iso_times(record: RunRecord | JobRecord, zone: tzinfo | None) -> dict[str, Any]:
    fields = record._asdict().items()
    return {name: moments.iso(value, zone) if _is_time(name) else value for name, value in fields}


def _is_time(field: str) -> bool:
    return field.endswith("_at") or field == "since"
