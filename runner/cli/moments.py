"""Points in time, as people type them and as we show them."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from runner.durations import in_words, within_calendar
from runner.errors import expected

_WANTED = 'a date and time such as "2027-03-01 09:00" or "2027-03-01T09:00+01:00"'
_LONGEST_TEXT = 100


def parse(text: str, where: str) -> datetime:
    """The date and time as written, so with no zone unless it names one. Guesses nothing."""
    text = text.strip()
    with suppress(ValueError):
        return datetime.fromisoformat(text.upper())
    if len(text) > _LONGEST_TEXT:
        raise expected(where, _WANTED, text)
    from dateutil import parser

    written = re.sub(r"(?i)(UTC|GMT)(?=[+-])", "", text)  # dateutil would read UTC+2 as two hours west
    orders = (False,) if re.match(r"\d{4}", text) else (False, True)
    try:
        readings = {
            parser.parse(written, default=default, dayfirst=order, yearfirst=order, tzinfos=_fixed_zone)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
            for order in orders
        }
    except (ValueError, ArithmeticError):
        raise expected(where, _WANTED, text) from None
    if len(readings) > 1:
        raise expected(where, _WANTED, text, "That could mean several days: write year-month-day.")
    return readings.pop()


def _fixed_zone(name: str | None, offset: int | None) -> tzinfo | None:
    if offset is None and name:
        raise ValueError(name)  # an abbreviation such as CST stands for several zones
    return None if offset is None else timezone(timedelta(seconds=offset))


def instant(text: str, zone: tzinfo | None, where: str) -> datetime:
    """One instant. A time that names no zone is read in `zone`, or with None in the machine's."""
    if text.strip().lower() == "now":
        return datetime.now(UTC)
    moment = parse(text, where)
    if not 1970 <= moment.year <= 9000:
        raise expected(where, "a year from 1970 to 9000", text)
    if moment.tzinfo is not None:
        return moment
    first, second = (moment.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
    if first != second:
        what = "comes twice" if first < second else "is skipped"
        raise expected(where, "one instant", text, f"That time {what} as the clocks change: add an offset.")
    return datetime.fromtimestamp(first, UTC)


def local(at: float, zone: tzinfo | None) -> datetime:
    return datetime.fromtimestamp(within_calendar(at), UTC).astimezone(zone)


def shown(at: float | None, zone: tzinfo | None) -> str:
    return "-" if at is None else f"{local(at, zone):%Y-%m-%d %H:%M:%S}"


def iso(at: float | None, zone: tzinfo | None) -> str | None:
    return None if at is None else local(at, zone).isoformat()


def roughly(seconds: float) -> str:
    """A length of time in at most two units."""
    return " ".join(in_words(round(abs(seconds))).split()[:4])


def relative(at: float, now: float) -> str:
    return f"in {roughly(at - now)}" if at > now else f"{roughly(now - at)} ago"
