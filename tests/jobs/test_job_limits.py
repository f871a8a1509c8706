"""Depth and time have stated limits, and rows beyond them stop no listing and no worker."""

import io
import json
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runner import ResultNotStored, Runner, UsageError
from runner.jobs import nesting
from runner.jobs.transfer import export_jobs, import_jobs
from runner.stores import open_store
from runner.stores.records import NewJob
from runner.web import create_app

TOKEN = "correct-horse-battery-staple"
LAST = datetime.max.replace(tzinfo=timezone(-timedelta(hours=12)))
FIRST = datetime.min.replace(tzinfo=timezone(timedelta(hours=14)))


def nested(depth, wrap=lambda inner: [inner]):
    value = 'a "[" \\'
    for _ in range(depth):
        value = wrap(value)
    return value


def depth_of(value):
    depth = 0
    while isinstance(value, list):
        value, depth = value[0], depth + 1
    return depth


class Deep(Runner):
    def on_measure(self, value):
        return depth_of(value)

    def on_build(self, depth):
        return nested(depth)


def page(store, path):
    client = create_app(store, TOKEN).test_client()
    response = client.get(path, headers={"Authorization": f"Bearer {TOKEN}"})
    assert response.status_code == 200
    return response.text


@pytest.fixture
def command(python):
    def run(*arguments):
        program = python("-m", "runner", *arguments, "--store", "state.db")
        assert program.wait() == 0, program.err
        return program.out

    return run


@pytest.mark.parametrize("wrap", [lambda inner: [inner], lambda inner: {"{": inner, "x": []}])
@pytest.mark.parametrize("depth", [101, 990, 5000])
def test_arguments_may_be_nested_100_deep(new_caller, wrap, depth):
    caller = new_caller(Deep)
    (job,) = caller.enqueue("measure", value=nested(100))
    with pytest.raises(UsageError, match="at most 100 deep"):
        caller.enqueue("measure", value=nested(depth, wrap))
    caller.work(drain=True)
    assert job.wait() == 100


def test_a_value_that_contains_itself_is_refused(new_caller):
    (loop := []).append(loop)
    with pytest.raises(UsageError, match="contains itself"):
        new_caller(Deep).enqueue("measure", value=loop)


def test_a_result_beyond_the_limit_is_explained_everywhere(new_caller, command, caplog):
    caller = new_caller(Deep)
    kept, lost, _ = (caller.enqueue("build", depth=depth)[0] for depth in (100, 101, 990))
    assert caller.work(drain=True)["succeeded"] == 3
    assert kept.wait() == nested(100)
    with pytest.raises(ResultNotStored, match="at most 100 deep"):
        lost.wait()
    assert caplog.text.count("its result is not stored") == 1
    assert "at most 100 deep" in command("jobs", "show", lost.id)
    assert "at most 100 deep" in page(caller.store, f"/jobs/{lost.id}")
    listed = {job["id"]: job for job in json.loads(command("jobs", "list", "--json"))}
    assert (listed[kept.id]["result"], listed[kept.id]["result_error"]) == (nested(100), None)
    assert listed[lost.id]["result"] is None
    assert "at most 100 deep" in listed[lost.id]["result_error"]


def test_a_time_at_the_end_of_the_calendar_is_refused(store, new_caller):
    caller = new_caller(Deep)
    for at in (LAST, FIRST, datetime.max.replace(tzinfo=UTC), datetime.min.replace(tzinfo=UTC)):
        with pytest.raises(UsageError, match="from 0001-01-03 to 9999-12-29"):
            caller.using(at=at)
    early, late = datetime(1, 1, 3, tzinfo=UTC), datetime(9999, 12, 29, 23, 59, 59, tzinfo=UTC)
    jobs = [caller.using(at=at).enqueue("measure", value=1)[0] for at in (early, late)]
    assert caller.work(drain=True)["succeeded"] == 1
    assert jobs[1].refresh().run_at == late


def test_stored_rows_beyond_the_limits_stop_nothing(new_caller, command):
    caller = new_caller(Deep)
    texts = ['{"value":' + "[" * depth + "1" + "]" * depth + "}" for depth in (990, 30_000)]
    rows = [NewJob("Deep.on_measure", text, 1) for text in texts]
    rows += [NewJob("Deep.on_measure", '{"value":1}', 1, at=at.timestamp()) for at in (FIRST, LAST)]
    caller.store.jobs.add(rows)
    jobs = caller.jobs.list()[::-1]
    assert [depth_of(job.arguments["value"]) for job in jobs] == [990, 30_000, 0, 0]
    assert jobs[-1].run_at.year == 9999
    assert jobs[-2].run_at <= jobs[-2].enqueued_at

    for zone in ("+14:00", "-12:00"):
        assert command("jobs", "list", f"--tz={zone}").count("Deep.on_measure") == 4
    assert "too deeply" in command("jobs", "show", jobs[0].id)
    assert len(json.loads(command("jobs", "list", "--json"))) == 4
    assert "queued" in command("status")
    for path in ("/", "/jobs", *(f"/jobs/{job.id}" for job in jobs)):
        assert "<main" in page(caller.store, path)
    export_jobs(caller.store, export := io.StringIO())
    other = open_store(":memory:")
    assert import_jobs(other, io.StringIO(export.getvalue())) == 4
    other.close()

    assert caller.work(drain=True)["succeeded"] == 3
    assert [job.wait() for job in jobs[:3]] == [990, 30_000, 0]


def test_a_row_that_is_not_json_is_listed_as_text(new_caller, command):
    caller = new_caller(Deep)
    texts = ["{oops", '{"value":' + "[" * 30_000]
    jobs = caller.store.jobs.add([NewJob("Deep.on_measure", text, 1) for text in texts])
    assert [job["arguments"] for job in json.loads(command("jobs", "list", "--json"))] == texts[::-1]
    assert "{oops" in page(caller.store, f"/jobs/{jobs[0].id}")


TEXT = st.text('[]{}"\\,a', max_size=5)
JSON = st.recursive(TEXT | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner))


def height(value):
    members = value.values() if isinstance(value, dict) else value
    return 1 + max(map(height, members), default=0) if isinstance(value, list | dict) else 0


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(TEXT, JSON, max_size=3))
def test_brackets_and_quotes_in_text_are_not_nesting(value):
    text, levels = json.dumps(value), height(value)
    assert nesting.decode_flatly(text) == value
    assert not nesting.is_deeper(text.encode(), levels)
    assert levels == 1 or nesting.is_deeper(text.encode(), levels - 1)
