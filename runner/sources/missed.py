"""Slots that no run was made for: how they are counted, and what is said of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from datetime import datetime, tzinfo
from typing import NamedTuple

from runner.schedules import Schedule
from runner.wording import counted

NEWEST_RUNS = "Only the newest, after these, runs late."
NONE_RUNS = "With catch_up=True the newest would run late."


class Span(NamedTuple):
    """Slots in a row."""

    slots: int
    first: float
    last_but_one: float


def span(schedules: Sequence[Schedule], after: float, newest: float, most: int) -> Span:
    """The slots of any of the schedules, up to the newest. They are counted up to `most`."""
    if len(schedules) == 1:
        count = schedules[0].count(after, newest, most)
    else:  # where stacked schedules coincide there is one slot
        count, slot = 0, after
        while count < most and slot < newest:
            count, slot = count + 1, following(schedules, slot)
    first = following(schedules, after)
    return Span(
        count, first, max(each.latest(after, math.nextafter(newest, 0)) or first for each in schedules)
    )


def following(schedules: Sequence[Schedule], after: float) -> float:
    return min(each.after(after) or math.inf for each in schedules)


def missed_words(who: str, count: int, most: int, first: float, last: float, zone: tzinfo) -> str:
    begin, end = (datetime.fromtimestamp(slot, zone).isoformat(" ") for slot in (first, last))
    number = f"{'at least ' * (count >= most - 1)}{count:,}"
    slots = f"its slot of {end}" if count == 1 else f"{number} slots, from {begin} to {end}"
    return f"{who} missed {slots}, as no caller was running."


def unseen_words(count: int) -> str:
    return f"{counted(count, 'slot')} passed unseen, and merged into the next run."
