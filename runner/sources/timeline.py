"""The next slots of the schedules that go by one clock, in a heap."""

from __future__ import annotations

from collections.abc import Callable
from heapq import heapify, heappop, heappush
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runner.sources.timetable import Entry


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

    def restart(self, after: float) -> None:
        self.seen, self._heap = after, []
        for number, entry in enumerate(self.entries):
            entry.due, entry.published = entry.schedule.after(after), None
            if entry.due is not None:
                self._heap.append((entry.due, number, entry))
        heapify(self._heap)

    def take(self, now: float) -> tuple[list[tuple[float, Entry]], float]:
        """Each entry's newest slot up to now, and the age of the oldest that was merged into one of them."""
        self.seen = max(now, self.seen)
        heap, due, behind = self._heap, [], 0.0
        while heap and heap[0][0] <= now:
            slot, number, entry = heappop(heap)
            entry.due = entry.schedule.after(slot)
            if entry.due is not None and entry.due <= now:
                behind = max(behind, now - slot)
                slot = entry.schedule.latest(slot, now) or slot
                entry.due = entry.schedule.after(now)
            if entry.due is not None:
                heappush(heap, (entry.due, number, entry))
            due.append((slot, entry))
        return due, behind
