"""What an attempt leaves in the store: output, progress, result and cause; and running it again."""

import asyncio
import logging
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import pytest
from app_support import HurriedClock
from support import wait_until

from runner import (
    Caller,
    JobFailed,
    Later,
    PeriodicCaller,
    Runner,
    StoreUnavailable,
    UsageError,
    after,
    cron,
    first_run,
    on_failure,
    populate,
    retry,
    then,
    thread,
    timeout,
    watch,
)
from runner.monitor.outputs import output_of
from runner.stores.records import Retention

log = logging.getLogger("shop")


def messages(text):
    return [line.split(maxsplit=2)[2] for line in text.splitlines()]


@contextmanager
def running(*runners, store, **arguments):
    caller = PeriodicCaller(*runners, store=store)
    caller.on_error(lambda error: None)
    caller.start(**arguments)
    try:
        yield caller
    finally:
        caller.stop()
        caller.join()


def failures(caller, count=1):
    wait_until(lambda: caller.store.history.count(state="failed") >= count, "the failure")
    return caller.store.history.find(state="failed")


def test_jobs_side_by_side_keep_their_own(store, new_caller, caplog):
    threads, tasks = threading.Barrier(4, timeout=20), asyncio.Barrier(20)

    class Shop(Runner):
        def on_plain(self, n, ctx):
            for step in range(3):
                threads.wait()
                log.warning("%d.%d", n, step)
            with ThreadPoolExecutor(1) as pool:
                pool.submit(ctx.log.warning, "%d.3", n).result()
            self.caller.run("inner", n=n)
            self.caller.run("beside", n=n)[0].result()

        def on_inner(self, n):
            log.warning("%d.4", n)

        @thread
        def on_beside(self, n):
            log.warning("%d.5", n)

        @timeout("1m")
        async def on_awaited(self, n):
            for step in range(5):
                await tasks.wait()
                log.warning("%d.%d", n, step)
            await asyncio.to_thread(log.warning, "%d.5", n)

    caller = new_caller(Shop, workers=4, coroutines=20)
    jobs = [caller.enqueue("plain" if n < 4 else "awaited", n=n)[0] for n in range(24)]
    caller.work(drain=True)
    assert [messages(job.output) for job in jobs] == [[f"{n}.{step}" for step in range(6)] for n in range(24)]
    assert len(caplog.records) == 24 * 6
    assert {record.pathname for record in caplog.records if record.msg == "%d.3"} == {
        ThreadPoolExecutor.submit.__code__.co_filename
    }


def test_a_silent_job_and_a_direct_call_leave_nothing(new_caller):
    class Shop(Runner):
        def on_quiet(self, ctx):
            ctx.sh("true")

        def on_loud(self, ctx):
            ctx.progress(1)
            ctx.log.warning("direct")

    caller = new_caller(Shop)
    (job,) = caller.enqueue("quiet")
    caller.work(drain=True)
    caller.run("loud")
    assert (job.output, job.progress) == ("", None)
    assert [each for each in caller.store.history.outputs() if each.size or each.progress] == []


def test_a_record_is_kept_as_the_users_filters_left_it(new_caller, caplog):
    def redact(record):
        record.args = ("***",)
        return True

    class Shop(Runner):
        def on_pay(self):
            log.warning("card %s", "4242")

    caplog.handler.addFilter(redact)
    try:
        caller = new_caller(Shop)
        (job,) = caller.enqueue("pay")
        caller.work(drain=True)
    finally:
        caplog.handler.removeFilter(redact)
    assert messages(job.output) == ["card ***"]


def test_a_commands_flood_keeps_its_two_ends_and_bytes_are_not_kept(store, new_caller):
    class Shop(Runner):
        def on_dump(self, ctx):
            ctx.sh("echo secret; echo first >&2", text=False)
            ctx.sh("head -c 5000000 /dev/zero; echo last")

    caller = new_caller(Shop)
    (job,) = caller.enqueue("dump")
    caller.work(drain=True)
    zeros = 32 * 1024
    assert (
        job.output
        == "first\n" + "\0" * (zeros - 6) + "\n[4,934,475 bytes left out]\n" + "\0" * (zeros - 5) + "last\n"
    )


def test_progress_and_a_commands_output_show_while_they_run(store, new_caller, tmp_path):
    class Shop(Runner):
        async def on_copy(self, ctx):
            for done in range(100_000):
                ctx.progress(done + 1, 400_000, "rows")
            await ctx.sh("echo begun; until test -e go; do sleep 0.02; done", cwd=tmp_path)
            ctx.progress(2.5)

    caller = new_caller(Shop)
    (job,) = caller.enqueue("copy")
    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(caller.work, drain=True)
        try:
            wait_until(lambda: job.output == "begun\n", "the first line")
            assert str(job.progress) == "100,000 of 400,000 (25%): rows"
        finally:
            (tmp_path / "go").touch()
        job.wait(20)
        assert job.progress == (2.5, None, None)
        work.result()


@pytest.mark.parametrize("given", [("7",), (1, float("nan")), (None,), (1, 2, 3)])
def test_progress_refuses_what_it_cannot_show(given):
    class Shop(Runner):
        def on_go(self, ctx):
            ctx.progress(*given)

    with pytest.raises(UsageError, match=r"ctx.progress\("):
        Caller(Shop).run("go")


def test_each_attempt_has_its_own_and_callbacks_get_the_last(store):
    told, turns = [], iter(range(9))

    class Shop(Runner):
        @first_run
        @retry(1, delay=0)
        def load(self, ctx, day):
            log.warning("turn %d", turn := next(turns))
            raise Later(0) if turn == 0 else OSError("down")

        @on_failure
        def alert(self, run_id, job_id, arguments, output):
            log.warning("no part of it")
            told.append((run_id, job_id, arguments, messages(output)))

    caller = PeriodicCaller(Shop, store=store)
    caller.on_error(lambda output, error, run_id: told.append((run_id, type(error), messages(output))))
    caller.start(day=3)
    failures(caller)
    caller.stop()
    caller.join()
    (failed,), (retried,) = (caller.store.history.find("Shop.load", state) for state in ("failed", "retried"))
    assert told == [(failed.id, OSError, ["turn 2"]), (failed.id, None, {"day": 3}, ["turn 2"])]
    assert messages(output_of(caller.store, retried).text)[:2] == ["turn 0", "turn 1"]
    assert messages(output_of(caller.store, failed).text) == ["turn 2"]


@dataclass
class Order:
    id: int
    card: str = field(repr=False, default="4242")


class Lazy:
    def __repr__(self):
        raise AssertionError("it would run a query")


@pytest.mark.parametrize(
    ("result", "brief"),
    [
        ({"day": date(2027, 3, 1), "rows": [Order(7)]}, "{'day': 2027-03-01, 'rows': [Order(id=7)]}"),
        (list(range(10**5)), "[0, 1, 2, 3, 4, 5, 6, 7, ...]"),
        (Lazy(), "<Lazy>"),
        ("x" * 999, f"'{'x' * 196}..."),
    ],
    ids=["nested", "long list", "unknown", "long text"],
)
def test_a_result_is_recorded_in_brief(result, brief):
    class Shop(Runner):
        @first_run
        def load(self):
            return result

    with running(Shop, store=":memory:") as caller:
        wait_until(lambda: caller.store.history.count(state="succeeded"), "the run")
        assert [run.result for run in caller.store.history.find()] == [brief]


def test_one_bad_file_among_many_is_named_outlasts_pruning_and_is_retried(store, tmp_path):
    inbox, loaded = tmp_path / "inbox", []
    inbox.mkdir()
    bad = inbox / "bad.csv"

    class Import(Runner):
        @watch(inbox, settle=0, poll=True)
        @then("parsed")
        def read(self, path):
            return len(path.read_text())

        def on_parsed(self, path: Path, result, ctx):
            if ctx.job_id is None and path == bad:
                raise ValueError("no header")
            loaded.append((path, result))

    with running(Import, store=store) as caller:
        (tmp_path / "draft").write_text("abc")
        os.replace(tmp_path / "draft", bad)
        (failed,) = failures(caller)
        for n in range(30):
            (inbox / f"{n}.csv").touch()
        wait_until(lambda: caller.store.history.count("Import.on_parsed", "succeeded") == 30, "the others")
        caller.store.prune(Retention(runs_per_handler=10))
        assert [run.cause for run in failures(caller)] == [f"file {bad}"]
        caller.jobs.retry_run(failed.id).wait(20)
    assert loaded[30:] == [(bad, 3)]


def test_a_failed_item_is_retried_once_with_its_chain_and_without_the_callers_arguments(store):
    shipped, is_down = [], [True]

    class Shop(Runner):
        @populate("order", delay="1h")
        def fetch(self):
            return [{"order": Order(n)} for n in range(50)]

        @then("ship")
        def on_order(self, order: Order, token):
            if order.id == 7 and is_down[0]:
                raise OSError("down")
            return order.id

        def on_ship(self, result, token):
            shipped.append((result, token))

    with running(Shop, store=store, token="s3cret") as caller:
        (failed,) = failures(caller)
        assert failed.cause == "item {'order': Order(id=7)}"
        caller.pause("order")
        job = caller.jobs.retry_run(failed.id)
        assert (caller.jobs.retry_run(failed.id), list(job.arguments)) == (job, ["order"])
        is_down[0] = False
        caller.resume()
        wait_until(lambda: len(shipped) == 50, "the chain")
        with pytest.raises(UsageError, match=f"job {job.id} has since succeeded"):
            caller.jobs.retry_run(failed.id)
    assert sorted(shipped) == [(n, "s3cret") for n in range(50)]


def test_pruning_during_a_slow_callback_spares_an_items_output(store):
    class Shop(Runner):
        @populate("order", delay="1h")
        def fetch(self):
            return [7]

        def on_order(self, item):
            raise OSError("down")

        @on_failure
        def alert(self, run_id):
            wait_until(lambda: self.caller.store.history.rerun(run_id), "its arguments")
            self.caller.store.prune(Retention())

    with running(Shop, store=store) as caller:
        (failed,) = failures(caller)
    assert caller.jobs.retry_run(failed.id).arguments == {"item": 7}


def test_a_run_that_cannot_be_retried_says_why(store):
    class Shop(Runner):
        @first_run
        @then("use")
        def connect(self):
            return threading.Lock()

        def on_use(self, result):
            raise OSError("down")

    with running(Shop, store=store) as caller:
        (failed,) = failures(caller)
    reasons = {failed.id: "arguments could not be stored", failed.parent: "has succeeded", "x": "no run 'x'"}
    for run_id, reason in reasons.items():
        with pytest.raises(UsageError, match=reason):
            caller.jobs.retry_run(run_id)


def test_a_jobs_run_id_retries_the_job_and_each_round_keeps_its_output(store, new_caller):
    ids = []

    class Shop(Runner):
        @retry(0)
        def on_pay(self):
            log.warning("round %d", len(ids))
            raise OSError("down")

    caller = new_caller(Shop)
    caller.on_error(lambda error, run_id: ids.append(run_id))
    (job,) = caller.enqueue("pay")
    caller.work(drain=True)
    assert caller.jobs.retry_run(ids[0]) == job
    caller.work(drain=True)
    runs = caller.store.history.find(job_id=job.id)
    assert [messages(output_of(caller.store, run).text) for run in runs] == [["round 1"], ["round 0"]]


def test_output_waits_out_an_outage_and_its_job_ends_after_it(new_caller, monkeypatch):
    class Shop(Runner):
        def on_go(self):
            log.warning("before")
            wait_until(lambda: refused, "the outage")
            log.warning("during")

    caller, refused = new_caller(Shop), []
    (job,) = caller.enqueue("go")
    record = caller.store.history.record

    def fail_twice(*arguments):
        if len(refused) < 2:
            refused.append(job.refresh().state)
            raise StoreUnavailable("away")
        record(*arguments)

    monkeypatch.setattr(caller.store.history, "record", fail_twice)
    caller.work(drain=True)
    assert (refused, messages(job.output)) == (["running"] * 2, ["before", "during"])


def test_a_command_that_outlasts_its_timeout_leaves_what_it_wrote(new_caller, tmp_path):
    clock, told, written = HurriedClock(), [], tmp_path / "written"

    class Shop(Runner):
        @retry(0)
        @timeout(30)
        def on_go(self, ctx):
            ctx.sh(f"echo stuck; touch {written}; sleep 600")

    caller = new_caller(Shop, clock=clock)
    caller.on_error(lambda error, output: told.append(output))
    (job,) = caller.enqueue("go")
    caller.start()
    wait_until(written.exists)
    clock.hurry(30)
    wait_until(lambda: told and job.refresh().state == "failed")
    assert told == [job.output] == ["stuck\n"]


def test_an_item_that_writes_has_a_record_of_its_own(store):
    class Shop(Runner):
        @populate("order", delay="1h")
        def fetch(self):
            return range(20)

        def on_order(self, item):
            if item == 7:
                log.warning("odd one")

    with running(Shop, store=store) as caller:
        wait_until(lambda: caller.status()["Shop.on_order"]["executed"] == 20, "the items")
    caller.store.prune(Retention())
    runs = caller.store.history.find("Shop.on_order")
    (named,) = [run for run in runs if run.cause]
    assert (named.cause, messages(output_of(caller.store, named).text)) == ("item 7", ["odd one"])
    assert sum(run.count for run in runs) == 20


def test_a_retry_has_its_period_and_one_attempt_and_obeys_overlap(store):
    slots, began, go = [], threading.Event(), threading.Event()

    class Backup(Runner):
        @cron("0 2 29 2 *", tz="Asia/Tokyo")
        def nightly(self, ctx):
            slots.append((ctx.scheduled_at, ctx.since.isoformat()))
            if len(slots) == 2:
                began.set()
                go.wait(20)
            elif len(slots) < 4:
                raise OSError("no space")

    with running(Backup, store=store) as caller:
        caller.poke("Backup.nightly")
        (failed,) = failures(caller)
        caller.poke("Backup.nightly")
        assert began.wait(20)
        with pytest.raises(UsageError, match="must not overlap"):
            caller.jobs.retry_run(failed.id)
        go.set()
        wait_until(lambda: caller.store.history.count(state="succeeded"), "the second run")
        job = caller.jobs.retry_run(failed.id)
        with pytest.raises(JobFailed):
            job.wait(20)
        assert caller.jobs.retry_run(failed.id) == job
        job.wait(20)
    assert slots[2:] == [slots[0]] * 2


def test_a_run_that_a_join_waited_for_in_memory_is_not_retried(store):
    class Etl(Runner):
        @first_run
        @then("extract")
        def begin(self):
            return {"day": 1}

        def on_extract(self, day):
            raise OSError("down")

        @after("extract")
        def publish(self): ...

    with running(Etl, store=store) as caller:
        (failed,) = failures(caller)
    with pytest.raises(UsageError, match=r"Etl\.publish waited for it in memory"):
        caller.jobs.retry_run(failed.id)
