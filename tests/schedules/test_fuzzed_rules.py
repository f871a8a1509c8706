"""Rules of every frequency, and other schedulers' lines: each gives slots in order, or our own error."""

from zoneinfo import ZoneInfo

from hypothesis import given, settings
from hypothesis import strategies as st

from runner.errors import UsageError
from runner.schedules import cron_line

NUMBERS = st.lists(
    st.sampled_from([0, 1, 2, 5, 7, 12, 29, 30, 31, 53, 59, 60, 366, -1, -31]), min_size=1, max_size=2
)
NAMES = "INTERVAL COUNT BYSECOND BYMINUTE BYHOUR BYMONTH BYMONTHDAY BYYEARDAY BYWEEKNO BYSETPOS BYEASTER"
PARTS = st.builds(
    lambda name, numbers: f";{name}={','.join(map(str, numbers))}", st.sampled_from(NAMES.split()), NUMBERS
) | st.sampled_from(
    [";BYDAY=MO", ";BYDAY=5FR", ";BYDAY=-53SU", ";WKST=SU", ";UNTIL=99991231", ";UNTIL=20270101"]
)
RULES = st.builds(
    lambda start, frequency, parts: f"DTSTART{start} RRULE:FREQ={frequency}{''.join(parts)}",
    st.sampled_from(
        [":19000101T000000", ":20240229T023000Z", ";TZID=Pacific/Apia:20111230T120000", ":99991231"]
    ),
    st.sampled_from(["YEARLY", "MONTHLY", "WEEKLY", "DAILY", "HOURLY", "MINUTELY", "SECONDLY"]),
    st.lists(PARTS, max_size=3),
)
FIELDS = st.sampled_from(
    [
        "*",
        "*",
        "*",
        "?",
        "0",
        "7",
        "8",
        "60",
        "2-6",
        "6#3",
        "6L",
        "L",
        "LW",
        "15W",
        "H",
        "H/5",
        "H(0-9)",
        "*/0",
        "0/5",
        "MON",
        "2030",
        "²",
        "1,",
        "-",
    ]
)
DIALECTS = st.builds(
    lambda form, fields: form.format(" ".join(fields)),
    st.sampled_from(["{}", "cron({})", "TZ=UTC {}", "Mon..Fri *-*-* {}", "rate({})"]),
    st.lists(FIELDS, min_size=5, max_size=7),
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(RULES | DIALECTS)
def test_slots_come_in_order_or_the_text_is_refused(text):
    try:
        pattern = cron_line(text, "@cron")
    except UsageError as error:
        assert str(error).startswith("@cron")
        return
    assert pattern.words
    schedule, at = pattern.bind(ZoneInfo("America/New_York"), 0), 1.8e9
    for _ in range(3):
        if (slot := schedule.after(at)) is None:
            break
        assert slot > at
        at = slot
