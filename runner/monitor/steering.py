"""Orders for the daemons and workers on a store. Each answers with the live processes that it reaches."""

from __future__ import annotations

import time
from collections.abc import Collection
from datetime import UTC

from runner.declaring import options
from runner.declaring.options import MOST_WORKERS
from runner.errors import UsageError, unknown
from runner.jobs import published
from runner.monitor import members
from runner.monitor.members import Process
from runner.runtime import messages
from runner.runtime.messages import listings
from runner.stores.protocol import Store

_ANSWER_SECONDS = 5.0


def select(store: Store, which: str) -> list[str]:
    """The handler of that name, or else those with that tag, among all that the store has known."""
    known = listings(store)
    names = [which] if which in known else [name for name, each in known.items() if which in each["tags"]]
    if not names:
        if which in _with_records(store):
            return [which]
        if not known:
            raise UsageError(f"No daemon has ever run on {store.location}, so {which!r} is unknown there.")
        raise unknown(
            "tag or handler", which, {*known, *(tag for each in known.values() for tag in each["tags"])}
        )
    return sorted(names)


def poke(store: Store, which: str | None = None) -> tuple[list[str], list[Process]]:
    """Have one daemon fire these handlers now; with None, every scheduled one. Not kept for later."""
    known = listings(store)
    names = [name for name, each in known.items() if each["zone"]] if which is None else select(store, which)
    for name in names:
        if name in known and (needs := known[name]["needs"]):
            raise UsageError(
                f"{name} cannot be poked: it needs the argument {needs[0]!r}. Give it with --arg."
            )
    daemons = [process for process in _reached(store, names) if process.profile["kind"] == "daemon"]
    names = sorted(set(names) & {name for daemon in daemons for name in daemon.profile["handlers"]})
    if names:
        orders = store.notes.get(messages.CONTROL)
        # Later than the last order, whatever this machine's clock says, or it would count as done.
        keys = [messages.POKE + name for name in names]
        now = max(time.time(), *(float(orders.get(key, 0)) + 0.001 for key in keys))
        store.notes.set(messages.CONTROL, dict.fromkeys(keys, repr(now)))
    return names, daemons


def backfill(
    store: Store, name: str, start: str, end: str, again: bool = False, dry_run: bool = False
) -> int:
    """Store jobs for the past slots of a handler or a stored schedule, with no code; count them."""
    from runner.jobs.job import Jobs
    from runner.sources.backfill import past_slots

    slots = past_slots(Jobs(store), name, UTC, time.time())
    wanted = slots.backfill(start, end, None, again)
    return len(store.schedules.still_to_run(wanted) if dry_run else slots.add(wanted))


def pause(store: Store, which: str | Collection[str] | None = None) -> tuple[list[str] | None, list[Process]]:
    """Pause a tag, a handler, a collection of handlers, or with None all. It outlasts a restart."""
    return _set_paused(store, which, True)


def resume(
    store: Store, which: str | Collection[str] | None = None
) -> tuple[list[str] | None, list[Process]]:
    return _set_paused(store, which, False)


def scale(store: Store, workers: int) -> list[Process]:
    """Set the threads for items and jobs in each process that is running now."""
    count = options.whole_number(workers, "scale", 1, MOST_WORKERS)
    store.notes.set(messages.CONTROL, {messages.SCALE: f"{count} {time.time()!r}"})
    return _reached(store, None)


def forget(store: Store, names: Collection[str]) -> list[str]:
    """Stop expecting these handlers: drop their listings, coming slots and pauses.

    Their history and their jobs stay. If one name is refused, nothing is dropped.
    """
    known = {*listings(store), *messages.pauses_in(store.notes.get(messages.CONTROL))} - {messages.EVERYTHING}
    for name in names:
        if holders := _reached(store, [name]):
            raise UsageError(
                f"{name} cannot be forgotten: the {holders[0].name} has it. Stop that, or reload it "
                "without the handler."
            )
        if name not in known and name not in _with_records(store):
            raise unknown("handler", name, known)
    # The listing goes first, or `health` could find a handler that is expected and no longer paused.
    store.notes.set(messages.HANDLERS, dict.fromkeys(names))
    store.notes.set(messages.UPCOMING, dict.fromkeys(names))
    store.notes.set(published.TOPIC, dict.fromkeys(names))
    store.notes.set(messages.CONTROL, dict.fromkeys(messages.PAUSE + name for name in names))
    return sorted(set(names))


def answering(store: Store, processes: list[Process], since: float) -> list[Process]:
    """Those that have sent a heartbeat since the monotonic time `since`, as each does on hearing an order.

    On PostgreSQL a process that has died is still listed for a while.
    """
    ids = {process.id for process in processes}
    while True:
        waited = time.monotonic() - since
        heard = [each for each in members.processes(store) if each.id in ids and each.silent_for <= waited]
        if len(heard) == len(ids) or waited > _ANSWER_SECONDS:
            return heard
        time.sleep(0.02)


def _with_records(store: Store) -> set[str]:
    """Handlers with history or jobs. Those that were forgotten, or never loaded, have no listing."""
    return {each.handler for each in store.history.summaries()} | {
        each.handler for each in store.jobs.counts(most=1)
    }


def _named(store: Store, names: Collection[str]) -> list[str]:
    known = set(listings(store))
    if not known.issuperset(names) and (strangers := set(names) - known - _with_records(store)):
        raise unknown("handler", min(strangers), known)
    return sorted(set(names))


def _set_paused(
    store: Store, which: str | Collection[str] | None, paused: bool
) -> tuple[list[str] | None, list[Process]]:
    names = (
        select(store, which) if isinstance(which, str) else None if which is None else _named(store, which)
    )
    changes: dict[str, str | None] = {}
    if names is None:  # an order for all replaces those for single handlers
        changes = {
            messages.PAUSE + name: None for name in messages.pauses_in(store.notes.get(messages.CONTROL))
        }
    for name in [messages.EVERYTHING] if names is None else names:
        changes[messages.PAUSE + name] = messages.pause_order(paused)
    store.notes.set(messages.CONTROL, changes)
    return names, _reached(store, names)


def _reached(store: Store, names: list[str] | None) -> list[Process]:
    live = members.processes(store)
    return (
        live
        if names is None
        else [each for each in live if not set(names).isdisjoint(each.profile["handlers"])]
    )
