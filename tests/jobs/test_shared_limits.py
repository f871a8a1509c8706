"""`@limit`, `Later` and `@retry` on jobs, with real workers on both stores."""

import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import date

from job_support import Hold

from runner import Later, Runner, limit, retry, then


def drain_together(callers):
    with ThreadPoolExecutor() as pool:
        return sum(done["succeeded"] for done in pool.map(lambda each: each.work(drain=True), callers))


def test_workers_share_a_concurrency(store, new_caller):
    inside, pair = threading.Semaphore(2), threading.Barrier(2)

    class Api(Runner):
        @limit(2)
        @retry(0)
        def on_call(self):
            assert inside.acquire(blocking=False)
            pair.wait(20)
            inside.release()

    callers = [new_caller(Api, workers=3) for _ in range(3)]
    callers[0].enqueue_many("call", [{}] * 12)
    assert drain_together(callers) == 12


def test_each_customer_keeps_its_order_through_retries_and_later(store, new_caller):
    seen, starts = defaultdict(list), Counter()

    class Sync(Runner):
        @limit(1, per="customer")
        @retry(1, delay=0)
        def on_sync(self, number, customer="walk-in"):
            starts[number] += 1
            seen[customer].append(number)
            if number % 5 == 0 and starts[number] < 3:
                raise Later(0) if starts[number] == 1 else RuntimeError("once")

    callers = [new_caller(Sync, workers=3) for _ in range(2)]
    names = [{}, {"customer": "walk-in"}, {"customer": "acme"}, {"customer": "globex"}]
    callers[0].enqueue_many("sync", ({"number": n, **names[n % 4]} for n in range(40)))
    assert drain_together(callers) == 40
    assert len(seen) == 3 and all(numbers == sorted(numbers) for numbers in seen.values())
    assert Counter(job.attempts for job in callers[0].jobs.list()) == {1: 32, 2: 8}


def test_a_busy_customer_holds_up_no_other(store, new_caller):
    hold = Hold()

    class Sync(Runner):
        @limit(1, per="customer")
        def on_sync(self, customer):
            if customer == "acme":
                hold()

    caller = new_caller(Sync, workers=2)
    caller.enqueue("sync", customer="acme")
    with ThreadPoolExecutor() as pool, hold:
        drained = pool.submit(caller.work, drain=True)
        hold.reached()
        waiting = [caller.enqueue("sync", customer="acme")[0].id for _ in range(3)]
        caller.enqueue("sync", customer="globex")[0].wait(20)
        assert [wait.value for wait in caller.store.jobs.why_waiting(waiting).values()] == ['"acme"'] * 3
    assert drained.result()["succeeded"] == 5


def test_a_rate_outlasts_the_worker_that_spent_it(store, new_caller):
    class Api(Runner):
        @limit(rate="10/s", per="host")
        def on_call(self, host):
            pass

    first, second = new_caller(Api), new_caller(Api)
    for caller, count in ((first, 10), (second, 1)):
        caller.enqueue_many("call", [{"host": "a"}] * count)
        assert caller.work(drain=True)["succeeded"] == count
    starts = sorted(job.record.started_at for job in first.jobs.list())
    assert starts[10] - starts[0] > 0.999


def test_the_workers_retry_decides_and_meta_reaches_later_steps(store, new_caller):
    class Shop(Runner):
        def on_pack(self): ...

    old, seen = Shop, []

    class Shop(Runner):
        @retry(1, delay=0)
        @then("ship")
        def on_pack(self): ...

        @retry(2, delay=0)
        def on_ship(self, ctx):
            seen.append(dict(ctx.meta))
            raise RuntimeError("always")

    (job,) = new_caller(old).using(meta={"trace": "7"}).enqueue("pack")
    new_caller(Shop).work(drain=True)
    assert (job.refresh().max_attempts, seen) == (2, [{"trace": "7"}] * 3)


def test_typed_arguments_do_not_hide_a_job_s_key(store, new_caller):
    began = []

    class Sync(Runner):
        @limit(1, per="customer")
        def on_sync(self, customer: str, day: date | None = None):
            began.append(customer)
            raise Later("1h")  # which keeps its place

        @limit(1, per="customer")
        def on_anything(self, **given):
            began.append(given["customer"])

    caller = new_caller(Sync)
    for customer, day in [("acme", date.min), ("acme", None), ("globex", date.min), ("globex", date.max)]:
        caller.enqueue("sync", customer=customer, day=day)
    caller.enqueue("anything", customer="initech")
    caller.work(drain=True)
    assert sorted(began) == ["acme", "globex", "initech"]
