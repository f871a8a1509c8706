"""What `@periodic` takes: an interval on the local clock, an interval from start, or a rule."""

from __future__ import annotations

import sys
from datetime import tzinfo
from functools import lru_cache

from runner.durations import Duration, seconds
from runner.errors import expected
from runner.schedules.schedule import DAY, SECOND, Pattern, Schedule, microseconds
from runner.schedules.wall_clock import WallPattern
from runner.schedules.wording import exact_words, with_offset

_SHORTEST = SECOND // 100
_HOUR = 3600 * SECOND
_FIRST_MONDAY = 4 * DAY


def every(interval: object, *, offset: Duration = 0, align: bool = True, where: str) -> Pattern:
    """Check an interval or a dateutil rule. `where` names the decorator, as in "@periodic"."""
    if not isinstance(align, bool):
        raise expected(_option(where, "align"), "True or False", align)
    shift = round(seconds(offset, _option(where, "offset"), allow_negative=True) * SECOND)

    # Whoever holds a rule has imported dateutil, so we need not.
    if (dateutil := sys.modules.get("dateutil.rrule")) and isinstance(interval, dateutil.rrulebase):
        from runner.schedules.rules import rule_pattern

        if not align:
            raise expected(_option(where, "align"), "True with a rule, which names its own times", align)
        return rule_pattern(interval, shift, _option(where, "interval"))

    if callable(interval):
        raise expected(
            _option(where, "interval"), "a duration", interval, "It needs parentheses and a value."
        )
    if isinstance(interval, str) and ("*" in interval or interval.startswith("@")):
        raise expected(_option(where, "interval"), "a duration", interval, "For a cron line, use @cron.")
    length = round(seconds(interval, _option(where, "interval"), allow_zero=False) * SECOND)
    if length < _SHORTEST:
        raise expected(_option(where, "interval"), "at least 10 ms", interval, "For a loop, use @repeat.")
    return _interval(length, shift, align)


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
