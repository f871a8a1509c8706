from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from runner.schedules import cron_line, every

PATTERNS = [
    *(
        every(interval, offset=offset, align=align, where="@periodic")
        for interval in ("7m", "30m", "1h", "90m", "5h", "1d")
        for offset, align in ((0, True), ("10m", True), (0, False))
    ),
    cron_line("30 2 * * *", "@cron"),
    cron_line("*/20 * * * *", "@cron"),
]


@pytest.mark.parametrize("pattern", PATTERNS, ids=repr)
@pytest.mark.parametrize("zone", ["Europe/Paris", "Australia/Lord_Howe"])
@pytest.mark.parametrize("first_day", [(3, 28), (10, 2), (10, 24)])
def test_a_count_agrees_with_a_walk_across_clock_changes(pattern, zone, first_day):
    start = datetime(2025, *first_day, tzinfo=UTC).timestamp()
    schedule, slots = pattern.bind(ZoneInfo(zone), start), [start]
    while slots[-1] < start + 10 * 86400:
        slots.append(schedule.after(slots[-1]))

    for number in range(0, len(slots), len(slots) // 9):
        assert schedule.count(start, slots[number], 10**9) == number
        assert schedule.count(slots[number], slots[-1] - 1, 10**9) == max(len(slots) - number - 2, 0)
    assert schedule.count(start, slots[-1], 3) == 3
    assert schedule.count(slots[-1], start, 3) == 0


@pytest.mark.parametrize("align", [True, False])
def test_billions_of_slots_are_counted_without_a_walk(align):
    start = datetime(2025, 1, 1, tzinfo=UTC).timestamp()
    schedule = every("10ms", align=align, where="@periodic").bind(ZoneInfo("Europe/Paris"), start)
    assert schedule.count(start, start + 365 * 86400, 10**12) == 365 * 86400 * 100


def test_rhythms_follow_the_clock_and_fixed_times_do_not():
    rhythms = [every("1s", where=""), every("2d", align=False, where=""), cron_line("*/5 3 * * *", "")]
    fixed = [every("1d", where=""), cron_line("30 2 * * *", "")]
    assert [each.bind(UTC, 0).follows_clock for each in rhythms + fixed] == [True] * 3 + [False] * 2


def test_reboot_fires_at_start_and_has_no_slots():
    pattern = cron_line("@reboot", "@cron")
    assert (pattern.at_start, pattern.words) == (True, "at each start")
    assert pattern.bind(UTC, 0).after(0) is None
    assert not cron_line("@daily", "@cron").at_start
