"""What start-up checks, and what it runs first."""

import pytest
from source_helpers import ends, methods, simulated
from support import PATIENCE

from runner import (
    MissingArgumentError,
    Runner,
    UsageError,
    first_run,
    on,
    periodic,
    populate,
    priority,
    process,
    repeat,
    retry,
    then,
    thread,
    trigger,
    watch,
)
from runner.declaring.checks import warnings


def test_first_runs_go_by_priority_and_before_the_sources():
    class Job(Runner):
        @priority(9)
        @repeat(1)
        def loop(self): ...

        @first_run
        def second(self): ...

        @first_run
        @priority(1)
        @then("follow")
        def first(self): ...

        def on_follow(self): ...

    assert methods(simulated(Job, seconds=0)) == ["first", "on_follow", "second", "loop"]


@pytest.mark.parametrize(("also", "began"), [(first_run, 10), (periodic("1d"), 0)])
def test_sources_wait_for_the_retries_of_a_mere_set_up(also, began):
    class Job(Runner):
        @also
        @first_run
        @retry(1, delay=10)
        def connect(self, ctx):
            assert ctx.attempt == 2

        @repeat(1)
        def loop(self): ...

    (ended,) = ends(simulated(Job, seconds=60), "loop")
    assert began <= ended <= 1.25 * began


def test_arguments_reach_every_handler_by_name():
    class Job(Runner):
        @then("follow")
        @periodic(1)
        def beat(self, name):
            return name

        def on_follow(self, city):
            return city

    runs = simulated(Job, seconds=1, args={"name": "a", "city": "b"})
    assert [run.result for run in runs] == ["a", "b"]


def needs_name(self, name): ...


def yields(self):
    yield


@pytest.mark.parametrize(
    ("marks", "function", "arguments", "message"),
    [
        ([periodic(1)], needs_name, {}, "needs the argument 'name'"),
        ([first_run], needs_name, {}, "needs the argument 'name'"),
        ([repeat()], needs_name, {}, "needs the argument 'name'"),
        ([watch(".")], needs_name, {}, "needs the argument 'name'"),
        ([periodic(1)], needs_name, {"name": 1, "nmae": 2}, "Did you mean 'name'"),
        ([first_run, then("nowhere")], needs_name, {"name": 1}, "unknown tag 'nowhere'"),
        ([first_run, then("a"), on("a")], needs_name, {"name": 1}, "cycle"),
        ([populate("nowhere")], yields, {}, "unknown tag 'nowhere'"),
        ([populate("a"), on("a")], yields, {}, "its own items"),
        ([populate("other"), process], yields, {}, "Return a list"),
        ([trigger("number")], needs_name, {}, "expected a queue"),
        ([repeat(), periodic(1)], needs_name, {}, "cannot go together"),
    ],
)
def test_faults_are_refused_before_anything_runs(periodic_caller, marks, function, arguments, message):
    method = type(function)(function.__code__, {})
    for mark in marks:
        method = mark(method)

    class Job(Runner):
        number, faulty = 1, method

        @first_run
        @priority(9)
        def on_other(self):
            raise AssertionError

    with pytest.raises(UsageError, match=message):
        periodic_caller(Job, collect=False).run(**arguments)


def test_a_refused_start_leaves_the_caller_ready_for_another(periodic_caller):
    class Job(Runner):
        @first_run
        def greet(self, name): ...

    caller = periodic_caller(Job)
    with pytest.raises(MissingArgumentError):
        caller.start()
    assert caller.start(name="a").wait(PATIENCE)


def test_check_warns_of_handlers_that_wait_on_each_other_and_of_a_likely_slip(periodic_caller):
    class Job(Runner):
        @periodic(1)
        def one(self): ...

        @periodic(1)
        def two(self): ...

        @thread
        @periodic(1)
        def apart(self): ...

        def on_error(self): ...

    turns, slip = warnings(periodic_caller(Job).registry)
    assert turns.startswith("Job.one, Job.two take turns") and "@on_failure" in slip
