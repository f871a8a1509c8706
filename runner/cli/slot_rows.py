"""`runner history --slots`: one line for each slot, with the outcome and time of each of its steps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from datetime import tzinfo
from typing import Any

from runner.cli import moments, records
from runner.durations import in_words
from runner.monitor.chains import SlotOutcome, as_run
from runner.stores.records import RunRecord
from runner.wording import headline

HEADINGS = ["SLOT", "HANDLER", "OUTCOME", "TOOK", "STEPS"]


def rows(slots: Iterable[SlotOutcome], zone: tzinfo | None, verbose: bool) -> Iterator[Sequence[str] | str]:
    for slot in slots:
        steps, took = _steps(slot), _took(slot)
        words = ", ".join(_in_words(step) for step in steps)
        yield [
            moments.shown(slot.at, zone),
            slot.handler,
            slot.state,
            "-" if took is None else in_words(took),
            words,
        ]
        yield from (step.error if verbose else headline(step.error) for step in steps if step.error)


def as_json(slot: SlotOutcome, zone: tzinfo | None) -> dict[str, Any]:
    return {
        "slot": moments.iso(slot.at, zone),
        "handler": slot.handler,
        "state": slot.state,
        "duration": _took(slot),
        "steps": [records.run_as_json(step, zone) for step in _steps(slot)],
    }


def _steps(slot: SlotOutcome) -> list[RunRecord]:
    return [
        step if isinstance(step, RunRecord) else as_run(step)._replace(origin=slot.handler)
        for step in slot.steps.values()
    ]


def _took(slot: SlotOutcome) -> float | None:
    if slot.state not in ("succeeded", "failed"):
        return None
    steps = _steps(slot)
    # A step that has yet to start, such as a join behind a failed job, has only the time when it is due.
    ends = [step.finished_at for step in steps if step.finished_at is not None]
    return max(ends) - min(step.started_at for step in steps) if ends else None


def _in_words(step: RunRecord) -> str:
    name = step.handler.removeprefix(f"{step.origin.rpartition('.')[0]}.")
    return f"{name} {step.state} {records.took(step)}".removesuffix(" -")
