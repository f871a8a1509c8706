"""What `@periodic` takes: an interval on the local clock, an interval from start, or a rule."""

from __future__ import annotations

import re
import sys
from datetime import tzinfo
from functools import lru_cache
from typing import Any

from runner.durations import Duration, seconds
from runner.errors import UsageError, expected
from runner.schedules.schedule import DAY, SECOND, Pattern, Schedule, microseconds
from runner.schedules.wall_clock import WallPattern
from runner.schedules.wording import exact_words, with_offset
from runner.schedules.zones import require_same_zone

_SHORTEST = SECOND // 100
_HOUR = 3600 * SECOND
_FIRST_MONDAY = 4 * DAY


class TooShort(UsageError):
    """For a caller whose own floor is higher, and which so has a better message."""


def every(
    interval: object, *, offset: Duration = 0, align: bool = True, tz: object = None, where: str
) -> Pattern:
    """Check an interval or a rule. `where` names the decorator, as in "@periodic".

    `tz` is the zone that was given beside it, which a rule's text must not contradict.
    """
    if not isinstance(align, bool):
        raise expected(_option(where, "align"), "True or False", align)
    shift = round(seconds(offset, _option(where, "offset"), allow_negative=True) * SECOND)

    # Whoever holds a rule has imported dateutil, so we need not.
    is_rule = (dateutil := sys.modules.get("dateutil.rrule")) and isinstance(interval, dateutil.rrulebase)
    if not align and (is_rule or is_rule_text(interval)):
        raise expected(_option(where, "align"), "True with a rule, which names its own times", align)
    if is_rule:
        from runner.schedules.rules import rule_pattern

        return rule_pattern(interval, shift, _option(where, "interval"))
    if is_rule_text(interval):
        from runner.schedules.rule_text import rule_from_text

        pattern = rule_from_text(str(interval), shift, _option(where, "interval"))
        require_same_zone(pattern.zone, tz, _option(where, "tz"))
        return pattern

    if callable(interval):
        raise expected(
            _option(where, "interval"), "a duration", interval, "It needs parentheses and a value."
        )
    return _interval(_length(interval, _option(where, "interval")), shift, align)


def is_rule_text(text: object) -> bool:
    starts = ("DTSTART", "RRULE", "FREQ=", "EXDATE", "RDATE")
    return isinstance(text, str) and text.lstrip()[:7].upper().startswith(starts)


def _length(interval: object, where: str) -> int:
    """A duration in microseconds. Text may start with "@every", "every", or ISO 8601's "R/"."""
    if isinstance(interval, str):
        interval = re.sub(r"(?i)^\s*+(?:@?every\s|R/)", "", interval)
        if "*" in interval or interval.startswith("@"):
            raise expected(where, "a duration", interval, "For a cron line, use @cron.")
        if rate := re.fullmatch(r"(?i)rate\(([0-9]{1,9} [a-z]{1,9})\)", interval):
            raise expected(where, "a duration", interval, f'That is AWS\'s spelling. Write "{rate[1]}".')
    length = round(seconds(interval, where, allow_zero=False) * SECOND)
    if length < _SHORTEST:
        raise TooShort(str(expected(where, "at least 10 ms", interval, "For a loop, use @repeat.")))
    return length


def _option(where: str, name: str) -> str:
    return f"{where.removesuffix('(interval)')}({name})"


@lru_cache(maxsize=4096)
def _interval(length: int, offset: int, align: bool) -> Pattern:
    return _ClockInterval(length, offset) if align else _ElapsedInterval(length, offset)


class _ClockInterval(WallPattern):
    __slots__ = ("_length", "_offset", "_phase")

    def __init__(self, length: int, offset: int) -> None:
        self._length, self._offset = length, offset
        self._phase = (_FIRST_MONDAY + offset) % length
        super().__init__((length, self._phase), follows_clock=length <= _HOUR)

    @property
    def words(self) -> str:
        return with_offset(f"every {exact_words(self._length)}", self._offset)

    @property
    def spelling(self) -> dict[str, Any]:
        return {"every": self._length / SECOND, "offset": self._offset / SECOND}

    @property
    def step(self) -> int:
        return self._length

    def next_reading(self, reading: int) -> int:
        return _next_step(reading, self._phase, self._length)


class _ElapsedInterval(Pattern):
    __slots__ = ("_length", "_offset")

    def __init__(self, length: int, offset: int) -> None:
        super().__init__((length, offset))
        self._length, self._offset = length, offset

    @property
    def words(self) -> str:
        return with_offset(f"every {exact_words(self._length)} from start", self._offset)

    def bind(self, zone: tzinfo, started_at: float) -> Schedule:
        delay = self._offset if self._offset > 0 else _next_step(0, self._offset, self._length)
        return _ElapsedSchedule(microseconds(started_at) + delay, self._length, zone)


class _ElapsedSchedule(Schedule):
    __slots__ = ("_first", "_length")

    aligned = False

    def __init__(self, first: int, length: int, zone: tzinfo) -> None:
        super().__init__((first, length), zone, follows_clock=True)
        self._first, self._length = first, length

    def _next(self, instant: int) -> int:
        return max(self._first, _next_step(instant, self._first, self._length))

    def _evenly_after(self, slot: int, end: int) -> tuple[int, int]:
        more = (end - slot) // self._length
        return more, slot + more * self._length


def _next_step(after: int, origin: int, length: int) -> int:
    return after + length - (after - origin) % length
