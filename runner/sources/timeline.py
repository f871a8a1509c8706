"""Equal schedules share an entry. A timeline has the next slots of the entries that go by one clock."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from runner.declaring.handler import Handler
from runner.runtime.source import FireRequest, OverlapGuard
from runner.schedules import Schedule
from runner.schedules.options import CatchUpRule
from runner.stores.records import Overlap

#: Slots that were lost together are counted up to this.
MOST_COUNTED = 100_000


class Rules(NamedTuple):
    """What the handlers of one entry have in common, besides the schedule."""

    overlap: Overlap
    shared: bool
    stream: str
    jitter: float
    leased: bool


class Member(NamedTuple):
    rank: int
    guard: OverlapGuard
    handler: Handler
    catch_up: CatchUpRule


class Entry:
    def __init__(self, schedule: Schedule, rules: Rules) -> None:
        self.schedule = schedule
        self.rules = rules
        self.members: list[Member] = []
        #: The schedule as text, if it can be put so.
        self.timing = ""
        #: The next slot, on the entry's own timeline.
        self.due: float | None = None
        #: Whether its slots go straight to its members, with no jitter or lease to mind.
        self.is_direct = not rules.leased
        #: How far the clock had got before it stepped back, if the schedule has gone back with it.
        self.stepped_back: float | None = None

    def request(self, slot: float) -> FireRequest:
        overlap, shared, stream, _, _ = self.rules
        return FireRequest(
            "schedule", slot, overlap, shared, stream, self.schedule.zone, 0, self.stepped_back
        )


def goes_back(schedule: Schedule, step: float, now: float) -> bool:
    """Whether it goes on from `now`, after the clock has stepped back that far."""
    first = schedule.after(now) if schedule.follows_clock else None
    second = first and schedule.after(first)
    return first is not None and second is not None and step > second - first


def backlog(after: Mapping[Entry, float], now: Callable[[], float]) -> Iterator[FireRequest]:
    """The slots of one handler's entries, each after its instant, oldest first, until the next lies ahead."""
    due = {entry: entry.schedule.after(instant) or math.inf for entry, instant in after.items()}
    while due[first := min(due, key=due.__getitem__)] <= now():
        slot = due[first]
        yield first.request(slot)
        for entry in due:
            if due[entry] == slot and entry.rules.stream == first.rules.stream:
                due[entry] = entry.schedule.after(slot) or math.inf


class Due(NamedTuple):
    slot: float
    entry: Entry
    #: The first of the earlier slots that passed unseen and merge into this one, if any did.
    first_unseen: float | None = None


class Timeline:
    def __init__(self, now: Callable[[], float], seen: float) -> None:
        self.now = now
        #: Every slot up to this instant has been taken.
        self.seen = seen
        self.entries: list[Entry] = []
        self._heap: list[tuple[float, int, Entry]] = []

    @property
    def wait(self) -> float:
        """Seconds until the next slot."""
        return self._heap[0][0] - self.now() if self._heap else float("inf")

    def next_entries(self) -> list[Entry]:
        """Those that share the next slot."""
        heap, places = self._heap, [0] if self._heap else []
        for place in places:  # they form the top of the heap, and the list grows as their children are found
            children = range(2 * place + 1, min(2 * place + 3, len(heap)))
            places += [child for child in children if heap[child][0] == heap[0][0]]
        return [heap[place][2] for place in places]

    def restart(self, after: float, entries: list[Entry] | None = None) -> None:
        """Go on from that instant, with some of the entries or with all."""
        if entries is None:
            self.seen = after
        for entry in self.entries if entries is None else entries:
            entry.due = entry.schedule.after(after)
        numbered = enumerate(self.entries)
        self._heap = [(entry.due, number, entry) for number, entry in numbered if entry.due is not None]
        heapify(self._heap)

    def take(self, now: float) -> list[Due]:
        """Each entry's newest slot up to now."""
        self.seen = max(now, self.seen)
        heap, due = self._heap, []
        while heap and heap[0][0] <= now:
            slot, number, entry = heappop(heap)
            entry.due = entry.schedule.after(slot)
            if entry.due is not None and entry.due <= now:
                due.append(Due(entry.schedule.latest(slot, now) or slot, entry, slot))
                entry.due = entry.schedule.after(now)
            else:
                due.append(Due(slot, entry))
            if entry.due is not None:
                heappush(heap, (entry.due, number, entry))
        return due
