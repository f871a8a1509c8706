"""Coroutine runs are bounded by `coroutines`, not by threads."""

import asyncio
import gc
import threading
from concurrent.futures import Future

import pytest
from app_support import app_fixture, both_stores  # noqa: F401
from support import PATIENCE, wait_until

from runner import (
    Caller,
    Runner,
    UsageError,
    limit,
    on,
    periodic,
    populate,
    retry,
    then,
    thread,
    timeout,
    trigger,
    watch,
)

MANY = 200


class Crowd:
    """Keeps coroutines waiting, and counts them and the threads that have been started."""

    def __init__(self):
        self.inside = self.most = self.left = 0
        self._threads_before = set(threading.enumerate())
        self._released = Future()
        self._released.set_running_or_notify_cancel()

    async def wait(self):
        self.inside += 1
        self.most = max(self.most, self.inside)
        await asyncio.wrap_future(self._released)
        self.inside -= 1
        self.left += 1

    def expect(self, count):
        wait_until(lambda: self.inside >= count, f"{count} coroutines at once")
        assert len(set(threading.enumerate()) - self._threads_before) < 30

    def release(self):
        if not self._released.done():
            self._released.set_result(None)

    def runner(self, *marks, **members):
        """The class `Shop`, whose coroutine `wait` has these marks and the tag "wait"."""

        async def wait(_):
            await self.wait()

        for mark in (on("wait"), *marks):
            mark(wait)
        return type("Shop", (Runner,), {"wait": wait, "on_plain": lambda _: "done", **members})


@pytest.fixture
def crowd(app):
    crowd = Crowd()
    yield crowd
    crowd.release()


def feeding(count):
    return populate("wait", delay="1h")(lambda _: range(count))


@both_stores
def test_ten_thousand_jobs_at_once(app, crowd):
    caller = app.caller(crowd.runner(), coroutines=10_000)
    caller.enqueue_many("wait", [{}] * 10_000)
    caller.start()
    crowd.expect(10_000)
    crowd.release()
    wait_until(lambda: caller.jobs.counts()["succeeded"] == 10_000, "every outcome")
    assert (crowd.left, app.errors) == (10_000, [])


@pytest.mark.skipif(not gc.get_threshold()[2], reason="this collector has no oldest generation")
@pytest.mark.parametrize("chosen", [None, 7], ids=["left alone", "set meanwhile"])
def test_a_crowd_of_jobs_spaces_out_full_collections_only_while_it_lasts(app, crowd, request, chosen):
    before = gc.get_threshold()
    request.addfinalizer(lambda: gc.set_threshold(*before))
    gc.set_threshold(700, 10, 10)
    caller = app.caller(crowd.runner(), coroutines=3000)
    caller.enqueue_many("wait", [{}] * 3000)
    caller.start()
    crowd.expect(3000)
    assert gc.get_threshold() > (700, 10, 10)
    if chosen:
        gc.set_threshold(700, 10, chosen)
    crowd.release()
    wait_until(lambda: caller.jobs.counts()["succeeded"] == 3000, "every outcome")
    wait_until(lambda: gc.get_threshold() == (700, 10, chosen or 10), "the program's own threshold")


POLICIES = {
    "no policy": [],
    "retry": [retry(2)],
    "timeout": [timeout("10m")],
    "limit": [limit(MANY)],
    "all three": [retry(2), timeout("10m"), limit(MANY, rate="100000/s")],
}


@pytest.mark.parametrize(
    ("source", "policy"),
    [
        *((source, policy) for source in ("job", "item", "call") for policy in POLICIES),
        *((source, "all three") for source in ("trigger", "watch", "slot", "later step")),
    ],
)
def test_under_every_source_and_policy(app, crowd, source, policy):
    marks, members = list(POLICIES[policy]), {}
    if source == "item":
        members["feed"] = feeding(MANY)
    elif source == "later step":
        members["feed"] = populate("first", delay="1h")(lambda _: range(MANY))
        members["on_first"] = then("wait")(lambda _: None)
    elif source == "trigger":
        marks += [thread, trigger(range(MANY))]
    elif source == "watch":
        (inbox := app.folder / "inbox").mkdir()
        for number in range(MANY):
            (inbox / str(number)).touch()
        marks += [thread, watch(inbox, settle=0.05)]
    elif source == "slot":
        marks += [thread, periodic(0.1)]
    elif source == "call":
        marks.append(thread)
    shop = crowd.runner(*marks, **members)
    caller = app.caller(shop, coroutines=MANY, workers=2)
    if source == "slot":
        for number in range(1, MANY):
            caller.add(shop(), name=f"Shop{number}")
    if source == "call":
        for _ in range(MANY):
            caller.run("wait")
    else:
        caller.start()
    if source == "job":
        caller.enqueue_many("wait", [{}] * MANY)
    crowd.expect(MANY)
    crowd.release()
    wait_until(lambda: crowd.left >= MANY, "every run to end")
    assert app.errors == []


@pytest.mark.parametrize("source", ["job", "item"])
def test_runs_that_wait_for_a_limit_hold_no_thread(app, crowd, source):
    members = {"feed": feeding(MANY)} if source == "item" else {}
    caller = app.caller(crowd.runner(limit(50), **members), coroutines=MANY, workers=1).start()
    if source == "job":
        caller.enqueue_many("wait", [{}] * MANY)
    crowd.expect(50)
    assert caller.enqueue("plain")[0].wait(PATIENCE) == "done"
    crowd.release()
    wait_until(lambda: crowd.left == MANY, "every run to end")
    assert crowd.most == 50


@pytest.mark.parametrize("source", ["job", "item"])
@pytest.mark.parametrize(
    ("options", "bound"),
    [({}, 100), ({"workers": 3}, 3), ({"coroutines": 5}, 5), ({"workers": 2, "coroutines": 40}, 40)],
    ids=str,
)
def test_coroutines_bounds_them_and_they_take_no_workers_place(app, crowd, source, options, bound):
    total = bound + 20
    members = {"feed": feeding(total)} if source == "item" else {}
    caller = app.caller(crowd.runner(**members), **options).start()
    if source == "job":
        caller.enqueue_many("wait", [{}] * total)
    crowd.expect(bound)
    assert caller.enqueue("plain")[0].wait(PATIENCE) == "done"
    crowd.release()
    wait_until(lambda: crowd.left == total, "every run to end")
    assert crowd.most == bound


def test_the_command_takes_the_bound(app):
    app.save(
        """
        class Shop(Runner):
            async def on_wait(self):
                note("started")
                await wait_for("go")
        """,
        "coroutine",
    )
    app.caller().enqueue_many("wait", [{}] * 150)
    worker = app.spawn("worker", "--drain", "--coroutines", "150")
    app.expect("started", 150)
    app.set("go")
    assert worker.wait() == 0


@pytest.mark.parametrize("bad", [0, 100_001, 1.5, "10", True])
def test_a_bad_bound_is_refused(bad):
    Caller(coroutines=100_000).close()
    with pytest.raises(UsageError, match="coroutines"):
        Caller(coroutines=bad)
