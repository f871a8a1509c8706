"""The runs that a crash, or the end of a grace time, cut off."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runner.daemon.overlap import Occasion
from runner.errors import InterruptedRun

if TYPE_CHECKING:
    from runner.daemon.daemon import Daemon
    from runner.stores.protocol import HistoryStore
    from runner.stores.records import RunRecord

#: The arguments of other runs were never stored.
_REPEATABLE = ("schedule", "poke", "recovery")
_SEQUELS = {
    "watch": "Its file is delivered again, if it is still there.",
    "repeat": "Its loop starts afresh.",
    "populate": "Its loop starts afresh.",
    "trigger": "It runs again only if its trigger gives that value again.",
    "first_run": "It runs again at each start.",
}


def recover(daemon: Daemon, history: HistoryStore) -> bool:
    """Report them, and run again those with `@retry`. Say whether any may be left, waiting for a resume."""
    held = {each.name for each in daemon.handlers if each.marks.retry and daemon.holds.holds(each.name)}
    names = [each.name for each in daemon.handlers if each.name not in held]
    for run in history.take_unreported(daemon.peer, names):
        history.mark_reported([run.id])
        if run.state == "interrupted":
            _recover(daemon, run)
    return bool(held)


def _recover(daemon: Daemon, run: RunRecord) -> None:
    handler = daemon.engine.registry.by_name[run.handler]
    retry = handler.marks.retry
    again = (
        run.source in _REPEATABLE and not daemon.lacking(handler) and retry and run.attempts <= retry.times
    )
    sequel = "It runs again now." if again else _SEQUELS.get(_source_of(daemon, run), "It is not run again.")
    message = f"A run of {run.handler} was cut off by a crash or by the end of the grace time. {sequel}"
    daemon.report(handler, InterruptedRun(message), scheduled_at=run.scheduled_at)
    if again:
        turnstile = daemon.turnstiles[handler]
        at = run.scheduled_at or run.started_at
        with daemon.lock:
            turnstile.request(
                Occasion("recovery", at, "queue", turnstile.shared, None, None, max(1, run.attempts))
            )


def _source_of(daemon: Daemon, run: RunRecord) -> str:
    """A later step goes by the source of its chain's head, if that has only one kind."""
    origin = daemon.engine.registry.by_name.get(run.origin)
    if run.source != "chain" or origin is None:
        return run.source
    kinds = {mark.kind for mark in origin.marks.sources} | (
        {"first_run"} if origin.marks.first_run else set()
    )
    return kinds.pop() if len(kinds) == 1 else run.source
