"""Why a queued job has not started, in words. `Job`, the command and the page all say it this way."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from runner.durations import in_words, within_calendar
from runner.jobs.filters import STATES
from runner.runtime import messages
from runner.stores.protocol import Store
from runner.stores.records import JobLimit, JobRecord, JobState, Wait


class Waiting(NamedTuple):
    kind: Literal["delay", "key", "pause", "no worker", "backfill", "limit", "message", "jobs"]
    words: str

    def __str__(self) -> str:
        return self.words


def why_waiting(store: Store, records: Iterable[JobRecord]) -> dict[int, Waiting]:
    """By id. A job that has started or ended, or that only waits for its turn, is left out."""
    records = list(records)
    suspended = {record.id: _awaited(store, record) for record in records if record.state == "waiting"}
    queued = [record for record in records if record.state == "queued"]
    if not queued:
        return suspended
    facts = store.jobs.why_waiting([record.id for record in queued])
    orders = store.notes.get(messages.CONTROL)
    workers = [
        _Worker(json.loads(member.profile), json.loads(member.heartbeat or "null") or {})
        for member in store.members.alive()
    ]
    found = {record.id: _why(record, facts.get(record.id), orders, workers) for record in queued}
    return suspended | {id: waiting for id, waiting in found.items() if waiting}


def _awaited(store: Store, job: JobRecord) -> Waiting:
    if job.awaits is not None:
        states = store.workflows.states(job.awaits)
        if job.awaits != job.joins:
            return Waiting("jobs", f"It waits for its children: {states_in_words(states)}.")
        fix = " It goes on when they are retried." if states.keys() & {"failed", "cancelled"} else ""
        return Waiting("jobs", f"It waits for other jobs to succeed: {states_in_words(states)}.{fix}")
    for step in store.workflows.steps(job.id):
        if step.kind == "wait_for" and step.finished_at is None:
            until = "" if step.until is None else f", until {_in_utc(step.until)}"
            return Waiting("message", f"It waits for the message {step.name!r}{until}.")
    return Waiting("message", "It waits for a message.")


def states_in_words(states: Mapping[JobState, int]) -> str:
    return ", ".join(f"{states[state]:,} {state}" for state in STATES if state in states)


def _in_utc(instant: float) -> str:
    return f"{datetime.fromtimestamp(within_calendar(instant), UTC):%Y-%m-%d %H:%M:%S} UTC"


class _Worker(NamedTuple):
    profile: messages.Profile
    heartbeat: dict[str, list[str]]

    def takes(self, job: JobRecord) -> bool:
        queues = self.profile["queues"]
        has_route = job.handler in self.profile["handlers"] and (queues is None or job.queue in queues)
        return has_route and not self.heartbeat.get("stopping")

    def holds_back(self, job: JobRecord) -> bool:
        return any(job.handler in self.heartbeat.get(cause, ()) for cause in ("paused", "given_up"))


def _why(job: JobRecord, fact: Wait | None, orders: dict[str, str], workers: list[_Worker]) -> Waiting | None:
    if fact and fact.reason == "delay":
        subject = f"Attempt {job.attempts + 1} is" if job.attempts else "It is"
        return Waiting("delay", f"{subject} not due until {_in_utc(fact.until or job.run_at)}.")
    if fact and fact.reason == "key":
        return Waiting("key", f"Job {fact.job_id} has its key {job.key!r}, and must finish first.")
    takers = [worker for worker in workers if worker.takes(job)]
    if messages.paused_by(orders, job.handler) or (takers and all(each.holds_back(job) for each in takers)):
        return Waiting("pause", f"{job.handler} is paused.")
    if not takers:
        return Waiting("no worker", f"No live worker has {job.handler} and works the queue {job.queue!r}.")
    if fact and fact.reason == "backfill":
        return Waiting("backfill", "It is part of a backfill, and waits for earlier slots to finish.")
    if fact:
        share = (
            f" for {fact.limit.per} = {fact.value[:100]}"
            if fact.limit and fact.limit.per and fact.value
            else ""
        )
        size = f" of {limit_in_words(fact.limit)}" if fact.limit else ""
        return Waiting("limit", f"{job.handler} is at its limit{size}{share}.")
    return None


def limit_in_words(limit: JobLimit) -> str:
    parts = [f"{limit.concurrency:,} at once"] if limit.concurrency else []
    parts += [f"{limit.rate[0]:,} in {in_words(limit.rate[1])}"] if limit.rate else []
    return " and ".join(parts)
