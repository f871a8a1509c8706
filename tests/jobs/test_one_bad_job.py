"""Whatever one job does, it gets an outcome, someone hears of it, and the other jobs go on."""

import sys
import threading
from datetime import UTC, datetime

import pytest
from app_support import app_fixture, both_stores, drained, terminate  # noqa: F401
from support import PATIENCE, is_running, wait_until

from runner import Runner, on, retry, timeout

ODD = """
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError("no text")

    class Unreadable(dict):
        def items(self):
            raise SystemExit

        __iter__ = keys = items

    def looped():
        result = []
        result.append(result)
        return result

    class Shop(Runner):
        @place
        async def on_odd(self, how):
            if how == "loop": return looped()
            if how == "unreadable": return Unreadable(a=1)
            raise {
                "exit": SystemExit(0),
                "interrupt": KeyboardInterrupt(),
                "generator": GeneratorExit(),
                "cancelled": asyncio.CancelledError(),
                "stop iteration": StopIteration(),
                "unprintable": Unprintable(),
                "not text": OSError("\\0 \\ud800"),
            }[how]

        def on_quick(self):
            pass
"""
RAISED = ["exit", "interrupt", "generator", "cancelled", "stop iteration", "unprintable", "not text"]


@pytest.mark.parametrize(
    ("app", "place"),
    [*(("sqlite", place) for place in ("plain", "coroutine", "process", "timeout")), ("postgres", "plain")],
    indirect=["app"],
)
def test_a_claimed_job_gets_an_outcome_however_it_ends(app, place):
    app.save(ODD, place)
    caller = app.caller(max_attempts=1)
    jobs = {how: caller.enqueue("odd", how=how)[0] for how in (*RAISED, "loop", "unreadable")}
    (quick,) = caller.enqueue("quick")
    drained(caller)
    assert {how: jobs[how].refresh().state for how in RAISED} == dict.fromkeys(RAISED, "failed")
    assert quick.refresh().state == "succeeded"
    counts = caller.jobs.counts()
    assert (counts["queued"], counts["running"], counts["failed"]) == (0, 0, len(app.errors))


@pytest.mark.parametrize("annotation", ["'Missing'", "'1 / 0'"])
@pytest.mark.parametrize("signature", ["(self, order: {}):", "(self, order) -> {}:"])
def test_a_claimed_job_gets_an_outcome_though_an_annotation_cannot_be_read(app, signature, annotation):
    shop = "class Shop(Runner):\n    def on_ship{}\n        return order\n"
    app.save(shop.format("(self, order):"))
    (job,) = app.caller(max_attempts=1).enqueue("ship", order=7)
    app.save(shop.format(signature.format(annotation)))
    drained(app.caller())
    assert job.refresh().state in ("succeeded", "failed")
    assert len(app.errors) == (job.state == "failed")


def test_a_job_that_fails_by_killing_its_workers_is_reported_once(app):
    app.save("""
        class Shop(Runner):
            @retry(1, delay=0)
            def on_poison(self):
                os.kill(os.getpid(), signal.SIGKILL)

            @on_failure
            def alert(self, handler):
                note("alert", handler)
    """)
    (job,) = app.caller().enqueue("poison")
    for _ in range(3):
        worker = app.command("worker", "--drain", code=None)
        if job.refresh().state == "failed":
            break
    assert (job.state, app.notes()) == ("failed", ["alert Shop.on_poison"])
    assert "1 failed" in worker.out
    assert worker.wait() == 1
    assert drained(app.caller())["failed"] == 0
    assert app.notes() == ["alert Shop.on_poison"]


def test_suspects_are_kept_apart_while_other_work_goes_on(app):
    app.save("""
        class Shop(Runner):
            def on_long(self):
                note("long", os.getpid())
                wait_for("go")

            def on_quick(self):
                pass
    """)
    caller = app.caller()
    suspects = [caller.enqueue("long")[0] for _ in range(3)]
    for starts in (3, 6):
        worker = app.spawn("worker")
        pid = int(app.expect("long", starts)[-1].split()[1])
        worker.kill()
        wait_until(lambda pid=pid: not is_running(pid), "the worker to die")
    workers = [app.spawn("worker") for _ in range(2)]
    app.expect("long", 8)
    for queue in ("default", "mail"):
        caller.using(queue=queue).enqueue("quick")[0].wait(PATIENCE)
    in_processes = app.notes("long")[6:]
    assert len(in_processes) == len(set(in_processes)) == 2
    app.set("go")
    for job in suspects:
        job.wait(PATIENCE)
    assert [terminate(worker) for worker in workers] == [0, 0]


class Hanging(Runner):
    def __init__(self):
        self.hung, self.release = [], threading.Event()

    @timeout(0.02)
    def on_hang(self):
        self.hung.append(threading.current_thread())
        self.release.wait()

    def on_quick(self):
        return "done"


@pytest.fixture
def hanging(app):
    runner = Hanging()
    yield runner
    runner.release.set()


@pytest.mark.parametrize("attempts", [1, 2])
def test_a_thread_that_was_given_up_keeps_no_place(app, hanging, attempts):
    caller = app.caller(hanging, workers=3, max_attempts=attempts).start()
    caller.enqueue_many("hang", [{}] * 10)
    wait_until(lambda: len(hanging.hung) >= 10, "every job to start")
    assert caller.enqueue("quick")[0].wait(PATIENCE) == "done"
    assert len(hanging.hung) == 10  # no retry starts beside its hung attempt


def test_past_100_such_threads_health_fails_and_says_so(app, hanging):
    caller = app.caller(hanging, workers=10, max_attempts=2).start()
    caller.enqueue_many("hang", [{}] * 150)
    wait_until(lambda: len(hanging.hung) >= 100, "100 jobs to start")

    def problems():
        caller.resume()  # brings a heartbeat
        return app.problems()

    wait_until(lambda: "thread" in problems(), "health to name the threads")
    assert len(hanging.hung) <= 110
    hanging.release.set()
    assert caller.enqueue("quick")[0].wait(PATIENCE) == "done"


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@both_stores
def test_claims_are_bounded_by_bytes(app, script):
    app.save("""
        class Shop(Runner):
            def on_load(self, text):
                pass
    """)
    caller = app.caller()
    caller.enqueue_many("load", [{"text": ""}] * 5000)
    caller.enqueue_many("load", [{"text": "x" * 1_000_000}] * 150)
    worker = script(
        """
        import sys, tracemalloc
        from runner import Caller, load_dir

        caller = Caller(*load_dir("runners"), store=sys.argv[1], workers=2)
        tracemalloc.start()
        print(caller.work(drain=True)["succeeded"], tracemalloc.get_traced_memory()[1] >> 20)
        """,
        app.store,
    )
    assert worker.wait() == 0, worker.err
    succeeded, megabytes = map(int, worker.out.split())
    assert succeeded == 5150
    assert megabytes < 100


@both_stores
def test_job_retries_at_the_longest_delay_are_still_spread(app):
    class Shop(Runner):
        @on("ship")
        @retry(1, delay="1h", max_delay="1h")
        def ship(self):
            raise OSError

    caller = app.caller(Shop)
    caller.enqueue_many("ship", [{}] * 40)
    assert drained(caller)["retrying"] == 40
    now = datetime.now(UTC)
    waits = [(job.run_at - now).total_seconds() for job in caller.jobs.list()]
    assert 1800 < min(waits) < max(waits) - 120
    assert max(waits) <= 3600


@pytest.mark.parametrize(
    ("source", "place"), [("job", "plain"), ("job", "timeout"), ("job", "coroutine"), ("loop", "plain")]
)
def test_a_forked_child_that_calls_exit_exits(app, source, place):
    app.save(
        """
        class Shop(Runner):
            @source
            @place
            async def split(self):
                if not (child := os.fork()):
                    signal.alarm(10)  # ends a child that lingers
                    sys.exit(3)
                note("exited", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

            @on_failure
            def alert(self, error):
                note("alert", repr(error))
        """,
        place,
        source,
    )
    if source == "job":
        app.caller().enqueue("work")
    daemon = app.spawn("periodic")
    app.expect("exited")
    assert terminate(daemon) == 0
    assert app.notes() == ["exited 3"]
    assert app.caller().jobs.counts()["succeeded"] == (source == "job")
