"""`@queued` on a later step of a chain."""

import pytest

from runner import PeriodicCaller, Runner, UsageError, after, cron, populate, queued, then
from runner.declaring import checks


class Steps(Runner):
    @then("render")
    def on_prepare(self): ...

    @queued("gpu")
    def on_render(self): ...


class Joined(Runner):
    def on_prepare(self): ...

    @after("prepare")
    @queued("gpu")
    def on_render(self): ...


class Nightly(Runner):
    @cron("@daily")
    @then("prepare")
    def begin(self): ...


class Items(Runner):
    @populate("prepare")
    def fetch(self): ...


@pytest.mark.parametrize("steps", [Steps, Joined])
@pytest.mark.parametrize(("source", "first"), [(Nightly, "Nightly.begin"), (Items, r"\w+.on_prepare")])
def test_it_is_refused_in_a_chain_that_runs_in_the_daemon(steps, source, first):
    refusal = pytest.raises(UsageError, match=f"on_render is @queued, .* Give {first} @queued too")
    with PeriodicCaller(source, steps, store=":memory:") as caller, refusal:
        caller.tick()


def test_queued_schedules_are_not_said_to_take_turns():
    @queued
    class Two(Nightly):
        @cron("@hourly")
        def other(self): ...

    with PeriodicCaller(Two, Steps, store=":memory:") as caller:
        assert [*checks.faults(caller.registry, ()), *checks.warnings(caller.registry)] == []


@pytest.mark.parametrize("steps", [Steps, Joined])
def test_it_names_the_steps_queue(steps):
    with PeriodicCaller(Nightly, steps, store=":memory:") as caller:
        caller.using(queue="etl").enqueue(Nightly.begin)
        caller.work(inline=True)
        assert [job.queue for job in caller.jobs.list("succeeded")] == ["gpu", "etl", "etl"]
