"""Schedules, durations and zones as people write them."""

import re
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from schedule_helpers import at, cron, instants, periodic, slots

import runner
from runner.durations import parse_rate, seconds
from runner.errors import UsageError
from runner.schedules import cron_line, every, resolve_zone, zone_name

NEW_YEAR = "2027-01-01 00:00Z"


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("30 8 ? * Sun", "30 8 * * 0"),
        ("30 8 5 * ?", "30 8 5 * *"),
        ("*/5 22-6 * * *", "*/5 0-6,22,23 * * *"),
        ("50-5/5 23-4/2 * * *", "0,5,50,55 1,3,23 * * *"),
        ("0 0 30-2 Nov-Feb *", "0 0 1,2,30,31 1,2,11,12 *"),
        ("0 9 * * FRI-MON", "0 9 * * 0,1,5,6"),
        ("0 9 * * fri-tue/2", "0 9 * * 0,2,5"),
        ("0 9 * * 7-2", "0 9 * * 0-2"),
        ("0 9 * * 7-0/2", "0 9 * * 0"),
        ("0 9, 17 * Sept Tues, Thurs", "0 9,17 * 9 2,4"),
        ("0 9 * * Mon\N{EN DASH}Fri", "0 9 * * 1-5"),
        ("0 9 * * FriL", "0 9 * * 5L"),
        ("0 0 * * * # nightly", "0 0 * * *"),
        ("0 0 * * Fri#2\t#2 of the month", "0 0 * * 5#2"),
        ("@daily # FREQ=DAILY before", "0 0 * * *"),
        ("@minutely", "* * * * *"),
    ],
)
def test_a_line_fires_as_its_plain_spelling_does(written, plain):
    assert instants(cron(written), at(NEW_YEAR), 200) == instants(cron(plain), at(NEW_YEAR), 200)
    assert cron_line(written, "@cron").words


@pytest.mark.parametrize("prefix", ["CRON_TZ=Asia/Tokyo", "TZ=asia/tokyo", 'CRON_TZ="Tokyo Standard Time"'])
def test_a_line_may_name_its_zone(prefix):
    assert slots(cron(f"{prefix} 0 3 * * *", "Europe/Paris"), NEW_YEAR) == ["2027-01-02 03:00+09:00"]
    assert slots(cron(f"{prefix} @every 24h"), NEW_YEAR) == ["2027-01-02 00:00+09:00"]
    assert cron_line(f"{prefix} 0 3 * * *", "@cron").words == "at 03:00 every day (Asia/Tokyo)"
    assert cron_line(f"{prefix} 0 3 * * *", "@cron") != cron_line("TZ=UTC 0 3 * * *", "@cron")


@pytest.mark.parametrize(
    ("decorator", "text"),
    [
        (runner.cron, "CRON_TZ=Asia/Tokyo 0 3 * * *"),
        (runner.periodic, "DTSTART;TZID=Asia/Tokyo:20240101T090000 RRULE:FREQ=DAILY"),
    ],
)
def test_a_second_zone_is_refused_rather_than_ignored(decorator, text):
    decorator(text, tz="Asia/Tokyo")
    with pytest.raises(UsageError, match=r"\(tz\): .*own, Asia/Tokyo, got 'UTC'"):
        decorator(text, tz="UTC")


@pytest.mark.parametrize("text", ["@every 5m", "every 5 minutes", "PT5M", "R/PT5M"])
def test_an_interval_means_the_same_to_both_decorators(text):
    assert cron(text) == periodic(text) == periodic(300)


@pytest.mark.parametrize(
    ("text", "right"),
    [
        ("PT5M", 300),
        ("pt1h30m", 5400),
        ("P1DT12H", 129600),
        ("P2W", 1209600),
        ("PT0,25S", 0.25),
        ("P0Y0M1DT0H0M0S", 86400),
        ("-PT1M", -60),
        ("PT0S", 0),
        ("1:30:05", 5405),
    ],
)
def test_iso_and_clock_durations(text, right):
    assert seconds(text, "delay", allow_negative=True) == right


@pytest.mark.parametrize(
    ("text", "fix"), [("P5M", 'write "PT5M"'), ("P1Y", "vary in length"), ("P", ""), ("PT", ""), ("P1DT", "")]
)
def test_iso_durations_of_no_fixed_length_are_refused(text, fix):
    with pytest.raises(UsageError, match=f"^delay: expected .*{fix}"):
        seconds(text, "delay")


def test_a_rate_takes_an_iso_period():
    assert parse_rate("5/PT1M", "rate") == (5, 60)


@pytest.mark.parametrize(
    ("line", "dialect", "advice"),
    [
        ("0 0 3 * * ?", "Spring", 'Write @cron("0 3 * * *").'),
        ("0 0/5 9-17 * * MON-FRI", "Spring", 'Write @cron("*/5 9-17 * * MON-FRI").'),
        ("0 0 9 * * 1", "Spring", 'Write @cron("0 9 * * 1").'),
        ("0 0 9 ? * 2", "Spring", 'Spring: Write @cron("0 9 * * 2"). For Quartz: Write @cron("0 9 * * MON")'),
        ("*/10 * * * * *", "Spring", 'Write @periodic("10s").'),
        ("30 0 9 * * *", "Spring", 'no field for seconds: write @cron("0 9 * * *")'),
        ("0 0 9 13 * FRI", "Spring", "No cron line does the same"),
        ("0 15 10 ? * 6#3 *", "Quartz", 'Write @cron("15 10 * * FRI#3"). There, weekday 1 is Sunday.'),
        ("0 15 10 ? * 6L 2030", "Quartz", 'no field for years: write @cron("15 10 * * FRIL")'),
        ("0 0 12 1/1 * ? *", "Quartz", 'Write @cron("0 12 * * *").'),
        ("cron(0 8 * * ? *)", "AWS", 'Write @cron("0 8 * * *", tz="UTC").'),
        ("cron(0 18 ? * 2-6 *)", "AWS", 'Write @cron("0 18 * * MON-FRI", tz="UTC").'),
        ("0 18 ? * 2/2 *", "AWS", 'Write @cron("0 18 * * MON-SAT/2", tz="UTC").'),
        ("cron(0 8 15W * ? *)", "AWS", "No cron line does the same"),
        ("rate(5 minutes)", "AWS", 'Write @periodic("5 minutes").'),
        ("H 2 * * *", "Jenkins", 'Write @cron("0 2 * * *").'),
        ("H/15 H(9-16)/2 H * *", "Jenkins", 'Write @cron("*/15 9-16/2 1 * *").'),
        ("H(30-59) 2 * * THU", "Jenkins", 'Write @cron("30 2 * * THU").'),
        ("Mon *-*-* 03:30", "systemd", 'Write @cron("30 3 * * MON").'),
        ("Mon..Fri 09:00:00 Europe/Paris", "systemd", 'Write @cron("0 9 * * MON-FRI", tz="Europe/Paris").'),
        ("OnCalendar=*:0/15", "systemd", 'Write @cron("*/15 * * * *").'),
        ("Sat *-*-08..14 18:00", "systemd", 'Write @cron("0 18 * * SAT#2").'),
        ("*-02~01", "systemd", 'Write @cron("0 0 L 2 *").'),
        ("Fri *-*-13", "systemd", "No cron line does the same"),
        ("weekly", "systemd", 'Write @cron("0 0 * * MON").'),
    ],
)
def test_another_dialect_is_named_with_the_line_to_write(line, dialect, advice):
    with pytest.raises(UsageError, match=f"That is {dialect}'s .*{re.escape(advice)}"):
        cron_line(line, "@cron")


@pytest.mark.parametrize(
    ("text", "right"),
    [
        ("DTSTART:20240101T090000\nRRULE:FREQ=WEEKLY;BYDAY=MO", "01-04 09:00+00:00, 01-11 09:00+00:00"),
        ("rrule:freq=weekly;interval=2; dtstart:20270104", "01-04 00:00+00:00, 01-18 00:00+00:00"),
        ("FREQ=DAILY;DTSTART=20270105T090000Z;COUNT=1", "01-05 09:00+00:00"),
        ("DTSTART:20270105T090000Z FREQ=DAILY;UNTIL=20270105", "01-05 09:00+00:00"),
        (
            'DTSTART;TZID="Romance Standard Time":20240101T090000\r\nRRULE:FREQ=MONTHLY;BYDAY=MO,TU,WE,\r\n'
            " TH,FR;BYSETPOS=-1\r\nEXDATE;VALUE=DATE:20270129\r\nRDATE:20270110T120000Z\r\n",
            "01-10 13:00+01:00, 02-26 09:00+01:00",
        ),
    ],
)
def test_a_rule_as_text(text, right):
    assert slots(periodic(text), NEW_YEAR, 2) == [f"2027-{slot}" for slot in right.split(", ")]
    assert cron(text) == periodic(text)


def test_the_text_of_a_rule_may_start_now():
    now = datetime.now(UTC).replace(microsecond=0)
    schedule = periodic(f"DTSTART:{now:%Y%m%dT%H%M%SZ} RRULE:FREQ=DAILY")
    assert schedule.after(now.timestamp()) == now.timestamp() + 86400


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("RRULE:FREQ=DAILY", "one DTSTART"),
        ("DTSTART:0900 RRULE:FREQ=DAILY", "a time such as"),
        ("DTSTART;TZID=Mars/Olympus:20240101T090000 RRULE:FREQ=DAILY", "unknown time zone"),
        ("DTSTART:18990101 RRULE:FREQ=DAILY", "1900 or later"),
        *(
            (f"DTSTART:20240101T090000 {rest}", message)
            for rest, message in [
                ("", "one RRULE"),
                ("RRULE:FREQ=DAILY EXRULE:FREQ=DAILY", "no EXRULE"),
                ("RRULE:FREQ=OFTEN", "valid RRULE.*FREQ"),
                ("RRULE:FREQ=DAILY;BYHOUR=1;BYHOUR=2", "no part twice"),
                ("RRULE:FREQ=DAILY;INTERVAL=0", "interval"),
                ("RRULE:FREQ=DAILY;COUNT=10001", "at most 10000"),
                ("RRULE:FREQ=DAILY;UNTIL=20300101T000000Z", "Give DTSTART a TZID"),
                ("RRULE:FREQ=YEARLY;BYSETPOS=1,2,3,4,5,6,7,8,9,10,11,12,13", "at most 12"),
                ("RRULE:FREQ=SECONDLY;BYMONTH=2;BYMONTHDAY=30", "fires at least once"),
            ]
        ),
        pytest.param("FREQ=DAILY;" * 400, "at most 4000 characters", id="long"),
    ],
)
def test_bad_rule_text_is_refused(text, message):
    with pytest.raises(UsageError, match=rf"^@periodic\(interval\): .*{message}"):
        every(text, where="@periodic")


@pytest.mark.parametrize("piece", ["LW", "Mon", "1,", "*-", "H("])
def test_a_long_bad_line_is_refused_without_backtracking(piece):
    for line in (piece * 300 + "!", "0 0 0 0 0 " + piece * 300 + "!"):
        with pytest.raises(UsageError, match="five fields"):
            cron_line(line, "@cron")


def test_a_line_whose_times_all_lie_in_a_gap_has_no_slots():
    assert cron("* 2 * 3 Sun#2", "America/New_York").after(at(NEW_YEAR)) is None


@pytest.mark.parametrize(
    ("name", "right"),
    [
        ("W. Australia Standard Time", "Australia/Perth"),
        ("w australia standard time", "Australia/Perth"),
        ("Eastern Standard Time", "America/New_York"),
        ("Pacific Standard Time (Mexico)", "America/Tijuana"),
    ],
)
def test_windows_zone_names(name, right):
    assert zone_name(resolve_zone(name, "tz")) == right


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("Pacific Daylight Time", "Did you mean 'America/Los_Angeles'"),
        ("Eastern Time", "Did you mean 'America/New_York'"),
        ("(UTC+08:00) Perth", "Did you mean 'Australia/Perth'"),
        ("West Australia Time", "Name a city"),
        ("UTC+12", "read both ways"),
    ],
)
def test_a_name_near_a_windows_one_gets_no_wrong_advice(name, fix):
    with pytest.raises(UsageError, match=fix):
        resolve_zone(name, "tz")


def texts(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=14).map("".join)


RULE_PARTS = "COUNT= UNTIL= INTERVAL= BYDAY= BYHOUR= BYSETPOS= BYMONTHDAY= BYWEEKNO= WKST= EXDATE: RDATE;"
TEXTS = texts(*"*?,-/#LH():~ 0127P", " * ", " 0 ", "..", "Mon", "cron(", "TZ=", "@every ") | texts(
    *(f";{part}" for part in RULE_PARTS.split()), *"012-,( ", "MO", "20270101", "T090000", "Z"
).map("DTSTART:20240101T090000Z RRULE:FREQ=MONTHLY".__add__)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(TEXTS)
def test_any_text_is_a_schedule_or_a_usage_error(text):
    try:
        pattern = cron_line(text, "@cron")
    except UsageError as error:
        assert str(error).startswith("@cron")
    else:
        assert pattern.words
        assert (pattern.bind(UTC, 0).after(1.8e9) or 2e9) > 1.8e9
