"""`raise Later`, `Context.current()` and `ctx.arguments`."""

import asyncio

import pytest

from runner import (
    Caller,
    Context,
    InterruptedRun,
    Later,
    PeriodicCaller,
    Runner,
    UsageError,
    first_run,
    limit,
    periodic,
    populate,
    process,
    repeat,
    retry,
    thread,
    timeout,
    trigger,
)
from runner.testing import simulate


class Waiting(Runner):
    def __init__(self):
        self.attempts = []

    def third_time(self, ctx):
        self.attempts.append(ctx.attempt)
        if len(self.attempts) % 3:
            raise Later("1ms")
        return self.attempts[-3:]

    def on_plain(self, ctx):
        return self.third_time(ctx)

    async def on_coroutine(self, ctx):
        return self.third_time(ctx)

    @retry(1, on=KeyError)
    def on_retried(self, ctx):
        return self.third_time(ctx)

    @timeout(60)
    def on_timed(self, ctx):
        return self.third_time(ctx)

    @process
    def on_child(self, ctx):
        return self.third_time(ctx)


def test_later_runs_a_direct_call_again_and_spends_no_attempt(caplog):
    tags = ["plain", "coroutine", "retried", "timed", "child"]
    with Caller(Waiting) as caller:
        assert caller.run(*tags) == asyncio.run(caller.arun(*tags)) == [[1, 1, 1]] * 5
        assert {(row.executed, row.failed, row.last_error) for row in caller.status().values()} == {
            (2, 0, None)
        }
    assert not caplog.records


def test_later_under_a_schedule_keeps_the_slot_and_holds_no_other_handler_up():
    seen = []

    class Shop(Runner):
        @periodic("1h")
        def report(self, ctx):
            late = self.caller.clock.now() - ctx.scheduled_at.timestamp()
            if late < 600:
                raise Later("10m")
            seen.append(("report", late))

        @periodic("1h")
        def other(self, ctx):
            seen.append(("other", self.caller.clock.now() - ctx.scheduled_at.timestamp()))

    simulate(Shop, start="2030-01-01 00:30", until="1h", tz="UTC")
    assert seen == [("other", 0), ("report", 600)]


@pytest.mark.parametrize("source", [first_run, repeat(), populate("item")])
def test_later_under_other_sources(source):
    class Shop(Waiting):
        @source
        def fire(self, ctx):
            self.third_time(ctx)
            self.caller.stop()

        def on_item(self): ...

    shop = Shop()
    PeriodicCaller(shop).run()
    assert shop.attempts == [1, 1, 1]


def test_a_run_that_waits_holds_no_worker_and_no_place_and_a_stop_interrupts_it():
    errors = []

    class Shop(Runner):
        @populate("item")
        def fetch(self):
            return ["wait", "stop"]

        @limit(1)
        def on_item(self, item):
            if item == "wait":
                raise Later("1h")
            self.caller.stop()

    with PeriodicCaller(Shop, workers=2) as caller:
        caller.on_error(errors.append)
        caller.run()
    assert [type(error) for error in errors] == [InterruptedRun]


def test_later_under_a_trigger():
    class Shop(Waiting):
        @trigger(["event"])
        def fire(self, ctx):
            self.third_time(ctx)
            self.caller.stop()

    shop = Shop()
    PeriodicCaller(shop).run()
    assert shop.attempts == [1, 1, 1]


def test_a_bad_duration_fails_the_run():
    class Shop(Runner):
        def on_go(self):
            raise Later("soon")

    with pytest.raises(UsageError, match=r"Shop.on_go, Later\(duration\): expected a duration"):
        Caller(Shop).run("go")


def handler_now():
    return Context.current().handler


def test_current_is_the_ctx_of_every_kind_of_call():
    class Shop(Runner):
        def on_plain(self):
            return Context.current().handler

        async def on_coroutine(self, ctx):
            await Context.current().sleep(0)
            return Context.current() is ctx and handler_now()

        @timeout(60)
        def on_timed(self):
            return handler_now()

    tags = ["plain", "coroutine", "timed"]
    with Caller(Shop) as caller:
        assert caller.run(*tags) == asyncio.run(caller.arun(*tags)) == [f"Shop.on_{tag}" for tag in tags]


def test_current_works_through_a_helper_in_a_job_or_the_background_and_says_where_not():
    class Shop(Runner):
        def on_plain(self):
            return handler_now()

        @thread
        def on_background(self):
            return handler_now()

    with Caller(Shop, store=":memory:") as caller:
        (job,) = caller.enqueue("plain")
        caller.work(drain=True)
        assert (job.wait(10), caller.run("background")[0].result(10)) == (
            "Shop.on_plain",
            "Shop.on_background",
        )
        for outside in (handler_now, lambda: caller.run("plain")):
            with pytest.raises(UsageError, match="found no run"):
                outside()


def test_arguments_are_all_that_was_given_and_meta_is_empty_outside_a_job():
    class Shop(Runner):
        def on_go(self, ctx):
            return dict(ctx.arguments), dict(ctx.meta), ctx.queue

        @timeout(60)
        def on_timed(self, ctx):
            return self.on_go(ctx)

    assert Caller(Shop).run("go", "timed", order=7) == [({"order": 7}, {}, None)] * 2
