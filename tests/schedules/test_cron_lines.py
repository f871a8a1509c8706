import random
from datetime import UTC, datetime
from itertools import islice

import pytest
from cronsim import CronSim
from hypothesis import given, settings
from hypothesis import strategies as st
from schedule_helpers import at, cron, instants, slots

from runner.errors import UsageError
from runner.schedules import cron_line


def test_a_fixed_time_does_not_fire_again_in_the_repeated_hour():
    schedule = cron("45 1 * * *", "America/New_York")
    assert slots(schedule, "2027-11-07 01:10-05:00") == ["2027-11-08 01:45-05:00"]


def test_a_half_hour_change_skips_nothing():
    schedule = cron("0 */2 * * *", "Australia/Lord_Howe")
    assert slots(schedule, "2027-04-04 00:00+11:00", 2) == [
        "2027-04-04 02:00+10:30",
        "2027-04-04 04:00+10:30",
    ]


def test_a_time_in_a_gap_is_found_from_months_away():
    fixed, starred = (cron(f"{minute} 2 14 3 *", "America/New_York") for minute in ("30", "*/30"))
    assert slots(fixed, "2026-07-01 00:00Z") == ["2027-03-14 03:00-04:00"]
    assert slots(starred, "2026-07-01 00:00Z") == ["2028-03-14 02:00-04:00"]


@pytest.mark.parametrize(
    ("line", "days"),
    [
        ("0 0 * * Mon-Sun", ["2027-01-02", "2027-01-03", "2027-01-04"]),
        ("0 0 * * saturday-SUNDAY", ["2027-01-02", "2027-01-03", "2027-01-09"]),
        ("0 0 * * 6-0", ["2027-01-02", "2027-01-03", "2027-01-09"]),
        ("0 0 * * Sun-Sun", ["2027-01-03", "2027-01-10"]),
        (" 0\t0  l  february *\r\n", ["2027-02-28", "2028-02-29"]),
        ("0 0 LW * *", ["2027-01-29", "2027-02-26"]),
        ("0 0 * * fri#2", ["2027-01-08", "2027-02-12"]),
        ("0 0 * * 5L", ["2027-01-29", "2027-02-26"]),
        ("0 0 5 * Mon", ["2027-01-04", "2027-01-05", "2027-01-11"]),
        ("0 0 29 2 */7", ["2032-02-29", "2060-02-29", "2088-02-29", "2128-02-29"]),
        ("@Weekly", ["2027-01-03", "2027-01-10"]),
        ("@monthly", ["2027-02-01", "2027-03-01"]),
        ("@yearly", ["2028-01-01", "2029-01-01"]),
    ],
)
def test_days(line, days):
    assert slots(cron(line), "2027-01-01 00:00Z", len(days)) == [f"{day} 00:00+00:00" for day in days]


def test_without_a_zone_the_slots_are_cronsims():
    chance = random.Random(1)
    choices = (
        ["*", "0", "59", "*/7", "5-20/5", "1,31", "10/25"],
        ["*", "0", "23", "*/5", "9-17", "3,22"],
        ["*", "1", "L", "LW", "*/3", "13,29"],
        ["*", "2", "jan-mar", "*/5"],
        ["*", "0", "7", "1-5", "3#3", "5L", "*/2"],
    )
    for _ in range(300):
        line = " ".join(map(chance.choice, choices))
        start = at("2027-01-01 00:00Z") + chance.randrange(10**8)
        right = [slot.timestamp() for slot in islice(CronSim(line, datetime.fromtimestamp(start, UTC)), 8)]
        assert instants(cron(line), start, 8) == right, line
        assert cron(line).latest(0, right[-1] - 1) == right[-2], line


def test_lines_with_the_same_slots_are_equal():
    assert len({cron("@daily"), cron("0 0 * * *"), cron("00  0\t* * *")}) == 1
    assert cron("0 * * * *") != cron("0 0-23 * * *")  # they differ when the clock changes


def test_words():
    assert cron_line("0 9 * * mon-fri", "@cron").words == "at 09:00 on weekdays"
    assert cron_line("@daily", "@cron").words == "at 00:00 every day"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 0 31 2 *", r"got '0 0 31 2 \*'.*can never fire.*'31'"),
        ("0 0 1 * */9#2", "day-of-week"),
        ("0 0 */31 * 1#2", "can never fire"),
        ("0 0 * * * backup.sh", "That is 6.*ctx.sh"),
        ("", "That is 0"),
        ("60 * * * *", "minute field is '60'.*0-59"),
        ("0 24 * * *", "hour field is '24'"),
        ("0 0 0 * *", "day-of-month field is '0'"),
        ("0 0 * 13 *", "month field is '13'"),
        ("0 0 25-5/2 * *", "day-of-month field is .25-5/2."),
        ("? 0 * * *", "minute field"),
        ("*/0 * * * *", "minute field"),
        ("*/90 * * * *", "step of at most 60.*@periodic"),
        ("@dayly", "Did you mean '@daily'"),
        (5, "got 5"),
        pytest.param("1," * 1000 + "1 * * * *", "at most 1000 characters", id="long"),
    ],
)
def test_bad_lines_are_refused(line, message):
    with pytest.raises(UsageError, match=f"^@cron: .*{message}"):
        cron_line(line, "@cron")


PIECES = st.sampled_from([*"*,-/#L?0127²", "LW", "31", "sun", "Feb"])
FIELDS = st.just("*") | st.lists(PIECES, min_size=1, max_size=4).map("".join)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.lists(FIELDS, min_size=5, max_size=5).map(" ".join) | st.text())
def test_any_text_is_a_schedule_or_a_usage_error(line):
    try:
        pattern = cron_line(line, "@cron")
    except UsageError as error:
        assert str(error).startswith("@cron: expected")
    else:
        assert pattern.words
        assert pattern.bind(UTC, 0).after(1.8e9) > 1.8e9
