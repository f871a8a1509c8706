"""Looks ahead for a slot that many handlers share, and books their runs shortly before it."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence

from runner.declaring.handler import Handler
from runner.runtime.source import FireRequest, SourceContext
from runner.sources.timeline import Due, Entry, Member, Timeline

#: Fewer runs than this are built at their slot, in well under a millisecond.
_SMALLEST_CROWD = 200
#: How far ahead a crowd is booked. It allows for a full pass of the garbage collector.
_LEAD_SECONDS_A_RUN, _LONGEST_LEAD = 40e-6, 1.0
#: The timetable looks about once a second, so it sees each slot coming from this far.
_HORIZON_SECONDS = _LONGEST_LEAD + 1
#: A booked run has its slot for its start, so one that is later than this is built anew.
_STALE_SECONDS = 0.5


class Crowds:
    """On the scheduler's thread."""

    def __init__(
        self,
        context: SourceContext,
        by_handler: Mapping[Handler, Sequence[Entry]],
        request: Callable[[Entry, float], FireRequest],
    ) -> None:
        self._context, self._by_handler, self._request = context, by_handler, request
        self._booking = context.new_booking()
        #: For each entry of the crowd: its slot, and those of its members that could not be booked.
        self._booked: dict[Entry, tuple[FireRequest, list[Member]]] = {}
        #: On the monotonic clock: when the crowd is due, and when the last slot of any kind came.
        self._due_at, self._last_slot_at = 0.0, -math.inf

    def look_ahead(self, timeline: Timeline) -> float:
        """Book the timeline's next slot if it is time for that. Gives the seconds until it is."""
        if len(self._by_handler) < _SMALLEST_CROWD or not 0 < (wait := timeline.wait) < _HORIZON_SECONDS:
            return math.inf
        now = self._context.monotonic()
        if self._booked and now < self._due_at + _STALE_SECONDS:
            return math.inf
        entries = [entry for entry in timeline.next_entries() if entry.is_direct]
        if (size := sum(len(entry.members) for entry in entries)) < _SMALLEST_CROWD:
            return math.inf
        # At most halfway there, which gives the last slot's runs time to end.
        lead = min(size * _LEAD_SECONDS_A_RUN, _LONGEST_LEAD, (now + wait - self._last_slot_at) / 2)
        if wait > lead + 0.001:
            return wait - lead
        self._book(entries, now + wait)
        return math.inf

    def take(self, due: Collection[Due]) -> dict[Entry, list[Member]]:
        """Slots have come. If the crowd is among them, gives the members that are left to offer them to."""
        now = self._last_slot_at = self._context.monotonic()
        if not any(each.entry in self._booked for each in due):
            return {}
        booked, self._booked, is_stale = self._booked, {}, now > self._due_at + _STALE_SECONDS
        came = {entry: self._request(entry, slot) for slot, entry, unseen in due if unseen is None}
        is_as_booked = all(came.get(entry) == request for entry, (request, _) in booked.items())
        if is_as_booked and not is_stale and self._booking.holds:
            return {entry: left for entry, (_, left) in booked.items()}
        self.call_off()
        return {}

    def start(self, before_rank: int | None = None) -> None:
        self._booking.start(before_rank)

    def call_off(self) -> None:
        self._booking.call_off()

    def record_ends(self) -> None:
        self._booking.record_ends()

    def _book(self, entries: list[Entry], due_at: float) -> None:
        self.call_off()
        self._booking, self._due_at = self._context.new_booking(), due_at
        self._booked = {entry: (self._request(entry, entry.due or 0), []) for entry in entries}
        members = [(member, entry) for entry in entries for member in entry.members]
        for member, entry in sorted(members, key=lambda pair: pair[0].rank):
            request, left = self._booked[entry]
            is_stacked = len(self._by_handler[member.handler]) > 1
            if is_stacked or not self._booking.add(member.guard, request, due_at):
                left.append(member)
