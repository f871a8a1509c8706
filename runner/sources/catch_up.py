"""The slots that passed while no caller was up."""

from __future__ import annotations

import math
from collections.abc import Mapping
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from runner.declaring.handler import Handler
from runner.errors import MissedRun

if TYPE_CHECKING:
    from runner.daemon.presence import Presence
    from runner.sources.timetable import Entry, Member, Timetable
    from runner.stores.protocol import ScheduleStore


class _Gap(NamedTuple):
    """A handler's newest slot before the start, which no caller had dealt with by then."""

    slot: float
    entry: Entry
    member: Member
    #: The live daemons that were up at the slot, and may have it queued or in its jitter.
    witnesses: frozenset[int] = frozenset()

    @property
    def key(self) -> str:
        return self.member.handler.name + self.entry.rules.stream


class CatchUp:
    """Made before anything runs. Runs or reports each handler's newest missed slot."""

    def __init__(
        self, timetable: Timetable, presence: Presence, schedules: ScheduleStore, newest: Mapping[str, float]
    ) -> None:
        self._timetable, self._presence, self._schedules = timetable, presence, schedules
        self._daemon = daemon = timetable.daemon
        #: By handler, the last slot that any caller dealt with.
        self._last: dict[Handler, float] = {}
        self._gaps = self._find_gaps(newest)
        self._waiting: list[_Gap] = []
        #: Those whose `@first_run` covers the time since that slot.
        self._standing_in = {
            gap.member.handler
            for gap in self._gaps
            if gap.member.handler.marks.first_run and not gap.witnesses
        }
        for handler in self._standing_in:
            daemon.turnstiles[handler].state.since = self._last[handler]

    def start(self) -> None:
        """The `@first_run` handlers have run. Call it under the daemon's lock."""
        for handler, last in self._last.items():
            if handler not in self._standing_in:
                self._go_back(handler, last)
        for gap in self._gaps:
            if gap.witnesses:
                state = gap.member.turnstile.state
                state.since = max(state.since, gap.slot)
            else:
                self._close(gap, self._daemon.started_at)
        self._waiting = [gap for gap in self._gaps if gap.witnesses]
        self._gaps, self._last = [], {}

    def look_again(self) -> None:
        """A witness may stop without running its slot, or may have been dead already."""
        daemon, now = self._daemon, self._daemon.engine.clock.now()
        if not self._waiting or not daemon.firing:
            return
        live = self._presence.others()
        waiting = [gap for gap in self._waiting if self._following(gap, gap.slot) > now]
        if orphans := [gap for gap in waiting if gap.witnesses.isdisjoint(live)]:
            newest = self._schedules.slots({})
            with daemon.lock:
                for gap in orphans:
                    if daemon.firing and (last := newest.get(gap.key, now)) < gap.slot:
                        self._go_back(gap.member.handler, last)
                        self._close(gap, now)
        self._waiting = [gap for gap in waiting if not gap.witnesses.isdisjoint(live)]

    def _find_gaps(self, newest: Mapping[str, float]) -> list[_Gap]:
        now = self._daemon.started_at
        gaps: dict[str, _Gap] = {}
        for entry in self._timetable.entries.values():
            if not entry.rules.shared or (slot := entry.schedule.latest(0, now)) is None:
                continue
            for member in entry.members:
                gap = _Gap(slot, entry, member)
                last = newest.get(gap.key, now)
                self._last[member.handler] = min(last, self._last.get(member.handler, last))
                if slot > (gaps[gap.key].slot if gap.key in gaps else last):
                    gaps[gap.key] = gap
        others = [
            (peer, profile["started_at"], set(profile["handlers"]))
            for peer, profile in (self._presence.others() if gaps else {}).items()
            if profile["kind"] == "daemon"
        ]
        found = []
        for gap in sorted(gaps.values(), key=lambda gap: gap.member.rank):
            name = gap.member.handler.name
            were_up = (peer for peer, started_at, names in others if started_at < gap.slot and name in names)
            found.append(gap._replace(witnesses=frozenset(were_up)))
        return found

    def _go_back(self, handler: Handler, last: float) -> None:
        state = self._daemon.turnstiles[handler].state
        if last < state.since:
            state.since, state.whole = last, True

    def _following(self, gap: _Gap, after: float) -> float:
        entries = self._timetable.by_handler[gap.member.handler]
        return min((entry.schedule.after(after) or math.inf) for entry in entries if entry.rules.shared)

    def _close(self, gap: _Gap, now: float) -> None:
        """A slot that does not run is written down, or the next start would make it up."""
        daemon, (slot, entry, (_, turnstile, handler, mark), _) = self._daemon, gap
        occasion = entry.occasion(slot)
        if handler.name in self._presence.rescheduled:
            turnstile.write_off(occasion, "skipped", "Its schedule has changed since.")
        elif handler.marks.first_run:
            turnstile.write_off(occasion, "skipped", "The run at start-up stood in for it.")
        elif daemon.holds.holds(handler.name) or _worth_running(
            mark.catch_up, now - slot, self._following(gap, now) - now
        ):
            turnstile.request(occasion)
        else:
            shown = datetime.fromtimestamp(slot, entry.schedule.zone).isoformat(" ")
            error = MissedRun(
                f"{handler.name} missed its slot of {shown}, as no caller was running. "
                "With catch_up=True it would run late."
            )
            turnstile.write_off(
                occasion, "missed", str(error), partial(daemon.report, handler, error, False, slot)
            )


def _worth_running(catch_up: float | bool | None, age: float, until_next: float) -> bool:
    if catch_up is None:
        return age < until_next
    return catch_up if isinstance(catch_up, bool) else age <= catch_up
