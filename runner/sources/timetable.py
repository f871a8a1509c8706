"""The timer behind schedules: one heap, in which equal schedules share an entry."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Sequence
from functools import partial
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from runner.daemon import bulletin
from runner.daemon.daemon import Daemon
from runner.daemon.overlap import Occasion, Turnstile
from runner.daemon.source import Source
from runner.durations import in_words
from runner.handler import Handler
from runner.schedules import Schedule, zone_name
from runner.sources.schedule import ScheduleMark
from runner.stores.protocol import CORRECTED_CLOCK
from runner.stores.records import Overlap

#: The wall clock can jump, or the machine sleep, while a monotonic wait goes on unaware.
_LONGEST_SLEEP = 0.9
#: Slots published for the page, for each handler.
_PUBLISHED_SLOTS = 12


class Rules(NamedTuple):
    """What the handlers of one entry have in common, besides the schedule."""

    overlap: Overlap
    shared: bool
    stream: str
    jitter: float
    leased: bool


class Member(NamedTuple):
    rank: int
    turnstile: Turnstile
    handler: Handler
    mark: ScheduleMark


class Entry:
    def __init__(self, schedule: Schedule, rules: Rules) -> None:
        self.schedule = schedule
        self.rules = rules
        self.members: list[Member] = []
        #: The next slot, on the entry's own timeline.
        self.due: float | None = None
        self.published: list[float] | None = None

    def occasion(self, slot: float) -> Occasion:
        rules = self.rules
        return Occasion("schedule", slot, rules.overlap, rules.shared, rules.stream, self.schedule.zone)


class _Lease(Source):
    """Callers count `align=False` from different starts, so they cannot share slots: one holds them all."""

    alive = False


class Timetable(Source):
    def __init__(self, daemon: Daemon) -> None:
        super().__init__(daemon, daemon.handlers[0])
        self._clock = daemon.engine.clock
        self.entries: dict[tuple[Schedule, Rules], Entry] = {}
        self.by_handler: dict[Handler, tuple[Entry, ...]] = {}
        self._by_pattern: dict[tuple[object, ...], Entry] = {}
        previous = daemon.predecessor.running_service(Timetable) if daemon.predecessor else None
        self._previous = previous
        #: Where elapsed time began, on the wall clock and on the monotonic one.
        self._origin: tuple[float, float] = (
            previous._origin if previous else (daemon.started_at, self._clock.monotonic())
        )
        # One timeline for schedules on the wall clock, and one for those that count elapsed time.
        self._seen = {True: daemon.started_at, False: self._now(aligned=False)}
        self._heaps: dict[bool, list[tuple[float, int, Entry]]] = {True: [], False: []}
        self._newest: dict[tuple[Handler, str], float] = {}
        self._stored: dict[str, float] = {}
        self._jittered: dict[Turnstile, float] = {}
        self._delayed = 0
        self.started = False
        self._duty = daemon.duty(
            "runner-schedules", self._step, longest_sleep=_LONGEST_SLEEP, keeps_time=True
        )
        if daemon.store is not None:
            daemon.publishers.append(self._publish)

    def enrol(self, handler: Handler, marks: Sequence[ScheduleMark]) -> Iterable[Source]:
        daemon = self.daemon
        sources: list[Source] = [] if self.entries else [self]
        turnstile = daemon.turnstiles[handler]
        entries = []
        for index, mark in enumerate(marks):
            stream = f"#{index}" if mark.overlap == "allow" and len(marks) > 1 else ""
            entry = self._entry(mark, daemon.is_shared(handler, mark.per_process), stream)
            entry.members.append(Member(handler.rank, turnstile, handler, mark))
            entries.append(entry)
        self.by_handler[handler] = tuple(entries)
        turnstile.overlap, turnstile.shared = (
            marks[0].overlap,
            daemon.is_shared(handler, marks[0].per_process),
        )
        if daemon.store is not None:
            daemon.zones[handler.name] = zone_name(entries[0].schedule.zone)
        if any(entry.rules.leased for entry in entries):
            sources.append(_Lease(daemon, handler))
            sources[-1].lease = f"elapsed:{handler.name}"
        return sources

    def _entry(self, mark: ScheduleMark, shared: bool, stream: str) -> Entry:
        quick_key = id(mark.pattern), id(mark.zone), mark.overlap, mark.jitter, shared, stream
        if quick_key not in self._by_pattern:
            schedule = mark.bind(self.daemon.engine.zone, self._origin[0])
            aligned = schedule.aligned
            rules = Rules(mark.overlap, shared and aligned, stream, mark.jitter, shared and not aligned)
            self._by_pattern[quick_key] = self.entries.setdefault((schedule, rules), Entry(schedule, rules))
        return self._by_pattern[quick_key]

    def next_slots(self) -> dict[str, tuple[float, Schedule]]:
        """Each handler's next slot, on the wall clock."""
        slots = {}
        for handler, entries in self.by_handler.items():
            coming = [
                (self._on_wall(each, each.due), each.schedule) for each in entries if each.due is not None
            ]
            if coming:
                slots[handler.name] = min(coming, key=lambda pair: pair[0])
        return slots

    @property
    def origin(self) -> float:
        """The instant from which schedules with `align=False` count, as the wall clock reads now."""
        return self._origin[0] + round(self._clock.now() - self._now(aligned=False), 1)

    @property
    def settled(self) -> bool:
        return not (self._delayed and self.daemon.retiring)

    def ends_with(self, handlers: Iterable[str]) -> bool:
        if self._delayed or any(turnstile.busy for turnstile in self.daemon.turnstiles.values()):
            return False
        live = (entry for entry in self.entries.values() if entry.due is not None)
        return all(member.handler.name in handlers for entry in live for member in entry.members)

    def recall(self) -> None:
        daemon = self.daemon
        assert daemon.store is not None
        shared = (entry for entry in self.entries.values() if entry.rules.shared)
        keys = [member.handler.name + entry.rules.stream for entry in shared for member in entry.members]
        if keys:
            self._stored = daemon.store.memory.slots(dict.fromkeys(keys, daemon.started_at))

    def start(self) -> None:
        from runner.sources.catch_up import catch_up

        with self.daemon.lock:
            previous, self._previous = self._previous, None
            if previous is not None and previous.started:
                self._seen = previous._seen.copy()
            else:
                catch_up(self, self._stored)
            self._stored = {}
            for aligned, seen in self._seen.items():
                self._restart(aligned, seen)
            self.started = True
        self._duty.wake()

    def refresh(self) -> None:
        """Pauses are looked at slot by slot."""

    def _now(self, aligned: bool) -> float:
        return self._clock.now() if aligned else self._origin[0] + (self._clock.monotonic() - self._origin[1])

    def _on_wall(self, entry: Entry, slot: float) -> float:
        return slot if entry.schedule.aligned else slot + (self.origin - self._origin[0])

    def _restart(self, aligned: bool, after: float) -> None:
        heap = self._heaps[aligned] = []
        for number, entry in enumerate(self.entries.values()):
            if entry.schedule.aligned is aligned:
                entry.due, entry.published = entry.schedule.after(after), None
                if entry.due is not None:
                    heap.append((entry.due, number, entry))
        heapify(heap)

    def _step(self) -> float | None:
        daemon = self.daemon
        with daemon.lock:
            if not self.started or daemon.stopping:
                return None
            due = self._take_due(aligned=True) + self._take_due(aligned=False)
            if len(due) == 1 and not self._is_special(*due[0]):
                slot, entry = due[0]
                occasion = entry.occasion(slot)
                for member in entry.members:
                    if len(self.by_handler[member.handler]) == 1:
                        member.turnstile.request(occasion)
                    else:
                        self._offer(member, entry, occasion)
            elif due:
                # The newest slot first, so that a handler's older ones merge into it.
                occasions = [
                    (entry.occasion(slot), entry) for slot, entry in sorted(due, key=lambda d: -d[0])
                ]
                offers = [
                    (member, entry, occasion) for occasion, entry in occasions for member in entry.members
                ]
                for offer in sorted(offers, key=lambda offer: offer[0].rank):
                    self._offer(*offer)
        if due and daemon.changes.listeners:
            daemon.changes.notify()
        waits = [heap[0][0] - self._now(aligned) for aligned, heap in self._heaps.items() if heap]
        return min(waits, default=None)

    @staticmethod
    def _is_special(slot: float, entry: Entry) -> bool:
        return bool(entry.rules.jitter) or entry.rules.leased

    def _take_due(self, aligned: bool) -> list[tuple[float, Entry]]:
        now, seen = self._now(aligned), self._seen[aligned]
        if now < seen - CORRECTED_CLOCK:
            self.daemon.log.warning(
                "The clock was set back by %s: schedules start afresh", in_words(seen - now)
            )
            self._newest.clear()
            for turnstile in self.daemon.turnstiles.values():
                turnstile.since = min(turnstile.since, now)
            self._restart(aligned, now)
            seen = now
        self._seen[aligned] = max(now, seen)
        heap, due, behind = self._heaps[aligned], [], 0.0
        while heap and heap[0][0] <= now:
            slot, number, entry = heappop(heap)
            entry.due = entry.schedule.after(slot)
            if entry.due is not None and entry.due <= now:
                behind = max(behind, now - slot)
                slot = entry.schedule.latest(slot, now) or slot
                entry.due = entry.schedule.after(now)
            if entry.due is not None:
                heappush(heap, (entry.due, number, entry))
            due.append((self._on_wall(entry, slot), entry))
        if behind >= 1 and not self.daemon.manual:
            message = "%s passed unseen (a suspend, or a clock step): missed slots merge into one run"
            self.daemon.log.warning(message, in_words(behind))
        return due

    def _offer(self, member: Member, entry: Entry, occasion: Occasion) -> None:
        daemon, handler, rules = self.daemon, member.handler, entry.rules
        if rules.leased and f"elapsed:{handler.name}" not in daemon.leases:
            return
        if len(self.by_handler[handler]) > 1:  # stacked schedules that coincide give one run
            if occasion.at <= self._newest.get((handler, rules.stream), -math.inf):
                return
            self._newest[handler, rules.stream] = occasion.at
        if not rules.jitter and member.turnstile not in self._jittered:
            member.turnstile.request(occasion)
            return
        # Never before the handler's previous slot, which the store would then take for done.
        when = self._clock.monotonic() + daemon.engine.random.uniform(0, rules.jitter)
        when = self._jittered[member.turnstile] = max(when, self._jittered.get(member.turnstile, when))
        self._delayed += 1
        daemon.timer.call_at(when, partial(self._after_jitter, member.turnstile, occasion))

    def _after_jitter(self, turnstile: Turnstile, occasion: Occasion) -> None:
        daemon = self.daemon
        with daemon.lock:
            if daemon.retiring or not daemon.stopping:
                turnstile.request(occasion)
            self._delayed -= 1

    def _publish(self) -> None:
        daemon = self.daemon
        if not daemon.firing or not self.started or self._clock.virtual or daemon.journal is None:
            return
        now, stale = self._clock.now(), set[Handler]()
        for entry in self.entries.values():
            known = entry.published
            if known is None or (len(known) == _PUBLISHED_SLOTS and known[_PUBLISHED_SLOTS // 2] <= now):
                slots, slot = list[float](), entry.due
                while slot is not None and len(slots) < _PUBLISHED_SLOTS:
                    slots.append(self._on_wall(entry, slot))
                    slot = entry.schedule.after(slot)
                entry.published = slots
                stale.update(member.handler for member in entry.members)
        for handler in stale:
            lists = [entry.published or [] for entry in self.by_handler[handler]]
            # Past the end of the shortest full list, slots would be missing.
            end = min((each[-1] for each in lists if len(each) == _PUBLISHED_SLOTS), default=math.inf)
            slots = sorted({slot for each in lists for slot in each if slot <= end})
            daemon.journal.note(bulletin.UPCOMING, handler.name, json.dumps(slots))
