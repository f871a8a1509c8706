"""iCalendar rules as text: DTSTART, one RRULE, and any RDATE and EXDATE.

The text may come from a customer, so it has limits that keep the search for a slot short. dateutil reads the
RRULE. The times are read here, since dateutil would fill in what they lack from today's date.
"""

from __future__ import annotations

import re
from datetime import datetime, tzinfo
from functools import lru_cache
from typing import Any

from dateutil.rrule import rrulestr

from runner.errors import expected
from runner.schedules.rules import combined_pattern
from runner.schedules.schedule import Pattern
from runner.schedules.zones import resolve_zone

_LONGEST_TEXT = 4000
_MOST_POSITIONS = 12
_HIGHEST_COUNT = 10_000
_FIRST_YEAR = 1900
_EXAMPLE = '"DTSTART:20240101T090000 RRULE:FREQ=WEEKLY;BYDAY=MO"'
_PROPERTY = r"(?i)(?:^|(?<=[\s;]))(DTSTART|RRULE|RDATE|EXDATE|EXRULE)(?=[:;=])"


def rule_from_text(text: str, offset: int, where: str) -> Pattern:
    if len(text) > _LONGEST_TEXT:
        raise expected(where, f"a rule of at most {_LONGEST_TEXT} characters", text)
    return _read(text, offset, where)


@lru_cache(maxsize=256)
def _read(text: str, offset: int, where: str) -> Pattern:
    found = _properties(text)
    if len(found["RRULE"]) != 1 or found["EXRULE"]:
        raise expected(where, f"one RRULE and no EXRULE, as in {_EXAMPLE}", text)
    starts = [moment for value in found["DTSTART"] for moment in _times(value, where)]
    if len(starts) != 1:
        fix = "Without a start, its slots would move at each restart." if not starts else ""
        raise expected(where, f"a rule with one DTSTART, as in {_EXAMPLE}", text, fix)
    [start] = starts
    if start.year < _FIRST_YEAR:
        raise expected(where, f"a DTSTART in {_FIRST_YEAR} or later", text)
    dates, exdates = (
        [moment for value in found[name] for moment in _times(value, where, start)]
        for name in ("RDATE", "EXDATE")
    )
    rule = _rule(found["RRULE"][0].removeprefix(":"), start, where)
    return combined_pattern([rule], [], dates, exdates, offset, where)


def _properties(text: str) -> dict[str, list[str]]:
    """What follows each name. A line break, a space or a semicolon may come before the name."""
    text = text.strip().replace("\\n", "\n")  # as JSON spells a line break
    if inner := re.search(r"(?i);(DTSTART=[0-9TZ]+)(?=;)", text):  # rrule.js puts it among the rule's parts
        text = f"{text[: inner.start()]}{text[inner.end() :]} {inner[1]}"
    text = re.sub(r"(?i)(?<=\s)FREQ=", "RRULE:FREQ=", text) if "RRULE" not in text.upper() else text
    bare, *pieces = re.split(_PROPERTY, text)
    found: dict[str, list[str]] = {name: [] for name in ("DTSTART", "RRULE", "RDATE", "EXDATE", "EXRULE")}
    for name, value in zip(["RRULE", *pieces[::2]], [bare, *pieces[1::2]], strict=True):
        if value := value.strip().rstrip(";"):
            found[name.upper()].append(value)
    return found


def _times(value: str, where: str, start: datetime | None = None) -> list[datetime]:
    """The times in ";TZID=Europe/Paris:20240101T090000,...". What they leave out is taken from `start`."""
    parts = re.fullmatch(r'((?:;[\w-]+=(?:"[^"]*"|[^;:"]*))*)[:=](.*)', value, re.DOTALL)
    if not parts:
        raise expected(where, f"a colon before each time, as in {_EXAMPLE}", value)
    named = re.search(r'(?i);TZID=(?:"([^"]*)"|([^;]*))', parts[1])
    zone = resolve_zone(named[1] or named[2] or "", where) if named else start.tzinfo if start else None
    clock = f"{start:T%H%M%S}" if start else "T000000"
    return [_time(each, zone, clock, where) for each in "".join(parts[2].split()).split(",")]


def _time(text: str, zone: tzinfo | None, clock: str, where: str) -> datetime:
    """`clock` is the time of day for a bare date."""
    try:
        moment = datetime.fromisoformat(text.upper() if "T" in text.upper() else text + clock)
    except ValueError:
        raise expected(where, 'a time such as "20240101T090000", with a "Z" for UTC', text) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=zone)


def _rule(text: str, start: datetime, where: str) -> Any:
    pairs = [part.partition("=")[::2] for part in "".join(text.upper().split()).split(";") if part]
    parts = dict(pairs)
    if len(parts) < len(pairs) or "FREQ" not in parts:
        raise expected(where, "an RRULE that has a FREQ, and no part twice", text)
    if parts.get("BYSETPOS", "").count(",") >= _MOST_POSITIONS:
        raise expected(where, f"at most {_MOST_POSITIONS} values of BYSETPOS", text)
    count = parts.get("COUNT", "1")
    if not re.fullmatch("[0-9]{1,9}", count) or int(count) > _HIGHEST_COUNT:
        raise expected(where, f"a COUNT of at most {_HIGHEST_COUNT}", count, "For more, give UNTIL.")
    until = _time(parts.pop("UNTIL"), start.tzinfo, "T235959", where) if "UNTIL" in parts else None
    if until and "COUNT" in parts:
        raise expected(where, "COUNT or UNTIL, not both", text)
    if until and until.tzinfo and not start.tzinfo:
        raise expected(where, "an UNTIL with no zone, as its DTSTART has none", text, "Give DTSTART a TZID.")
    try:
        rule: Any = rrulestr("RRULE:" + ";".join(map("=".join, parts.items())), dtstart=start)
        return rule.replace(until=until) if until else rule
    except (ValueError, IndexError, OverflowError) as error:
        raise expected(where, "a valid RRULE", text, f"The fault: {str(error)[:120].rstrip('.')}.") from None
