import math
import random
import subprocess
import sys
from datetime import timedelta
from itertools import pairwise

import pytest
from schedule_helpers import at, cron, instants, periodic, slots

from runner.errors import UsageError
from runner.schedules import every
from runner.schedules.wall_clock import WallSchedule


@pytest.mark.parametrize(
    ("interval", "offset", "right"),
    [
        (60, 0, ["2027-06-02 10:08+02:00", "2027-06-02 10:09+02:00"]),
        (900, 30, ["2027-06-02 10:15:30+02:00", "2027-06-02 10:30:30+02:00"]),
        ("1h", "-5m", ["2027-06-02 10:55+02:00", "2027-06-02 11:55+02:00"]),
        (86400, 0, ["2027-06-03 00:00+02:00", "2027-06-04 00:00+02:00"]),
        ("7d", 0, ["2027-06-07 00:00+02:00", "2027-06-14 00:00+02:00"]),
        (timedelta(weeks=1), "4d 17h", ["2027-06-04 17:00+02:00", "2027-06-11 17:00+02:00"]),
    ],
)
def test_intervals_align_to_the_local_clock(interval, offset, right):
    assert slots(periodic(interval, "Europe/Paris", offset=offset), "2027-06-02 10:07:06+02:00", 2) == right


def test_midnight_keeps_summer_time_in_2040():
    assert slots(periodic("1d", "America/New_York"), "2040-07-01 12:00Z") == ["2040-07-02 00:00-04:00"]


def test_a_slow_body_or_jitter_moves_no_slot():
    hourly, first = periodic("1h"), at("2027-01-01 00:00Z")
    for hour in range(48):
        slot = first + hour * 3600
        assert hourly.after(slot + 13) == hourly.after(slot + 120) == slot + 3600


@pytest.mark.parametrize("milliseconds", [10, 33, 100, 250, 1100])
@pytest.mark.parametrize("align", [True, False])
def test_a_short_interval_gives_the_same_floats_from_any_instant(milliseconds, align):
    start, chance = at("2027-11-07 05:30Z") + 0.123456789, random.Random(milliseconds)
    schedule = periodic(milliseconds / 1000, "America/New_York", start, align=align)
    chain = instants(schedule, start, 500)
    assert round((chain[-1] - chain[0]) * 1e6) == 499 * milliseconds * 1000
    for before, slot in pairwise(chain):
        just_before = math.nextafter(slot, 0)
        assert schedule.after(just_before) == schedule.after(chance.uniform(before, just_before)) == slot
        assert schedule.latest(0, slot) == slot
        assert schedule.latest(0, just_before) == before


@pytest.mark.parametrize(("offset", "first"), [(0, 60), (5, 5), (90, 90), (-5, 55)])
def test_an_unaligned_interval_counts_from_start(offset, first):
    schedule = periodic(60, started_at=1007.5, align=False, offset=offset)
    assert instants(schedule, 0, 2) == [1007.5 + first, 1007.5 + first + 60]
    assert schedule.latest(0, 1007.5) is None
    assert not schedule.aligned


def test_an_unaligned_interval_ignores_clock_changes():
    schedule = periodic("1d", "America/New_York", at("2027-03-13 12:00-05:00"), align=False)
    assert slots(schedule, "2027-03-13 12:00-05:00") == ["2027-03-14 13:00-04:00"]


@pytest.mark.parametrize("schedule", [periodic(1), periodic("10ms"), cron("* * * * *")], ids=repr)
def test_the_newest_slot_costs_no_more_after_ten_years_than_after_an_hour(schedule, monkeypatch):
    asked, real = [], WallSchedule._next
    monkeypatch.setattr(WallSchedule, "_next", lambda self, t: asked.append(t) or real(self, t))
    now, costs = at("2037-01-01 00:00Z"), []
    for gap in (3600, 10 * 365 * 86400):
        assert schedule.latest(now - gap, now + 0.001) == now
        costs.append(len(asked))
        asked.clear()
    assert costs[1] <= costs[0] < 10


def test_latest_leaves_out_its_start_and_takes_in_its_end():
    schedule = periodic(60)
    assert schedule.latest(60, 119) is None
    assert schedule.latest(60, 120) == schedule.latest(-math.inf, 179) == 120
    assert schedule.latest(120, 60) is None
    assert schedule.after(math.inf) is None


def test_schedules_with_the_same_slots_are_equal():
    same = {periodic(900), periodic("15m", started_at=5), periodic(timedelta(minutes=15), offset="30m")}
    others = {periodic(900, offset=1), periodic(900, "Asia/Tokyo"), periodic(901), cron("* * * * *")}
    unaligned = {periodic(900, started_at=start, align=False) for start in (1, 1, 2)}
    assert [len(same), len(unaligned), len(same | others | unaligned)] == [1, 2, 7]


@pytest.mark.parametrize(
    ("interval", "options", "words"),
    [
        (900, {"offset": 30}, "every 15 min, offset 30 s"),
        (0.25, {}, "every 250 ms"),
        (90.5, {}, "every 1 min 30 s 500 ms"),
        ("1.5h", {"align": False}, "every 1 h 30 min from start"),
    ],
)
def test_words(interval, options, words):
    assert every(interval, where="@periodic", **options).words == words


@pytest.mark.parametrize(
    ("interval", "options", "message"),
    [
        (0, {}, r"@periodic\(interval\): expected a duration above zero, got 0"),
        (-5, {}, "above zero, got -5"),
        (math.nan, {}, "got nan"),
        ("9ms", {}, "at least 10 ms"),
        ("1M", {}, "minutes or months"),
        ("*/5 * * * *", {}, "use @cron"),
        (None, {}, "got None"),
        (60, {"offset": "soon"}, r"@periodic\(offset\).*'soon'"),
        (60, {"align": "no"}, r"@periodic\(align\)"),
    ],
)
def test_bad_options_are_refused(interval, options, message):
    with pytest.raises(UsageError, match=message):
        every(interval, where="@periodic", **options)


def test_an_interval_loads_no_other_library():
    code = (
        "import sys; from runner.schedules import every, resolve_zone;"
        "every('5m', where='x').bind(resolve_zone('+09:00', 'x'), 0).after(0);"
        "print({'cronsim', 'dateutil', 'tzlocal', 'zoneinfo'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
