"""Arguments and results come back equal, or are refused."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from pathlib import Path
from uuid import UUID

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from job_support import counts

from runner import Caller, ResultNotStored, Runner, on, then
from runner.errors import UsageError

Colour, Size, Level = Enum("Colour", "RED"), StrEnum("Size", "BIG"), IntEnum("Level", "LOW")


@dataclass
class Line:
    price: Decimal
    size: Size


@dataclass
class Touchy:
    def __eq__(self, other):
        raise KeyError("never compare me")


def taker(kind=None):
    class Taker(Runner):
        got = ()

        def on_take(self, value):
            self.got += (value,)
            return value

        if kind is not None:
            on_take.__annotations__ = {"value": kind, "return": kind}

    return Taker()


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (None, {"a": [1, 2.5, None, True, "é\0"], "big": 10**30}),
        (datetime, datetime(2030, 1, 2, 3, 4, 5, 6, UTC)),
        (datetime | None, datetime(2030, 1, 2)),
        (datetime | str, "2030-01-02T00:00:00"),
        (date, date(2030, 1, 2)),
        (Decimal, Decimal("1.10")),
        (UUID, UUID(int=5)),
        (Path, Path("a/b")),
        (str | Path, Path("a")),
        (str | Path, "a"),
        (date | datetime, datetime(2030, 1, 2)),
        (list[Path], [Path("a")]),
        (bytes, b"\xff"),
        (tuple[int, tuple[int, int]], (1, (2, 3))),
        (dict[int, int], {1: 2}),
        (Colour, Colour.RED),
        (Size, Size.BIG),
        (list[Level] | None, [Level.LOW]),
        (Size | str, "tiny"),
        (Line, Line(Decimal(3), Size.BIG)),
    ],
)
def test_annotated_values_come_back_as_they_went(new_caller, kind, value):
    runner = taker(kind)
    caller = new_caller(runner, store=":memory:")
    (job,) = caller.enqueue("take", value=value)
    caller.tick()
    assert repr(runner.got[0]) == repr(job.wait()) == repr(value)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        *((None, value) for value in (float("nan"), b"x", {1: 2}, (1, (2, 3)), {1}, Path("a"), "\ud800")),
        (float, float("inf")),
        (tuple, (1, (2, 3))),
        (date, datetime(2030, 1, 2)),
        (Touchy, Touchy()),
        (None, print),
    ],
)
def test_what_would_change_is_refused(new_caller, kind, value):
    caller = new_caller(taker(kind), store=":memory:")
    with pytest.raises(UsageError, match=r"Taker.on_take: 'value', a \w+, would not come back equal"):
        caller.enqueue("take", value=value)


def test_the_limit_is_one_mebibyte(store, new_caller):
    caller = new_caller(taker())
    (job,) = caller.enqueue("take", value="x" * (2**20 - 20))
    with pytest.raises(UsageError, match="at most 1 MiB"):
        caller.enqueue("take", value="é" * 2**19)
    caller.work(drain=True)
    assert len(job.wait()) == 2**20 - 20


LEAVES = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), st.text(), st.binary(), st.dates(), st.decimals()
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text() | st.integers(), inner),
    max_leaves=4,
)


def test_any_value_is_equal_in_the_handler_or_refused():
    kinds = [None, float, date, Decimal, bytes, tuple, list[date], dict[int, str]]
    runners = [taker(kind) for kind in kinds]
    with Caller(store=":memory:", graceful=False) as caller:
        sent = {runner: [] for runner in runners}
        for index, runner in enumerate(runners):
            caller.add(runner, name=f"r{index}")

        @settings(max_examples=200, derandomize=True, deadline=None, database=None)
        @given(VALUES)
        @example(-0.0)
        def offer(value):
            for index, runner in enumerate(runners):
                try:
                    caller.enqueue(f"r{index}.on_take", value=value)
                except UsageError:
                    continue
                sent[runner].append(value)

        offer()
        caller.workers = 1
        assert caller.work(drain=True)["succeeded"] == sum(map(len, sent.values())) > 100
    for runner in runners:
        assert repr(list(runner.got)) == repr(sent[runner])


@pytest.mark.parametrize(
    "result", [object(), Touchy(), "x" * 2**21, float("nan")], ids=lambda r: type(r).__name__
)
def test_a_result_that_cannot_be_stored_never_runs_the_job_again(new_caller, caplog, result):
    class Maker(Runner):
        def on_alone(self) -> Touchy:
            return result

        @then("ignore")
        def on_unneeded(self):
            return result

        @then("use")
        def on_needed(self):
            return result

        def on_ignore(self): ...

        def on_use(self, result): ...

    caller = new_caller(Maker)
    alone, unneeded, needed = (caller.enqueue(tag)[0] for tag in ("alone", "unneeded", "needed"))
    assert caller.work(drain=True) == {"succeeded": 3, "failed": 1, "retrying": 0}
    for job in (alone, unneeded):
        with pytest.raises(ResultNotStored, match=rf"Job {job.id} succeeded, but.*(come back equal|1 MiB)"):
            job.wait()
        with pytest.raises(ResultNotStored):
            job.result  # noqa: B018
        assert (job.state, job.attempts) == ("succeeded", 1)
    assert (needed.refresh().state, needed.attempts) == ("failed", 1)
    assert "its @then cannot be queued" in needed.error
    assert "its result is not stored" in caplog.text


def test_an_annotation_serves_the_later_steps_too(new_caller):
    class Steps(Runner):
        @then("second")
        def on_first(self, day: date) -> Decimal:
            return Decimal("1.5")

        def on_second(self, day, result):
            self.got = day, result

    caller = new_caller(steps := Steps())
    caller.enqueue("first", day=date(2030, 1, 2))
    caller.work(drain=True)
    assert steps.got == (date(2030, 1, 2), Decimal("1.5"))


def renamed(self, text): ...
def needs_more(self, value: Size, more): ...
def retyped(self, value: Level): ...
def untyped(self, value): ...


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (renamed, "'value'"),
        (needs_more, "'more'"),
        (retyped, "does not fit its annotation"),
        (untyped, "needs the annotation"),
    ],
)
def test_a_job_that_its_handler_no_longer_fits_is_retried(new_caller, changed, message):
    old = new_caller(taker(Size))
    (job,) = old.using(max_attempts=2).enqueue("take", value=Size.BIG)
    new = new_caller(type("Taker", (Runner,), {"on_take": on("take")(changed)}))
    assert new.work(drain=True)["retrying"] == 1
    assert job.refresh().attempts == 1
    assert message in job.error
    assert "big" not in job.error
    old.jobs.cancel(job.id)
    old.jobs.retry(job.id)
    old.work(drain=True)
    assert counts(old) == {"succeeded": 1}


def test_arguments_stay_out_of_logs(tmp_path, caplog):
    class Login(Runner):
        def on_login(self, secret):
            raise OSError("down")

    caplog.set_level("DEBUG")
    secret = "".join(reversed("2retnuh"))
    with Caller(Login, store=tmp_path / "state.db", graceful=False) as caller:
        jobs = [caller.using(max_attempts=n).enqueue("login", secret=secret)[0] for n in (1, 2)]
        caller.work(drain=True)
        assert "OSError" in caplog.text
        assert secret not in caplog.text + repr(jobs) + "".join(job.refresh().error for job in jobs)
