import math
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from importlib.resources import files
from pathlib import Path
from zoneinfo import TZPATH, ZoneInfo

import pytest
from dateutil import tz
from hypothesis import given, settings
from hypothesis import strategies as st
from schedule_helpers import periodic, slots

from runner.errors import UsageError
from runner.schedules import resolve_zone, zone_name


def hours_east(zone):
    """In January and in July of 2040."""
    moments = (datetime(2040, month, 15, tzinfo=UTC).astimezone(zone) for month in (1, 7))
    return tuple(moment.utcoffset() / timedelta(hours=1) for moment in moments)


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("Europe/Paris", "Europe/Paris"),
        (" america/NEW york\t", "America/New_York"),
        ("utc", "UTC"),
        ("+09:00", "UTC+09:00"),
        ("-0330", "UTC-03:30"),
        ("+9", "UTC+09:00"),
        ("UTC+05:45", "UTC+05:45"),
        ("32400", "UTC+09:00"),
        (-18000, "UTC-05:00"),
        (20700, "UTC+05:45"),
        ("CET", "CET"),
        ("EST5EDT", "EST5EDT"),
        (0, "UTC"),
        (timedelta(hours=2), "UTC+02:00"),
        (timezone(timedelta(hours=2)), "UTC+02:00"),
        (ZoneInfo("Asia/Tokyo"), "Asia/Tokyo"),
        (tz.gettz("Asia/Tokyo"), "Asia/Tokyo"),
        (tz.tzoffset(None, 3600), "UTC+01:00"),
    ],
)
def test_spellings(given, name):
    assert zone_name(resolve_zone(given, "tz")).lower() == name.lower()


def test_dateutils_named_zones_are_swapped_for_ones_that_last():
    assert resolve_zone(tz.gettz("America/New_York"), "tz") is ZoneInfo("America/New_York")


def test_a_zone_that_cannot_be_hashed_still_makes_a_schedule_that_can():
    (schedule,) = {periodic("1d", tz.tzstr("EST5EDT")), periodic("1d", tz.tzstr("EST5EDT"))}
    assert slots(schedule, "2040-07-01 12:00Z") == ["2040-07-02 00:00-04:00"]


@pytest.mark.parametrize(
    ("setting", "right"),
    [
        ("America/New_York", (-5, -4)),
        (":Europe/Paris", (1, 2)),
        ("", (0, 0)),
        ("EST", (-5, -5)),
        ("JST-9", (9, 9)),
        ("UTC+3", (-3, -3)),
        ("<+0545>-5:45", (5.75, 5.75)),
        ("CET-1CEST,M3.5.0,M10.5.0/3", (1, 2)),
        ("AEST-10AEDT,M10.1.0,M4.1.0/3", (11, 10)),
        ("AAA3BBB", (-3, -2)),
    ],
)
def test_the_machines_zone_honours_tz(setting, right, monkeypatch):
    monkeypatch.setenv("TZ", setting)
    assert hours_east(resolve_zone(None, "tz")) == hours_east(resolve_zone(tz.tzlocal(), "tz")) == right
    assert hours_east(resolve_zone(resolve_zone(None, "tz"), "tz")) == right


def test_zones_need_no_system_data(script):
    source = """
        from importlib.metadata import requires
        from runner.schedules import resolve_zone

        assert any(each.startswith("tzdata") and ";" not in each for each in requires("runner-framework"))
        print(*(resolve_zone(name, "tz") for name in ("Etc/UTC", "europe/paris", None)))
    """
    program = script(source, env={"PYTHONTZPATH": "", "TZ": "Asia/Tokyo"})
    assert (program.wait(), program.out) == (0, "Etc/UTC Europe/Paris Asia/Tokyo\n"), program.err


def test_tz_may_name_a_file(tmp_path, monkeypatch):
    folder = next((Path(path) for path in TZPATH if Path(path).is_dir()), None) or files("tzdata.zoneinfo")
    (tmp_path / "copy").write_bytes((folder / "Europe" / "Paris").read_bytes())
    monkeypatch.setenv("TZ", f":{tmp_path / 'copy'}")
    assert hours_east(resolve_zone(None, "tz")) == (1, 2)


def test_without_tz_the_zone_is_the_systems(monkeypatch):
    monkeypatch.delenv("TZ", raising=False)
    monkeypatch.setattr("tzlocal.get_localzone", lambda: ZoneInfo("Asia/Tokyo"))
    assert zone_name(resolve_zone(None, "tz")) == "Asia/Tokyo"


@pytest.mark.parametrize("setting", ["Europe/Pariss", "CET-1CEST,M13.1.0,M1.1.0", "AAA99", __file__])
def test_a_bad_tz_variable_is_named(setting, monkeypatch):
    monkeypatch.setenv("TZ", setting)
    with pytest.raises(UsageError, match="TZ environment variable"):
        resolve_zone(None, "tz")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("Europe/Pariss", "Did you mean 'Europe/Paris'"),
        ("tokyo", "Did you mean 'Asia/Tokyo'"),
        ("America", "unknown time zone"),
        ("../UTC", "unknown time zone"),
        ("UTC+9", "read both ways"),
        ("+25:00", r"\+09:00"),
        (9, "nine hours east is 32400"),
        (540, "multiple of 15 minutes"),
        ("-300", "multiple of 15 minutes"),
        ("EST", "America/New_York"),
        ("mst", "America/Denver.*America/Phoenix"),
        ("HST", "Pacific/Honolulu"),
        ("CST", "America/Chicago"),
        ("NZDT", "abbreviation is ambiguous"),
        (ZoneInfo("EST"), "America/New_York"),
        (86400, "under 24 hours"),
        (math.nan, "got nan"),
        (True, "got True"),
        ("", "got ''"),
        (tzinfo(), "convert from UTC"),
    ],
)
def test_bad_zones_are_refused(given, message):
    with pytest.raises(UsageError, match=f"^tz: .*{message}"):
        resolve_zone(given, "tz")


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.text() | st.text("UTC+-:/.0159_ ", max_size=9) | st.integers() | st.floats() | st.timedeltas())
def test_any_value_is_a_zone_or_a_usage_error(value):
    try:
        zone = resolve_zone(value, "tz")
    except UsageError as error:
        assert str(error).startswith("tz: ")
    else:
        assert 0 < periodic("1h", zone).after(0) <= 3600
