"""Turn spellings of a cron field that cronsim lacks into ones that it has."""

from __future__ import annotations

import re
from functools import lru_cache

_DAY, _MONTH, _WEEKDAY = 2, 3, 4
#: The values of each field, in the order in which they come round.
_CYCLES = (range(60), range(24), range(1, 32), range(1, 13), range(7))
_WEEKDAYS = "SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY"
_MONTHS = "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"
_NAMES = {
    _MONTH: dict(enumerate(_MONTHS.split(), start=1)),
    _WEEKDAY: dict(enumerate(_WEEKDAYS.split())),
}


def split_fields(line: str) -> list[str]:
    """The fields in upper case. A list may have spaces after its commas, and a range a typeset dash."""
    return line.upper().replace(", ", ",").replace("\N{EN DASH}", "-").split()


@lru_cache(maxsize=4096)
def respell(index: int, field: str) -> str:
    """What cannot be read is left as it is, for cronsim to refuse."""
    if field == "?" and index in (_DAY, _WEEKDAY):
        return "*"
    field = re.sub("[A-Z]{4,}", lambda word: _short_name(index, word[0]), field)
    return ",".join(_unwrapped(index, term) for term in field.split(","))


def wraps(index: int, field: str) -> bool:
    """Whether it has a range that ends below its start, such as 22-6."""
    return any(_falling_range(index, term) for term in field.upper().split(","))


def _short_name(index: int, word: str) -> str:
    for number, name in _NAMES.get(index, {}).items():
        if name.startswith(word):
            return name[:3]
        if index == _WEEKDAY and word == f"{name[:3]}L":
            return f"{number}L"
    return word


def _unwrapped(index: int, term: str) -> str:
    if not (falling := _falling_range(index, term)):
        return term
    first, last, step = falling
    cycle = _CYCLES[index]
    if index == _WEEKDAY and last == 0 and step == 1:  # Sunday is day 7 too
        return f"{first}-7" if first < 7 else "7"
    before, after = range(first, cycle.stop), range(cycle.start, last + 1)
    if step == 1:
        return ",".join(f"{p[0]}-{p[-1]}" if len(p) > 1 else str(p[0]) for p in (before, after) if p)
    if index == _DAY:  # where the steps land would depend on the month's length
        return term
    return ",".join(map(str, [*before, *after][::step]))


def _falling_range(index: int, term: str) -> tuple[int, int, int] | None:
    """The first value, last value and step, if the term is a valid range that wraps."""
    if not (parts := re.fullmatch(r"([0-9]+|[A-Z]+)-([0-9]+|[A-Z]+)(?:/([1-9][0-9]?))?", term)):
        return None
    numbers = {name[:3]: number for number, name in _NAMES.get(index, {}).items()}
    first, last = (int(end) if end.isdigit() else numbers.get(end[:3], -1) for end in parts.group(1, 2))
    highest = 7 if index == _WEEKDAY else _CYCLES[index][-1]
    return (first, last, int(parts[3] or 1)) if _CYCLES[index][0] <= last < first <= highest else None
