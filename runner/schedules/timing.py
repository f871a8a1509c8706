"""When a stored schedule fires: checked once, kept as JSON, and read again by whoever fires it."""

from __future__ import annotations

import json
from datetime import timedelta, tzinfo
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from runner.durations import in_words, seconds
from runner.errors import UsageError, expected
from runner.schedules import intervals
from runner.schedules.cron import cron_line
from runner.schedules.options import CatchUpRule, catch_up_rule, overlap_rule
from runner.schedules.schedule import DAY, SECOND, Pattern, Schedule, microseconds
from runner.schedules.wall_clock import WallPattern
from runner.schedules.zones import resolve_zone, zone_name

SHORTEST_INTERVAL = 1.0
#: How many of a schedule's coming gaps are held against `min_interval`, and for how many years at most.
_GAPS_CHECKED, _YEARS_CHECKED = 100, 8
_WHERE = "schedules.set"


class Timing(NamedTuple):
    cron: str | None = None
    every: str | float | None = None
    tz: str = "UTC"
    offset: float = 0.0
    align: bool = True
    jitter: float = 0.0
    overlap: Literal["skip", "queue", "allow"] = "skip"
    catch_up: CatchUpRule = None
    #: The instant from which one with `align=False` counts.
    origin: float = 0.0

    @property
    def pattern(self) -> Pattern:
        if self.cron is not None:
            return cron_line(self.cron, _WHERE)
        return intervals.every(self.every, offset=self.offset, align=self.align, where=_WHERE)

    @property
    def words(self) -> str:
        pattern = self.pattern
        zone = "" if pattern.zone or not self.align else f" ({self.tz})"
        return f"{pattern.words}{zone}{f', up to {in_words(self.jitter)} late' if self.jitter else ''}"

    def bind(self) -> Schedule:
        return self.pattern.bind(resolve_zone(self.tz, f"{_WHERE}(tz)"), self.origin)

    def as_text(self) -> str:
        usual = self._field_defaults
        return json.dumps({name: value for name, value in self._asdict().items() if value != usual[name]})


@lru_cache(maxsize=1024)
def read_timing(text: str) -> tuple[Timing, Schedule]:
    """Raises `UsageError` for one that no longer holds, as when this machine lacks its zone."""
    try:
        timing = Timing(**json.loads(text))
        seconds(timing.jitter, "jitter")
        catch_up = catch_up_rule(timing.catch_up, _WHERE)
        return timing._replace(catch_up=catch_up), timing.bind()
    except (TypeError, ValueError) as error:
        raise UsageError(f"Its timing cannot be read. {error}") from None


def checked_timing(given: dict[str, Any], min_interval: Any, default_zone: tzinfo, now: float) -> Timing:
    """`given` has the options of `schedules.set` by name."""
    least = max(SHORTEST_INTERVAL, seconds(min_interval, f"{_WHERE}(min_interval)"))
    try:
        return _checked_timing(given, least, default_zone, now)
    except intervals.TooShort:
        name = "every" if given["cron"] is None else "cron"
        raise expected(f"{_WHERE}({name})", f"slots at least {in_words(least)} apart", given[name]) from None


def _checked_timing(given: dict[str, Any], least: float, default_zone: tzinfo, now: float) -> Timing:
    cron, every, tz, align = given["cron"], given["every"], given["tz"], given["align"]
    if (cron is None) == (every is None):
        raise UsageError(f'{_WHERE} needs either cron="0 9 * * *" or every="15m", and not both.')
    offset = seconds(given["offset"], f"{_WHERE}(offset)", allow_negative=True)
    if cron is not None:
        if offset or align is not True:
            raise UsageError(f"{_WHERE}: `offset` and `align` go with `every`. A cron line names its times.")
        where, pattern = f"{_WHERE}(cron)", cron_line(cron, _WHERE, tz=tz)
    else:
        where = f"{_WHERE}(every)"
        if not isinstance(every, str | int | float | timedelta):
            raise expected(where, "a duration, or the text of a rule", every)
        pattern = intervals.every(every, offset=offset, align=align, tz=tz, where=_WHERE)
    if pattern.at_start:
        raise expected(where, "a line that names times", cron, 'For each start, use @cron("@reboot").')
    timing = Timing(
        cron,
        every.total_seconds() if isinstance(every, timedelta) else every,
        _lasting_name(pattern.zone or (default_zone if tz is None else resolve_zone(tz, f"{_WHERE}(tz)"))),
        offset,
        align,
        seconds(given["jitter"], f"{_WHERE}(jitter)"),
        overlap_rule(given["overlap"], _WHERE),
        catch_up_rule(given["catch_up"], _WHERE),
        0.0 if align else now,
    )
    schedule = timing.bind()
    if (first := schedule.after(now)) is None:
        raise expected(where, "a schedule with a slot still to come", cron or every, "It would never fire.")
    if _shortest_gap(pattern, schedule, first, _GAPS_CHECKED if least > SHORTEST_INTERVAL else 1) < least:
        raise intervals.TooShort
    return timing


def _lasting_name(zone: tzinfo) -> str:
    name = zone_name(zone)
    try:
        return zone_name(resolve_zone(name, _WHERE))
    except UsageError:
        raise expected(f"{_WHERE}(tz)", 'a zone with a name, such as "Europe/Paris"', name) from None


def _shortest_gap(pattern: Pattern, schedule: Schedule, first: float, gaps: int) -> float:
    """As the clock reads, so that a day of 23 hours is still a day."""
    if not isinstance(pattern, WallPattern):
        return round((schedule.after(first) or float("inf")) - first, 5)
    shortest, reading = float("inf"), pattern.next_reading(microseconds(first - 86400))
    end = microseconds(first) + _YEARS_CHECKED * 366 * DAY
    for _ in range(gaps):
        if reading is None or reading > end or (following := pattern.next_reading(reading)) is None:
            break
        shortest, reading = min(shortest, (following - reading) / SECOND), following
    return shortest
