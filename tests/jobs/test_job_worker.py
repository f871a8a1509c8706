"""Which jobs a worker takes, how many, and when it stops."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import pytest
from job_support import Hold, SetClock, counts
from support import PATIENCE, wait_until

from runner import Runner, limit, max_failures, populate, retry
from runner.errors import StoreUnavailable
from runner.stores import open_store


class Mill(Runner):
    def __init__(self):
        self.hold, self.ground = Hold(), []

    def on_quick(self, n=0):
        self.ground.append(n)

    def on_slow(self):
        self.hold()

    @limit(concurrency=2)
    def on_narrow(self):
        self.hold()

    @limit(rate="2/m")
    def on_rare(self):
        self.ground.append("rare")


def test_workers_share_the_jobs_and_run_each_once(store, new_caller):
    mills = [Mill() for _ in range(3)]
    callers = [new_caller(mill, workers=3) for mill in mills]
    callers[0].enqueue_many("quick", ({"n": n} for n in range(3000)))
    with ThreadPoolExecutor(3) as pool:
        summaries = list(pool.map(lambda caller: caller.work(drain=True), callers))
    assert sum(summary["succeeded"] for summary in summaries) == 3000
    assert sorted(n for mill in mills for n in mill.ground) == list(range(3000))


def test_a_worker_takes_only_its_own_handlers_and_queues(store, new_caller):
    class Other(Runner):
        def on_other(self): ...

    producer = new_caller(Mill, Other)
    producer.enqueue("other")
    for queue in ("a", "b", "c"):
        producer.using(queue=queue).enqueue("quick", n=queue)
    new_caller(mill := Mill(), queues=()).tick()
    assert mill.ground == []
    new_caller(mill := Mill(), queues=["a"]).tick()
    assert mill.ground == ["a"]
    new_caller(mill := Mill()).work(["b", "default"], drain=True)
    assert mill.ground == ["b"]
    assert [(job.queue, job.attempts) for job in producer.jobs.list("queued")] == [("c", 0), ("default", 0)]


def test_slow_jobs_are_not_hoarded_after_quick_ones(store, new_caller):
    caller = new_caller(mill := Mill(), workers=2)
    caller.enqueue_many("quick", [{}] * 2000)
    caller.enqueue_many("slow", [{}] * 50)
    with mill.hold:
        caller.start()
        mill.hold.reached(2)
        wait_until(lambda: counts(caller) == {"succeeded": 2000, "running": 2, "queued": 48})
        assert {job.attempts for job in caller.jobs.list("queued")} == {0}
        (urgent,) = caller.using(priority=1).enqueue("quick")
    wait_until(lambda: counts(caller) == {"succeeded": 2051})
    assert urgent.refresh().started_at <= min(
        job.started_at for job in caller.jobs.list(handler="Mill.on_slow", limit=48)
    )


def test_jobs_are_not_hoarded_while_items_have_the_threads(new_caller):
    class Feed(Mill):
        @populate("slow", delay="1h")
        def feed(self):
            return [1]

    caller = new_caller(feed := Feed(), workers=1)
    with feed.hold:
        caller.start()
        feed.hold.reached()
        first, second = (caller.using(max_attempts=1).enqueue("quick")[0] for _ in range(2))
        handed_back_at = time.monotonic() + 1  # on a busy machine, the claim may come and go unseen
        wait_until(lambda: first.refresh().state == "running" or time.monotonic() > handed_back_at)
        other = new_caller(Feed, workers=1)
        assert other.work(drain=True)["succeeded"] == 2
        (last,) = caller.enqueue("quick", n="last")
    last.wait(PATIENCE)
    assert (feed.ground, first.refresh().attempts, second.refresh().attempts) == (["last"], 1, 1)


def test_jobs_get_their_turn_among_endless_items(new_caller):
    class Feed(Mill):
        @populate("item", delay=0)
        def feed(self):
            return range(10**9)

        def on_item(self, ctx):
            ctx.sleep(0.6)

    caller = new_caller(Feed, workers=1).start()
    wait_until(lambda: caller.status()["Feed.on_item"]["running"])
    assert caller.enqueue("quick")[0].wait(PATIENCE) is None


def test_jobs_past_a_limit_wait_in_the_store_and_hold_up_no_others(store, new_caller):
    caller = new_caller(mill := Mill(), workers=3)
    caller.using(max_attempts=1).enqueue_many("narrow", [{}] * 10)
    caller.enqueue_many("quick", [{}] * 5)
    with mill.hold:
        caller.start()
        wait_until(lambda: counts(caller) == {"running": 2, "queued": 8, "succeeded": 5})
        assert {job.attempts for job in caller.jobs.list("queued")} == {0}
    wait_until(lambda: counts(caller) == {"succeeded": 15})


def test_a_rate_spaces_jobs_out_without_holding_any(new_caller):
    clock = SetClock("09:00")
    caller = new_caller(Mill, clock=clock)
    caller.enqueue_many("rare", [{}] * 5)
    for now, done in [("09:00", 2), ("09:00:59", 2), ("09:01", 4)]:
        clock.set(now)
        caller.tick()
        assert counts(caller) == {"succeeded": done, "queued": 5 - done}


def test_a_drain_waits_out_a_rate(new_caller):
    class Paced(Runner):
        @limit(concurrency=1, rate="10/s")
        def on_paced(self):
            return time.monotonic()

    caller = new_caller(Paced)
    caller.enqueue_many("paced", [{}] * 25)
    assert caller.work(drain=True)["succeeded"] == 25
    starts = sorted(job.result for job in caller.jobs.list())
    assert starts[-1] - starts[0] > 1.5


def test_a_drain_waits_for_jobs_that_run_elsewhere(store, new_caller):
    busy = new_caller(mill := Mill()).start()
    busy.enqueue("slow")
    with ThreadPoolExecutor(1) as pool, mill.hold:
        mill.hold.reached()
        drained = pool.submit(new_caller(Mill).work, drain=True)
        with pytest.raises(TimeoutError):
            drained.result(0.3)
    assert counts(busy) == {"succeeded": 1}


def test_a_drain_ends_when_its_only_handler_gives_up(new_caller):
    class Broken(Runner):
        @max_failures(2)
        def on_broken(self):
            raise OSError

    caller = new_caller(Broken, workers=1, max_attempts=1)
    caller.enqueue_many("broken", [{}] * 5)
    assert caller.work(drain=True)["failed"] == 2
    assert counts(caller) == {"failed": 2, "queued": 3}


def test_stop_finishes_what_has_started_and_hands_the_rest_back(store, new_caller):
    class Stopper(Runner):
        def on_step(self, n):
            if n == 700:
                self.caller.stop()

    caller = new_caller(Stopper, workers=1)
    caller.enqueue_many("step", ({"n": n} for n in range(2000)))
    assert caller.work()["succeeded"] == 701
    assert [job.attempts for job in caller.jobs.list("queued", limit=2000)] == [0] * 1299


def test_pause_holds_jobs_and_more_workers_take_more(new_caller):
    caller = new_caller(mill := Mill(), workers=1).start()
    with mill.hold:
        caller.pause("slow")
        caller.enqueue_many("slow", [{}] * 3)
        caller.enqueue("quick")[0].wait(PATIENCE)
        wait_until(lambda: counts(caller) == {"queued": 3, "succeeded": 1})
        caller.resume()
        mill.hold.reached()
        caller.workers = 3
        mill.hold.reached(2)


def test_an_idle_worker_does_not_poll(tmp_path, new_caller):
    store, asked = open_store(tmp_path / "state.db"), []
    exchange = store.jobs.exchange
    store.jobs.exchange = lambda *arguments: asked.append(1) or exchange(*arguments)
    caller = new_caller(Mill, store=store)
    caller.enqueue_many("rare", [{}] * 50)
    caller.using(delay="1h").enqueue("quick")
    caller.start()
    wait_until(lambda: counts(caller) == {"succeeded": 2, "queued": 49})
    asked.clear()
    threading.Event().wait(1)
    assert len(asked) < 5


@pytest.mark.parametrize("lost", [1, 2, 3])
def test_an_exchange_whose_answer_is_lost_neither_loses_nor_doubles_a_job(store, new_caller, lost):
    class Second(Runner):
        attempts = ()

        @retry(1, delay=0)
        def on_second(self, ctx):
            self.attempts += (ctx.attempt,)
            assert ctx.attempt == 2

    caller = new_caller(second := Second(), workers=1)
    exchange, answers = caller.store.jobs.exchange, []

    def forgetful(*arguments):
        answers.append(exchange(*arguments))
        if len(answers) == lost:
            raise StoreUnavailable("the connection broke")
        return answers[-1]

    caller.store.jobs.exchange = forgetful
    caller.enqueue("second")
    assert caller.work(drain=True)["succeeded"] == 1
    assert (second.attempts, counts(caller)) == ((1, 2), {"succeeded": 1})


def test_a_worker_given_up_for_dead_joins_again_and_keeps_its_attempts_apart(store, new_caller):
    class Twice(Runner):
        holds, starts = (Hold(), Hold()), iter([1, 2])

        def on_twice(self, ctx):
            start = next(self.starts)
            self.holds[start - 1]()
            if start == 1:
                lost.put(ctx.cancelled)
            return [start, ctx.cancelled]

    caller, (old, new), lost = new_caller(Twice), Twice.holds, SimpleQueue()
    (job,) = caller.enqueue("twice")
    with ThreadPoolExecutor(1) as pool, old, new:
        drained = pool.submit(caller.work, drain=True)
        old.reached()
        caller.store.members.leave(caller.store.members.alive()[0].id)
        new.reached()
        old.open()
        assert lost.get(timeout=PATIENCE) is True
        with pytest.raises(TimeoutError):
            drained.result(0.3)
    assert (job.wait(0), drained.result()["succeeded"]) == ([2, False], 1)
