"""A crontab's time fields as a line for `@cron`, where the two would read the same text differently."""

from __future__ import annotations

import re

from runner.errors import UsageError
from runner.schedules import cron_line
from runner.schedules.cron_fields import wraps

_LOWEST = (0, 0, 1, 1, 0)
_HIGHEST = (59, 23, 31, 12, 7)


def carried_times(text: str) -> tuple[str, list[str]]:
    """The line, and remarks on it. Raises `UsageError` if it cannot be carried over."""
    fields, remarks = text.split(), list[str]()
    if text.startswith("@"):
        if text.lower() == "@reboot":
            remarks.append("@reboot fires each time the daemon starts, not only when the machine does.")
        line = "@every 1s" if text == "@every_second" else " ".join(fields)
        cron_line(line, "Its schedule")
        return line, remarks

    if not re.match(r"[0-9*~H?]", text):
        raise UsageError("It is neither NAME=value nor five time fields and a command.")
    fields = [_carried(index, field, remarks) for index, field in enumerate(fields)]
    line = " ".join(fields)
    cron_line(line, "Its schedule")
    for index, field in enumerate(fields):
        if wraps(index, field):  # to carry it over might start a command that has never run
            raise UsageError(
                f"Debian's cron never fires in a range that wraps, as in {field}, though others do. "
                "Write two ranges, as in 22-23,0-6, or for Sunday 7."
            )
    if "#" in fields[4]:
        remarks.append(f"{fields[4]} fires in one week of the month. Debian's cron would fire in every week.")
    return line, remarks


def _carried(index: int, field: str, remarks: list[str]) -> str:
    plain = ",".join(_without_chance(index, term) for term in field.split(","))
    if plain != field:
        remarks.append(f"cron picks a random value for {field}. Here it is {plain}.")
    span = _HIGHEST[index] + 1
    capped = re.sub(r"/([0-9]{2,9})\b", lambda step: f"/{min(int(step[1]), span)}", plain)
    if index < 2 and any(int(step) > span for step in re.findall(r"/([0-9]{2,9})\b", plain)):
        period = ("an hour", "a day")[index]
        remarks.append(f"cron reads {plain} as once {period}, and so it stays. For longer, use @periodic.")
        return capped
    return plain


def _without_chance(index: int, term: str) -> str:
    """cronie and OpenBSD pick a value from "10~20", or a start for "10~20/5". Take the lowest."""
    if not (parts := re.fullmatch(r"(\w*)~(\w*)(/[0-9]+)?", term)):
        return term
    first = parts[1] or str(_LOWEST[index])
    return f"{first}-{parts[2] or _HIGHEST[index]}{parts[3]}" if parts[3] else first
