"""Cron lines. cronsim reads the fields and finds the days, but is never shown a zone.

Fields are read and cached one by one, so lines that differ only in their times share nearly all the work.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from datetime import datetime, tzinfo
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from runner.errors import brief, expected, suggestion
from runner.schedules.cron_fields import respell, split_fields
from runner.schedules.intervals import every, is_rule_text
from runner.schedules.schedule import EPOCH_ORDINAL, SECOND, Pattern
from runner.schedules.wall_clock import WallPattern
from runner.schedules.zones import require_same_zone, resolve_zone, zone_name

if TYPE_CHECKING:
    from cronsim import CronSim

_MINUTE = 60 * SECOND
_LONGEST_LINE = 1000
_NICKNAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
    "@minutely": "* * * * *",
    "@every_minute": "* * * * *",
}
_FIELDS = (
    ("minute", "0-59"),
    ("hour", "0-23"),
    ("day-of-month", "1-31, L or LW"),
    ("month", "1-12 or Jan-Dec"),
    ("day-of-week", "0-7 or Sun-Sat, 5L or Fri#2"),
)
_FIVE_FIELDS = "five fields (minute, hour, day of month, month, day of week)"


class _BadLine(Exception):
    """Carries what was expected and the fix out of the cache, which knows no `where`."""


def cron_line(expression: object, where: str, *, tz: object = None) -> Pattern:
    """Check a five-field cron line, a nickname such as "@daily", "@every 5m", or the text of a rule.

    `tz` is the zone that was given beside it, which the line must not contradict.
    """
    if is_rule_text(expression):
        return every(expression, tz=tz, where=where)
    if not isinstance(expression, str) or len(expression) > _LONGEST_LINE:
        raise expected(
            where, f'a line such as "0 9 * * Mon-Fri", of at most {_LONGEST_LINE} characters', expression
        )
    zone_text, line = _zone_and_line(expression)
    zone = None if zone_text is None else resolve_zone(zone_text, where)
    require_same_zone(zone, tz, f"{where}(tz)")
    try:
        is_interval = line.upper().startswith(("@EVERY ", "EVERY ", "PT", "R/P")) or re.match("P[0-9]", line)
        pattern = every(line, where=where) if is_interval else _read_line(line)
    except _BadLine as fault:
        from runner.schedules.dialects import advice

        wanted, fix = fault.args
        if other_dialect := advice(line, _is_valid):
            wanted, fix = _FIVE_FIELDS, other_dialect
        raise expected(where, wanted, expression, fix) from None
    if zone is not None and isinstance(pattern, WallPattern) and not pattern.at_start:
        return _InZone(pattern, zone)
    return pattern


@lru_cache(maxsize=16384)
def _zone_and_line(expression: str) -> tuple[str | None, str]:
    """Take off a leading CRON_TZ= and a trailing comment. A "#" within a field, as in Fri#2, is none."""
    line = " ".join(expression.split()).partition(" #")[0]
    if prefix := re.match(r"""(?i)(?:CRON_)?TZ ?= ?(?:"([^"]*)"|'([^']*)'|([^ ]*)) """, line):
        return "".join(prefix.groups("")), line[prefix.end() :]
    return None, line


def _is_valid(line: str) -> bool:
    try:
        _read_line(line)
    except _BadLine:
        return False
    return True


class _InZone(WallPattern):
    """A line that names its own zone."""

    __slots__ = ("_line",)

    def __init__(self, line: WallPattern, zone: tzinfo) -> None:
        super().__init__(line, line.follows_clock, zone)
        self._line = line

    @property
    def words(self) -> str:
        return f"{self._line.words} ({self.zone and zone_name(self.zone)})"

    @property
    def spelling(self) -> dict[str, Any] | None:
        return self._line.spelling

    @property
    def step(self) -> int | None:
        return self._line.step

    def next_reading(self, reading: int) -> int | None:
        return self._line.next_reading(reading)


class _CronLine(WallPattern):
    __slots__ = ("_dates", "_fields", "_hours", "_minutes")

    def __init__(self, fields: tuple[str, ...]) -> None:
        self._fields = fields
        self._minutes = _times(0, fields[0])
        self._hours = _times(1, fields[1])
        self._dates = _checked_dates(*fields[2:])
        starred = fields[0].startswith("*") or fields[1].startswith("*")
        super().__init__((self._minutes, self._hours, self._dates), follows_clock=starred)

    @property
    def words(self) -> str:
        return _explain(" ".join(self._fields))

    @property
    def spelling(self) -> dict[str, Any]:
        return {"cron": " ".join(self._fields)}

    def next_reading(self, reading: int) -> int | None:
        today, earliest = divmod(reading // _MINUTE + 1, 1440)
        minute = self._first_minute(earliest)
        day = _first_day(self._dates, today if minute is not None else today + 1)
        if day is None:
            return None
        if minute is None or day > today:
            minute = self._hours[0] * 60 + self._minutes[0]
        return (day * 1440 + minute) * _MINUTE

    def _first_minute(self, earliest: int) -> int | None:
        """The first minute of a day that matches, from `earliest` on."""
        for hour in self._hours[bisect_left(self._hours, earliest // 60) :]:
            index = bisect_left(self._minutes, earliest - hour * 60)
            if index < len(self._minutes):
                return hour * 60 + self._minutes[index]
        return None


class _AtStart(WallPattern):
    __slots__ = ()

    at_start = True

    @property
    def words(self) -> str:
        return "at each start"

    def next_reading(self, reading: int) -> None:
        return None


@lru_cache(maxsize=16384)
def _read_line(expression: str) -> Pattern:
    line = expression.lower()
    if line == "@reboot":
        return _AtStart(line, follows_clock=False)
    if line.startswith("@") and line not in _NICKNAMES:
        raise _BadLine('a nickname such as "@daily"', suggestion(line, _NICKNAMES))
    fields = split_fields(_NICKNAMES.get(line, line))
    if len(fields) != len(_FIELDS):
        fix = 'For a plain interval, use @periodic("15m").'
        if len(fields) > len(_FIELDS):
            fix = "Leave the command out of the line, and run it in the method with ctx.sh."
        raise _BadLine(_FIVE_FIELDS, f"That is {len(fields)}. {fix}")
    return _CronLine(tuple(respell(index, field) for index, field in enumerate(fields)))


def _parse_field(index: int, field: str) -> CronSim:
    """Give cronsim a line with only this field set, so that a fault can only be this field's."""
    from cronsim import CronSim, CronSimError

    try:
        return CronSim(" ".join(field if at == index else "*" for at in range(5)), datetime.min)
    except CronSimError:
        name, values = _FIELDS[index]
        fix = f"The {name} field is {brief(field)}: it takes {values}, *, lists, ranges and steps."
        raise _BadLine(f"a valid {name} field", fix) from None


@lru_cache(maxsize=4096)
def _times(index: int, field: str) -> tuple[int, ...]:
    """The minutes (field 0) or the hours (field 1) that match."""
    parsed = _parse_field(index, field)
    name, span = _FIELDS[index][0], (60, 24)[index]
    # cron would read "*/90" as "0", and so fire more often than its author meant.
    if any(int(term.rpartition("/")[2]) > span for term in field.split(",") if "/" in term):
        fix = f'The {name} field is {brief(field)}. For a longer interval, use @periodic("90m") or the like.'
        raise _BadLine(f"a step of at most {span} in the {name} field", fix)
    return tuple(sorted(parsed.hours if index else parsed.minutes))


@lru_cache(maxsize=4096)
def _checked_dates(*fields: str) -> str:
    """The three date fields as one text, once they are known to match some day."""
    for index, field in enumerate(fields, start=2):
        _parse_field(index, field)
    dates = " ".join(fields)
    if _first_day(dates, 0) is None:
        fix = "It can never fire: no date has day-of-month {}, month {} and day-of-week {}."
        raise _BadLine("a line that matches some date", fix.format(*map(brief, fields)))
    return dates


@lru_cache(maxsize=4096)
def _first_day(dates: str, earliest: int) -> int | None:
    """The first day that matches, from `earliest` on, both counted from the epoch."""
    from cronsim import CronSim, CronSimError

    try:
        midnights = CronSim(f"0 0 {dates}", datetime.fromordinal(EPOCH_ORDINAL + earliest - 1))
        return next(midnights).toordinal() - EPOCH_ORDINAL
    except (CronSimError, StopIteration):  # its two ways to say "never"
        return None


@lru_cache(maxsize=4096)
def _explain(line: str) -> str:
    from cronsim import CronSim

    words = CronSim(line, datetime.min).explain()
    return words[0].lower() + words[1:].replace("Monday through Friday", "weekdays")
