"""Each handler and queue of a store at one moment: what ran, what runs and what is next."""

from __future__ import annotations

import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from runner.monitor import chains
from runner.monitor.absences import Absence, Absences
from runner.monitor.members import Process, processes
from runner.monitor.outputs import running_progress
from runner.runtime import messages
from runner.runtime.messages import Listing, Running
from runner.runtime.messages import listings as listings
from runner.stores.outputs import OutputRecord
from runner.stores.protocol import Store
from runner.stores.records import JobCount, JobRecord, RunRecord, Summary
from runner.stores.stored_schedules import ScheduleCount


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
    later_step: chains.Record | None = None  # the gravest after its last run, unless all have succeeded
    source_error: str | None = None  # why one of its sources raised and ended
    progress: Sequence[OutputRecord] = ()  # of its attempts under way that report any, oldest first

    @property
    def failed_step(self) -> chains.Record | None:
        """Of the chain that its last run began."""
        is_first = self.last is not None and self.last.parent is None
        has_failed = self.later_step is not None and self.later_step.state in ("failed", "interrupted")
        return self.later_step if is_first and has_failed else None

    @property
    def trouble(self) -> chains.Record | None:
        """What went wrong last time, in its own run or later in its chain."""
        return self.failure or self.failed_step

    @property
    def is_expected(self) -> bool:
        """Whether a process has it or should: it was neither taken out of its folder nor forgotten."""
        return self.loaded or (self.listing is not None and not messages.was_removed(self.listing))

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
    schedules: list[ScheduleCount]  # stored ones


def overview(store: Store) -> Overview:
    now, live, known = time.time(), processes(store), listings(store)
    orders, upcoming = store.notes.get(messages.CONTROL), store.notes.get(messages.UPCOMING)
    summaries = {summary.handler: summary for summary in store.history.summaries()}
    ended = {summary.last.id for summary in summaries.values() if summary.last}
    loaded = {process.id: set(process.profile["handlers"]) for process in live}
    in_daemons = set().union(*(loaded[each.id] for each in live if each.profile["kind"] == "daemon"))
    anywhere = set().union(*loaded.values())
    paused, given_up, running = Counter[str](), set[str](), dict[str, Running]()
    broken = {name: error for process in live for name, error in process.source_errors.items()}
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
    lasts = _last_records(store, summaries, known)
    later = chains.later_outcomes(store, list(lasts.values()))
    progress = defaultdict[str, list[OutputRecord]](list)
    for attempt in running_progress(store):
        progress[attempt.handler].append(attempt)
    handlers = []
    for name in sorted({*known, *summaries, *(count.handler for count in jobs)}):
        summary = summaries.get(name) or Summary(name, None, 0, 0, 0)
        last = lasts.get(name)
        if isinstance(last, JobRecord):
            summary = summary._replace(last=chains.as_run(last))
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
                later.get(last.id) if last else None,
                broken.get(name),
                progress[name],
            )
        )
    return Overview(now, live, handlers, jobs, stranded(jobs, live), store.schedules.counts())


def stranded(jobs: Iterable[JobCount], live: Iterable[Process]) -> list[JobCount]:
    """Those that are queued, and that no live process could take."""
    loaded = [(process, set(process.profile["handlers"])) for process in live]
    return [
        count
        for count in jobs
        if count.state == "queued"
        and not any(count.handler in names and process.takes(count.queue) for process, names in loaded)
    ]


def _last_records(
    store: Store, summaries: Mapping[str, Summary], known: Mapping[str, Listing]
) -> dict[str, chains.Record]:
    """The slots of a `@queued` handler leave jobs in place of runs."""
    lasts: dict[str, chains.Record] = {name: each.last for name, each in summaries.items() if each.last}
    queued = [name for name, listing in known.items() if listing.get("queued")]
    for name, job in store.schedules.last_jobs(queued).items():
        run = lasts.get(name)
        if run is None or (job.scheduled_at or 0) >= (run.scheduled_at or run.started_at or 0):
            lasts[name] = job
    return lasts


def _standing_failure(store: Store, summary: Summary) -> RunRecord | None:
    last = summary.last
    if last is None or last.state in ("succeeded", "skipped"):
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


def attempts(store: Store, job: JobRecord) -> list[RunRecord]:
    """Each attempt, oldest first. One that is under way or has succeeded is known from the job alone."""
    found = store.history.find(job_id=job.id)[::-1]
    is_recorded = any((run.state, run.started_at) == (job.state, job.started_at) for run in found)
    if job.state in ("running", "succeeded") and not is_recorded:
        found.append(chains.as_run(job)._replace(error=None))
    return found


def leaders(handlers: Iterable[HandlerView]) -> dict[str, list[str]]:
    """For each handler that follows others in a chain, those others."""
    found: dict[str, list[str]] = {}
    for handler in handlers:
        for follower in handler.listing["then"] if handler.listing else ():
            found.setdefault(follower, []).append(handler.name)
    return found


def job_totals(counts: Iterable[JobCount], by: str) -> dict[str, Counter[str]]:
    """For each "queue" or each "handler", how many jobs are in each state."""
    totals = defaultdict[str, Counter[str]](Counter)
    for count in counts:
        totals[getattr(count, by)][count.state] += count.jobs
    return dict(totals)
