"""What an operator can learn from a store alone, with none of the runners loaded."""

from __future__ import annotations

import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from runner.durations import in_words
from runner.runtime import messages
from runner.runtime.messages import Heartbeat, Listing, Profile, Running
from runner.stores.protocol import Store
from runner.stores.records import JobCount, RunRecord, Summary

#: A timer that has overslept, or a process that has been silent, for this long has stalled.
STALLED_SECONDS = 15.0


class Process(NamedTuple):
    """A live daemon or worker."""

    id: int
    profile: Profile
    vitals: Heartbeat | None  # None until its first heartbeat
    silent_for: float

    @property
    def name(self) -> str:
        return f"{self.profile['kind']} {self.profile['pid']} on {self.profile['host']}"

    @property
    def reload_error(self) -> str | None:
        """Why it still runs older code. That is not ill health."""
        return self.vitals.get("reload_error") if self.vitals else None

    def takes(self, queue: str) -> bool:
        return self.profile["queues"] is None or queue in self.profile["queues"]


class HandlerView(NamedTuple):
    name: str
    listing: Listing | None  # None if only its history is left
    loaded: bool  # a live process has it
    paused: bool
    given_up: bool
    running: Running | None  # its oldest run under way
    last: RunRecord | None
    succeeded: int
    failed: int
    skipped: int
    upcoming: list[float]  # its next few slots, if a live daemon has it


class Overview(NamedTuple):
    at: float
    processes: list[Process]
    handlers: list[HandlerView]
    jobs: list[JobCount]
    stranded: list[JobCount]  # queued, and no live process could take them


def processes(store: Store) -> list[Process]:
    return [
        Process(
            peer.id, json.loads(peer.profile), json.loads(peer.heartbeat or "null") or None, peer.silent_for
        )
        for peer in store.members.alive()
    ]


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
        if vitals := process.vitals:
            paused.update(vitals["paused"])
            given_up.update(vitals["given_up"])
            for run in vitals["running"]:
                if run["run_id"] in ended and not run["overdue"]:  # since the heartbeat that named it
                    continue
                run["age"] += process.silent_for
                if run["age"] >= running.get(run["handler"], run)["age"]:
                    running[run["handler"]] = run
    handlers = []
    for name in sorted({*known, *summaries}):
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
            )
        )
    jobs = store.jobs.counts()
    stranded = [
        count
        for count in jobs
        if count.state == "queued"
        and not any(count.handler in loaded[each.id] and each.takes(count.queue) for each in live)
    ]
    return Overview(now, live, handlers, jobs, stranded)


def job_totals(counts: Iterable[JobCount], by: str) -> dict[str, Counter[str]]:
    """For each "queue" or each "handler", how many jobs are in each state."""
    totals = defaultdict[str, Counter[str]](Counter)
    for count in counts:
        totals[getattr(count, by)][count.state] += count.jobs
    return dict(totals)


def problems(store: Store) -> list[str]:
    """Why the daemons and workers on this store are not healthy; empty if they are."""
    live = processes(store)
    found = [] if live else [f"No daemon is alive on {store.location}."]
    if live and all(process.profile["kind"] != "daemon" for process in live):
        sourced = sorted(name for name, listing in listings(store).items() if listing.get("sourced"))
        if sourced:
            found.append(f"No daemon is alive, only workers, so nothing fires {', '.join(sourced[:5])}.")
    for process in live:
        if process.silent_for > STALLED_SECONDS:
            found.append(f"The {process.name} has been silent for {in_words(round(process.silent_for))}.")
        if (vitals := process.vitals) is None:
            continue
        if vitals["timer_late"] > STALLED_SECONDS:
            found.append(f"The timer of the {process.name} has stalled for {in_words(vitals['timer_late'])}.")
        for run in vitals["running"]:
            if run["overdue"]:
                age = in_words(round(run["age"] + process.silent_for, 1))
                found.append(f"{run['handler']} is past its timeout, and still running after {age}.")
        found += [f"{name} has given up after too many failures. Resume it." for name in vitals["given_up"]]
        found += [f"A source of {name} raised an error and has ended." for name in vitals["broken"]]
    return list(dict.fromkeys(found))
