"""`@queued`: every source stores a job."""

import queue

import pytest
from source_helpers import HandClock, Seen, ends, methods, second, simulated
from support import wait_until

from runner import (
    Item,
    Runner,
    UsageError,
    cron,
    first_run,
    periodic,
    populate,
    queued,
    repeat,
    then,
    trigger,
    watch,
)


class Etl(Runner):
    def __init__(self):
        self.seen = []

    @cron("0 * * * *", tz="Asia/Kolkata")
    @queued("etl")
    @then("load")
    def extract(self, ctx):
        self.seen.append((f"{ctx.since:%H:%M}", ctx.scheduled_at.isoformat(), ctx.job_id is not None))

    def on_load(self, ctx):
        self.seen.append(("load", f"{ctx.scheduled_at:%H:%M}"))


def test_a_slot_stores_one_job_between_daemons_and_any_worker_runs_its_chain(each_store, periodic_caller):
    clock, etl = HandClock(), Etl()
    daemons = [periodic_caller(Etl, store=each_store, clock=clock, queues=[]) for _ in range(2)]
    for seconds in (0, 1800):
        clock.advance(seconds)
        for daemon in daemons:
            daemon.tick()
    (job,) = daemons[0].jobs.list()
    assert (job.handler, job.queue, daemons[0].store.history.find()) == ("Etl.extract", "etl", [])
    periodic_caller(etl, store=each_store, clock=clock).work(drain=True)
    assert etl.seen == [("05:30", "2030-01-07T06:00:00+05:30", True), ("load", "06:00")]


@pytest.mark.parametrize(
    ("overlap", "periods"),
    [
        ("skip", [(0, 60), (60, 240)]),
        ("queue", [(0, 60), (60, 180)]),
        ("allow", [(0, 60), (60, 120), (120, 180), (180, 240)]),
    ],
)
def test_overlap_holds_along_the_chain(overlap, periods):
    seen = []

    class Slow(Runner):
        @periodic(60, overlap=overlap)
        @queued
        @then("rest")
        def head(self, ctx):
            seen.append((second(ctx.since), second(ctx.scheduled_at)))

        def on_rest(self, ctx):
            ctx.sleep(150)

    simulated(Slow, seconds=250)
    assert seen == periods


def test_a_trigger_a_file_and_a_poke_store_jobs(periodic_caller, tmp_path):
    values, seen = queue.Queue(), Seen()
    (tmp_path / "in").mkdir()

    @queued
    class Shop(Runner):
        @first_run
        def set_up(self, ctx):
            seen.put(("set up", ctx.job_id))

        @trigger(values)
        def order(self, number, secret):
            seen.put((number, secret))

        @watch(tmp_path / "in", settle=0)
        def file(self, path):
            seen.put(path.name)

        @cron("@yearly")
        def yearly(self, ctx):
            seen.put(ctx.scheduled_at)

    daemon = periodic_caller(Shop, store=tmp_path / "state.db", queues=[]).start(secret="the daemon's")
    assert seen.take() == ("set up", None)
    values.put({"number": 7})
    (tmp_path / "in" / "a.csv").write_text("1")
    daemon.poke("Shop.yearly")
    wait_until(lambda: len(daemon.jobs.list()) == 3)
    values.join()
    assert seen.empty() and "secret" not in str([job.arguments for job in daemon.jobs.list()])
    periodic_caller(Shop, store=tmp_path / "state.db").start(secret="its own")
    assert set(seen.take(4)) == {("set up", None), (7, "its own"), "a.csv", None}


def test_a_value_that_no_job_can_hold_is_reported_and_the_next_goes_on():
    class Shop(Runner):
        @trigger([object(), 2])
        @queued
        def order(self, event):
            return event

    assert [run.result for run in simulated(Shop, seconds=1, raise_errors=False)] == [2]
    with pytest.raises(UsageError, match="would not come back equal"):
        simulated(Shop, seconds=1)


def test_a_loop_waits_for_its_job_and_feeds_the_result_on():
    class Count(Runner):
        @repeat(3, args={"result": 0})
        @queued
        def up(self, result, ctx):
            assert ctx.job_id
            ctx.sleep(10)
            return result + 1

    runs = simulated(Count, seconds=100)
    assert [run.result for run in runs] == [1, 2, 3]
    assert 30 <= ends(runs)[-1] < 34


def test_items_become_jobs_and_are_fetched_again_only_when_those_have_ended():
    told = []

    class Crawl(Runner):
        @populate("page", delay=1)
        def pages(self):
            return [1, Item(2, callback=lambda item, error: told.append((item, error)))]

        @queued
        def on_page(self, item, ctx):
            assert ctx.job_id
            ctx.sleep(30)

    class Log(Runner):
        def on_page(self, item, ctx):
            assert ctx.job_id is None

    runs = simulated(Crawl, Log, seconds=40, raise_errors=False)
    assert [round(each / 10) for each in ends(runs, "pages")] == [0, 3]
    assert methods(runs)[:5] == ["pages", *["on_page"] * 4] and told == [(2, None)] * 2
    assert [run.error for run in runs[:8]] == [None] * 8


def test_what_cannot_be_queued_is_refused_at_start_up(periodic_caller):
    class Flush(Runner):
        @periodic(60)
        @queued
        def flush(self, partial): ...

    with pytest.raises(UsageError, match=r"Etl\.extract is @queued, which needs a store"):
        periodic_caller(Etl).start()
    with pytest.raises(UsageError, match="takes `partial`"):
        periodic_caller(Flush, store=":memory:").start()
