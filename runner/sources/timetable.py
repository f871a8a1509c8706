"""The timer behind schedules: equal schedules share an entry, whose slots are offered to its handlers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from runner.daemon.daemon import Daemon
from runner.daemon.overlap import Occasion, Turnstile
from runner.daemon.source import Source
from runner.declaring.handler import Handler
from runner.durations import in_words
from runner.schedules import Schedule, zone_name
from runner.sources.catch_up import CatchUp
from runner.sources.forecast import publish_slots
from runner.sources.schedule import ScheduleMark
from runner.sources.timeline import Timeline
from runner.stores.protocol import CORRECTED_CLOCK
from runner.stores.records import Overlap

#: The wall clock can jump, or the machine sleep, while a monotonic wait goes on unaware.
_LONGEST_SLEEP = 0.9
#: The runs of a schedule with this many handlers are built this long before each slot.
_CROWD, _READY_SECONDS = 500, 0.6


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
        #: Whether its slots go straight to its members, with no jitter or lease to mind.
        self.is_direct = not rules.leased
        self.ready_for: float | None = None
        self.published: list[float] | None = None

    def occasion(self, slot: float) -> Occasion:
        rules = self.rules
        return Occasion("schedule", slot, rules.overlap, rules.shared, rules.stream, self.schedule.zone)


class _Lease(Source):
    """Callers count `align=False` from different starts, so they cannot share slots: one holds them all."""

    alive = False

    @property
    def working(self) -> bool:
        turnstile = self.daemon.turnstiles[self.handler]
        return turnstile.overlap != "allow" and (turnstile.busy or not turnstile.is_quiet)


class Timetable(Source):
    def __init__(self, daemon: Daemon) -> None:
        super().__init__(daemon, daemon.handlers[0])
        self._clock = daemon.engine.clock
        self.entries: dict[tuple[Schedule, Rules], Entry] = {}
        self.by_handler: dict[Handler, tuple[Entry, ...]] = {}
        self._by_pattern: dict[tuple[object, ...], Entry] = {}
        previous = _previous(daemon)
        #: Where elapsed time began, on the wall clock and on the monotonic one.
        self._origin: tuple[float, float] = (
            previous._origin if previous else (daemon.started_at, self._clock.monotonic())
        )
        #: By whether their schedules go by the wall clock, or count elapsed time.
        self._timelines = {
            True: Timeline(self._clock.now, daemon.started_at),
            False: Timeline(self._elapsed, self._elapsed()),
        }
        self._crowded: list[Entry] = []
        self._held: set[Handler] = set()
        self._catch_up: CatchUp | None = None
        self._jittered: dict[Turnstile, float] = {}
        self._delayed = 0
        self.started = False
        self._duty = daemon.duty(
            "runner-schedules", self._step, longest_sleep=_LONGEST_SLEEP, keeps_time=True
        )
        if daemon.store is not None:
            daemon.publishers.append(partial(publish_slots, self))

    def enrol(self, handler: Handler, marks: Sequence[ScheduleMark]) -> Iterable[Source]:
        daemon = self.daemon
        sources: list[Source] = [] if self.entries else [self]
        turnstile = daemon.turnstiles[handler]
        entries, has_jitter = [], any(mark.jitter for mark in marks)
        for index, mark in enumerate(marks):
            stream = f"#{index}" if mark.overlap == "allow" and len(marks) > 1 else ""
            entry = self._entry(mark, daemon.is_shared(handler, mark.per_process), stream)
            entry.is_direct &= not has_jitter
            if entry not in entries:
                entry.members.append(Member(handler.rank, turnstile, handler, mark))
                entries.append(entry)
                if len(entry.members) == _CROWD:
                    self._crowded.append(entry)
        self.by_handler[handler] = tuple(entries)
        turnstile.overlap, turnstile.shared = (
            marks[0].overlap,
            daemon.is_shared(handler, marks[0].per_process),
        )
        if daemon.store is not None:
            daemon.zones[handler.name] = zone_name(entries[0].schedule.zone)
        if any(entry.rules.leased for entry in entries):
            sources.append(_Lease(daemon, handler))
            sources[-1].lease = _lease_name(handler)
        return sources

    def _entry(self, mark: ScheduleMark, shared: bool, stream: str) -> Entry:
        quick_key = id(mark.pattern), id(mark.zone), mark.overlap, mark.jitter, shared, stream
        if quick_key not in self._by_pattern:
            schedule = mark.bind(self.daemon.engine.zone, self._origin[0])
            aligned = schedule.aligned
            rules = Rules(mark.overlap, shared and aligned, stream, mark.jitter, shared and not aligned)
            if (schedule, rules) not in self.entries:
                self.entries[schedule, rules] = entry = Entry(schedule, rules)
                self._timelines[aligned].entries.append(entry)
            self._by_pattern[quick_key] = self.entries[schedule, rules]
        return self._by_pattern[quick_key]

    def next_slots(self) -> dict[str, tuple[float, Schedule]]:
        """Each handler's next slot, on the wall clock."""
        slots = {}
        for handler, entries in self.by_handler.items():
            coming = [
                (self.on_wall(each, due), each.schedule) for each in entries if (due := each.due) is not None
            ]
            if coming:
                slots[handler.name] = min(coming, key=lambda pair: pair[0])
        return slots

    @property
    def origin(self) -> float:
        """The instant from which schedules with `align=False` count, as the wall clock reads now."""
        return self._origin[0] + round(self._clock.now() - self._elapsed(), 1)

    @property
    def settled(self) -> bool:
        return not (self._delayed and self.daemon.retiring)

    def ends_with(self, handlers: Iterable[str]) -> bool:
        live = (entry for entry in self.entries.values() if entry.due is not None)
        return not self._delayed and all(
            member.handler.name in handlers for entry in live for member in entry.members
        )

    def recall(self) -> None:
        daemon = self.daemon
        assert daemon.store is not None and daemon.presence is not None
        shared = (entry for entry in self.entries.values() if entry.rules.shared)
        keys = [member.handler.name + entry.rules.stream for entry in shared for member in entry.members]
        if keys:
            newest = daemon.store.schedules.slots(dict.fromkeys(keys, daemon.started_at))
            if _previous(daemon, started=True) is None:
                self._catch_up = CatchUp(self, daemon.presence, daemon.store.schedules, newest)

    def start(self) -> None:
        with self.daemon.lock:
            previous = _previous(self.daemon, started=True)
            if previous is None and self._catch_up is not None:
                self._catch_up.start()
                self.daemon.publishers.append(self._catch_up.look_again)
            for aligned, timeline in self._timelines.items():
                timeline.restart((previous or self)._timelines[aligned].seen)
            self.started = True
        self._duty.wake()

    def refresh(self) -> None:
        """Pauses are looked at slot by slot, but a slot may be seen only after its pause has ended."""
        daemon = self.daemon
        with daemon.lock:
            held = {handler for handler in self.by_handler if daemon.holds.holds(handler.name)}
            for handler in self._held - held:
                daemon.turnstiles[handler].resumed_at = self._clock.now()
            self._held = held

    def on_wall(self, entry: Entry, slot: float) -> float:
        return slot if entry.schedule.aligned else slot + (self.origin - self._origin[0])

    def _elapsed(self) -> float:
        return self._origin[0] + (self._clock.monotonic() - self._origin[1])

    def _step(self) -> float | None:
        daemon = self.daemon
        with daemon.lock:
            if not self.started or daemon.stopping:
                return None
            due = [each for timeline in self._timelines.values() for each in self._take_due(timeline)]
            if len(due) == 1 and due[0][1].is_direct:
                occasion = due[0][1].occasion(due[0][0])
                for member in due[0][1].members:
                    member.turnstile.request(occasion)
            elif due:
                self._offer_all(due)
        if due and daemon.changes.listeners:
            daemon.changes.notify()
        wait = min(timeline.wait for timeline in self._timelines.values())
        if self._crowded and not daemon.manual:
            wait = min(wait, self._get_ready())
        return None if wait == math.inf else wait

    def _get_ready(self) -> float:
        """Build a crowd's runs ahead of their slot: so many new objects bring on a garbage collection."""
        wait = math.inf
        for entry in self._crowded:
            if entry.due is None or entry.due == entry.ready_for:
                continue
            left = entry.due - self._timelines[entry.schedule.aligned].now()
            if left > _READY_SECONDS:
                wait = min(wait, left - _READY_SECONDS)
                continue
            entry.ready_for = entry.due
            if left > _READY_SECONDS / 2:
                for member in entry.members:
                    member.turnstile.get_ready()
                wait = 0  # that took time
        return wait

    def _take_due(self, timeline: Timeline) -> list[tuple[float, Entry]]:
        daemon, now = self.daemon, timeline.now()
        if now < timeline.seen - CORRECTED_CLOCK:
            step = in_words(timeline.seen - now)
            daemon.log.warning("The clock was set back by %s: schedules start afresh", step)
            for turnstile in daemon.turnstiles.values():
                turnstile.state.since, turnstile.state.whole, turnstile.resumed_at = (
                    min(turnstile.state.since, now),
                    False,
                    None,
                )
            timeline.restart(now)
        due, behind = timeline.take(now)
        if behind >= 1 and not daemon.manual:
            message = (
                "%s passed unseen (a suspend, a clock step or a slow start): its slots merge into one run"
            )
            daemon.log.warning(message, in_words(behind))
        return [(self.on_wall(entry, slot), entry) for slot, entry in due]

    def _offer_all(self, due: list[tuple[float, Entry]]) -> None:
        """By priority. Of a handler's stacked schedules, only the one with the newest slot fires."""
        offers: dict[tuple[Handler, str], tuple[Member, Entry, Occasion]] = {}
        for slot, entry in sorted(due, key=lambda pair: -pair[0]):
            occasion, rules = entry.occasion(slot), entry.rules
            for member in entry.members:
                if not rules.leased or self._has_lease(member.handler):
                    offers.setdefault((member.handler, rules.stream), (member, entry, occasion))
        for offer in sorted(offers.values(), key=lambda offer: offer[0].rank):
            self._offer(*offer)

    def _has_lease(self, handler: Handler) -> bool:
        """One that the old code keeps for a run under way counts, since the turnstile knows of that run."""
        name = _lease_name(handler)
        return name in self.daemon.leases or any(name in elder.leases for elder in self.daemon.elders())

    def _offer(self, member: Member, entry: Entry, occasion: Occasion) -> None:
        daemon, rules = self.daemon, entry.rules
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


def _lease_name(handler: Handler) -> str:
    return f"elapsed:{handler.name}"


def _previous(daemon: Daemon, started: bool = False) -> Timetable | None:
    """The timetable that this daemon's takes over from."""
    timetables = (each.running_service(Timetable) for each in daemon.predecessors())
    return next((each for each in timetables if each and (each.started or not started)), None)
