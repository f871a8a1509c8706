"""`@populate` and its items."""

import itertools
import logging
import sqlite3
import threading
from contextlib import closing, nullcontext

import pytest
from source_helpers import Flag, HandClock, Seen, ends, simulated, tick_after
from support import PATIENCE, wait_until

from runner import Item, Runner, Stop, UsageError, limit, max_failures, populate, retry, thread
from runner.sources.items import READ_AHEAD


def feeding(fetch, work=lambda self, item: item, delay="1d"):
    return type("Job", (Runner,), {"fetch": populate("work", delay=delay)(fetch), "on_work": work})()


def worked(runs):
    return [run.result for run in runs if run.handler == "Job.on_work"]


async def async_items(self):
    for number in range(2500):
        yield number


async def async_list(self):
    return list(range(2500))


@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize(
    "fetch", [lambda self: range(2500), lambda self: (yield from range(2500)), async_items, async_list]
)
def test_every_item_runs_once(periodic_caller, fetch, threaded):
    seen = Seen()
    fetch = thread(threaded)(type(fetch)(fetch.__code__, globals()))
    caller = periodic_caller(feeding(fetch, lambda self, item: seen.put(item))).start()
    assert sorted(seen.take(2500)) == list(range(2500))
    caller.stop()
    assert seen.empty() and caller.errors == []


def test_it_fetches_again_once_all_are_done_and_the_delay_has_passed():
    job = feeding(lambda self: [{"n": n} for n in range(12)], lambda self, n, ctx: ctx.sleep(5), delay=30)
    assert ends(simulated(job, seconds=100), "fetch") == [0, 40, 80]


def test_items_go_by_priority_and_then_in_order():
    job = feeding(lambda self: ["a", Item("b", -1), Item("c", 5), "d"])
    assert worked(simulated(job, seconds=0)) == ["c", "a", "d", "b"]


def test_a_callback_hears_each_outcome_once(periodic_caller):
    outcomes = Seen()

    async def later(item, result, error):
        outcomes.put((item, result, type(error)))

    items = [Item(2, callback=later), Item(0, callback=later), Item(4, callback=lambda result: [][0])]
    job = feeding(lambda self: items, retry(1, delay=0)(lambda self, item: 1 / item))
    caller = periodic_caller(job).start()
    assert set(outcomes.take(2)) == {(2, 0.5, type(None)), (0, None, ZeroDivisionError)}
    wait_until(lambda: len(caller.errors) == 2)
    assert {type(error) for error in caller.errors} == {ZeroDivisionError, IndexError}


@pytest.mark.parametrize("options", [{"priority": "high"}, {"callback": 1}, {"callback": lambda other: None}])
def test_a_bad_item_is_refused(options):
    with pytest.raises(UsageError, match="Item"):
        Item(1, **options)


@pytest.mark.parametrize("result", ["text", {"a": 1}, 5])
def test_a_result_that_is_no_list_of_items_is_reported(result):
    with pytest.raises(UsageError, match="a list of items"):
        simulated(feeding(lambda self: result), seconds=0)


def test_an_endless_generator_is_read_a_bounded_way_ahead(periodic_caller):
    leads, done = [], itertools.count(1)

    def fetch(self):
        for self.newest in itertools.count():
            yield self.newest

    def work(self, item):
        leads.append(self.newest - item)
        if next(done) == 5000:
            self.caller.stop()

    periodic_caller(feeding(fetch, work), workers=1).run()
    assert len(leads) == 5000 and max(leads) <= READ_AHEAD


@pytest.mark.parametrize("threaded", [False, True])
def test_an_item_does_not_wait_for_a_generator_that_blocks(periodic_caller, threaded):
    seen, over = Seen(), Flag()

    def fetch(self):
        for number in range(3):
            yield number
            assert seen.take() == number
        over.set()

    periodic_caller(feeding(thread(threaded)(fetch), lambda self, item: seen.put(item))).start()
    over.expect()


@pytest.mark.parametrize("action", ["stop", "clear"])
def test_a_generator_is_read_and_closed_on_its_own_thread(periodic_caller, action):
    closed = Flag()

    def fetch(self):
        with closing(sqlite3.connect(":memory:")) as database:
            try:
                yield from database.execute(
                    "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n"
                )
            finally:
                database.execute("SELECT 1")
                closed.set()

    job = feeding(fetch, lambda self, item: item == (2000,) and getattr(self.caller, action)())
    caller = periodic_caller(job).start()
    closed.expect()
    caller.stop()
    assert caller.errors == []


def test_an_async_generator_is_closed_at_a_stop(periodic_caller):
    async def fetch(self):
        try:
            while True:
                yield 1
        finally:
            self.closed = True

    periodic_caller(job := feeding(fetch, lambda self: self.caller.stop())).run()
    assert job.closed


@pytest.mark.parametrize("count", [3, 1500])
@pytest.mark.parametrize(("error", "fetches"), [(OSError, 2), (Stop, 1)])
def test_items_given_before_an_error_or_stop_are_worked(periodic_caller, count, error, fetches):
    def fetch(self):
        yield from range(count)
        raise error

    caller = periodic_caller(feeding(fetch, delay=10), clock=HandClock())
    tick_after(caller, 0, 10)
    assert caller.status()["Job.on_work"].executed == count * fetches
    assert len(caller.errors) == (0 if error is Stop else 2)


def test_handlers_may_change_the_collection_that_was_returned(periodic_caller):
    left = set(range(3000))
    caller = periodic_caller(feeding(lambda self: left, lambda self, item: left.remove(item)))
    caller.tick()
    assert (left, caller.errors) == (set(), [])


@pytest.mark.parametrize("which", [None, "work", "Job.fetch"])
def test_pause_holds_items_and_clear_drops_them(periodic_caller, which):
    seen = []

    def work(self, item):
        seen.append(item)
        if item in (1, 3):
            self.caller.pause(which)

    caller = periodic_caller(feeding(lambda self: list(range(10)), work, delay=10), clock=HandClock())
    tick_after(caller, 0, 100)
    assert seen == [0, 1]
    caller.resume(which)
    caller.tick()
    assert (seen, caller.clear()) == ([0, 1, 2, 3], 6)
    caller.resume(which)
    tick_after(caller, 10)
    assert seen == [0, 1, 2, 3, 0, 1]


def test_workers_grow_and_shrink_while_running(periodic_caller):
    began, tickets = Seen(), threading.Semaphore(0)

    def work(self, item):
        began.put(self.caller.status()["Job.on_work"].running)
        assert tickets.acquire(timeout=PATIENCE)

    caller = periodic_caller(feeding(lambda self: list(range(9)), work), workers=2).start()
    assert max(began.take(2)) == 2
    caller.workers = 5
    assert max(began.take(3)) == 5
    caller.workers = 1
    tickets.release(9)
    assert began.take(4) == [1] * 4


def test_one_loops_long_list_does_not_keep_the_workers_from_anothers(periodic_caller):
    order, fetched = Seen(), Flag()

    class Job(Runner):
        @populate("work")
        def many(self):
            return ["many"] * 500

        @populate("work")
        def few(self):
            yield "few"

        @populate("work")
        def last(self):
            fetched.set()

        def on_work(self, item):
            fetched.expect()
            order.put(item)

    periodic_caller(Job, workers=1).start()
    assert "few" in order.take(4)


def test_items_held_by_a_limit_leave_the_workers_free_and_are_dropped_at_a_stop():
    job = feeding(lambda self: list(range(100)), limit(rate="2/s")(lambda self, item: item))
    assert ends(simulated(job, seconds=2.5), "on_work") == [0, 0, 1, 1, 2, 2]


def test_a_target_that_gives_up_ends_the_loop(periodic_caller):
    caller = periodic_caller(
        feeding(lambda self: [0] * 9, max_failures(3)(lambda self, item: 1 / item)), workers=1
    )
    assert caller.start().wait(PATIENCE) and len(caller.errors) == 3


class SlowLog(logging.Handler):
    """As one that sends mail is."""

    def __init__(self, delay):
        super().__init__(logging.ERROR)
        self.handle = lambda record: delay()


@pytest.mark.parametrize("stop", [False, True])
@pytest.mark.parametrize("slow", ["log", "callback"])
def test_no_item_is_taken_while_the_last_failure_is_told(periodic_caller, slow, stop):
    taken, too_many, delays = [], threading.Event(), iter([0.2])

    def work(self, item):
        taken.append(item)
        if len(taken) > 4:
            too_many.set()
        raise KeyError

    def delay():
        too_many.wait(next(delays, 0))

    log = logging.Logger("slow")
    log.addHandler(SlowLog(delay if slow == "log" else lambda: None))
    job = feeding(lambda self: range(50), max_failures(1, stop=stop)(work))
    caller = periodic_caller(job, workers=4, logger=log, collect=False)
    if slow == "callback":
        caller.on_error(lambda error: delay())
    with pytest.raises(KeyError) if stop else nullcontext():
        caller.start().wait(PATIENCE)
        caller.stop()
    assert 1 <= len(taken) <= 4
