"""The table that `runner jobs list` prints."""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import tzinfo

from runner.cli import moments, records, text
from runner.durations import in_words
from runner.jobs import codec
from runner.jobs.job import Job
from runner.monitor import Absences
from runner.stores.records import took
from runner.wording import headline

_HEADINGS = ["ID", "HANDLER", "STATE", "ATTEMPTS", "QUEUE", "WHEN", "TOOK", "KEY", "LABEL", "ARGUMENTS"]
_WIDEST_VALUE, _WIDEST_CELL = 30, 60


def write(jobs: Sequence[Job], absences: Absences, zone: tzinfo | None) -> None:
    rows: list[Sequence[str] | str] = []
    for job in jobs:
        record = job.record
        when = record.run_at if job.state == "queued" else record.finished_at or record.started_at
        rows.append(
            [
                str(job.id),
                job.handler,
                records.state(record, absences.of(record)),
                f"{job.attempts}/{job.max_attempts}",
                job.queue,
                moments.shown(when, zone),
                "-" if (length := took(record)) is None else in_words(length),
                _cut(job.key or "-", _WIDEST_CELL),
                _cut(job.label or "-", _WIDEST_CELL),
                _in_brief(record.arguments),
            ]
        )
        rows += [headline(job.error)] if job.error else []
    text.write_table(_HEADINGS, rows)


def _in_brief(arguments: str) -> str:
    values = codec.shown(arguments)
    if isinstance(values, str):
        return _cut(values, _WIDEST_CELL)
    pairs = (
        f"{name}={_cut(json.dumps(value, ensure_ascii=False), _WIDEST_VALUE)}"
        for name, value in values.items()
    )
    return _cut(" ".join(pairs), _WIDEST_CELL)


def _cut(words: str, width: int) -> str:
    return words if len(words) <= width else f"{words[: width - 3]}..."
