"""Other schedulers' spellings, which are refused with the line to write here.

None is accepted, since the same text can mean two things: weekday 2 is Tuesday to Spring, Monday to Quartz.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

_DAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_FIELD = r"(?:[A-Z]{3}(?![A-KM-Z])|[0-9*?,/#LW-])++"
_ANY = ("*", "?")
_SYSTEMD_NAMES = {
    "MINUTELY": "* * * * *",
    "HOURLY": "0 * * * *",
    "DAILY": "0 0 * * *",
    "WEEKLY": "0 0 * * MON",
    "MONTHLY": "0 0 1 * *",
    "QUARTERLY": "0 0 1 1,4,7,10 *",
    "SEMIANNUALLY": "0 0 1 1,7 *",
    "YEARLY": "0 0 1 1 *",
    "ANNUALLY": "0 0 1 1 *",
}
_SYSTEMD = (
    r"(?:(?P<weekday>(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*+[.,-]*+)++)(?: |$))?"
    r"(?:(?:(?P<year>[\d*.,/]++)-)?(?P<month>[\d*.,/]++)(?P<day>[-~][\d*.,/]++)(?: |$))?"
    r"(?:(?P<hour>[\d*.,/]++):(?P<minute>[\d*.,/]++)(?::(?P<second>[\d*.,/]++))?(?: |$))?"
    r"(?P<zone>UTC|[A-Z]++/[\w/+-]++)?"
)
_NO_SUCH_LINE = "No cron line does the same: give @periodic a rule."

IsValid = Callable[[str], bool]


def advice(text: str, is_valid: IsValid) -> str | None:
    """Name the dialect of `text` and say what to write, or give `None`. `is_valid` judges a line of ours."""
    text = " ".join(text.split())
    if rate := re.fullmatch(r"(?i)rate ?\( ?([0-9]+ ?[a-z]+) ?\)", text):
        return f'That is AWS\'s spelling. Write @periodic("{rate[1]}").'
    wrapped = re.fullmatch(r"(?i)cron ?\((.*)\)", text)
    fields = (wrapped[1] if wrapped else text).upper().split()
    if len(fields) == 5 and any(re.search(r"(^|,)H\b", field) for field in fields):
        return _jenkins(fields, is_valid)
    if len(fields) in (6, 7) and all(re.fullmatch(_FIELD, field) for field in fields):
        if len(fields) == 7:
            return f"That is Quartz's spelling, with seconds first. {_quartz(fields, is_valid)}"
        if wrapped or "?" in (fields[2], fields[4]) or re.match(r"[0-9]{4}", fields[5]):
            line = _quartz(["0", *fields], is_valid, "UTC")
            return f"That is AWS's spelling, with a year last. {line}"
        return _spring(fields, is_valid)
    return _systemd(text, is_valid)


def _jenkins(fields: Sequence[str], is_valid: IsValid) -> str:
    plain = []
    for field, lowest in zip(fields, "00110", strict=True):
        field = re.sub(r"\bH\((\d+-\d+)\)/", r"\1/", field)
        field = re.sub(r"\bH\((\d+)-\d+\)", r"\1", field)
        plain.append(re.sub(r"\bH\b", lowest, re.sub(r"\bH/", "*/", field)))
    line = _write(["0", *plain, "*"], is_valid)
    return f"That is Jenkins's spelling, where H picks a time. {line} To spread the load, add jitter=."


def _spring(fields: Sequence[str], is_valid: IsValid) -> str:
    spring, quartz = _write([*fields, "*"], is_valid), _quartz([*fields, "*"], is_valid)
    if "/" in fields[5]:  # its steps start on Monday, and ours on Sunday
        spring = "Write the weekdays as names, in a line without the seconds."
    if "?" not in fields or not re.search(r"(?<![#0-9])[0-9]", fields[5]):  # Quartz demands a "?"
        return f"That is Spring's spelling, with seconds first. {spring}"
    return f"That is Spring's or Quartz's spelling. For Spring: {spring} For Quartz: {quartz}"


def _quartz(fields: Sequence[str], is_valid: IsValid, zone: str | None = None) -> str:
    """For Quartz's seven fields, whose weekdays run from Sunday = 1."""
    *others, weekday, year = fields
    named = re.sub(r"(^|,)([1-7])/", r"\1\2-7/", "7" if weekday == "L" else weekday)
    named = re.sub(r"(?<![#/0-9])[1-7](?![0-9])", lambda day: _DAYS[int(day[0]) - 1], named)
    reason = "" if named == weekday else " There, weekday 1 is Sunday."
    return _write([*others, named, year], is_valid, zone) + reason


def _systemd(text: str, is_valid: IsValid) -> str | None:
    text = re.sub(r"(?i)^OnCalendar ?= ?", "", text)
    if line := _SYSTEMD_NAMES.get(text.upper()):
        return f'That is systemd\'s spelling. Write @cron("{line}").'
    found = re.fullmatch(_SYSTEMD, text, re.IGNORECASE | re.ASCII)
    if not found or not (found["weekday"] or found["day"] or found["hour"]):
        return None
    part = {name: value.replace("..", "-").upper() for name, value in found.groupdict("").items()}
    day, weekday = (part["day"] or "*").removeprefix("-"), part["weekday"].rstrip(",") or "*"
    day = "L" if re.fullmatch("~0?1", day) else day
    week = re.fullmatch(r"0?(1|8|15|22)-0?(\d\d?)", day)
    if week and int(week[2]) == int(week[1]) + 6 and weekday.isalpha():
        day, weekday = "*", f"{weekday}#{int(week[2]) // 7}"
    times = [part[name] or "0" for name in ("second", "minute", "hour")]
    fields = [re.sub(r"\b0(?=\d)", "", field) for field in (*times, day, part["month"] or "*")]
    line = _write([*fields, weekday, part["year"] or "*"], is_valid, found["zone"])
    return f"That is systemd's spelling. {line}"


def _write(fields: Sequence[str], is_valid: IsValid, zone: str | None = None) -> str:
    """The advice for seven fields, from the second to the year, all of which must match."""
    second, minute, hour, day, month, weekday, year = ("*" if field in _ANY else field for field in fields)
    second, minute, hour = (re.sub(r"^0/1$|^0(?=/)", "*", field) for field in (second, minute, hour))
    day, month = (re.sub(r"^1/1$|^1(?=/)", "*", field) for field in (day, month))
    line = f"{minute} {hour} {day} {month} {weekday}"
    if line == "* * * * *" and year == "*" and (step := re.fullmatch(r"\*(?:/([1-9][0-9]?))?", second)):
        return f'Write @periodic("{step[1] or 1}s").'
    # Given both kinds of day, cron fires when either matches.
    if not is_valid(line) or not (day.startswith("*") or weekday.startswith("*")):
        return _NO_SUCH_LINE
    call = f'@cron("{line}", tz="{zone}")' if zone else f'@cron("{line}")'
    if year != "*":
        return f"There is no field for years: write {call}, or give @periodic a rule."
    if second.strip("0"):
        return f"There is no field for seconds: write {call}, or give @periodic a rule."
    return f"Write {call}."
