"""Whether due work is being done. `runner health`, `runner status` and the page all ask here."""

from __future__ import annotations

from runner.durations import in_words
from runner.monitor import members
from runner.monitor.members import processes
from runner.monitor.view import listings
from runner.stores.protocol import Store


def problems(store: Store) -> list[str]:
    """Why the daemons and workers on this store are not healthy; empty if they are."""
    live = processes(store)
    found = [] if live else [f"No daemon is alive on {store.location}."]
    if live and all(process.profile["kind"] != "daemon" for process in live):
        sourced = sorted(name for name, listing in listings(store).items() if listing.get("sourced"))
        if sourced:
            found.append(f"No daemon is alive, only workers, so nothing fires {', '.join(sourced[:5])}.")
    for process in live:
        if process.is_silent:
            found.append(f"The {process.name} has been silent for {in_words(round(process.silent_for))}.")
        if (heartbeat := process.heartbeat) is None:
            continue
        if heartbeat["timer_late"] > members.STALLED_SECONDS:
            found.append(
                f"The timer of the {process.name} has stalled for {in_words(heartbeat['timer_late'])}."
            )
        for run in heartbeat["running"]:
            if run["overdue"]:
                age = in_words(round(run["age"] + process.silent_for, 1))
                found.append(f"{run['handler']} is past its timeout, and still running after {age}.")
        found += [
            f"{name} has given up after too many failures. Resume it." for name in heartbeat["given_up"]
        ]
        found += [f"A source of {name} raised an error and has ended." for name in heartbeat["broken"]]
    return list(dict.fromkeys(found))
