"""Each handler and queue of a store at one moment: what ran, what runs and what is next."""

from __future__ import annotations

import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from runner.monitor.absences import Absence, Absences
from runner.monitor.members import Process, processes
from runner.runtime import messages
from runner.runtime.messages import Listing, Running
from runner.stores.protocol import Store
from runner.stores.records import JobCount, JobRecord, RunRecord, Summary


class HandlerView(NamedTuple):
    name: str
    listing: Listing | None  # None if only its history or jobs are left
    loaded: bool  # a live process has it
    paused: bool
    given_up: bool
    running: Running | None  # its oldest run under way
    last: RunRecord | None
    succeeded: int
    failed: int
    skipped: int
    upcoming: list[float]  # its next few slots, if a live daemon has it
    absence: Absence | None  # of the process of one of its running runs or jobs
    failure: RunRecord | None  # its last run, if that went wrong and none has succeeded since

    @property
    def has_runs(self) -> bool:
        """Whether its counts say anything. They leave out its jobs."""
        return bool(self.succeeded or self.failed or self.skipped)


class Overview(NamedTuple):
    at: float
    processes: list[Process]
    handlers: list[HandlerView]
    jobs: list[JobCount]
    stranded: list[JobCount]  # queued, and no live process could take them


def listings(store: Store) -> dict[str, Listing]:
    """Every handler that a daemon or worker on this store has had."""
    return {name: json.loads(text) for name, text in store.notes.get(messages.HANDLERS).items()}


def overview(store: Store) -> Overview:
    now, live, known = time.time(), processes(store), listings(store)
    orders, upcoming = store.notes.get(messages.CONTROL), store.notes.get(messages.UPCOMING)
    summaries = {summary.handler: summary for summary in store.history.summaries()}
    ended = {summary.last.id for summary in summaries.values() if summary.last}
    loaded = {process.id: set(process.profile["handlers"]) for process in live}
    in_daemons = set().union(*(loaded[each.id] for each in live if each.profile["kind"] == "daemon"))
    anywhere = set().union(*loaded.values())
    paused, given_up, running = Counter[str](), set[str](), dict[str, Running]()
    for process in live:
        if heartbeat := process.heartbeat:
            paused.update(heartbeat["paused"])
            given_up.update(heartbeat["given_up"])
            for run in heartbeat["running"]:
                if run["run_id"] in ended and not run["overdue"]:  # since the heartbeat that named it
                    continue
                run["age"] += process.silent_for
                if run["age"] >= running.get(run["handler"], run)["age"]:
                    running[run["handler"]] = run
    jobs, absences = store.jobs.counts(), Absences(store, live).by_handler()
    handlers = []
    for name in sorted({*known, *summaries, *(count.handler for count in jobs)}):
        summary = summaries.get(name) or Summary(name, None, 0, 0, 0)
        is_scheduled = name in in_daemons and name in known and known[name]["zone"] is not None
        slots = json.loads(upcoming.get(name, "[]")) if is_scheduled else []
        handlers.append(
            HandlerView(
                name,
                known.get(name),
                name in anywhere,
                messages.paused_by(orders, name) or name in paused,
                name in given_up,
                running.get(name),
                summary.last,
                summary.succeeded,
                summary.failed,
                summary.skipped,
                [slot for slot in slots if slot > now],
                absences.get(name),
                _standing_failure(store, summary),
            )
        )
    stranded = [
        count
        for count in jobs
        if count.state == "queued"
        and not any(count.handler in loaded[each.id] and each.takes(count.queue) for each in live)
    ]
    return Overview(now, live, handlers, jobs, stranded)


def _standing_failure(store: Store, summary: Summary) -> RunRecord | None:
    last = summary.last
    if last is None or last.state == "succeeded":
        return None
    for success in store.history.find(last.handler, "succeeded", limit=1) if summary.succeeded else ():
        # A record of several runs starts with the first of them, so the others may be later than `last`.
        latest = (success.count > 1 and success.finished_at) or success.started_at
        if latest >= last.started_at:
            return None
    return last


def earlier_attempts(store: Store, job: JobRecord) -> list[RunRecord]:
    """Its newest attempts that went wrong, oldest first, without the one whose error the job shows."""
    attempts = [run for run in store.history.find(job_id=job.id) if run.error]
    if attempts and attempts[0].error == job.error:
        del attempts[0]
    return attempts[::-1]


def job_totals(counts: Iterable[JobCount], by: str) -> dict[str, Counter[str]]:
    """For each "queue" or each "handler", how many jobs are in each state."""
    totals = defaultdict[str, Counter[str]](Counter)
    for count in counts:
        totals[getattr(count, by)][count.state] += count.jobs
    return dict(totals)
