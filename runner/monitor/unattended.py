"""Work that is due, but that no live process is there to do. No heartbeat can tell of it."""

from __future__ import annotations

import json
import math
import shlex
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import pairwise

from runner.durations import in_words
from runner.monitor import members
from runner.monitor.members import Process
from runner.runtime import messages
from runner.runtime.messages import Listing, listings
from runner.stores.protocol import Store
from runner.stores.records import RunRecord
from runner.wording import some

#: A slot that is this far past, and has not fired, was missed.
_SLOT_SECONDS = 2.0
#: A job that has been due for this long should have found a worker.
_JOB_SECONDS = 60.0
#: A daemon publishes this many coming slots, unless the schedule ends sooner.
_FULL_FORECAST = 12


def unattended_sources(store: Store, live: Sequence[Process], now: float) -> Iterator[str]:
    """Schedules, loops, watches and triggers whose daemon has gone while other processes live on."""
    known = {name: each for name, each in listings(store).items() if not messages.was_removed(each)}
    daemons = [process for process in live if process.profile["kind"] == "daemon"]
    if not daemons:
        if sourced := sorted(name for name, listing in known.items() if listing.get("sourced")):
            yield f"No daemon is alive, only workers, so nothing fires {some(sourced, 5)}."
        return
    loaded = {name for daemon in daemons if not daemon.is_stopping for name in daemon.profile["handlers"]}
    absent = [
        name for name, each in known.items() if name not in loaded and "home" in each and each["sourced"]
    ]
    if not absent:
        return
    orders, upcoming = store.notes.get(messages.CONTROL), store.notes.get(messages.UPCOMING)
    fired = _newest_slots(store)
    last = {each.handler: each.last for each in store.history.summaries()}
    for name in sorted(absent):
        if messages.paused_by(orders, name):
            continue
        listing, run = known[name], last.get(name)
        slots = json.loads(upcoming.get(name, "[]")) if listing["zone"] else []
        after = max(fired.get(name, -math.inf), run.started_at if run else -math.inf)
        if missed := _missed(slots, after, now - _SLOT_SECONDS):
            yield f"{name} missed {missed}, as no live daemon has it. {_remedies(name, listing)}"
        elif (sources := _endless_sources(listing)) and not _ran_lately(run, now):
            yield f"{name} should run {sources[0]}, but no live daemon has it. {_remedies(name, listing)}"


def _newest_slots(store: Store) -> dict[str, float]:
    """By handler. Each of a handler's stacked schedules may have a key of its own, `name#N`."""
    slots = store.schedules.slots({})
    newest = dict(slots)
    for key, slot in slots.items():
        name, _, number = key.rpartition("#")
        if number.isdecimal():
            newest[name] = max(slot, newest.get(name, slot))
    return newest


def _missed(slots: Sequence[float], after: float, before: float) -> str | None:
    """The first slot between the two times, in words."""
    first = next((slot for slot in slots if slot > after), None)
    if first is not None:
        return f"its slot at {_in_utc(first)}" if first < before else None
    # A quick schedule outruns its published slots, which are renewed only with a heartbeat.
    if len(slots) >= _FULL_FORECAST and after + max(b - a for a, b in pairwise(slots)) < before:
        return f"every slot after {_in_utc(after)}"
    return None


def _endless_sources(listing: Listing) -> list[str]:
    """Those that need a daemon all the time, in the listing's words."""
    return [
        words
        for words in listing["when"]
        if words.startswith(("in a loop", "for each ")) and not words.startswith("in a loop of ")
    ]


def _ran_lately(run: RunRecord | None, now: float) -> bool:
    """The store does not keep when a daemon went, so its last run stands in, to allow for a restart."""
    return run is not None and now - (run.finished_at or run.started_at) <= members.STALLED_SECONDS


def _remedies(name: str, listing: Listing) -> str:
    return (
        f"Start a daemon on {listing.get('home')}, with the handler or without it, "
        f"or run `runner forget {shlex.quote(name)}`."
    )


def _in_utc(instant: float) -> str:
    return f"{datetime.fromtimestamp(instant, UTC):%Y-%m-%d %H:%M:%S} UTC"


def unattended_jobs(store: Store, live: Sequence[Process]) -> Iterator[str]:
    """Overdue jobs that no process can take. A backlog that workers are getting through is no problem."""
    orders = store.notes.get(messages.CONTROL)
    working = [(each, set(each.profile["handlers"])) for each in live if not each.is_stopping]
    for due in store.jobs.due():
        if due.due_for <= _JOB_SECONDS or messages.paused_by(orders, due.handler):
            continue
        takers = [each for each, handlers in working if due.handler in handlers and each.takes(due.queue)]
        stuck = [_stuck_in_replica(each, due.handler, live) for each in takers]
        if any(stuck) and _shares_limit(store, due.handler):  # a worker that runs none is blocked too
            stuck = [
                group for each, group in zip(takers, stuck, strict=True) if group or _runs(each, due.handler)
            ]
        if not all(stuck):
            continue
        if takers:
            long = some(sorted({name for group in stuck for each in group for name in _long_runs(each)}))
            cause = f"every worker that could take them is stuck in jobs of {long}. Restart those workers"
        else:
            cause = "no live process can take them. Start a worker that has the handler and works that queue"
        yield (
            f"Jobs of {due.handler} in the queue {due.queue!r} have been due for over "
            f"{in_words(_JOB_SECONDS)}, and {cause}, or cancel the jobs."
        )


def _stuck_in_replica(taker: Process, handler: str, live: Sequence[Process]) -> list[Process]:
    """Those that are stuck, of the process and its predecessors: after a reload they share their workers."""
    replica_id = taker.profile.get("replica_id")
    sharing = (
        each
        for each in live
        if each is taker or (replica_id and each.profile.get("replica_id") == replica_id)
    )
    return [each for each in sharing if handler in each.stuck_jobs]


def _shares_limit(store: Store, handler: str) -> bool:
    listing = listings(store).get(handler)
    return listing is not None and listing.get("shares_limit", False)


def _runs(process: Process, handler: str) -> bool:
    return process.heartbeat is None or any(run["handler"] == handler for run in process.heartbeat["running"])


def _long_runs(process: Process) -> list[str]:
    running = process.heartbeat["running"] if process.heartbeat else []
    return [run["handler"] for run in running if run["age"] >= _JOB_SECONDS]
