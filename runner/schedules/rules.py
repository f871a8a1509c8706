"""dateutil rules and sets of them: what is refused, which zone they keep, and how their parts combine."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable, Sequence
from datetime import date, datetime, tzinfo
from functools import cached_property, lru_cache
from typing import Any
from weakref import WeakValueDictionary

import psutil
from dateutil.rrule import MONTHLY, rrule

from runner.errors import expected
from runner.schedules.recurrence import Recurrence, day_and_second, first_time
from runner.schedules.schedule import DAY, EPOCH_ORDINAL, SECOND, Pattern
from runner.schedules.wall_clock import WallPattern, highest_reading
from runner.schedules.wording import with_offset
from runner.schedules.zones import resolve_zone, zone_name

# A rule that stays silent for longer than this has ended.
_YEARS_SEARCHED = 100
# dateutil drops the fraction of a second, and the system knows a process's start only to the second.
_SLACK_SECONDS = 2

_patterns: WeakValueDictionary[Hashable, _RuleSet] = WeakValueDictionary()


def rule_pattern(given: Any, offset: int, where: str) -> Pattern:
    """Check an `rrule` or `rruleset`, and copy it so that later changes to it have no effect."""
    if isinstance(given, rrule):
        rules, exrules, dates, exdates = [given], [], [], []
    else:
        rules, exrules, dates, exdates = given._rrule, given._exrule, given._rdate, given._exdate
    for rule in (*rules, *exrules):
        if not isinstance(rule, rrule):
            raise expected(where, "a set made of rrule objects", rule)
        _check_values(rule, where)  # first, since the next message prints the rule
        _check_start(rule, where)
    return combined_pattern(rules, exrules, dates, exdates, offset, where)


def combined_pattern(
    rules: Sequence[Any],
    exrules: Sequence[Any],
    dates: Sequence[datetime],
    exdates: Sequence[datetime],
    offset: int,
    where: str,
) -> Pattern:
    """The pattern of a set's parts, whose rules are known to have been given a start."""
    for rule in (*rules, *exrules):
        _check_values(rule, where)
    zone = _own_zone([*rules, *exrules], [*dates, *exdates], where)
    included, excluded = _Side(rules, dates, zone), _Side(exrules, exdates, zone)

    key = (included.key, excluded.key, offset, zone and zone_name(zone))
    if (pattern := _patterns.get(key)) is None or pattern.zone != zone:
        pattern = _RuleSet(key, included, excluded, offset, zone)
        if not pattern.ever_fires():
            fix = f"Nothing matches it in the {_YEARS_SEARCHED} years from its start."
            raise expected(where, "a rule that fires at least once", pattern.words, fix)
        _patterns[key] = pattern
    return pattern


def _check_values(rule: Any, where: str) -> None:
    """Refuse what dateutil accepts and then loops or fails on."""
    weeks = 5 if rule._freq == MONTHLY or rule._bymonth else 53
    for name, values, lowest, highest in (
        ("freq", [rule._freq], 0, 6),
        ("interval", [rule._interval], 1, 10**10),
        ("count", [rule._count or 0], 0, 10**18),
        ("wkst", [rule._wkst], 0, 6),
        ("bysetpos", rule._bysetpos, -366, 366),
        ("byhour", rule._byhour, 0, 23),
        ("byminute", rule._byminute, 0, 59),
        ("bysecond", rule._bysecond, 0, 59),
        ("byweekday", rule._byweekday, 0, 6),
        ("the n of byweekday", [n for _, n in rule._bynweekday or ()], -weeks, weeks),
        ("byweekno", rule._byweekno, -53, 53),
        ("byeaster", rule._byeaster, -80, 250),
    ):
        for value in values or ():
            if not isinstance(value, int) or not lowest <= value <= highest:
                raise expected(where, f"a rule with {name} from {lowest} to {highest}", value)


def _check_start(rule: Any, where: str) -> None:
    """Refuse every rule that may lack a `dtstart`.

    dateutil fills a missing one in with the time of day, and leaves no other trace. That time lies within
    this process's life, so any start outside it was certainly written down.
    """
    now, start = datetime.now().timestamp(), rule._dtstart
    if abs(start.year - datetime.now().year) > 100:  # too far for `timestamp`
        return
    born = min(psutil.Process().create_time(), now) - _SLACK_SECONDS
    if any(born <= start.replace(fold=fold).timestamp() <= now for fold in (0, 1)):
        fix = (
            "It starts after this program did, as a rule without one does, and such a rule's slots move at "
            "each restart. Give a fixed, earlier time, such as dtstart=datetime(2024, 1, 1)."
        )
        raise expected(where, "a rule with an explicit dtstart", _words(rule), fix)


def _own_zone(rules: Sequence[Any], dates: Sequence[object], where: str) -> tzinfo | None:
    """The zone of the rules' `dtstart`, or else of the first date; `None` if they are naive."""
    zones = []
    for moment in (*(rule._dtstart for rule in rules), *dates):
        if not isinstance(moment, datetime) or not 100 < moment.year < 9800:
            raise expected(where, "a rule whose times are datetimes of the years 101 to 9799", moment)
        zones.append(moment.tzinfo and resolve_zone(moment.tzinfo, where))
    for index, zone in enumerate(zones):
        if zone != zones[0] and (index < len(rules) or zone is None or zones[0] is None):
            names = [zone_name(each) if each else "no zone" for each in (zones[0], zone)]
            fix = "Give all its times a zone or none, and stack one decorator for each zone."
            raise expected(where, "a set in one zone", names, fix)
    return zones[0] if zones else None


def _local(moment: datetime, zone: tzinfo | None) -> tuple[int, int]:
    """The day and second of a moment on the rule's own clock."""
    stands_for_never = not 100 < moment.year < 9800
    if zone is None or stands_for_never or resolve_zone(moment.tzinfo, "a rule's zone") == zone:
        return day_and_second(moment)
    day, second = divmod(highest_reading(zone, moment) // SECOND, 86400)
    return day + EPOCH_ORDINAL, second


def _words(rule: Any) -> str:
    return f"{str(rule).rpartition('RRULE:')[2]} from {rule._dtstart:%Y-%m-%d %H:%M:%S}"


class _Side:
    """The rules and single dates that a set includes, or those that it excludes."""

    def __init__(self, rules: Sequence[Any], dates: Sequence[datetime], zone: tzinfo | None) -> None:
        self.rules = [(rule, rule._until and _local(rule._until, zone)) for rule in rules]
        moments = frozenset(_local(moment, zone) for moment in dates)
        self.key = (tuple((str(rule), last) for rule, last in self.rules), moments)
        self.seconds_by_day: dict[int, list[int]] = {}
        for day, second in moments:
            self.seconds_by_day.setdefault(day, []).append(second)

    @property
    def words(self) -> str:
        parts = [_words(rule) for rule, _ in self.rules]
        if count := sum(map(len, self.seconds_by_day.values())):
            parts.append(f"{count} listed time{'s' * (count > 1)}")
        return " and ".join(parts)

    @cached_property
    def recurrences(self) -> list[Recurrence]:
        """The costly part, which is spared when an equal set is already known."""
        return [Recurrence(rule, last) for rule, last in self.rules]

    def times_on(self, day: int, year: int) -> int:
        times = sum(1 << second for second in self.seconds_by_day.get(day, ()))
        for recurrence in self.recurrences:
            times |= recurrence.times_on(day, year)
        return times


class _RuleSet(WallPattern):
    def __init__(
        self, key: Hashable, included: _Side, excluded: _Side, offset: int, zone: tzinfo | None
    ) -> None:
        super().__init__(key, follows_clock=False, zone=zone)
        self._included, self._excluded, self._offset = included, excluded, offset
        self._days_in = lru_cache(maxsize=4)(self._candidate_days)
        dates, recurrences = included.seconds_by_day, included.recurrences
        self._first_day = min([*dates, *(each.first[0] for each in recurrences)], default=1)
        self._last_day = max([*dates, *(each.last[0] for each in recurrences)], default=1)

    @property
    def words(self) -> str:
        words, exceptions = f"by rule {self._included.words or '(empty)'}", self._excluded.words
        return with_offset(f"{words}, except {exceptions}" if exceptions else words, self._offset)

    def ever_fires(self) -> bool:
        return self._first_from(self._first_day, 0) is not None

    def next_reading(self, reading: int) -> int | None:
        day, second = divmod((reading - self._offset) // SECOND + 1, 86400)
        found = self._first_from(*max((day + EPOCH_ORDINAL, second), (self._first_day, 0)))
        return None if found is None else (found[0] - EPOCH_ORDINAL) * DAY + found[1] * SECOND + self._offset

    def _first_from(self, first_day: int, first_second: int) -> tuple[int, int] | None:
        if first_day > self._last_day:
            return None
        first_year, last_year = date.fromordinal(first_day).year, date.fromordinal(self._last_day).year
        for year in range(first_year, min(first_year + _YEARS_SEARCHED, last_year) + 1):
            days = self._days_in(year)
            for day in days[bisect_left(days, first_day) :]:
                start = first_second if day == first_day else 0
                times = self._included.times_on(day, year)
                if times and (times := (times ^ times & self._excluded.times_on(day, year)) >> start):
                    return day, start + first_time(times)
        return None

    def _candidate_days(self, year: int) -> list[int]:
        days = {day for day in self._included.seconds_by_day if date.fromordinal(day).year == year}
        return sorted(days.union(*(each.days_in(year) for each in self._included.recurrences)))
