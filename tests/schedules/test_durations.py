import math
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.durations import in_words, parse_rate, seconds
from runner.errors import UsageError

seeded = settings(max_examples=300, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("value", "right"),
    [
        (90, 90),
        (0.25, 0.25),
        (timedelta(minutes=2), 120),
        ("30", 30),
        ("1e3", 1000),
        ("250ms", 0.25),
        ("250MS", 0.25),
        ("15m", 900),
        ("5 MIN", 300),
        ("1h30m", 5400),
        ("1H30M", 5400),
        ("1.1h", 3960),
        (".5s", 0.5),
        (" 2\tDays\r\n", 172800),
        ("1 hour, 5 minutes and 1 second", 3901),
        ("1w", 604800),
    ],
)
def test_spellings(value, right):
    assert seconds(value, "delay") == right


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("1M", 'minutes or months: write "1min"'),
        ("1M 2d", "minutes or months"),
        ("2 months", "vary in length"),
        ("1y", "vary in length"),
        ("5 fortnights", "The units are"),
        ("1m 1min", "each unit once"),
        ("1h30", "such as"),
        ("1,5h", "such as"),
        ("1:30", "such as"),
        ("", "such as"),
        ("nan", "such as"),
        (True, "got True"),
        (None, "got None"),
        (-1, "zero or more"),
        ("-5m", "zero or more"),
        (math.nan, "finite"),
        (math.inf, "finite"),
        ("1e999", "finite"),
        pytest.param(10**5000, "at most 100 years", id="huge"),
        pytest.param("1s" * 10**5, "200 characters", id="long"),
    ],
)
def test_bad_durations_are_refused(value, message):
    with pytest.raises(UsageError, match=f"^delay: expected .*{message}"):
        seconds(value, "delay")


def test_zero_and_negative_are_the_callers_choice():
    assert seconds("0s", "delay") == 0
    assert seconds("-1h30m", "offset", allow_negative=True) == -5400
    with pytest.raises(UsageError, match="above zero"):
        seconds(0, "interval", allow_zero=False)


@pytest.mark.parametrize(
    ("amount", "words"),
    [
        (0, "0 s"),
        (0.00042, "0.42 ms"),
        (0.25, "250 ms"),
        (0.9999, "1 s"),
        (1.5, "1.5 s"),
        (13.04567, "13.05 s"),
        (59.999, "1 min"),
        (900, "15 min"),
        (5400.2, "1 h 30 min"),
        (90061, "1 d 1 h 1 min 1 s"),
        (-30, "-30 s"),
        (math.inf, "for ever"),
    ],
)
def test_words(amount, words):
    assert in_words(amount) == words


@seeded
@given(st.floats(0, 1e9))
def test_words_read_back_as_nearly_the_same_duration(amount):
    assert seconds(in_words(amount), "delay") == pytest.approx(amount, rel=0.01, abs=1e-6)


@pytest.mark.parametrize(
    ("text", "right"),
    [("10/s", (10, 1)), ("100 / Min", (100, 60)), ("5/10s", (5, 10)), ("3 per hour", (3, 3600))],
)
def test_rates(text, right):
    assert parse_rate(text, "rate") == right


@pytest.mark.parametrize("text", ["10", "0/s", "1/0s", "1/-5s", "1.5/s", "10/M", "1/month", "/s", "1/ ", 10])
def test_bad_rates_are_refused(text):
    with pytest.raises(UsageError, match=r"^rate: expected"):
        parse_rate(text, "rate")


PIECES = st.sampled_from([*"019.-+e/, \tsmMhdµ²İ", "per", "and", "min", "999999999999"])


@seeded
@given(st.lists(PIECES, max_size=8).map("".join) | st.text() | st.floats() | st.integers() | st.timedeltas())
def test_any_value_is_read_or_a_usage_error(value):
    for read in (seconds, lambda *arguments: parse_rate(*arguments)[1]):
        try:
            assert 0 <= read(value, "option") < math.inf
        except UsageError as error:
            assert str(error).startswith("option: expected")
