"""Whatever the command reads gives a clean result or an error of our own."""

import dataclasses
import enum
import io
import json
import sys
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Literal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from runner import Caller, Fail, Runner, UsageError, after, monitor
from runner.cli import conversion, json_input, main, moments
from runner.cli.settings import SETTINGS
from runner.jobs.job import Jobs
from runner.jobs.schedules import Schedules
from runner.jobs.transfer import export_jobs, import_jobs
from runner.stores import open_store

fuzz = settings(
    max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
ODD = ["", " ", "\0", "\n", "\x1b", "\udce9", "\ufeff", "é", "٣", "²", "9" * 30, "9" * 5000]


def texts(*pieces):
    return st.lists(st.sampled_from([*pieces, *ODD]), max_size=8).map("".join)


TIMES = ("2027-03-14", "0001-01-01", "9999-12-31", " 02:30", " 23:59:60", "+01:00", "-23:59", "+99", "March ")
MOMENTS = texts(*TIMES, *"01279TZ:.,/+-hm", " UTC", " CST", "pm", "Mon ", "nan", "inf", "1e400", "W")
JSON = texts(*'{}[]",:1', '{"a":', '"a"', "null", "NaN", "1e400", '"\\ud800"', "[" * 2000)


@fuzz
@given(MOMENTS, st.sampled_from([None, UTC, ZoneInfo("America/New_York")]))
def test_a_moment(text, zone):
    try:
        moment = moments.instant(text, zone, "--at")
    except UsageError as error:
        assert str(error).startswith("--at: expected") and str(error).isprintable()
    else:
        assert moments.instant(moment.isoformat(), zone, "--at") == moment
        assert moments.shown(moment.timestamp(), zone)


@fuzz
@given(JSON)
@example("9" * 5000)
def test_a_file_of_arguments(text):
    try:
        assert all(type(each) is dict for each in json_input.Objects(io.StringIO(text)))
    except UsageError as error:
        assert str(error).isprintable() and "sys.set_int" not in str(error)


@dataclasses.dataclass
class Order:
    a: int


Size = enum.Enum("Size", "small large")
SCALARS = [
    int,
    float,
    bool,
    bytes,
    Decimal,
    UUID,
    Path,
    date,
    datetime,
    time,
    timedelta,
    Size,
    Literal[1, "a"],
]
KINDS = st.sampled_from([*SCALARS, Order, dict, list[int], set, tuple[int, date], set[Decimal], int | None])
VALUES = st.recursive(
    st.sampled_from([None, True, 0, -1, 1, 7, 2**31, 2**63, 10**400, 0.5, 1e18, float("inf"), float("nan")])
    | texts("a", "{}", "[]", "queued", "waiting", "running", "gather", "Flow.on_go", '{"a":1}'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner, max_size=2),
    max_leaves=3,
)


@fuzz
@given(KINDS, MOMENTS | JSON | texts("sNaN", "small", ",", "1"), VALUES)
@example(set[Decimal], "sNaN", 7)
def test_an_argument(kind, text, value):
    for convert, source in ((conversion.from_text, text), (conversion.from_data, value)):
        try:
            convert(source, kind)
        except ValueError as error:
            assert str(error)


TOML = st.sampled_from(
    ["true", "0", "-1", "1.5", "nan", "inf", "9" * 30, "[]", "[1]", "{}", "{a = 2027-01-01}"]
)
TOML |= (
    texts(*"a1=,'", "a=1", "1h", "UTC", "[", "postgresql:")
    .map(json.dumps)
    .flatmap(lambda text: st.sampled_from([text, f"[{text}]", f"{{name = {text}}}"]))
)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [*sys.path])
    (tmp_path / "runners").mkdir()
    source = "from runner import Runner\nclass Shop(Runner):\n    def on_a(self, a: int = 0, name=''): ...\n"
    (tmp_path / "runners/shop.py").write_text(source)
    return tmp_path


@fuzz
@given(st.sampled_from(sorted(SETTINGS.keys() - {"notify", "heartbeat", "store"})), TOML)
def test_a_setting(project, capsys, key, value):
    (project / "pyproject.toml").write_text(f"[tool.runner]\n{key} = {value}\n")
    for command in (["check"], ["status"], ["worker", "--drain", "extra"], ["ui", "extra"]):
        with pytest.raises(SystemExit) as ending:
            main(command)
        assert ending.value.code in (0, 1, 2)
    assert "Traceback" not in capsys.readouterr().err


class Flow(Runner):
    def on_go(self, ctx):
        ctx.step(len, "a")
        ctx.gather("part", return_errors=True)
        ctx.wait_for("never")

    def on_part(self):
        raise Fail("no")

    @after("part")
    def join(self): ...


@cache
def an_export():
    with Caller(Flow, store=":memory:") as caller:
        (job,) = caller.using(key="k", meta={"a": "b"}).enqueue("go")
        caller.enqueue("part")
        caller.jobs.send(job.id, "other")
        caller.schedules.set("hourly", "go", every="1h")
        caller.work(inline=True)
        export_jobs(caller.store, file := io.StringIO())
    return file.getvalue().splitlines()


@fuzz
@given(st.integers(0, 99), st.integers(0, 999), VALUES)
def test_an_export_with_one_value_changed(line, field, value):
    lines = [*map(json.loads, an_export())]
    record = lines[line % len(lines)]
    if isinstance(inner := next(iter(record.values())), dict | list):
        record = inner
    record[[*record][field % len(record)] if isinstance(record, dict) else field % len(record)] = value
    with closing(open_store(":memory:")) as store:
        try:
            import_jobs(store, io.StringIO("\n".join(map(json.dumps, lines))))
        except UsageError:
            assert Jobs(store).count() == 0
            return
        assert monitor.overview(store).jobs
        assert all(job.waiting_for or job.state for job in Jobs(store).list())
        assert all(schedule.when for schedule in Schedules(store).list())
        export_jobs(store, io.StringIO())


@pytest.mark.parametrize("listing", ["nonsense", "{}", '{"tags": 7}'])
def test_an_export_with_a_broken_listing_is_refused(listing):
    header = an_export()[0]
    text = "\n".join([header, json.dumps({"note": ["handlers", "Flow.on_go", listing]}), '{"end": 1}'])
    with closing(open_store(":memory:")) as store, pytest.raises(UsageError, match="line 2"):
        import_jobs(store, io.StringIO(text))
