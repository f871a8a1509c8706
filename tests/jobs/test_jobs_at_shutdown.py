"""A shutdown neither completes a job nor costs it an attempt."""

import os

import pytest
from app_support import PLACES, app_fixture, both_stores, drained, terminate  # noqa: F401
from support import PATIENCE, wait_until

SHOP = """
    class Shop(Runner):
        @source
        @place
        @then("publish")
        {mark}
        async def export(self, ctx):
            note("started")
            if not is_set("go"):
                {body}

        def on_publish(self):
            note("published")

        @on_failure
        def alert(self, handler):
            note("alert", handler)
"""
POLLS = "while not ctx.cancelled: await nap()"
SLEEPS = "await ctx.sleep('10m')"
IGNORES = "await wait_for('go')"


def save(app, body, place="plain", mark=""):
    app.save(SHOP.format(body=body, mark=mark), place)


def deploy(app):
    """Start a worker, and stop it once the job has started."""
    starts = len(app.notes("started"))
    caller = app.caller().start()
    app.expect("started", starts + 1)
    assert caller.stop(PATIENCE)


@pytest.mark.parametrize(
    ("app", "place", "body"),
    [
        *(("sqlite", place, body) for place in PLACES for body in (POLLS, SLEEPS)),
        ("postgres", "plain", POLLS),
        ("postgres", "coroutine", SLEEPS),
    ],
    indirect=["app"],
)
def test_a_job_that_sees_the_cancellation_and_returns_is_queued_again(app, place, body):
    save(app, body, place)
    (job,) = app.caller().enqueue("work")
    deploy(app)
    assert job.refresh().state == "queued"
    assert app.caller().jobs.list(handler="Shop.on_publish") == []
    app.set("go")
    assert drained(app.caller()) == {"succeeded": 2, "failed": 0, "retrying": 0}
    assert app.notes() == ["started", "started", "published"]


@pytest.mark.parametrize(
    "body",
    [f"assert not ctx.cancelled; note('checked'); {IGNORES}", f"note('checked'); {SLEEPS}; raise Stop"],
    ids=["never saw it", "raises Stop"],
)
@pytest.mark.parametrize("place", ["plain", "coroutine", "process"])
def test_a_job_that_ended_of_its_own_accord_has_succeeded(app, place, body):
    save(app, body, place)
    caller = app.caller()
    (job,) = caller.enqueue("work")
    caller.start()
    app.expect("checked")
    caller.stop(0.05)
    app.set("go")
    assert caller.stop(PATIENCE)
    assert job.refresh().state == "succeeded"


@both_stores
def test_a_cancelled_job_that_returns_early_is_cancelled(app):
    save(app, POLLS)
    caller = app.caller().start()
    (job,) = caller.enqueue("work")
    app.expect("started")
    caller.jobs.cancel(job.id)
    wait_until(lambda: job.refresh().state != "running")
    assert (job.state, app.notes()) == ("cancelled", ["started"])


@pytest.mark.parametrize(
    ("app", "place", "mark", "error"),
    [
        ("sqlite", "plain", "@retry(1, delay=0)", "RuntimeError"),
        ("postgres", "plain", "@retry(1, delay=0)", "RuntimeError"),
        ("sqlite", "timeout", "@retry(1, delay=0)", "RuntimeError"),
        ("sqlite", "process", "@retry(1, delay=0)", "RuntimeError"),
        ("sqlite", "plain", "@retry(5, delay=0, on=ConnectionError)", "RuntimeError"),
        ("sqlite", "coroutine", "@retry(1, delay=0)", "asyncio.CancelledError"),
    ],
    indirect=["app"],
)
def test_raising_at_a_shutdown_costs_no_attempt(app, place, mark, error):
    save(app, f"{SLEEPS}; raise {error}", place, mark)
    (job,) = app.caller().enqueue("work")
    for _ in range(2):
        deploy(app)
        assert job.refresh().state == "queued"
    app.set("go")
    drained(app.caller())
    assert (job.refresh().state, app.notes("alert")) == ("succeeded", [])


@both_stores
def test_after_shutdowns_a_job_still_has_all_its_attempts(app):
    save(app, SLEEPS, mark="@retry(2, delay=0)")
    (job,) = app.caller().enqueue("work")
    deploy(app)
    deploy(app)
    save(app, "note('failing'); raise OSError", mark="@retry(2, delay=0)")
    app.caller().start()
    wait_until(lambda: job.refresh().state in ("succeeded", "failed"))
    assert (job.state, len(app.notes("failing"))) == ("failed", 3)


@pytest.mark.parametrize(
    ("app", "place"),
    [("sqlite", "plain"), ("sqlite", "process"), ("postgres", "coroutine")],
    indirect=["app"],
)
def test_outlasting_the_grace_time_costs_no_attempt(app, place):
    save(app, IGNORES, place, "@retry(1, delay=0)")
    (job,) = app.caller().enqueue("work")
    for starts in (1, 2):
        worker = app.spawn("worker", "--grace", "50ms")
        app.expect("started", starts)
        assert terminate(worker) == 1
    app.set("go")
    drained(app.caller())
    assert (job.refresh().state, app.notes("alert")) == ("succeeded", [])


@pytest.mark.parametrize(
    ("app", "body"), [("sqlite", POLLS), ("sqlite", IGNORES), ("postgres", IGNORES)], indirect=["app"]
)
def test_a_job_with_one_attempt_never_starts_again_and_is_reported_once(app, body):
    save(app, body)
    (job,) = app.caller().using(max_attempts=1).enqueue("work")
    worker = app.spawn("worker", "--grace", "50ms" if body == IGNORES else "25s")
    app.expect("started")
    terminate(worker)
    drained(app.caller())
    assert job.refresh().state == "failed"
    assert app.notes() == ["started", "alert Shop.export"]


def test_no_process_job_is_claimed_before_a_child_has_room_for_it(app):
    room = max(4, os.cpu_count())
    save(app, IGNORES, "process")
    caller = app.caller(workers=room + 6)
    caller.using(max_attempts=1).enqueue_many("work", [{}] * (room + 6))
    caller.start()
    app.expect("started", room)
    caller.stop(0.05)
    app.set("go")
    assert caller.stop(PATIENCE)
    jobs = caller.jobs.list(handler="Shop.export", limit=1000)
    assert (
        sorted((job.state, job.attempts) for job in jobs) == [("queued", 0)] * 6 + [("succeeded", 1)] * room
    )
    assert len(app.notes("started")) == room
