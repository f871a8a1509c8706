"""A stored schedule, as `runner schedules` and `runner status` show it."""

from __future__ import annotations

import time

from runner.cli import moments, text
from runner.jobs.schedules import StoredSchedule


def next_slot(schedule: StoredSchedule) -> str:
    if (slot := schedule.next_at) is None:
        return "paused" if schedule.paused else "ended"
    return f"{slot.isoformat(' ')} ({moments.relative(slot.timestamp(), time.time())})"


def as_json(schedule: StoredSchedule) -> dict[str, object]:
    names = (
        "name",
        "handler",
        "when",
        "cron",
        "every",
        "tz",
        "args",
        "queue",
        "overlap",
        "catch_up",
        "paused",
    )
    slot = schedule.next_at
    return {name: getattr(schedule, name) for name in names} | {"next_at": slot and slot.isoformat()}


def write(schedule: StoredSchedule) -> None:
    text.say(f"{schedule.name} runs {schedule.handler} {schedule.when}.")
    text.say(f"Next: {next_slot(schedule)}")
    text.say(f"Queue: {schedule.queue}; overlap: {schedule.overlap}")
    text.say(f"Arguments: {schedule.args}")
