"""The source behind schedules. It offers each slot to the overlap guards of its handlers."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from runner.declaring.handler import Handler
from runner.durations import in_words
from runner.runtime.source import FireRequest, OverlapGuard, Source, SourceContext
from runner.schedules import Schedule, zone_name
from runner.schedules.timing import Timing
from runner.sources.catch_up import CatchUp
from runner.sources.crowds import Crowds
from runner.sources.forecast import Forecast
from runner.sources.missed import unseen_words
from runner.sources.timeline import MOST_COUNTED, Due, Entry, Member, Rules, Timeline, backlog, goes_back
from runner.stores.protocol import CLOCK_STEP, CORRECTED_CLOCK


class Timetable(Source):
    """One for all of a scheduler's schedules."""

    def __init__(self, context: SourceContext, marked: Mapping[Handler, Sequence[Any]]) -> None:
        super().__init__(context, ())
        self._clock = context.clock
        self._entries: dict[tuple[Schedule, Rules], Entry] = {}
        self._by_pattern: dict[tuple[object, ...], tuple[Entry, Any]] = {}
        self._by_handler: dict[Handler, tuple[Entry, ...]] = {}
        #: Where elapsed time began, on the wall clock and on the monotonic one.
        self._origin = context.started_at, self._clock.monotonic()
        #: By whether their schedules go by the wall clock, or count elapsed time.
        self._timelines = {
            True: Timeline(self._clock.now, context.started_at),
            False: Timeline(self._elapsed, self._elapsed()),
        }
        self._last_reading = context.started_at
        # Processes count `align=False` from different starts, so they cannot share slots: one holds them all.
        self._leases: dict[OverlapGuard, Any] = {}
        #: The handlers with `@cron("@reboot")`.
        self._at_start: list[OverlapGuard] = []
        self._catch_up: CatchUp | None = None
        self._forecast = Forecast(context, self._by_handler, self._on_wall)
        self._crowds = Crowds(context, self._by_handler, self._request)
        self._jittered: dict[OverlapGuard, float] = {}
        self._delayed = 0
        self._ticket: int | None = None
        self.started = False
        for handler, marks in marked.items():
            self._enrol(handler, marks)
        context.each_second(self._step)

    @property
    def origin(self) -> float:
        """The instant from which schedules with `align=False` count, as the wall clock reads now."""
        return self._origin[0] + round(self._clock.now() - self._elapsed(), 1)

    @property
    def settled(self) -> bool:
        return not self._delayed or self.context.is_stopping

    def next_slots(self) -> dict[str, tuple[float, Schedule]]:
        """Each handler's next slot, on the wall clock. Any thread may ask."""
        slots = {}
        for handler, entries in self._by_handler.items():
            coming = [(self._on_wall(each, due), each.schedule) for each in entries if (due := each.due)]
            if coming:
                slots[handler.name] = min(coming, key=lambda pair: pair[0])
        return slots

    def is_spent(self, given_up: Collection[str]) -> bool:
        live = (entry for entry in self._entries.values() if entry.due is not None)
        return not self._delayed and all(
            each.handler.name in given_up for entry in live for each in entry.members
        )

    def recall(self) -> None:
        shared = [entry for entry in self._entries.values() if entry.rules.shared]
        if shared and self.context.link is not None:
            self._catch_up = CatchUp(self.context, self.context.link, shared, self._by_handler)

    def start(self) -> None:
        if inherited := self.context.inherited("timetable"):
            self._origin, self._timelines[True].seen, self._timelines[False].seen = inherited
            if self._catch_up is not None:  # the last process may have been making slots up
                self._catch_up.make_all_up()
            self._catch_up = None
            for entry, mark in self._by_pattern.values():
                if not entry.schedule.aligned:
                    entry.schedule = mark.bind(self.context.zone, self._origin[0])
        elif self._catch_up is not None:
            self._catch_up.start()
        for timeline in self._timelines.values():
            timeline.restart(timeline.seen)
        self.started = True
        self._ticket = self.context.call_later(0, self._step)
        for guard in self._at_start if self.context.is_fresh_start else ():
            if not self.context.is_suspended(guard.handler.name):
                guard.request(FireRequest("start", self._clock.now(), guard.overlap))

    def sync(self) -> None:
        if self.started and self.context.is_firing:
            self._forecast.publish()
            if self._catch_up is not None:
                self._catch_up.look_again()

    def refresh(self) -> None:
        self._crowds.call_off()

    def stop(self) -> None:
        self._crowds.call_off()
        if self.started:
            self.context.pass_on(
                "timetable", (self._origin, *(each.seen for each in self._timelines.values()))
            )
        self._keep_busy_leases()

    def hand_back(self) -> None:
        self._crowds.record_ends()

    def _enrol(self, handler: Handler, marks: Sequence[Any]) -> None:
        context = self.context
        guard = context.guard(handler)
        entries, has_jitter, at_start = [], False, False
        for index, mark in enumerate(marks):
            stream = f"#{index}" if mark.overlap == "allow" and len(marks) > 1 else ""
            shared = context.is_shared(handler, mark.per_process)
            entry = self._entry(mark, shared, stream)
            if index == 0:
                guard.overlap, guard.shared = mark.overlap, shared
            has_jitter, at_start = has_jitter or mark.jitter, at_start or mark.pattern.at_start
            if entry not in entries:
                entry.members.append(Member(handler.rank, guard, handler, mark.catch_up))
                entries.append(entry)
        self._by_handler[handler] = tuple(entries)
        if at_start:
            self._at_start.append(guard)
        if context.link is not None:
            timings = [entry.timing for entry in entries]
            zone = zone_name(entries[0].schedule.zone)
            context.link.list_schedules(handler, zone, timings if all(timings) else [])
        for entry in entries:
            entry.is_direct &= not has_jitter
            if entry.rules.leased and guard not in self._leases:
                lease = self._leases[guard] = context.lease(f"elapsed:{handler.name}", shared=True)
                lease.in_use = True

    def _entry(self, mark: Any, shared: bool, stream: str) -> Entry:
        quick_key = id(mark.pattern), id(mark.zone), mark.overlap, mark.jitter, shared, stream
        if quick_key not in self._by_pattern:
            schedule = mark.bind(self.context.zone, self._origin[0])
            aligned = schedule.aligned
            rules = Rules(mark.overlap, shared and aligned, stream, mark.jitter, shared and not aligned)
            if (schedule, rules) not in self._entries:
                self._entries[schedule, rules] = entry = Entry(schedule, rules)
                self._timelines[aligned].entries.append(entry)
                if self.context.link is not None and (spelling := mark.pattern.spelling):
                    entry.timing = Timing(
                        **spelling, tz=zone_name(schedule.zone), overlap=mark.overlap
                    ).as_text()
            self._by_pattern[quick_key] = self._entries[schedule, rules], mark
        return self._by_pattern[quick_key][0]

    def _keep_busy_leases(self) -> None:
        """After a stop a lease is kept only for a run that the next holder's must not overlap."""
        for guard, lease in self._leases.items():
            lease.in_use = guard.overlap != "allow" and (guard.is_busy or not guard.is_quiet)
        if self._leases and self.context.link is not None:
            self.context.link.renew_leases()

    def _on_wall(self, entry: Entry, slot: float) -> float:
        return slot if entry.schedule.aligned else slot + (self.origin - self._origin[0])

    def _request(self, entry: Entry, slot: float) -> FireRequest:
        return entry.request(self._on_wall(entry, slot))

    def _elapsed(self) -> float:
        return self._origin[0] + (self._clock.monotonic() - self._origin[1])

    def _step(self) -> None:
        context = self.context
        if not self.started or not context.is_firing:
            if context.is_ending:
                self._keep_busy_leases()
            return
        self._notice_step_back(self._clock.now())
        due = [each for timeline in self._timelines.values() for each in timeline.take(timeline.now())]
        if due:
            self._offer_all(due)
        if self._ticket is not None:
            context.cancel(self._ticket)
        timeline = min(self._timelines.values(), key=lambda each: each.wait)
        wait = min(self._crowds.look_ahead(timeline), timeline.wait)
        self._ticket = None if wait == math.inf else context.call_later(wait, self._step)

    def _notice_step_back(self, now: float) -> None:
        timeline, step, self._last_reading = self._timelines[True], self._last_reading - now, now
        if now < timeline.seen - CORRECTED_CLOCK:
            message = "The clock was set back by %s: schedules start afresh"
            self.context.log.warning(message, in_words(timeline.seen - now))
            entries = timeline.entries
            timeline.restart(now)
        elif step > CLOCK_STEP and (
            entries := [each for each in timeline.entries if goes_back(each.schedule, step, now)]
        ):
            message = (
                "The clock was set back by %s: schedules that follow it go on, and fixed times fire once"
            )
            self.context.log.warning(message, in_words(step))
            timeline.restart(now, entries)
            for entry in entries:
                entry.stepped_back = max(timeline.seen, entry.stepped_back or 0)
        else:
            return
        self._forecast.forget()
        self._crowds.call_off()
        for guard in (member.guard for entry in entries for member in entry.members):
            guard.period.go_back(now, whole=False)

    def _record_unseen(self, merged: list[Due]) -> None:
        behind = 0.0
        for slot, entry, first in merged:
            assert first is not None
            merging = []
            for member in entry.members:
                if member.catch_up != "all" or not entry.schedule.aligned:
                    merging.append(member)
                    continue
                entries = (each for each in self._by_handler[member.handler] if each.schedule.aligned)
                member.guard.make_up(
                    backlog(dict.fromkeys(entries, math.nextafter(first, 0)), self._clock.now)
                )
            if merging:
                behind = max(behind, slot - first)
            if merging and self.context.link is not None and not entry.rules.leased:
                last = entry.schedule.latest(first, math.nextafter(slot, 0)) or first
                count = 1 + entry.schedule.count(first, last, MOST_COUNTED)
                reason = unseen_words(count)
                for member in merging:
                    member.guard.write_off(self._request(entry, last), "skipped", reason, count=count)
        if behind >= 1:
            message = (
                "%s passed unseen (a suspend, a clock step or a slow start): its slots merge into one run"
            )
            self.context.log.warning(message, in_words(behind))

    def _offer_all(self, due: list[Due]) -> None:
        """By priority. Of a handler's stacked schedules, only the one with the newest slot fires."""
        unbooked = self._crowds.take(due)
        self._record_unseen([each for each in due if each.first_unseen is not None])
        requests = [(self._request(entry, slot), entry) for slot, entry, _ in due]
        if len(due) == 1 and due[0].entry.is_direct and not unbooked:
            for member in due[0].entry.members:
                member.guard.request(requests[0][0])
            return
        offers: dict[tuple[Handler, str], tuple[Member, Entry, FireRequest]] = {}
        for request, entry in sorted(requests, key=lambda pair: -pair[0].at):
            for member in unbooked.get(entry, entry.members):
                if not entry.rules.leased or self._leases[member.guard].is_held:
                    offers.setdefault((member.handler, entry.rules.stream), (member, entry, request))
        for member, entry, request in sorted(offers.values(), key=lambda offer: offer[0].rank):
            if unbooked:
                self._crowds.start(before_rank=member.rank)
            self._offer(member.guard, entry.rules.jitter, request)
        if unbooked:
            self._crowds.start()

    def _offer(self, guard: OverlapGuard, jitter: float, request: FireRequest) -> None:
        if not jitter and guard not in self._jittered:
            guard.request(request)
            return
        # Never before the handler's previous slot, which the store would then take for done.
        when = self._clock.monotonic() + self.context.random.uniform(0, jitter)
        when = self._jittered[guard] = max(when, self._jittered.get(guard, when))
        self._delayed += 1
        self.context.call_at(when, partial(self._after_jitter, guard, request))

    def _after_jitter(self, guard: OverlapGuard, request: FireRequest) -> None:
        self._delayed -= 1
        if not self.context.is_stopping:
            guard.request(request)
