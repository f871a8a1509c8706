"""Lengths of time and rates, as people write them and as we say them back."""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import TYPE_CHECKING, TypeAlias

from runner.errors import expected

if TYPE_CHECKING:
    from datetime import timedelta

Duration: TypeAlias = "float | timedelta | str"

LONGEST = 100 * 366 * 86400
#: 0001-01-03 and the end of 9999-12-29: between them, `datetime` can hold an instant in every zone.
EARLIEST, LATEST = -62_135_424_000, 253_402_127_999
_LONGEST_TEXT = 200

_MICROSECONDS_IN = {
    name: size
    for size, names in (
        (1, "us µs μs usec usecs microsecond microseconds"),
        (1_000, "ms msec msecs millis millisecond milliseconds"),
        (1_000_000, "s sec secs second seconds"),
        (60_000_000, "m min mins minute minutes"),
        (3_600_000_000, "h hr hrs hour hours"),
        (86_400_000_000, "d day days"),
        (604_800_000_000, "w wk wks week weeks"),
    )
    for name in names.split()
}
_CALENDAR_UNITS = ("mo", "mon", "mos", "month", "months", "y", "yr", "yrs", "year", "years")
_SPOKEN_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))

_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_ISO = (
    rf"(?i)P(?=.)(?:({_NUMBER})Y)?(?:({_NUMBER})M)?(?:({_NUMBER})W)?(?:({_NUMBER})D)?"
    rf"(?:T(?=.)(?:({_NUMBER})H)?(?:({_NUMBER})M)?(?:({_NUMBER})S)?)?"
)
_ISO_UNITS = ("years", "months", "w", "d", "h", "min", "s")
_DURATION = 'a duration: seconds, a timedelta, or text such as "250ms", "90s", "15m", "1h30m" or "2 days"'
_RATE = 'a rate such as "10/s", "100/min", "5/10s" or "3 per hour"'


class _Unreadable(Exception):
    """Text that is no duration. The message, if there is one, is the fix."""


def seconds(value: object, where: str, *, allow_zero: bool = True, allow_negative: bool = False) -> float:
    """Read a duration as seconds, or raise an error that starts with `where`."""
    try:
        amount = _amount(value)
    except _Unreadable as fault:
        raise expected(where, _DURATION, value, str(fault)) from None
    if not abs(amount) <= LONGEST:  # written this way round to catch nan
        raise expected(where, "a finite duration of at most 100 years", value)
    if amount < 0 and not allow_negative:
        raise expected(where, "a duration of zero or more" if allow_zero else "a duration above zero", value)
    if amount == 0 and not allow_zero:
        raise expected(where, "a duration above zero", value)
    return float(amount)


def within_calendar(instant: float) -> float:
    """The instant, or the nearest one that `datetime` can hold in every zone."""
    return min(max(instant, EARLIEST), LATEST)


def in_words(seconds: float) -> str:
    """Say a length of time briefly: "250 ms", "1.5 s", "1 h 30 min". From a minute up, in whole seconds."""
    if seconds < 0:
        return f"-{in_words(-seconds)}"
    if seconds == 0:
        return "0 s"
    if seconds == float("inf"):
        return "for ever"
    if seconds < 0.9995:
        return f"{round(seconds * 1000, 3):.3g} ms"
    if seconds < 59.995:
        return f"{round(seconds, 3):.4g} s"
    rest, parts = round(seconds), []
    for name, size in _SPOKEN_UNITS:
        count, rest = divmod(rest, size)
        if count:
            parts.append(f"{count} {name}")
    return " ".join(parts)


def parse_rate(text: object, where: str) -> tuple[int, float]:
    """Read a rate as a count and the seconds in which that many are allowed."""
    import re

    form = r"([0-9]{1,12})\s*(?:/|per\b|every\b)\s*(.+)"
    readable = isinstance(text, str) and len(text) <= _LONGEST_TEXT
    if not (match := readable and re.fullmatch(form, str(text).strip(), re.IGNORECASE)):
        raise expected(where, _RATE, text)
    count, period = int(match[1]), match[2]
    try:
        length = _read(f"1{period}" if period[0].isalpha() and period[0] not in "Pp" else period)
    except _Unreadable as fault:
        raise expected(where, _RATE, text, str(fault)) from None
    if count == 0 or not 0 < length <= LONGEST:
        raise expected(where, "a count above zero in a period above zero and of at most 100 years", text)
    return count, length


def _amount(value: object) -> float:
    if isinstance(value, str):
        return _read(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    # Whoever holds a timedelta has imported its module, so we need not.
    if (datetime := sys.modules.get("datetime")) and isinstance(value, datetime.timedelta):
        return float(value.total_seconds())
    raise _Unreadable


@lru_cache(maxsize=1024)
def _read(text: str) -> float:
    import re

    if len(text) > _LONGEST_TEXT:
        raise _Unreadable(f"The limit is {_LONGEST_TEXT} characters.")
    text = text.strip()
    if re.fullmatch(rf"[+-]?{_NUMBER}(?:[eE][+-]?[0-9]+)?", text):
        return float(text)
    sign = -1 if text.startswith("-") else 1
    text = text[1:].lstrip() if text.startswith(("+", "-")) else text
    if iso := re.fullmatch(_ISO, text.replace(",", ".")):
        if float(iso[2] or 0):
            raise _Unreadable(f'Months vary in length: use @cron. For minutes, write "PT{iso[2]}M".')
        given = zip(iso.groups("0"), _ISO_UNITS, strict=True)
        text = " ".join(f"{number}{unit}" for number, unit in given if float(number)) or "0s"
    elif clock := re.fullmatch(r"([0-9]+):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)", text):
        text = "{}h {}min {}s".format(*clock.groups())
    term = rf"({_NUMBER})\s*([^\W\d_]++)(?:,?\s+(?i:and)\s+|[\s,]*+)"
    if not re.fullmatch(f"(?:{term})++", text):
        raise _Unreadable
    terms = re.findall(term, text)
    sizes = [_unit_size(number, unit, [unit for _, unit in terms]) for number, unit in terms]
    if len(set(sizes)) < len(sizes):
        raise _Unreadable("Give each unit once.")
    return sign * round(sum(float(n) * size for (n, _), size in zip(terms, sizes, strict=True))) / 1_000_000


def _unit_size(number: str, unit: str, all_units: list[str]) -> int:
    name = unit.lower()
    # After hours, as in "1H30M", a capital M can only be minutes.
    if unit == "M" and not any(earlier[0] in "hH" for earlier in all_units[: all_units.index(unit)]):
        raise _Unreadable(f'"M" could be minutes or months: write "{number}min", or use @cron("@monthly").')
    if name in _CALENDAR_UNITS:
        raise _Unreadable('Months and years vary in length: write days, as in "30d", or use @cron.')
    if name not in _MICROSECONDS_IN:
        raise _Unreadable("The units are ms, s, min, h, d and w.")
    return _MICROSECONDS_IN[name]
