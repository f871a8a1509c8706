"""`@periodic` and `@cron`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, tzinfo
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal

from runner.declaring import options
from runner.declaring.marks import Decorator, SourceMark, source_decorator
from runner.durations import in_words, seconds
from runner.schedules import Pattern, Schedule, cron_line, every, resolve_zone, zone_name
from runner.schedules.options import catch_up_rule, overlap_rule

if TYPE_CHECKING:
    from dateutil.rrule import rrule, rruleset

    from runner.declaring.handler import Handler
    from runner.durations import Duration
    from runner.schedules import Zone
    from runner.stores.records import Overlap

_PLAIN = frozenset({str, int, float, bool, type(None)})


def periodic(
    interval: Duration | rrule | rruleset,
    *,
    offset: Duration = 0,
    align: bool = True,
    tz: Zone = None,
    jitter: Duration = 0,
    overlap: Overlap = "skip",
    catch_up: Duration | bool | Literal["all"] | None = None,
    per_process: bool | None = None,
) -> Decorator:
    """Fire each time the local clock reaches a whole number of intervals, plus `offset`."""
    pattern = every(interval, offset=offset, align=align, tz=tz, where="@periodic")
    details = tz, jitter, overlap, catch_up, per_process
    return _periodic(pattern, *details) if _are_plain(details) else _periodic.__wrapped__(pattern, *details)


def cron(
    expression: str,
    *,
    tz: Zone = None,
    jitter: Duration = 0,
    overlap: Overlap = "skip",
    catch_up: Duration | bool | Literal["all"] | None = None,
    per_process: bool | None = None,
) -> Decorator:
    """Fire by a cron line of five fields, or a name such as "@daily" or "@reboot"."""
    details = expression, tz, jitter, overlap, catch_up, per_process
    return _cron(*details) if _are_plain(details) else _cron.__wrapped__(*details)


def _are_plain(details: tuple[object, ...]) -> bool:
    """Equal declarations share one mark, if their values are safe to compare and keep."""
    return _PLAIN.issuperset(map(type, details))


@lru_cache(maxsize=2048, typed=True)
def _periodic(*details: Any) -> Decorator:
    return source_decorator(ScheduleMark("@periodic", *details))


@lru_cache(maxsize=2048, typed=True)
def _cron(expression: str, tz: Any, *details: Any) -> Decorator:
    return source_decorator(ScheduleMark("@cron", cron_line(expression, "@cron", tz=tz), tz, *details))


class ScheduleMark(SourceMark):
    __slots__ = ("catch_up", "jitter", "overlap", "pattern", "per_process", "zone")
    kind = "schedule"

    def __init__(
        self,
        where: str,
        pattern: Pattern,
        tz: Zone,
        jitter: Duration,
        overlap: Any,
        catch_up: Any,
        per_process: bool | None,
    ) -> None:
        self.pattern = pattern
        self.overlap: Overlap = overlap_rule(overlap, where)
        self.zone = None if tz is None else resolve_zone(tz, f"{where}(tz)")
        self.jitter = 0.0 if type(jitter) is int and not jitter else seconds(jitter, f"{where}(jitter)")
        self.catch_up = catch_up_rule(catch_up, where)
        self.per_process = options.optional_flag(per_process, f"{where}(per_process)")

    @property
    def words(self) -> str:
        zone = f" ({zone_name(self.zone)})" if self.zone else ""
        return f"{self.pattern.words}{zone}{f', up to {in_words(self.jitter)} late' if self.jitter else ''}"

    def bind(self, default_zone: tzinfo, started_at: float) -> Schedule:
        return self.pattern.bind(self.zone or default_zone, started_at)

    @staticmethod
    def open(context: Any, marked: Mapping[Handler, Sequence[Any]]) -> Iterable[Any]:
        from runner.sources.timetable import Timetable

        return [Timetable(context, marked)]


def coming_slots(schedules: Iterable[Schedule], after: float, count: int) -> list[datetime]:
    """The next slots of any of the schedules, each in its own schedule's zone."""
    due = {schedule: schedule.after(after) for schedule in schedules}
    slots: list[datetime] = []
    while len(slots) < count and (live := {each: slot for each, slot in due.items() if slot is not None}):
        first = min(live, key=live.__getitem__)
        slots.append(datetime.fromtimestamp(live[first], first.zone))
        due.update({each: each.after(slot) for each, slot in live.items() if slot == live[first]})
    return slots
