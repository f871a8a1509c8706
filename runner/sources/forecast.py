"""Keeps each handler's coming slots in the store, for those who look at a daemon from outside."""

from __future__ import annotations

import json
import math
from typing import TYPE_CHECKING

from runner.declaring.handler import Handler
from runner.runtime import messages

if TYPE_CHECKING:
    from runner.sources.timetable import Timetable

_SLOTS = 12


def publish_slots(timetable: Timetable) -> None:
    daemon = timetable.daemon
    clock = daemon.engine.clock
    if not daemon.firing or not timetable.started or clock.virtual or daemon.journal is None:
        return
    now, stale = clock.now(), set[Handler]()
    for entry in timetable.entries.values():
        known = entry.published
        if known is None or (len(known) == _SLOTS and known[_SLOTS // 2] <= now):
            slots, slot = list[float](), entry.due
            while slot is not None and len(slots) < _SLOTS:
                slots.append(timetable.on_wall(entry, slot))
                slot = entry.schedule.after(slot)
            entry.published = slots
            stale.update(member.handler for member in entry.members)
    for handler in stale:
        lists = [entry.published or [] for entry in timetable.by_handler[handler]]
        # Past the end of the shortest full list, slots would be missing.
        end = min((each[-1] for each in lists if len(each) == _SLOTS), default=math.inf)
        slots = sorted({slot for each in lists for slot in each if slot <= end})
        daemon.journal.note(messages.UPCOMING, handler.name, json.dumps(slots))
