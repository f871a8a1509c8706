import asyncio
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from job_support import SetClock, counts

from runner import Caller, Runner, on, priority
from runner.errors import JobFailed, MissingArgumentError, UsageError, WaitTimeout


class Shop(Runner):
    def __init__(self):
        self.shipped = []

    def on_ship(self, order):
        self.shipped.append(order)
        return {"order": order}

    @on("paid")
    def invoice(self, order, vat=0):
        return order, vat

    @on("paid")
    @priority(5)
    def thank(self, order):
        return "thanks"

    def on_fail(self):
        raise ValueError("no stock")

    def on_odd(self, queue, key, which):
        return [queue, key, which]


def test_without_a_store_the_error_shows_the_choices(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=r"state\.db.*:memory:.*postgresql://"):
        Caller(Shop).enqueue("ship", order=1)
    assert not list(tmp_path.iterdir())


def test_a_job_goes_from_queued_to_succeeded(store, new_caller):
    caller = new_caller(Shop)
    (job,) = caller.using(label="first order").enqueue("ship", order=7)
    assert (job.handler, job.label, job.state, job.attempts) == ("Shop.on_ship", "first order", "queued", 0)
    assert job.result is job.error is job.started_at is job.finished_at is None
    with pytest.raises(WaitTimeout, match="still queued"):
        job.wait(0.01)
    assert caller.work(drain=True) == {"succeeded": 1, "failed": 0, "retrying": 0}
    assert job.wait() == job.result == {"order": 7}
    assert (job.state, job.attempts, job.arguments) == ("succeeded", 1, {"order": 7})
    assert job.enqueued_at <= job.started_at <= job.finished_at
    assert new_caller().jobs.get(job.id) == job


def test_each_handler_gets_a_job_with_the_arguments_that_it_takes(new_caller):
    jobs = new_caller(Shop, store=":memory:").enqueue("paid", order=1, vat=20)
    assert [(job.handler, job.priority, job.arguments) for job in jobs] == [
        ("Shop.thank", 5, {"order": 1}),
        ("Shop.invoice", 0, {"order": 1, "vat": 20}),
    ]


def test_a_runner_added_later_gets_its_job_too(new_caller):
    class Ledger(Runner):
        def on_ship(self, order):
            return order

    caller = new_caller(Shop, store=":memory:")
    assert [job.handler for job in caller.enqueue("ship", order=1)] == ["Shop.on_ship"]
    caller.add(Ledger)
    assert [job.handler for job in caller.enqueue("ship", order=2)] == ["Shop.on_ship", "Ledger.on_ship"]


def test_options_stay_apart_from_arguments(new_caller):
    caller = new_caller(Shop)
    (job,) = asyncio.run(caller.using(queue="mail", key="k").aenqueue("Shop.on_odd", queue=1, key=2, which=3))
    caller.work(drain=True)
    assert (job.queue, job.key, job.wait()) == ("mail", "k", [1, 2, 3])


@pytest.mark.parametrize(
    ("which", "arguments", "error", "message"),
    [
        ("shp", {}, UsageError, "Did you mean 'ship'"),
        ("ship", {}, MissingArgumentError, "order"),
        ("paid", {"order": 1, "vta": 2}, UsageError, "vta"),
        ("paid", {"order": 1, "vat": object()}, UsageError, "Shop.invoice.*'vat'"),
        ("ship", {"order": 1, "ctx": 2}, UsageError, "ctx"),
        (None, {}, UsageError, "None"),
    ],
)
def test_a_bad_request_stores_nothing(new_caller, which, arguments, error, message):
    caller = new_caller(Shop)
    with pytest.raises(error, match=message):
        caller.enqueue(which, **arguments)
    with pytest.raises(error, match=message):
        caller.enqueue_many(which, [arguments])
    assert counts(caller) == {}


@pytest.mark.parametrize(
    "options",
    [
        {"queue": ""},
        {"priority": "high"},
        {"priority": 2**31},
        {"delay": -1},
        {"delay": float("nan")},
        {"delay": 1e18},
        {"at": datetime(2030, 1, 1)},
        {"at": "tomorrow"},
        {"at": datetime.now(UTC), "delay": 1},
        {"key": 5},
        {"max_attempts": 0},
        {"label": "a\0"},
    ],
)
def test_a_bad_option_is_named(new_caller, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        new_caller(Shop).using(**options)


def test_order_is_priority_then_age(store, new_caller):
    shop = Shop()
    caller = new_caller(shop, workers=1)
    for order, level in enumerate([0, 1, -1, 1, 0]):
        caller.using(priority=level, queue=f"q{order % 2}").enqueue("ship", order=order)
    caller.work(drain=True)
    assert shop.shipped == [1, 3, 0, 4, 2]


def test_a_delayed_job_waits_for_its_time(new_caller):
    shop, clock = Shop(), SetClock("09:00")
    caller = new_caller(shop, clock=clock)
    (job,) = caller.using(delay="1h").enqueue("ship", order="later")
    caller.using(at=job.run_at - timedelta(minutes=30)).enqueue("ship", order="sooner")
    for time, shipped in [("09:29:59", []), ("09:30", ["sooner"]), ("10:00", ["sooner", "later"])]:
        clock.set(time)
        caller.tick()
        assert shop.shipped == shipped


def test_a_started_caller_wakes_for_a_delayed_job(store, new_caller):
    caller = new_caller(Shop).start()
    (job,) = new_caller(Shop).using(delay=0.2).enqueue("ship", order=1)
    job.wait(9)  # the spare wake-up comes after 10 s
    assert job.started_at >= job.run_at
    caller.stop()


def test_a_key_gives_the_unfinished_job_back(store, new_caller):
    caller = new_caller(Shop)
    with ThreadPoolExecutor(4) as pool:
        jobs = set(
            pool.map(lambda n: caller.using(key="k", replace=False).enqueue("ship", order=n)[0], range(12))
        )
    assert len(jobs) == 1
    caller.work(drain=True)
    assert caller.using(key="k").enqueue("ship", order=1)[0] not in jobs


def test_enqueue_many_is_all_or_nothing(store, new_caller):
    def orders():
        yield from ({"order": n} for n in range(5000))
        raise OSError("the feed broke")

    caller = new_caller(Shop)
    with pytest.raises(OSError, match="feed"):
        caller.enqueue_many("ship", orders())
    for bad in ([{"order": 1}, {}], [{"order": 1}, 5], [{"order": 1, 2: 3}], {"order": 1}, None):
        with pytest.raises(UsageError):
            caller.enqueue_many("ship", bad)
    with pytest.raises(UsageError, match="key"):
        caller.using(key="k").enqueue_many("ship", [{"order": 1}])
    assert caller.enqueue_many("ship", []) == 0
    assert caller.enqueue_many("paid", ({"order": n} for n in range(3))) == 6
    assert counts(caller) == {"queued": 6}


def test_enqueue_many_keeps_to_bounded_memory(new_caller):
    caller = new_caller(Shop)
    tracemalloc.start()
    try:
        caller.enqueue_many("ship", ({"order": f"{n}" + "x" * 100_000} for n in range(400)))
        assert tracemalloc.get_traced_memory()[1] < 15_000_000  # of 40 MB
    finally:
        tracemalloc.stop()


def test_list_retry_cancel_and_purge(store, new_caller):
    caller = new_caller(Shop, max_attempts=1)
    jobs = caller.jobs
    (failed,), (done,) = caller.enqueue("fail"), caller.enqueue("ship", order=1)
    (cancelled,) = caller.using(queue="slow").enqueue("ship", order=2)
    assert jobs.cancel(cancelled.id).state == jobs.cancel(cancelled.id).state == "cancelled"
    caller.work(drain=True)
    assert jobs.list() == [cancelled, done, failed]
    assert jobs.list(state=" Failed") == jobs.list(handler="Shop.on_fail") == [failed]
    assert jobs.list(queue="slow") == jobs.list(limit=1) == [cancelled]
    with pytest.raises(JobFailed, match="cancelled"):
        cancelled.wait()
    with pytest.raises(UsageError, match="already succeeded"):
        jobs.cancel(done.id)
    with pytest.raises(UsageError, match="Only a failed or cancelled"):
        jobs.retry(done.id)
    assert jobs.purge(older_than="1h") == 0
    assert jobs.purge() == 2
    with pytest.raises(UsageError, match=f"no job {done.id}"):
        jobs.get(done.id)
    again = jobs.retry(failed.id)
    assert (again.state, again.attempts, again.error) == ("queued", 0, None)
    caller.work(drain=True)
    assert jobs.purge("failed") == 1


@pytest.mark.parametrize("state", ["queued", "faild", None, 5, ["failed", None]])
def test_purge_refuses_a_state_that_is_not_an_end(new_caller, state):
    with pytest.raises(UsageError, match="state"):
        new_caller().jobs.purge(state)


def test_a_retry_does_not_make_two_jobs_of_one_key(store, new_caller):
    caller = new_caller(Shop)
    (old,) = caller.using(key="k").enqueue("fail")
    caller.jobs.cancel(old.id)
    caller.using(key="k").enqueue("fail")
    with pytest.raises(UsageError, match="has its key 'k'"):
        caller.jobs.retry(old.id)
