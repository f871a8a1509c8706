"""One dateutil rule, made searchable from any day.

dateutil can only walk from `dtstart`, and walks to the year 9999 if nothing matches. So it is asked only
which dates of one year pass the rule's filters, and the rest is arithmetic. A day is a date's ordinal. Its
*times* are an integer with one bit for each second of the day, so that joining, excluding and searching are
single steps.

dateutil has no public way to read a rule back. The attributes used here are the same in 2.9 and 4.x.
"""

from __future__ import annotations

from collections.abc import Iterable
from datetime import date, datetime
from functools import lru_cache
from itertools import groupby
from typing import Any

from dateutil.rrule import DAILY, HOURLY, MINUTELY, MONTHLY, SECONDLY, WEEKLY, YEARLY, rrule, weekday

_SECONDS_IN = {DAILY: 86400, HOURLY: 3600, MINUTELY: 60, SECONDLY: 1}
_YEARS_COUNTED = 400
_LAST_YEAR = 9998


def day_and_second(moment: datetime) -> tuple[int, int]:
    """The day of a local time, and its second within that day."""
    return moment.toordinal(), moment.hour * 3600 + moment.minute * 60 + moment.second


def first_time(times: int) -> int:
    """The earliest second in `times`, which is not empty."""
    return (times & -times).bit_length() - 1


class Recurrence:
    """The days and times of a checked rule. `last` is its `until`, as a local day and second."""

    def __init__(self, rule: Any, last: tuple[int, int] | None) -> None:
        self._frequency, self._interval, self._week_start = rule._freq, rule._interval, rule._wkst
        self._positions = rule._bysetpos or ()
        self._filters = _date_filters(rule)
        self._unit = _SECONDS_IN.get(rule._freq)
        self._times = _times_of_day(rule)
        self._steps = _steps(self._unit, self._unit * self._interval) if self._unit else 0
        self.days_in = lru_cache(maxsize=4)(self._days_in)
        self.first = day_and_second(rule._dtstart)
        self.last = last or (date(_LAST_YEAR, 1, 1).toordinal(), 0)
        if rule._count is not None:
            self.last = self._end_of_count(rule._count)

    def times_on(self, day: int, year: int) -> int:
        """The times at which the rule fires on a day of `year`."""
        if not self.first[0] <= day <= self.last[0] or not (times := self.days_in(year).get(day, 0)):
            return 0
        first_day, first_second = self.first
        if self._unit and self._interval > 1:
            origin = (first_day - day) * 86400 + first_second - first_second % self._unit
            phase = origin % (self._unit * self._interval)
            times = times & self._steps << phase if phase < 86400 else 0
        if day == first_day:
            times = times >> first_second << first_second
        if day == self.last[0]:
            times &= (2 << self.last[1]) - 1
        return times

    def _days_in(self, year: int) -> dict[int, int]:
        """The days of a year on which the rule may fire, in order, with their times."""
        if self._unit:
            return dict.fromkeys(self._matching_days(year), self._times)
        # A position in a week counts that week's days on both sides of New Year.
        years = (year - 1, year, year + 1) if self._frequency == WEEKLY and self._positions else (year,)
        matching = (day for each in years for day in self._matching_days(each))
        if self._frequency == WEEKLY:  # dateutil cuts its first week short, but not its first month or year
            matching = (day for day in matching if day >= self.first[0])
        first_period, chosen = self._period(self.first[0]), {}
        for period, days in groupby(matching, self._period):
            if (period - first_period) % self._interval == 0:
                chosen.update(self._choose(list(days)))
        return {day: chosen[day] for day in sorted(chosen) if date.fromordinal(day).year == year}

    def _matching_days(self, year: int) -> list[int]:
        if not 1 < year <= _LAST_YEAR:
            return []
        # With this interval the rule's second year lies past the calendar's end, so it stops after one.
        one_year = rrule(YEARLY, datetime(year, 1, 1), interval=10_000, **self._filters)
        return [moment.toordinal() for moment in one_year]

    def _period(self, day: int) -> int:
        if self._frequency == WEEKLY:
            return int(day - 1 - self._week_start) // 7
        moment = date.fromordinal(day)
        return moment.year * 12 + moment.month if self._frequency == MONTHLY else moment.year

    def _choose(self, days: list[int]) -> dict[int, int]:
        """Apply `bysetpos` to the days of one week, month or year."""
        if not self._positions:
            return dict.fromkeys(days, self._times)
        chosen: dict[int, int] = {}
        each_day = self._times.bit_count()
        for index in _indexes(self._positions, len(days) * each_day):
            day = days[index // each_day]
            chosen[day] = chosen.get(day, 0) | 1 << _nth_time(self._times, index % each_day)
        return chosen

    def _end_of_count(self, count: int) -> tuple[int, int]:
        """Where `count` runs out. One that outlasts four centuries is as good as none."""
        if count < 1:
            return 1, 0
        first_year, last_year = (date.fromordinal(day).year for day, _ in (self.first, self.last))
        for year in range(first_year, min(first_year + _YEARS_COUNTED, last_year) + 1):
            for day in self.days_in(year):
                times = self.times_on(day, year)
                if count <= (on_this_day := times.bit_count()):
                    return day, _nth_time(times, count - 1)
                count -= on_this_day
        return self.last


def _date_filters(rule: Any) -> dict[str, Any]:
    """The rule's choice of dates, as arguments for a yearly rule."""
    weekdays = [*(rule._byweekday or ()), *(weekday(*nth) for nth in rule._bynweekday or ())]
    return {
        # A yearly rule counts "the second Friday" within each month only if it is given months.
        "bymonth": rule._bymonth or (range(1, 13) if rule._freq == MONTHLY else None),
        "bymonthday": rule._bymonthday + rule._bynmonthday,
        "byyearday": rule._byyearday,
        "byweekno": rule._byweekno,
        "byweekday": weekdays or range(7),
        "byeaster": rule._byeaster,
        "wkst": rule._wkst,
    }


def _times_of_day(rule: Any) -> int:
    """Every time of day that the rule allows, whatever its interval."""
    times = 1
    for frequency, size, chosen, count in (
        (SECONDLY, 1, rule._bysecond, 60),
        (MINUTELY, 60, rule._byminute, 60),
        (HOURLY, 3600, rule._byhour, 24),
        (DAILY, 86400, None, 1),
    ):
        if frequency == rule._freq and rule._bysetpos:  # `times` now spans one period
            indexes = _indexes(rule._bysetpos, times.bit_count())
            times = sum(1 << _nth_time(times, index) for index in indexes)
        times = sum(times << size * value for value in (range(count) if chosen is None else chosen))
    return times


def _steps(width: int, step: int) -> int:
    """A day's worth of runs of `width` seconds, one every `step`."""
    times = (1 << width) - 1
    while step < 86400:
        times |= times << step
        step *= 2
    return times & (1 << 86400) - 1


def _indexes(positions: Iterable[int], length: int) -> set[int]:
    return {place - 1 if place > 0 else length + place for place in positions if abs(place) <= length}


def _nth_time(times: int, index: int) -> int:
    """The second of the set bit with `index` others before it."""
    second = 0
    while (half := times.bit_length() // 2) > 0:
        earlier = times & (1 << half) - 1
        if index < (count := earlier.bit_count()):
            times = earlier
        else:
            times, index, second = times >> half, index - count, second + half
    return second
