"""Times, errors and values as the templates say them."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from flask import g, request

from runner.durations import in_words, within_calendar
from runner.errors import UsageError
from runner.jobs import codec
from runner.jobs.schedules import StoredSchedule, job_of
from runner.jobs.waiting import limit_in_words
from runner.schedules.zones import resolve_zone, zone_name
from runner.stores.records import JobRecord, RunRecord, took
from runner.wording import counted, headline

_UNITS = (("d", 86400, 2), ("h", 3600, 1), ("min", 60, 1))
_NEAR_DAYS = {-1: "yesterday", 0: "today", 1: "tomorrow"}
# Indenting makes text grow with the square of its depth.
_LONGEST_INDENTED = 20_000
_UNFOLDED_LINES, _UNFOLDED_CHARACTERS, _LONGEST_SHOWN = 40, 3000, 50_000


def set_time() -> None:
    """One moment for the whole page, and the zone that its script says the browser is in."""
    g.now = time.time()
    try:
        g.zone = resolve_zone(request.cookies.get("runner-zone", "UTC")[:100], "zone")
    except UsageError:
        g.zone = UTC


def local(instant: float) -> datetime:
    # A job may be put off to the very end of the calendar, which another zone would overshoot.
    return datetime.fromtimestamp(within_calendar(max(instant, 0)), g.zone)


def clock(instant: float, seconds: bool = False) -> str:
    """Such as "yesterday 03:00"."""
    moment, today = local(instant), local(g.now)
    day = _NEAR_DAYS.get((moment.date() - today.date()).days)
    if day is None:
        day = f"{moment:%a} {moment.day} {moment:%b}" + (
            "" if moment.year == today.year else f" {moment.year}"
        )
    return f"{day} {moment:%H:%M:%S}" if seconds else f"{day} {moment:%H:%M}"


def stamp(instant: float) -> str:
    return local(instant).isoformat(timespec="seconds")


def roughly(seconds: float) -> str:
    for unit, size, least in _UNITS:
        if seconds >= size * least:
            return f"{round(seconds / size):,} {unit}"
    return f"{max(0, round(seconds))} s"


def relative(instant: float) -> str:
    ahead = instant - g.now
    if abs(ahead) < 1:
        return "now"
    return f"in {roughly(ahead)}" if ahead > 0 else f"{roughly(-ahead)} ago"


def placed_at(run: RunRecord | JobRecord) -> float:
    """A slot that did not run is looked for when it was due, however much later that was found out."""
    if isinstance(run, JobRecord):
        return run.started_at or run.run_at
    return (run.scheduled_at if run.state in ("missed", "skipped") else None) or run.started_at


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return "<1 ms" if seconds < 0.001 else in_words(round(seconds, 3 if seconds < 1 else 1))


def stored_json(text: str, key: str | None = None) -> str:
    """A job's arguments; or with the key "result", its result or why it has none."""
    value, refusal = (codec.shown(text), None) if key is None else codec.shown_result(text)
    if refusal is not None:
        return f"It could not be stored. {refusal}"
    return json.dumps(value, indent=2 if len(text) <= _LONGEST_INDENTED else None, ensure_ascii=False)


class Folded(NamedTuple):
    start: str
    more: str | None  # all of it, or as much as a page takes; None if `start` is all
    is_cut: bool


def folded(text: str) -> Folded:
    lines = text.split("\n", _UNFOLDED_LINES)
    if len(lines) <= _UNFOLDED_LINES and len(text) <= _UNFOLDED_CHARACTERS:
        return Folded(text, None, False)
    return Folded("\n".join(lines[:8])[:500] + " …", text[:_LONGEST_SHOWN], len(text) > _LONGEST_SHOWN)


def in_brief(arguments: str) -> str:
    """The start of a job's arguments, at no more cost for large ones."""
    if len(arguments) > _LONGEST_INDENTED or isinstance(values := codec.shown(arguments), str):
        return arguments[:100] + "…"
    text = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in values.items())
    return text if len(text) <= 100 else text[:100] + "…"


def schedule_arguments(schedule: StoredSchedule) -> str:
    try:
        return in_brief(job_of(schedule.record).arguments)
    except UsageError as error:  # no stored row may stop a listing
        return str(error)


def as_typed(value: object) -> str:
    """What someone would write in a form's field to give this value."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def grouped(number: int) -> str:
    return f"{number:,}"


_ALL: list[Callable[..., object]] = [
    *(clock, stamp, roughly, relative, placed_at, took, duration),
    *(
        headline,
        stored_json,
        folded,
        in_brief,
        schedule_arguments,
        as_typed,
        limit_in_words,
        counted,
        grouped,
        zone_name,
    ),
]
FILTERS = {function.__name__: function for function in _ALL}
