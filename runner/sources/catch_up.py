"""The slots that passed while no caller was up."""

from __future__ import annotations

import math
from collections.abc import Mapping
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING

from runner.errors import MissedRun
from runner.handler import Handler

if TYPE_CHECKING:
    from runner.sources.timetable import Entry, Member, Timetable


def catch_up(timetable: Timetable, newest: Mapping[str, float]) -> None:
    """Run or report each handler's newest missed slot. `newest` holds the last that any caller dealt with."""
    daemon = timetable.daemon
    if daemon.presence is None:
        return
    now = daemon.started_at
    missed: dict[tuple[Handler, str], tuple[float, Entry, Member]] = {}
    for entry in timetable.entries.values():
        latest = entry.schedule.latest(0, now) if entry.rules.shared else None
        for member in entry.members if latest is not None else ():
            key = member.handler, entry.rules.stream
            last = newest.get(member.handler.name + entry.rules.stream, now)
            if last < member.turnstile.state.since:
                member.turnstile.state.since, member.turnstile.state.whole = last, True
            assert latest is not None
            if latest > (missed[key][0] if key in missed else last):
                missed[key] = latest, entry, member
    for slot, entry, member in sorted(missed.values(), key=lambda each: each[2].rank):
        handler, occasion = member.handler, entry.occasion(slot)
        if handler.name in daemon.presence.rescheduled:  # written down, or the next start would make it up
            member.turnstile.write_off(occasion, "skipped", "Its schedule has changed since.")
            continue
        following = min((each.schedule.after(now) or math.inf) for each in timetable.by_handler[handler])
        if daemon.holds.holds(handler.name) or _worth_running(
            member.mark.catch_up, now - slot, following - now
        ):
            member.turnstile.request(occasion)
            continue
        shown = datetime.fromtimestamp(slot, entry.schedule.zone).isoformat(" ")
        error = MissedRun(
            f"{handler.name} missed its slot of {shown}, as no caller was running. "
            "With catch_up=True it would run late."
        )
        member.turnstile.write_off(
            occasion, "missed", str(error), partial(daemon.report, handler, error, False, slot)
        )


def _worth_running(catch_up: float | bool | None, age: float, until_next: float) -> bool:
    if catch_up is None:
        return age < until_next
    return catch_up if isinstance(catch_up, bool) else age <= catch_up
