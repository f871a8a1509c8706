"""`runner history --slots`: one line for each slot, with the outcome and time of each of its steps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import tzinfo
from typing import Any, NamedTuple

from runner.cli import moments, records
from runner.durations import in_words
from runner.stores import Store
from runner.stores.records import RunRecord
from runner.wording import headline

HEADINGS = ["SLOT", "HANDLER", "OUTCOME", "TOOK", "STEPS"]
#: A slot's outcome is the first of these that any of its steps has.
_WORST_FIRST = ("running", "failed", "interrupted", "retried", "missed", "succeeded", "skipped")
#: How many of the newest records are searched for slots.
_MOST_RECORDS = 100_000


class SlotRuns(NamedTuple):
    at: float
    handler: str
    #: The latest record of each handler in the chain, in the order in which they first started.
    steps: list[RunRecord]

    @property
    def outcome(self) -> str:
        states = {step.state for step in self.steps}
        return next(state for state in _WORST_FIRST if state in states)

    @property
    def took(self) -> float | None:
        if self.outcome not in ("succeeded", "failed"):
            return None
        end = max(step.finished_at or step.started_at for step in self.steps)
        return end - min(step.started_at for step in self.steps)


def find(store: Store, names: Sequence[str] | None, since: float | None) -> list[SlotRuns]:
    """Newest first: the slots of those handlers, and those in whose chain they are a step."""
    chains = defaultdict[tuple[float, str], dict[str, RunRecord]](dict)
    for run in reversed(store.history.find(since=since, limit=_MOST_RECORDS)):
        if run.scheduled_at is not None:
            steps = chains[run.scheduled_at, run.origin]
            # An attempt that was retried may have the same start as the one that followed it.
            if run.state != "retried" or run.handler not in steps:
                steps[run.handler] = run
    return [
        SlotRuns(at, origin, list(steps.values()))
        for (at, origin), steps in sorted(chains.items(), reverse=True)
        if names is None or not {origin, *steps}.isdisjoint(names)
    ]


def rows(slots: Iterable[SlotRuns], zone: tzinfo | None, verbose: bool) -> Iterator[Sequence[str] | str]:
    for slot in slots:
        steps = ", ".join(_step(step, slot.handler) for step in slot.steps)
        took = "-" if slot.took is None else in_words(slot.took)
        yield [moments.shown(slot.at, zone), slot.handler, slot.outcome, took, steps]
        yield from (step.error if verbose else headline(step.error) for step in slot.steps if step.error)


def as_json(slot: SlotRuns, zone: tzinfo | None) -> dict[str, Any]:
    return {
        "slot": moments.iso(slot.at, zone),
        "handler": slot.handler,
        "state": slot.outcome,
        "duration": slot.took,
        "steps": [records.run_as_json(step, zone) for step in slot.steps],
    }


def _step(step: RunRecord, origin: str) -> str:
    name = step.handler.removeprefix(f"{origin.rpartition('.')[0]}.")
    return f"{name} {step.state} {records.took(step)}".removesuffix(" -")
