"""Keeps each handler's coming slots in the store, for those who look at a daemon from outside."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping

from runner.declaring.handler import Handler
from runner.runtime import messages
from runner.runtime.source import SourceContext
from runner.sources.timeline import Entry

_SLOTS = 12


class Forecast:
    """`publish` runs off the scheduler's thread, since working out many schedules takes time."""

    def __init__(
        self,
        context: SourceContext,
        by_handler: Mapping[Handler, tuple[Entry, ...]],
        on_wall: Callable[[Entry, float], float],
    ) -> None:
        self._context, self._by_handler, self._on_wall = context, by_handler, on_wall
        self._entries: set[Entry] = set()
        self._published: dict[Entry, list[float]] = {}

    def forget(self) -> None:
        self._published = {}

    def publish(self) -> None:
        link, published = self._context.link, self._published
        if link is None:
            return
        self._entries = self._entries or {entry for entries in self._by_handler.values() for entry in entries}
        now, stale = self._context.clock.now(), set[Handler]()
        for entry in self._entries:
            known = published.get(entry)
            if known is None or (len(known) == _SLOTS and known[_SLOTS // 2] <= now):
                slots, slot = list[float](), entry.due
                while slot is not None and len(slots) < _SLOTS:
                    slots.append(self._on_wall(entry, slot))
                    slot = entry.schedule.after(slot)
                published[entry] = slots
                stale.update(member.handler for member in entry.members)
        for handler in stale:
            lists = [published[entry] for entry in self._by_handler[handler]]
            # Past the end of the shortest full list, slots would be missing.
            end = min((each[-1] for each in lists if len(each) == _SLOTS), default=math.inf)
            slots = sorted({slot for each in lists for slot in each if slot <= end})
            link.note(messages.UPCOMING, handler.name, json.dumps(slots))
