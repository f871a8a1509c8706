import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, NewType
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

from runner import UsageError
from runner.cli import moments
from runner.cli.conversion import from_data, from_text, from_texts, type_of_default
from runner.cli.text import without_passwords


class Size(enum.Enum):
    SMALL = 1
    LARGE = 2


@dataclass
class Point:
    x: int
    on: date


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [
        ("007", None, "007"),
        ("007", Any, "007"),
        ("007", Callable[[], int], "007"),
        (" 7 ", int, 7),
        ("7", NewType("Id", int), 7),
        ("1e3", float, 1000.0),
        ("No", bool, False),
        ("None", int | None, None),
        ("None", str | None, "None"),
        ("1", str | float | int, 1),
        ("x", str | int, "x"),
        ("19.90", Decimal, Decimal("19.90")),
        ("a/b", Path, Path("a/b")),
        ("0" * 32, UUID, UUID(int=0)),
        ("large", Size, Size.LARGE),
        ("1", Size, Size.SMALL),
        ("2", Literal["a", 2], 2),
        ("1h30m", timedelta, timedelta(minutes=90)),
        ("1 March 2027", date, date(2027, 3, 1)),
        ("2027/3/1", date, date(2027, 3, 1)),
        ("25/12/2027", date, date(2027, 12, 25)),
        ("2027-03-01t09:00z", datetime, datetime(2027, 3, 1, 9, tzinfo=UTC)),
        ("2027-03-01 11:00 UTC+2", datetime, datetime(2027, 3, 1, 9, tzinfo=UTC)),
        ("9:30 pm", time, time(21, 30)),
        ("1, 2", list[int], [1, 2]),
        ("[1, 2]", Sequence[int], [1, 2]),
        ("", list[int], []),
        ("a,2", tuple[str, int], ("a", 2)),
        ('{"a": 1}', dict, {"a": 1}),
        ('{"x": 1, "on": "2027-03-01"}', Point, Point(1, date(2027, 3, 1))),
        ("3,4", type_of_default((1,)), (3, 4)),
        ("a,b", type_of_default([]), ["a", "b"]),
    ],
)
def test_text(text, kind, value):
    converted = from_text(text, kind)
    assert (converted, type(converted)) == (value, type(value))


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("1.5", int, "not a valid integer"),
        ("maybe", bool, "not a valid boolean"),
        ("1,5", Decimal, "not a decimal number"),
        ("huge", Size, "not one of 1, 2, SMALL, LARGE"),
        ("01/02/2027", date, "several days"),
        ("March 1", date, "several days"),
        ("2027-03-01 09:00", date, "time of day"),
        ("2027-03-01 09:00 CST", datetime, "expected a date and time"),
        ("1M", timedelta, "minutes or months"),
        ("", Path, "empty path"),
        ("1,2,3", tuple[int, int], "expected 2 values"),
        ("{a: 1}", dict, "not JSON"),
        ('{"a": 1, "a": 2}', dict, "stands twice"),
        ("[" * 100_000, list, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_text_that_does_not_fit(text, kind, message):
    with pytest.raises(ValueError, match=message):
        from_text(text, kind)


def test_repeats_fill_a_list_and_otherwise_the_last_counts():
    assert from_texts(["a,b", "c"], list[str] | None) == ["a,b", "c"]
    assert from_texts(["1", "2"], int) == 2


@pytest.mark.parametrize(
    ("data", "kind", "value"),
    [
        ("5", int | str, "5"),
        (5, float, 5),
        (12.0, int | None, 12),
        (None, Path | None, None),
        (19.9, Decimal, Decimal("19.9")),
        ([1, 2], tuple[int, int], (1, 2)),
        (["a"], list[Path], [Path("a")]),
        ("PT1H", timedelta, timedelta(hours=1)),
        (90, timedelta, timedelta(seconds=90)),
        ("Mar 1, 2027", date | None, date(2027, 3, 1)),
    ],
)
def test_values_from_files(data, kind, value):
    converted = from_data(data, kind)
    assert (converted, type(converted)) == (value, type(value))


@pytest.mark.parametrize(
    ("data", "kind"), [("5", int), (None, int), (None, Path), (5, str), (["1"], list[int])]
)
def test_values_from_files_that_contradict_their_annotation(data, kind):
    with pytest.raises(ValueError, match="expected"):
        from_data(data, kind)


@pytest.mark.parametrize(
    ("text", "message"),
    [("2027-11-07 01:30", "comes twice"), ("2027-03-14 02:30", "is skipped"), ("09:00", "several days")],
)
def test_a_time_that_is_not_one_instant_is_refused(text, message):
    with pytest.raises(UsageError, match=message):
        moments.instant(text, ZoneInfo("America/New_York"), "--at")


@pytest.mark.parametrize("url", ["postgresql://me:s3 @/cret@db/x", "postgres://db/x?password=s3cret&a=1"])
def test_passwords_are_taken_out_of_messages(url):
    cleaned = without_passwords(f"got {url!r}")
    assert "s3" not in cleaned
    assert "cret" not in cleaned
    assert "db/x" in cleaned
