"""The slots that passed while no caller was up."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache, partial
from typing import NamedTuple

from runner.declaring.handler import Handler
from runner.runtime.source import SourceContext, StoreLink
from runner.sources.timeline import MOST_COUNTED, Entry, Member
from runner.stores.protocol import CLOCK_STEP


class _Gap(NamedTuple):
    """A handler's slots after `last`, up to the newest before the start, which no caller had dealt with."""

    last: float
    slot: float
    entry: Entry
    member: Member
    #: The live daemons that were up at the slot, and may have it queued or in its jitter.
    witnesses: frozenset[int] = frozenset()

    @property
    def key(self) -> str:
        return self.member.handler.name + self.entry.rules.stream


class CatchUp:
    """Made before anything runs. Each handler's newest missed slot may run, and the rest are reported."""

    def __init__(
        self,
        context: SourceContext,
        link: StoreLink,
        entries: Sequence[Entry],
        by_handler: Mapping[Handler, tuple[Entry, ...]],
    ) -> None:
        self._context, self._link, self._by_handler = context, link, by_handler
        self._count = cache(_count)  # handlers with one schedule have missed the same slots
        keys = [member.handler.name + entry.rules.stream for entry in entries for member in entry.members]
        newest = link.store.schedules.slots(dict.fromkeys(keys, context.started_at))
        daemons = {each: profile for each, profile in link.others().items() if profile["kind"] == "daemon"}
        self._others = [
            (each, profile["started_at"], set(profile["handlers"])) for each, profile in daemons.items()
        ]
        #: By handler, the last slot that any caller dealt with.
        self._last: dict[Handler, float] = {}
        self._gaps = self._find_gaps(entries, newest)
        self._waiting: list[_Gap] = []
        for entry in entries:
            self._notice_step_back(entry, newest)
        #: Those whose `@first_run` covers the time since that slot.
        self._standing_in = {
            gap.member.handler
            for gap in self._gaps
            if gap.member.handler.marks.first_run and not gap.witnesses
        }
        for handler in self._standing_in:
            context.guard(handler).period.go_back(self._last[handler])

    def start(self) -> None:
        """The `@first_run` handlers have run. On the scheduler's thread."""
        for handler, last in self._last.items():
            if handler not in self._standing_in:
                self._context.guard(handler).period.go_back(last, whole=True)
        for gap in self._gaps:
            if gap.witnesses:
                period = gap.member.guard.period
                period.take(gap.slot, at_slot=period.read()[1])
            else:
                self._close(gap, self._context.started_at)
        self._waiting = [gap for gap in self._gaps if gap.witnesses]
        self._gaps, self._last = [], {}

    def look_again(self) -> None:
        """A witness may stop without running its slot, or may have been dead already. It asks the store."""
        if not self._waiting:
            return
        now, live = self._context.clock.now(), self._link.others()
        waiting = [gap for gap in self._waiting if self._following(gap, gap.slot) > now]
        if orphans := [gap for gap in waiting if gap.witnesses.isdisjoint(live)]:
            newest = self._link.store.schedules.slots({})
            for gap in orphans:
                if (last := newest.get(gap.key, now)) < gap.slot:
                    self._context.call_soon(partial(self._take_over, gap._replace(last=last), now))
        self._waiting = [gap for gap in waiting if not gap.witnesses.isdisjoint(live)]

    def _take_over(self, gap: _Gap, now: float) -> None:
        if self._context.is_firing:
            gap.member.guard.period.go_back(gap.last, whole=True)
            self._close(gap, now)

    def _find_gaps(self, entries: Sequence[Entry], newest: Mapping[str, float]) -> list[_Gap]:
        now = self._context.started_at
        gaps: dict[str, _Gap] = {}
        for entry in entries:
            if (slot := entry.schedule.latest(0, now)) is None:
                continue
            for member in entry.members:
                key = member.handler.name + entry.rules.stream
                last = newest.get(key, now)
                self._last[member.handler] = min(last, self._last.get(member.handler, last))
                if slot > (gaps[key].slot if key in gaps else last):
                    gaps[key] = _Gap(last, slot, entry, member)
        found = []
        for gap in sorted(gaps.values(), key=lambda gap: gap.member.rank):
            name = gap.member.handler.name
            were_up = (each for each, since, names in self._others if since < gap.slot and name in names)
            found.append(gap._replace(witnesses=frozenset(were_up)))
        return found

    def _notice_step_back(self, entry: Entry, newest: Mapping[str, float]) -> None:
        """With another daemon alive, a slot that lies ahead may only mean that their clocks differ."""
        now, names = self._context.started_at, [member.handler.name for member in entry.members]
        ahead = max(newest.get(name + entry.rules.stream, now) for name in names)
        is_alone = all(loaded.isdisjoint(names) for _, _, loaded in self._others)
        if is_alone and ahead - now > CLOCK_STEP and entry.goes_back(ahead - now, now):
            entry.stepped_back = ahead
            self._context.warn("step back", "The clock has been set back: schedules that follow it go on")

    def _following(self, gap: _Gap, after: float) -> float:
        entries = self._by_handler[gap.member.handler]
        return min((entry.schedule.after(after) or math.inf) for entry in entries if entry.rules.shared)

    def _close(self, gap: _Gap, now: float) -> None:
        """Slots that do not run are written down, or the next start would make them up."""
        _, guard, handler, catch_up = gap.member
        stream = gap.entry.rules.stream
        entries = tuple(
            each for each in self._by_handler[handler] if each.rules.shared and each.rules.stream == stream
        )
        count, first, before = self._count(entries, gap.last, gap.slot)
        request = gap.entry.request(gap.slot)
        if self._link.was_rescheduled(handler):
            guard.write_off(request, "skipped", "Its schedule has changed since.")
        elif handler.marks.first_run:
            guard.write_off(request, "skipped", "The run at start-up stood in for it.", count=count)
        elif self._context.is_held(handler.name):
            guard.request(request)
        elif _worth_running(catch_up, now - gap.slot, self._following(gap, now) - now):
            if count > 1:
                self._report(gap, count - 1, first, before, "Only the newest, after these, runs late.")
            guard.request(request)
        else:
            self._report(gap, count, first, gap.slot, "With catch_up=True the newest would run late.")

    def _report(self, gap: _Gap, count: int, first: float, last: float, sequel: str) -> None:
        zone = gap.entry.schedule.zone
        begin, end = (datetime.fromtimestamp(slot, zone).isoformat(" ") for slot in (first, last))
        number = f"{'at least ' * (count >= MOST_COUNTED - 1)}{count:,}"
        slots = f"its slot of {end}" if count == 1 else f"{number} slots, from {begin} to {end}"
        reason = f"{gap.member.handler.name} missed {slots}, as no caller was running. {sequel}"
        gap.member.guard.write_off(gap.entry.request(last), "missed", reason, self._link.report_missed, count)


def _count(entries: tuple[Entry, ...], after: float, newest: float) -> tuple[int, float, float]:
    """How many slots there are up to the newest, the first of them, and the last but one."""
    schedules = [entry.schedule for entry in entries]
    if len(schedules) == 1:
        count = schedules[0].count(after, newest, MOST_COUNTED)
    else:  # where stacked schedules coincide there is one slot
        count, slot = 0, after
        while count < MOST_COUNTED and slot < newest:
            count, slot = count + 1, min(each.after(slot) or math.inf for each in schedules)
    first = min(each.after(after) or math.inf for each in schedules)
    return count, first, max(each.latest(after, math.nextafter(newest, 0)) or first for each in schedules)


def _worth_running(catch_up: float | bool | None, age: float, until_next: float) -> bool:
    if catch_up is None:
        return age < until_next
    return catch_up if isinstance(catch_up, bool) else age <= catch_up
