"""Whether due work is being done. `runner health`, `runner status` and the page all ask here."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from runner.durations import in_words
from runner.monitor import chains, members
from runner.monitor.members import Process
from runner.monitor.unattended import unattended_jobs, unattended_sources
from runner.runtime import messages
from runner.runtime.messages import Listing, listings
from runner.stores.protocol import Store
from runner.wording import counted

#: A stored schedule that has been due for this long is not being fired.
_SCHEDULE_SECONDS = 60.0
#: A chain that has lasted that long, and this many times its usual time, is taken to hang.
_TIMES_USUAL = 10
#: Stands for the usual time of a chain that has yet to succeed.
_UNKNOWN_SECONDS = 360.0


def problems(store: Store) -> list[str]:
    """Why the daemons and workers on this store are not healthy; empty if they are."""
    now, live = time.time(), members.processes(store)
    if not live:
        return [f"No daemon is alive on {store.location}."]
    known = listings(store)
    found = [
        *(problem for process in live for problem in _problems_of(process)),
        *unattended_sources(store, live, now),
        *unattended_jobs(store, live),
        *_stored_schedules(store, known, live, now),
        *_slots_lost_to_a_job(store, known, now),
    ]
    return list(dict.fromkeys(found))


def _stored_schedules(
    store: Store, known: Mapping[str, Listing], live: Sequence[Process], now: float
) -> Iterator[str]:
    if (due_at := store.schedules.next_due()) is None:
        return
    if now - due_at > _SCHEDULE_SECONDS:
        yield f"No daemon has fired a stored schedule that was due over {in_words(_SCHEDULE_SECONDS)} ago."
    loaded = {name for process in live for name in process.profile["handlers"]}
    for count in store.schedules.counts():
        listing = known.get(count.handler)
        has_gone = count.handler not in loaded and (listing is None or messages.was_removed(listing))
        if has_gone and (active := count.schedules - count.paused):
            yield (
                f"{count.handler} has gone, but has {counted(active, 'stored schedule')}. "
                "Bring it back, or pause or delete those."
            )


def _slots_lost_to_a_job(store: Store, known: Mapping[str, Listing], now: float) -> Iterator[str]:
    """The job of a `@queued` handler may hang on any machine, so only the store can tell."""
    queued = [name for name, listing in known.items() if listing.get("queued")]
    busy = store.schedules.busy(queued) if queued else set()
    orders = store.notes.get(messages.CONTROL) if busy else {}
    for name in sorted(name for name in busy if not messages.paused_by(orders, name)):
        jobs = store.schedules.slot_jobs(name, 10)
        for job in jobs[:1]:
            earlier = chains.lengths(store, [each for each in jobs[1:] if each.state == "succeeded"])
            usual = median(earlier) if earlier else _UNKNOWN_SECONDS
            lost = store.history.find(name, "skipped", since=job.enqueued_at, limit=1)
            if lost and now - job.enqueued_at > max(_SCHEDULE_SECONDS, _TIMES_USUAL * usual):
                age = in_words(round(now - job.enqueued_at))
                yield f"{name} is losing slots, because job {job.id} or its chain has not ended after {age}."


def _problems_of(process: Process) -> Iterator[str]:
    if process.is_silent:
        yield f"The {process.name} has been silent for {in_words(round(process.silent_for))}."
    if (heartbeat := process.heartbeat) is None:
        return
    if heartbeat["timer_late"] > members.STALLED_SECONDS:
        yield f"The timer of the {process.name} has stalled for {in_words(heartbeat['timer_late'])}."
    for run in heartbeat["running"]:
        if run["overdue"]:
            age = in_words(round(run["age"] + process.silent_for, 1))
            yield f"{run['handler']} is past its timeout, and still running after {age}."
    for name in heartbeat["given_up"]:
        yield f"{name} has given up after too many failures. Resume it."
    for name in heartbeat["broken"]:
        yield f"A source of {name} raised an error and has ended."
    yield from heartbeat.get("problems", ())
