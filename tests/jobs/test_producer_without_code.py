"""A producer that has only the store, and a deploy in which old and new code overlap."""

from datetime import date
from enum import Enum

import pytest
from job_support import counts
from support import PATIENCE, wait_until

from runner import Runner, on, priority, queued, resource, retry, then
from runner.errors import UsageError
from runner.jobs.published import Published

Speed = Enum("Speed", {"SLOW": "slow", "FAST": "fast"})


class Shop(Runner):
    @resource
    def http(self):
        yield "the client"

    @queued(queue="post")
    @priority(3)
    @then("bill")
    def on_ship(self, order: int, http, ctx, day: date | None = None, speed: Speed = Speed.SLOW):
        self.got = order, http, day, speed

    def on_bill(self, note="none"): ...

    @on("ship")
    def audit(self, order): ...


def test_it_checks_against_what_a_worker_left_behind(store, new_caller):
    producer, worker = new_caller(), new_caller(shop := Shop())
    with pytest.raises(UsageError, match="no worker has published"):
        producer.enqueue("ship", order=7)
    worker.work(drain=True)
    ship, audit = producer.enqueue("ship", order=7, day="2030-01-02", speed="fast", note="hello")
    assert (ship.handler, ship.queue, ship.priority) == ("Shop.on_ship", "post", 3)
    assert (audit.queue, audit.arguments) == ("default", {"order": 7})
    for which, arguments, message in [
        ("shpi", {}, "Did you mean 'ship'"),
        ("ship", {}, "needs the argument 'order'"),
        ("ship", {"order": 7, "dya": None}, "Did you mean 'day'"),
        ("ship", {"order": 7, "http": "mine"}, "`http` is supplied"),
        ("ship", {"order": 7, "day": "soon"}, "expected date | None for 'day'"),
        ("Shop.on_ship", {"order": 7, "speed": "warp"}, "expected Speed for 'speed'"),
    ]:
        with pytest.raises(UsageError, match=message.replace("|", r"\|")):
            producer.enqueue(which, **arguments)
    assert worker.work(drain=True)["succeeded"] == 3
    assert shop.got == (7, "the client", date(2030, 1, 2), Speed.FAST)


def test_what_is_published_can_make_a_form(new_caller):
    worker = new_caller(Shop)
    worker.work(drain=True)
    parameters = order, day, speed, note = Published(worker.store).handlers["Shop.on_ship"].parameters
    assert [(each.name, each.words, each.required, each.default, each.choices) for each in parameters] == [
        ("order", "int", True, None, None),
        ("day", "date | None", False, None, None),
        ("speed", "Speed", False, "slow", ["fast", "slow"]),
        ("note", "", False, "none", None),
    ]
    assert [order.from_text("7"), note.from_text("7"), speed.from_text("fast")] == [7, "7", "fast"]
    assert [day.from_text("2030-01-02"), day.from_text("null")] == ["2030-01-02", None]
    with pytest.raises(UsageError, match="order: expected int"):
        order.from_text("seven")


def test_a_handler_that_the_code_has_lost_is_withdrawn_but_another_program_s_stays(new_caller):
    class Renamed(Runner, name="Shop"):
        @on("ship")
        def send(self, order): ...

    class Mail(Runner):
        def on_mail(self): ...

    for runner in (Shop, Mail, Renamed):
        new_caller(runner).work(drain=True)
    assert [job.handler for job in new_caller().enqueue("ship", order=7)] == ["Shop.send"]
    assert [job.handler for job in new_caller(Shop).enqueue("mail")] == ["Mail.on_mail"]


def test_old_workers_and_new_producers_overlap_with_no_job_lost(store, new_caller):
    done = []

    class Old(Runner, name="Shop"):
        @retry(1000, delay=0.01, backoff=1, on=OSError)
        def on_ship(self, order: int):
            done.append(order)

    class New(Runner, name="Shop"):
        @retry(1000, delay=0.01, backoff=1)
        def on_ship(self, order: int, day: date | None = None):
            done.append(order)

        def on_wrap(self, order):
            done.append(order)

    class Stub(Runner, name="Shop"):
        @retry(0)
        def on_ship(self, order: int, day: date): ...

    old, producer, without_code = new_caller(Old).start(), new_caller(New), new_caller()
    without_code.enqueue("ship", order=0)[0].wait(PATIENCE)
    jobs = [
        producer.enqueue(New.on_ship, 1, date(2030, 1, 2)),
        new_caller(Stub).enqueue(Stub.on_ship, 2, date(2030, 1, 2)),
    ]
    wait_until(lambda: all(job.refresh().attempts > 1 for job in jobs))
    jobs += [producer.enqueue(New.on_wrap, 3), producer.enqueue(New.on_ship, 4)]
    new = new_caller(New).start()
    jobs += without_code.enqueue("ship", order=5, day="2030-01-02")
    old.stop()
    for job in jobs:
        job.wait(PATIENCE)
    new.stop()
    assert (sorted(done), counts(new)) == ([0, 1, 2, 3, 4, 5], {"succeeded": 6})


def test_attempts_are_the_worker_s_unless_given(store, new_caller):
    def version(times):
        class Flaky(Runner):
            @retry(times, delay=0)
            def on_try(self):
                raise OSError

        return Flaky

    producer = new_caller(version(0))
    jobs = producer.enqueue("try") + producer.using(max_attempts=2).enqueue("try")
    new_caller(version(2)).work(drain=True)
    assert [(job.refresh().state, job.attempts, job.max_attempts) for job in jobs] == [
        ("failed", 3, 3),
        ("failed", 2, 2),
    ]
