import random
from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from dateutil import rrule as rules
from dateutil import tz
from dateutil.rrule import DAILY, FR, HOURLY, MINUTELY, MO, MONTHLY, SECONDLY, TU, WEEKLY, YEARLY, rrule
from freezegun import freeze_time
from schedule_helpers import at, instants, periodic, slots

from runner.errors import UsageError
from runner.schedules import every

START = datetime(2020, 1, 1)
NEW_YORK = ZoneInfo("America/New_York")


def rule_set(*included, exrules=(), dates=(), exdates=()):
    result = rules.rruleset()
    for add, parts in (
        (result.rrule, included),
        (result.exrule, exrules),
        (result.rdate, dates),
        (result.exdate, exdates),
    ):
        for part in parts:
            add(part)
    return result


def random_rule(chance):
    """A rule that dateutil itself can walk quickly, which leaves out those that never fire."""
    frequency = chance.randrange(7)
    start = datetime(2015, 12, 20) + timedelta(seconds=chance.randrange(10**8))
    parts = {"interval": chance.choice([1, 1, 1, 11, 13] if frequency > WEEKLY else [1, 1, 5])}
    parts["wkst"] = chance.randrange(7)
    dates = [{}, {"byweekday": (MO, TU, FR)}, {"bymonthday": (1, 15, -1)}, {"bymonth": (start.month, 1)}]
    dates += [{"byyearday": (1, 100, -1)}] * (frequency < MINUTELY)
    dates += [{"byweekday": (FR(2), MO(-1))}, {"byweekday": TU(1), "bymonth": (3, 4)}] * (frequency < WEEKLY)
    dates += [{"byweekno": (1, 20, -1)}, {"byeaster": (-2, 1)}] * (frequency == YEARLY)
    parts |= chance.choice(dates)
    for name, size in (("byhour", 24), ("byminute", 60), ("bysecond", 60)):
        if chance.random() < 0.35:
            parts[name] = chance.sample(range(size), chance.randint(1, 4))
    if chance.random() < 0.3:
        parts["bysetpos"] = (chance.choice([1, -1]), chance.choice([2, -3, 7]))
    span = timedelta(days=(4000, 400, 100, 30, 3, 1, 1)[frequency])
    parts |= chance.choice([{}, {}, {"count": chance.randint(1, 30)}, {"until": start + span}])
    return rrule(frequency, start, **parts)


def assert_same_slots(rule, chance):
    right = [moment.replace(tzinfo=UTC).timestamp() for moment in islice(rule, 40)]
    if not right:
        with pytest.raises(UsageError, match="fires at least once"):
            periodic(rule)
        return
    schedule = periodic(rule)
    assert instants(schedule, 0, 40) == right, str(rule)
    asked = chance.uniform(right[0], right[-1])
    assert schedule.latest(0, asked) == max(slot for slot in right if slot <= asked), str(rule)


def test_a_rule_has_the_slots_that_dateutil_gives_it():
    chance = random.Random(3)
    for _ in range(200):
        assert_same_slots(random_rule(chance), chance)


def test_a_set_has_the_slots_that_dateutil_gives_it():
    chance = random.Random(4)
    for _ in range(30):
        first, second = random_rule(chance), random_rule(chance)
        some = list(islice(first, 12))
        dates = [moment + timedelta(seconds=chance.randrange(3)) for moment in some[::3]]
        opening = first.replace(count=3, until=None)
        assert_same_slots(rule_set(first, second, exrules=[opening], dates=dates, exdates=some[5::2]), chance)


def test_a_position_in_a_week_counts_across_new_year():
    rule = rrule(WEEKLY, datetime(2024, 12, 18), byweekday=range(5), bysetpos=(2, -2))
    assert_same_slots(rule, random.Random(5))


def test_an_old_rule_is_not_walked_from_its_start(monkeypatch):
    walked, real = [], rrule._iter
    monkeypatch.setattr(rrule, "_iter", lambda self: (walked.append(x) or x for x in real(self)))
    schedule = periodic(rrule(MINUTELY, datetime(2001, 1, 1, 0, 0, 7)))
    assert slots(schedule, "2027-06-01 12:00Z", 100)[0] == "2027-06-01 12:00:07+00:00"
    assert 0 < len(walked) <= 2 * 365  # the dates of its first year and of this one


@pytest.mark.parametrize("build", [lambda: rrule(DAILY, byhour=9), lambda: rules.rrulestr("FREQ=DAILY")])
@pytest.mark.parametrize("now", ["2027-05-05 13:27:09", "2027-05-05 13:00:00", "2020-05-05 00:00:00"])
def test_a_rule_without_a_start_is_refused(build, now):
    with freeze_time(now):
        for rule in (build(), rule_set(build()), rule_set(rrule(DAILY, START), exrules=[build()])):
            with pytest.raises(UsageError, match="explicit dtstart"):
                periodic(rule)


def test_a_rule_without_a_start_is_refused_however_long_ago_it_was_built():
    rule = rrule(WEEKLY)
    with freeze_time(datetime.now(UTC) + timedelta(days=3)), pytest.raises(UsageError, match="dtstart"):
        periodic(rule)


def test_a_start_just_before_the_program_or_in_the_future_is_accepted(script):
    program = script("""
        from datetime import datetime, timedelta
        from dateutil.rrule import DAILY, rrule
        from runner import periodic

        for seconds in (-45, 45):
            print(bool(periodic(rrule(DAILY, datetime.now() + timedelta(seconds=seconds)))))
    """)
    assert (program.wait(), program.out) == (0, "True\nTrue\n"), program.err


def test_a_rule_that_has_ended_has_a_newest_slot_and_no_next():
    schedule = periodic(rrule(SECONDLY, START, count=1_000_000))
    last = at("2020-01-01 00:00Z") + 999_999
    assert schedule.latest(0, at("2090-01-01 00:00Z")) == last
    assert schedule.after(last) is None


@pytest.mark.parametrize("zone", [NEW_YORK, tz.gettz("America/New_York")], ids=["zoneinfo", "dateutil"])
def test_a_start_with_a_zone_keeps_that_zone(zone):
    schedule = periodic(rrule(DAILY, START.replace(tzinfo=zone)), "Asia/Tokyo")
    assert slots(schedule, "2040-07-01 12:00Z") == ["2040-07-02 00:00-04:00"]


def test_an_end_and_dates_in_utc_are_read_on_the_rules_clock():
    start = datetime(2021, 11, 5, 1, 45, tzinfo=NEW_YORK)
    in_the_repeated_hour = datetime(2021, 11, 7, 6, 10, tzinfo=UTC)
    rule = rule_set(
        rrule(DAILY, start, until=in_the_repeated_hour), exdates=[datetime(2021, 11, 6, 5, 45, tzinfo=UTC)]
    )
    assert slots(periodic(rule), "2021-01-01 00:00Z", 9) == [
        "2021-11-05 01:45-04:00",
        "2021-11-07 01:45-04:00",
    ]


def test_an_offset_shifts_a_rule():
    schedule = periodic(rrule(MONTHLY, START), offset="-1h")
    assert slots(schedule, "2027-02-10 00:00Z") == ["2027-02-28 23:00+00:00"]


def test_changing_a_set_afterwards_changes_nothing():
    rule = rule_set(rrule(DAILY, START))
    schedule = periodic(rule)
    rule.exdate(datetime(2027, 1, 2))
    assert slots(schedule, "2027-01-01 00:00Z") == ["2027-01-02 00:00+00:00"]
    assert slots(periodic(rule), "2027-01-01 00:00Z") == ["2027-01-03 00:00+00:00"]


def test_equal_rules_give_equal_schedules():
    starts = [START, START, START.replace(hour=1), START.replace(tzinfo=NEW_YORK)]
    assert len({periodic(rrule(DAILY, start)) for start in starts}) == 3


def test_words():
    rule = rule_set(rrule(WEEKLY, START, byweekday=FR), exdates=[datetime(2020, 1, 3)])
    words = "by rule FREQ=WEEKLY;BYDAY=FR from 2020-01-01 00:00:00, except 1 listed time"
    assert every(rule, where="@periodic").words == words


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (rrule(SECONDLY, START, bymonth=2, bymonthday=30), "fires at least once"),
        (rrule(HOURLY, START, interval=168, byweekday=MO), "fires at least once"),
        (rrule(MINUTELY, START, interval=120, byhour=1), "fires at least once"),
        (rrule(SECONDLY, START, bysetpos=2), "fires at least once"),
        (rrule(DAILY, START, count=0), "fires at least once"),
        (rrule(DAILY, START, until=datetime(2019, 1, 1)), "fires at least once"),
        (rule_set(rrule(MINUTELY, START), exrules=[rrule(SECONDLY, START)]), "fires at least once"),
        (rule_set(), "fires at least once"),
        (rrule(DAILY, START, interval=0), "interval from 1"),
        (rrule(MINUTELY, START, byhour=24), "byhour from 0 to 23"),
        (rrule(MONTHLY, START, byweekday=MO(9)), "byweekday from -5 to 5"),
        (rule_set(rrule(DAILY, START), dates=[START.replace(tzinfo=UTC)]), "one zone"),
        (rule_set(*(rrule(DAILY, START.replace(tzinfo=zone)) for zone in (UTC, NEW_YORK))), "one zone"),
        (rule_set(dates=["2027-01-01"]), "datetimes"),
        (rule_set("FREQ=DAILY"), "rrule objects"),
    ],
)
def test_bad_rules_are_refused(rule, message):
    with pytest.raises(UsageError, match=message):
        periodic(rule)


def test_a_rule_cannot_count_from_start():
    with pytest.raises(UsageError, match=r"@periodic\(align\)"):
        periodic(rrule(DAILY, START), align=False)
