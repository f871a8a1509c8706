"""Every kind of schedule, against a walk of the clock through every zone's changes."""

import random
from bisect import bisect_right
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import chain, pairwise
from zoneinfo import ZoneInfo, available_timezones

import pytest
from dateutil.rrule import DAILY, HOURLY, MINUTELY, rrule

from runner.schedules import cron_line, every

MINUTE, HOUR, DAY = 60, 3600, 86400
MONDAY = datetime(1970, 1, 5)
START = datetime(2000, 1, 1)

# 2011 has a skipped day (Apia) and changes at 00:01 (St John's); 2040 lies past the zone files' own lists.
YEARS = (2011, 2040)


def interval(minutes, offset=0):
    def matches(wall):
        return (wall - MONDAY - timedelta(minutes=offset)) % timedelta(minutes=minutes) == timedelta(0)

    return every(minutes * 60, offset=offset * 60, where="test"), matches, minutes <= 60


def line(text, matches, follows_clock):
    return cron_line(text, "test"), matches, follows_clock


def rule(matches, frequency, **parts):
    return every(rrule(frequency, START, **parts), where="test"), matches, False


@cache
def kinds():
    """Each pattern, with its meaning as a test of a wall time, and whether it follows the clock."""
    return [
        interval(7),
        interval(30),
        interval(60, offset=45),
        interval(61),
        interval(120),
        interval(1440),
        interval(1440, offset=150),
        interval(1440, offset=-30),
        line("*/20 * * * *", lambda w: w.minute % 20 == 0, True),
        line("0 */2 * * *", lambda w: w.minute == 0 and w.hour % 2 == 0, True),
        line("*/15 0,2 * * *", lambda w: w.minute % 15 == 0 and w.hour in (0, 2), True),
        line("*/30 1 * * Sun", lambda w: w.minute % 30 == 0 and w.hour == 1 and w.weekday() == 6, True),
        line("0,30 0-3,23 * * *", lambda w: w.minute % 30 == 0 and w.hour in (0, 1, 2, 3, 23), False),
        line("45 1 * * *", lambda w: (w.hour, w.minute) == (1, 45), False),
        line("15 2 * * Fri-Sun", lambda w: (w.hour, w.minute) == (2, 15) and w.weekday() >= 4, False),
        line("@daily", lambda w: (w.hour, w.minute) == (0, 0), False),
        rule(lambda w: w.hour < 4 and w.minute == 30, DAILY, byhour=range(4), byminute=30),
        rule(lambda w: w.minute == 0, HOURLY),
        rule(lambda w: (w - START).total_seconds() % (50 * 60) == 0, MINUTELY, interval=50),
    ]


def reading(zone, instant):
    return datetime.fromtimestamp(instant, zone).replace(tzinfo=None)


def changes(year):
    """Each change of the year, as a zone and the minute of it. Zones that change alike count once."""
    start = int(datetime(year, 1, 1, tzinfo=UTC).timestamp())
    found = {}
    for name in sorted(available_timezones()):
        zone = ZoneInfo(name)

        def offset(instant, zone=zone):
            return datetime.fromtimestamp(instant, zone).utcoffset()

        days = [(day, offset(day)) for day in range(start, start + 367 * DAY, DAY)]
        for (day, old), (_, new) in pairwise(days):
            if old != new:
                minute = next(t for t in range(day, day + DAY + 1, MINUTE) if offset(t) != old)
                found.setdefault((minute, old, new), (zone, minute))
    return list(found.values())


def walk(zone, start, end):
    """For each minute: the instant, what the clock reads, and the readings that it has newly reached."""
    highest = reading(zone, start)
    for instant in range(start + MINUTE, end + 1, MINUTE):
        wall, reached = reading(zone, instant), []
        while highest < wall:
            highest += timedelta(minutes=1)
            reached.append(highest)
        yield instant, wall, reached


@pytest.mark.long
@pytest.mark.parametrize("year", YEARS)
def test_slots_are_those_of_a_walk_of_the_clock(year):
    chance = random.Random(year)
    all_changes = changes(year)
    assert len(all_changes) > 40
    matching = cache(lambda wall: [kind for kind, (_, matches, _) in enumerate(kinds()) if matches(wall)])
    for zone, change in all_changes:
        start, end = change - 26 * HOUR, change + 26 * HOUR
        when_read, when_reached = defaultdict(set), defaultdict(set)
        for instant, wall, reached in walk(zone, start, end):
            for kind in matching(wall):
                when_read[kind].add(instant)
            for kind in chain.from_iterable(map(matching, reached)):
                when_reached[kind].add(instant)
        for kind, (pattern, _, follows_clock) in enumerate(kinds()):
            right = sorted((when_read if follows_clock else when_reached)[kind])
            check(pattern.bind(zone, 0), right, start, change, end, chance)


def check(schedule, right, start, change, end, chance):
    def assert_next(asked):
        index, slot = bisect_right(right, asked), schedule.after(asked)
        assert slot == right[index] if index < len(right) else slot > end, (schedule, asked)

    for slot in right:
        if len(right) < 30 or abs(slot - change) < 3 * HOUR:
            assert_next(slot)
    near = [change + chance.uniform(-2 * HOUR, 2 * HOUR) for _ in range(5)]
    anywhere = [chance.uniform(start, end) for _ in range(3)]
    for asked in (start, change - 1e-6, change, change + 1e-6, *near, *anywhere):
        assert_next(asked)
    for since, until in ((start, change), (start, near[0]), sorted(near[1:3]), (anywhere[0], end)):
        newest = max((slot for slot in right if since < slot <= until), default=None)
        assert schedule.latest(since, until) == newest, (schedule, since, until)
