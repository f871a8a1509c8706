"""The slots that passed while no caller was up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

from runner.declaring.handler import Handler
from runner.runtime.source import SourceContext, StoreLink
from runner.schedules.options import is_worth_running
from runner.sources import missed
from runner.sources.timeline import MOST_COUNTED, Entry, Member, backlog, goes_back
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
        self._count = cache(missed.span)  # handlers with one schedule have missed the same slots
        keys = [member.handler.name + entry.rules.stream for entry in entries for member in entry.members]
        newest = link.store.schedules.slots(dict.fromkeys(keys, context.started_at))
        daemons = {each: profile for each, profile in link.others().items() if profile["kind"] == "daemon"}
        self._others = [
            (each, profile["started_at"], set(profile["handlers"])) for each, profile in daemons.items()
        ]
        #: By handler, the last slot that any caller dealt with.
        self._last: dict[Handler, float] = {}
        #: The gaps of `catch_up="all"`. Every daemon offers each of their slots, and the store takes one.
        self._whole: list[_Gap] = []
        self._gaps: list[_Gap] = []
        for gap in self._find_gaps(entries, newest):
            handler = gap.member.handler
            takes_all = gap.member.catch_up == "all" and not handler.marks.first_run
            (self._whole if takes_all and not link.was_rescheduled(handler) else self._gaps).append(gap)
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
        self.make_all_up()

    def make_all_up(self) -> None:
        since: dict[Handler, dict[str, float]] = {}
        for gap in self._whole:
            since.setdefault(gap.member.handler, {})[gap.entry.rules.stream] = gap.last
        for handler, by_stream in since.items():
            entries = (each for each in self._by_handler[handler] if each.rules.shared)
            after = {each: by_stream.get(each.rules.stream, self._context.started_at) for each in entries}
            self._context.guard(handler).make_up(backlog(after, self._context.clock.now))
        self._whole = []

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
            gap.member.guard.call_off_booking()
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
        if is_alone and ahead - now > CLOCK_STEP and goes_back(entry.schedule, ahead - now, now):
            entry.stepped_back = ahead
            self._context.warn("step back", "The clock has been set back: schedules that follow it go on")

    def _following(self, gap: _Gap, after: float) -> float:
        entries = self._by_handler[gap.member.handler]
        return missed.following([entry.schedule for entry in entries if entry.rules.shared], after)

    def _close(self, gap: _Gap, now: float) -> None:
        """Slots that do not run are written down, or the next start would make them up."""
        _, guard, handler, catch_up = gap.member
        stream = gap.entry.rules.stream
        schedules = tuple(
            each.schedule
            for each in self._by_handler[handler]
            if each.rules.shared and each.rules.stream == stream
        )
        count, first, before = self._count(schedules, gap.last, gap.slot, MOST_COUNTED)
        request = gap.entry.request(gap.slot)
        if self._link.was_rescheduled(handler):
            guard.write_off(request, "skipped", "Its schedule has changed since.")
        elif handler.marks.first_run:
            guard.write_off(request, "skipped", "The run at start-up stood in for it.", count=count)
        elif self._context.is_suspended(handler.name):
            guard.request(request)
        elif is_worth_running(catch_up, now - gap.slot, self._following(gap, now) - now):
            if count > 1:
                self._report(gap, count - 1, first, before, missed.NEWEST_RUNS)
            guard.request(request)
        else:
            self._report(gap, count, first, gap.slot, missed.NONE_RUNS)

    def _report(self, gap: _Gap, count: int, first: float, last: float, sequel: str) -> None:
        name, zone = gap.member.handler.name, gap.entry.schedule.zone
        reason = f"{missed.missed_words(name, count, MOST_COUNTED, first, last, zone)} {sequel}"
        gap.member.guard.write_off(gap.entry.request(last), "missed", reason, self._link.report_missed, count)
