"""What a daemon takes on from those that it replaces, as in a reload."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

from runner.daemon.daemon import Daemon


def join_lineage(daemon: Daemon) -> None:
    """Before anything runs: share each unchanged `@limit`, and keep what is paused so."""
    previous = daemon.predecessor
    if previous is None:
        return
    daemon.lineage = previous.lineage
    daemon.lineage.append(daemon)
    known = previous.engine.registry.by_name
    for handler in daemon.handlers:
        limit, old = handler.marks.limit, known.get(handler.name)
        if limit and old and old.marks.limit == limit:
            daemon.engine.states[handler].gate = previous.engine.states[old].gate
    previous.holds.on_change = partial(_pass_on_hold, previous)  # first, so that no change falls between
    daemon.holds.carry_on_from(previous.holds)


def take_over(daemon: Daemon) -> None:
    """Retire the predecessors, and go on from where they are."""
    for previous in daemon.predecessors():
        previous.on_retire()
    with daemon.lock:
        if previous_started := next((each for each in daemon.predecessors() if each.started.is_open), None):
            _carry_on_from(daemon, previous_started)
        known = daemon.engine.registry.by_name
        for elder in daemon.elders():
            for handler, old in list(elder.turnstiles.items()):
                if handler.name in known and (old.busy or not old.is_quiet):
                    daemon.turnstiles[known[handler.name]].wait_for(old, is_elder=True)


def _carry_on_from(daemon: Daemon, previous: Daemon) -> None:
    turnstiles = {handler.name: turnstile for handler, turnstile in list(previous.turnstiles.items())}
    for handler, turnstile in list(daemon.turnstiles.items()):
        if handler.name in turnstiles:
            turnstile.carry_on_from(turnstiles[handler.name])
    sources = {(type(each), each.identity): each for each in previous.sources if each.identity}
    for source in daemon.sources:
        if source.identity and (old := sources.get((type(source), source.identity))):
            source.carry_on_from(old)


def _pass_on_hold(previous: Daemon, names: Collection[str] | None, paused: bool) -> None:
    """A run of the old code may yet resume what it paused."""
    for heir in previous.heirs()[:1]:
        heir.holds.change(names, paused)
        heir.timer.call_soon(heir.refresh)
