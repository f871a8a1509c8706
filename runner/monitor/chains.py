"""Chains as a whole: each step's depth, how the chain ended, and a schedule's slots by steps.

A sourced chain is made of runs, and a durable one of jobs. Each step names the one before it, and each
gathered child the job that gathers it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, cast

from runner.errors import UsageError
from runner.jobs.reruns import job_to_retry
from runner.runtime.messages import Listing
from runner.stores.protocol import Store
from runner.stores.records import JobRecord, RunRecord, RunState

Record = RunRecord | JobRecord

#: From least to most grave. A chain or a slot takes the gravest state of its steps.
GRAVITY = (
    *("succeeded", "cancelled", "skipped", "queued", "waiting", "running"),
    *("retried", "missed", "interrupted", "failed"),
)
_MOST_CHILDREN = 5000
#: How many of the newest records are searched for slots, and for how many the later steps are read at once.
_MOST_RECORDS, _SLOTS_AT_ONCE = 100_000, 50


class Step(NamedTuple):
    handler: str
    depth: int
    record: Record | None  # None if it has not started
    may_start: bool = False  # the step before it has not ended


class SlotOutcome(NamedTuple):
    at: float
    handler: str
    #: Each handler's gravest record, the first step first.
    steps: dict[str, Record]

    @property
    def state(self) -> str:
        return gravest(self.steps.values()).state


class Grid(NamedTuple):
    steps: list[str]  # handlers, each after the one that it follows
    slots: list[tuple[float, dict[str, Record]]]  # oldest first, with each handler's gravest record


def gravest(records: Iterable[Record]) -> Record:
    return max(records, key=lambda record: GRAVITY.index(record.state))


def as_run(job: JobRecord) -> RunRecord:
    """Its latest attempt, which has no record in the history and so no id."""
    state = cast(RunState, "skipped" if job.state == "cancelled" else job.state)
    run = RunRecord(
        "", job.handler, job.handler, "job", state, job.started_at or job.run_at, job.scheduled_at
    )
    return run._replace(finished_at=job.finished_at, attempts=job.attempts, error=job.error, job_id=job.id)


def chain_of(store: Store, record: Record, known: Mapping[str, Listing]) -> list[Step]:
    """Every step of its chain, other branches too, each below the one that it follows."""
    first = _first_step(store, record)
    after = _by_parent(_later_steps(store, [first]))

    def below(step: Record, depth: int) -> Iterator[Step]:
        yield Step(step.handler, depth, step)
        for each in after[step.id]:
            yield from below(each, depth + 1)
        has_gone_on = any(_follows(each, step) for each in after[step.id])
        if not has_gone_on and (step.state != "succeeded" or _was_asked_to_stop(step)):
            for name, level in _followers(step.handler, known):
                yield Step(name, depth + level, None, step.finished_at is None)

    return list(below(first, 0))


def later_outcomes(store: Store, records: Sequence[Record]) -> dict[str | int, Record]:
    """By id, for each step that succeeded though its chain has not: the gravest of the steps after it."""
    succeeded = [record for record in records if record.state == "succeeded"]
    after = _by_parent(_later_steps(store, succeeded))
    found = {record.id: gravest(_subtree(record, after)) for record in succeeded}
    return {key: step for key, step in found.items() if step.state != "succeeded"}


def retry_of(store: Store, record: Record) -> JobRecord | None:
    """The job that has run a failed step of a sourced chain again."""
    if isinstance(record, RunRecord) and record.job_id is None and record.state in ("failed", "interrupted"):
        with suppress(UsageError):
            if isinstance(job := job_to_retry(store, record.id), JobRecord):
                return job
    return None


def lengths(store: Store, firsts: Sequence[JobRecord]) -> list[float]:
    """For each of these jobs, the seconds from its enqueuing to the end of its chain."""
    after = _by_parent(_later_steps(store, firsts))
    return [max(step.finished_at or 0 for step in _subtree(job, after)) - job.enqueued_at for job in firsts]


def grid(store: Store, handler: str, known: Mapping[str, Listing], most: int) -> Grid:
    """How each step fared in the handler's newest slots."""
    runs = store.history.find(handler, limit=4 * most)
    outcomes = _slot_outcomes(store, [*runs, *store.schedules.slot_jobs(handler, 4 * most)])
    newest = [(each.at, each.steps) for each in islice(outcomes, most)][::-1]
    declared = [handler, *(name for name, _ in _followers(handler, known))]
    return Grid(list(dict.fromkeys([*declared, *(name for _, cells in newest for name in cells)])), newest)


def slots(store: Store, names: Collection[str] | None, since: float | None) -> Iterator[SlotOutcome]:
    """Newest first: the slots of those handlers, and those in whose chain they are a step. None means all."""
    records: list[Record] = [*store.history.find(since=since, limit=_MOST_RECORDS)]
    for handler in {count.handler for count in store.jobs.counts(most=1)}:
        jobs = store.schedules.slot_jobs(handler, _MOST_RECORDS)
        records += [job for job in jobs if since is None or job.enqueued_at >= since]
    return (each for each in _slot_outcomes(store, records) if names is None or each.steps.keys() & names)


def _slot_outcomes(store: Store, records: Iterable[Record]) -> Iterator[SlotOutcome]:
    """Newest first, for those records that began a slot's chain. Of a slot that ran again, the last time."""
    firsts = {
        (each.scheduled_at or 0.0, each.handler): each
        for each in sorted(filter(_begins_slot, records), key=_created_at)
    }
    keys = sorted(firsts, reverse=True)
    for start in range(0, len(keys), _SLOTS_AT_ONCE):
        batch = keys[start : start + _SLOTS_AT_ONCE]
        after = _by_parent(_later_steps(store, [firsts[key] for key in batch]))
        for key in batch:
            by_handler = defaultdict[str, list[Record]](list)
            for step in _subtree(firsts[key], after):
                job = retry_of(store, step)
                for each in _subtree(job, _by_parent(_later_steps(store, [job]))) if job else [step]:
                    by_handler[each.handler].append(each)
            yield SlotOutcome(*key, {name: gravest(steps) for name, steps in by_handler.items()})


def _begins_slot(record: Record) -> bool:
    if record.scheduled_at is None or record.parent is not None:
        return False
    if isinstance(record, RunRecord):
        return record.job_id is None
    # A stored schedule's job has its name for a label, and the job of `runner retry` has a key.
    return record.label is None and record.key is None


def _created_at(record: Record) -> float:
    return record.enqueued_at if isinstance(record, JobRecord) else record.started_at


def _follows(step: Record, parent: Record) -> bool:
    """A child that a job gathers is part of that job, which may well succeed though the child has failed."""
    return isinstance(step, RunRecord) or step.enqueued_at >= (parent.finished_at or float("inf"))


def _was_asked_to_stop(step: Record) -> bool:
    return isinstance(step, JobRecord) and step.cancelling


def _first_step(store: Store, record: Record) -> Record:
    """Or the earliest that has not been pruned."""
    if isinstance(record, RunRecord):
        chain = {step.id: step for step in store.history.chain(record.id)}
        return next((step for step in chain.values() if step.parent not in chain), record)
    while record.parent is not None and (parent := store.jobs.get(record.parent)):
        record = parent
    return record


def _later_steps(store: Store, records: Sequence[Record]) -> list[Record]:
    run_ids = [record.id for record in records if isinstance(record, RunRecord)]
    # An attempt that was followed by another is filed under its run, but is no step.
    found: list[Record] = [run for run in store.history.steps_after(run_ids) if run.state != "retried"]
    parents = [record.id for record in records if isinstance(record, JobRecord)]
    while parents:
        children = store.jobs.find(parents=parents, limit=_MOST_CHILDREN)
        found += children
        parents = [job.id for job in children] if len(found) < _MOST_CHILDREN else []
    return found


def _by_parent(steps: Iterable[Record]) -> defaultdict[str | int | None, list[Record]]:
    after = defaultdict[str | int | None, list[Record]](list)
    for step in sorted(steps, key=lambda step: (step.started_at or float("inf"), step.handler)):
        after[step.parent].append(step)
    return after


def _subtree(first: Record, after: Mapping[str | int | None, Sequence[Record]]) -> list[Record]:
    steps = [first]
    for step in steps:  # grows as it goes
        steps += [each for each in after.get(step.id, ()) if _follows(each, step)]
    return steps


def _followers(handler: str, known: Mapping[str, Listing]) -> list[tuple[str, int]]:
    """All that are declared to come after it, each once, with how many steps after."""
    found, pending = dict[str, int](), [(handler, 0)]
    while pending:
        name, level = pending.pop()
        if name not in found:
            found[name] = level
            pending += [(each, level + 1) for each in reversed(known[name]["then"] if name in known else [])]
    return list(found.items())[1:]
