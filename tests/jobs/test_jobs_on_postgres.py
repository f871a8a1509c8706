"""What only a database server brings: restarts, broken networks, transactions and passwords."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from job_support import Hold, counts
from postgres_server import Relay
from support import PATIENCE, wait_until

from runner import Runner, periodic, repeat, then
from runner.errors import StoreError, StoreUnavailable, UsageError

psycopg = pytest.importorskip("psycopg", reason="the postgres extra is not installed")


class Shop(Runner):
    def __init__(self):
        self.hold, self.starts, self.slots = Hold(), [], []

    @then("bill")
    def on_ship(self, ctx):
        self.starts.append(ctx)
        self.hold()
        return ctx.attempt

    def on_bill(self, result=None):
        return result


class Ticking(Shop):
    @periodic(0.05)
    def tick(self, ctx):
        self.slots.append(ctx.scheduled_at)


@pytest.mark.parametrize("crash", [False, True])
def test_a_daemon_rides_out_a_restart(postgres_server, postgres_url, new_caller, caplog, crash):
    caller = new_caller(shop := Ticking(), store=postgres_url).start()
    (job,) = caller.enqueue("ship")
    with ThreadPoolExecutor(1) as pool:
        with shop.hold:
            shop.hold.reached()
            postgres_server.crash() if crash else postgres_server.restart()
        waited = pool.submit(job.wait, PATIENCE)
        if crash:
            with pytest.raises(StoreUnavailable) as refusal:
                caller.enqueue("bill")
            wait_until(lambda: "Waiting for the store" in caplog.text)
            assert postgres_server.password not in caplog.text + str(refusal.value)
            postgres_server.start()
        assert waited.result() == 1
    caller.enqueue("bill")[0].wait(PATIENCE)
    fired = len(shop.slots)
    wait_until(lambda: len(shop.slots) > fired + 2)
    caller.stop()
    assert (len(shop.starts), counts(caller), caller.errors) == (1, {"succeeded": 3}, [])
    assert shop.slots == sorted(set(shop.slots))


def test_a_worker_that_was_cut_off_cannot_overwrite_the_outcome(postgres_url, new_caller, caplog):
    with Relay(postgres_url) as relay:
        remote = new_caller(far := Shop(), store=relay.url).start()
        (job,) = remote.enqueue("ship")
        local = new_caller(near := Shop(), store=postgres_url)
        local.store.members.dead_after, local.store.members.restart_grace = 4, 0
        with far.hold:
            far.hold.reached()
            relay.cut(silently=False)
            near.hold.open()
            local.work(drain=True)
            relay.mend()
            wait_until(lambda: far.starts[0].cancelled and "given up for dead" in caplog.text)
        remote.enqueue("bill", result="back")[0].wait(PATIENCE)
        remote.stop()
    assert local.jobs.get(job.id).result == 2
    assert [bill.result for bill in local.jobs.list(handler="Shop.on_bill")] == ["back", 2]


def test_a_daemon_that_is_cut_off_lets_its_loop_go_before_others_can_take_it(
    caplog, postgres_url, new_caller, monkeypatch
):
    class Loop(Runner):
        turns = 0

        @repeat(delay=0.01)
        def loop(self):
            self.turns += 1

    monkeypatch.setattr("runner.runtime.membership._LEASE_SECONDS", 2.5)
    with Relay(postgres_url) as relay:
        caller = new_caller(loop := Loop(), store=relay.url)
        caller.start()
        wait_until(lambda: loop.turns)
        relay.cut(silently=False)
        wait_until(lambda: "lets go of its loops" in caplog.text)
        turns = loop.turns
        relay.mend()
        wait_until(lambda: loop.turns > turns + 2)
        caller.stop()


def test_a_job_joins_the_application_s_transaction(postgres_url, new_caller):
    caller = new_caller(Shop, store=postgres_url).start()
    with psycopg.connect(postgres_url) as connection:
        within = caller.using(connection=connection)
        within.enqueue("bill", result="rolled back")
        within.enqueue_many("bill", [{}] * 3)
        connection.rollback()
        (job,) = within.enqueue("bill", result="committed")
        with pytest.raises(UsageError):
            within.enqueue_many("bill", [{}, {"typo": 1}])
        assert counts(caller) == {}
    assert job.wait(9) == "committed"  # the spare wake-up comes after 10 s
    assert counts(caller) == {"succeeded": 1}
    caller.stop()


def test_sqlite_refuses_a_connection(new_caller):
    with pytest.raises(UsageError, match="connection"):
        new_caller(Shop).using(connection=object()).enqueue("bill")


def test_a_wrong_password_is_refused_and_never_shown(postgres_server, postgres_url, new_caller, caplog):
    wrong = postgres_server.password[::-1]
    caplog.set_level("DEBUG")
    caller = new_caller(Shop, store=postgres_url.replace(postgres_server.password, wrong))
    for call in (lambda: caller.enqueue("bill"), caller.work, caller.start):
        with pytest.raises(StoreError, match="Check its URL") as refusal:
            call()
        assert wrong not in str(refusal.getrepr(style="native")) + caplog.text + repr(caller.store)
