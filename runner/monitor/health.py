"""Whether due work is being done. `runner health`, `runner status` and the page all ask here."""

from __future__ import annotations

import time
from collections.abc import Iterator

from runner.durations import in_words
from runner.monitor import members
from runner.monitor.members import Process
from runner.monitor.unattended import unattended_jobs, unattended_sources
from runner.stores.protocol import Store


def problems(store: Store) -> list[str]:
    """Why the daemons and workers on this store are not healthy; empty if they are."""
    now, live = time.time(), members.processes(store)
    if not live:
        return [f"No daemon is alive on {store.location}."]
    found = [
        *(problem for process in live for problem in _problems_of(process)),
        *unattended_sources(store, live, now),
        *unattended_jobs(store, live),
    ]
    return list(dict.fromkeys(found))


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
