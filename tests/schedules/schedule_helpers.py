"""Short ways to build schedules and read their slots."""

from datetime import datetime

from runner.schedules import cron_line, every, resolve_zone


def at(text):
    return datetime.fromisoformat(text).timestamp()


def cron(line, tz="UTC"):
    return cron_line(line, "@cron").bind(resolve_zone(tz, "tz"), 0)


def periodic(interval, tz="UTC", started_at=0, **options):
    return every(interval, where="@periodic", **options).bind(resolve_zone(tz, "tz"), started_at)


def instants(schedule, after, count):
    found = []
    while len(found) < count and (after := schedule.after(after)) is not None:
        found.append(after)
    return found


def slots(schedule, after, count=1):
    """The next slots, as the schedule's own clock shows them."""
    return [
        datetime.fromtimestamp(slot, schedule.zone).isoformat(" ").replace(":00+", "+").replace(":00-", "-")
        for slot in instants(schedule, at(after), count)
    ]
