"""The one rule for clock changes, which turns what a local clock reads into instants.

A *reading* is a naive local time, in microseconds since the clock read 1970-01-01 00:00. Intervals, cron
lines and rules know readings only; zones matter here alone.
"""

from __future__ import annotations

from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Hashable
from datetime import UTC, datetime, timedelta, tzinfo

from runner.schedules.schedule import DAY, LAST_INSTANT, SECOND, Pattern, Schedule

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
#: A line whose every time lies in a gap, such as "* 2 * 3 Sun#2" in New York, has ended after this many.
_MOST_GAPS = 100


class WallPattern(Pattern):
    """A set of readings.

    If it `follows_clock`, it fires whenever the clock shows one: twice in a repeated hour, never in a gap.
    If not, it fires once for each: on the first pass of a repeated time, and at the end of a gap.
    """

    __slots__ = ("follows_clock",)

    def __init__(self, key: Hashable, follows_clock: bool, zone: tzinfo | None = None) -> None:
        super().__init__((key, follows_clock), zone)
        self.follows_clock = follows_clock

    @property
    def step(self) -> int | None:
        """The distance between its readings, if that is always the same."""
        return None

    @abstractmethod
    def next_reading(self, reading: int) -> int | None:
        """The first of the set that is strictly after `reading`."""

    def bind(self, zone: tzinfo, started_at: float) -> Schedule:
        return WallSchedule(self, self.zone or zone)


class WallSchedule(Schedule):
    """The instants at which a pattern fires in a zone."""

    __slots__ = ("_pattern",)

    def __init__(self, pattern: WallPattern, zone: tzinfo) -> None:
        super().__init__(pattern, zone, follows_clock=pattern.follows_clock)
        self._pattern = pattern

    def _next(self, instant: int) -> int | None:
        pattern = self._pattern
        change, old, new = _change_near(self.zone, instant)
        if pattern.follows_clock and new < old:
            # The clock goes back nearby: try what is left of the first pass, then of the second.
            for start, offset in ((instant, old), (max(instant, change - 1), new)):
                reading = pattern.next_reading(start + offset)
                if reading is not None and reading < change + old:
                    return reading - offset

        reading = pattern.next_reading(_highest_reading(instant, change, old, new))
        for _ in range(_MOST_GAPS):
            if reading is None or reading > LAST_INSTANT + DAY:
                break
            change, old, new = _change_near(self.zone, reading)
            if reading < change + old:
                return reading - old
            if reading >= change + new:
                return reading - new
            if not pattern.follows_clock:  # the clock jumps over this reading
                return change
            reading = pattern.next_reading(change + new - 1)
        return None

    def _evenly_after(self, slot: int, end: int) -> tuple[int, int]:
        step = self._pattern.step
        # A slot that was moved to the end of a gap is out of step with those that follow.
        if step is None or step >= DAY or self._next(slot) != slot + step:
            return 0, slot
        change, _, _ = _change_near(self.zone, slot)
        steady_until = change - 1 if change > slot else slot + DAY - SECOND
        more = (min(end, steady_until) - slot) // step
        return more, slot + more * step


def highest_reading(zone: tzinfo, moment: datetime) -> int:
    """The furthest that the clock of `zone` has come by an aware moment."""
    instant = (moment - _EPOCH) // _MICROSECOND
    return _highest_reading(instant, *_change_near(zone, instant))


def _highest_reading(instant: int, change: int, old: int, new: int) -> int:
    return instant + old if instant < change else max(instant + new, change + old - 1)


def _change_near(zone: tzinfo, instant: int) -> tuple[int, int, int]:
    """When the clock changes within a day of `instant`, and its offsets before and after.

    With no change the offsets are equal. No zone has changed twice in two days, and no offset reaches a
    day, so a reading serves as well as the instant that it stands for.
    """
    window = range((instant - DAY) // SECOND, (instant + DAY) // SECOND + 1)
    old, new = _offset(zone, window[0]), _offset(zone, window[-1])
    if old == new:
        return instant, old, new
    change = window[bisect_left(window, True, key=lambda second: _offset(zone, second) != old)]
    return change * SECOND, old, new


def _offset(zone: tzinfo, second: int) -> int:
    offset = (_EPOCH + timedelta(0, second)).astimezone(zone).utcoffset()
    return offset // _MICROSECOND if offset else 0
