"""`caller.schedules`, and the daemons that fire them."""

import io
import time

import pytest
from source_helpers import START, HandClock, Seen, second, simulated, tick_after
from support import wait_until

from runner import Caller, MissedRun, Runner, UsageError, cron, on, periodic
from runner.jobs.transfer import export_jobs, import_jobs
from runner.stores.stored_schedules import ScheduleChange
from runner.testing import simulate

HOUR = 3600


class Reports(Runner):
    def __init__(self):
        self.sent = []

    @on("report", "both")
    def send(self, ctx, customer: int = 0):
        self.sent.append((customer, second(ctx.since) / HOUR, second(ctx.scheduled_at) / HOUR))

    def on_both(self): ...


@pytest.fixture
def daemon(periodic_caller, tmp_path):
    def make(runner=Reports, clock=None, **options):
        return periodic_caller(
            runner, **{"store": tmp_path / "state.db", **options}, clock=clock or HandClock()
        )

    return make


def slots(caller):
    return sorted(job.record.scheduled_at - START.timestamp() for job in caller.jobs.list(limit=10_000))


def test_set_get_list_pause_resume_and_delete(each_store, daemon):
    caller = daemon(reports := Reports(), store=each_store)
    made = caller.schedules.set(
        "é'; --", Reports.send, cron="0 10 * * *", tz="Asia/Tokyo", args={"customer": 7}
    )
    assert (made.handler, made.args, made.queue) == ("Reports.send", {"customer": 7}, "default")
    assert (made.next_at.isoformat(), made.when) == (
        "2030-01-07T10:00:00+09:00",
        "at 10:00 every day (Asia/Tokyo)",
    )
    caller.schedules.set("hourly", "report", every="1h")
    assert [each.name for each in caller.schedules.list()] == ["hourly", "é'; --"]
    tick_after(caller, 0, HOUR)
    assert caller.schedules.delete("é'; --") and caller.schedules.pause("hourly")
    assert caller.schedules.set("hourly", "report", every="60m", args={"customer": 1}).paused
    tick_after(caller, HOUR, HOUR / 2)
    assert caller.schedules.resume("hourly") and not caller.schedules.resume("nobody")
    tick_after(caller, 1, HOUR / 2)
    assert sorted(reports.sent) == [(0, 0, 1), (1, 1, 3), (7, 0, 1)]
    assert (caller.schedules.get("é'; --"), caller.errors) == (None, [])


def test_a_change_reaches_running_daemons_and_each_slot_stores_one_job(each_store, periodic_caller):
    seen = Seen()

    class Ticks(Runner):
        def on_tick(self, ctx, number):
            seen.put((number, ctx.scheduled_at))

    for _ in range(3):
        periodic_caller(Ticks, store=each_store).start()
    with Caller(Ticks, store=each_store) as producer:
        for number in range(10):
            producer.schedules.set(str(number), "tick", every=1, overlap="allow", args={"number": number})
        runs = seen.take(20)
        while len(dict(runs)) < 10 and len(runs) < 500:  # the first may fire often before the last is set
            runs += seen.take(10)
    assert len(set(runs)) == len(runs) and set(dict(runs)) == set(range(10))


def test_each_slot_has_exactly_one_job_though_daemons_are_killed(each_store, script, daemon):
    source = "import sys, runner; runner.PeriodicCaller(store=sys.argv[1]).run()"
    clock = HandClock()
    clock.wall = int(time.time()) - 100
    caller, first = daemon(store=each_store, clock=clock), clock.wall + 1
    for name in "abc":  # each owes 100 slots, so the daemons are always at work
        caller.schedules.set(name, "report", every=1, overlap="allow", catch_up="all")
    for stored in (30, 300):
        daemons = [script(source, each_store, name=f"{number}.py") for number in range(2)]
        wait_until(lambda stored=stored: caller.jobs.counts()["queued"] >= stored)
        for each in daemons:
            each.kill()
    jobs = caller.jobs.list(limit=10_000)
    for name in "abc":
        taken = sorted(job.record.scheduled_at for job in jobs if job.label == name)
        assert taken == list(range(first, int(caller.schedules.get(name).record.slot)))


@pytest.mark.parametrize("line", ["30 2 * * *", "30 1 * * *", "*/30 * * * *"])
@pytest.mark.parametrize("start", ["2030-03-09", "2030-11-02"])
def test_clock_changes_are_those_of_the_decorators(line, start):
    class Both(Runner):
        @cron(line, tz="America/New_York")
        def declared(self, ctx):
            return ctx.since.isoformat(), ctx.scheduled_at.isoformat()

        def on_stored(self, ctx):
            return self.declared(ctx)

    schedule = {"name": "x", "which": "stored", "cron": line, "tz": "America/New_York"}
    runs = simulate(Both, start=start, until="2d", tz="UTC", schedules=[schedule])
    declared, stored = (
        [run.result for run in runs if run.handler.endswith(each)] for each in ("declared", "stored")
    )
    assert len(stored) >= 2 and declared == stored


@pytest.mark.parametrize(
    ("overlap", "expected"), [("skip", [60, 240]), ("queue", [60, 180]), ("allow", [60, 120, 180, 240])]
)
def test_overlap_is_for_each_schedule(overlap, expected):
    seen = {1: [], 2: []}

    class Slow(Runner):
        def on_slow(self, ctx, who):
            seen[who].append(second(ctx.scheduled_at))
            ctx.sleep(150 if who == 1 else 0)

    each = [
        {"name": str(n), "which": "slow", "every": 60, "overlap": overlap, "args": {"who": n}} for n in seen
    ]
    simulated(Slow, seconds=250, schedules=each)
    assert seen == {1: expected, 2: [60, 120, 180, 240]}


@pytest.mark.parametrize(
    ("catch_up", "back_at"), [(None, 4.2), (None, 4.8), (True, 4.8), (False, 4.2), ("5m", 4.2), ("all", 4.8)]
)
def test_catch_up_is_that_of_the_decorators(daemon, catch_up, back_at):
    class Declared(Reports):
        @periodic("1h", catch_up=catch_up)
        def own(self, ctx):
            self.send(ctx, 1)

    clock, reports = HandClock(), Declared()
    for seconds in ([0, HOUR], [(back_at - 1) * HOUR, 1, 1, 1]):
        clock.advance(seconds[0])
        caller = daemon(reports, clock)
        caller.schedules.set("x", "report", every="1h", catch_up=catch_up)  # as an app does at each start
        tick_after(caller, 0, *seconds[1:])
        caller.stop()
    stored, declared = ([each[1:] for each in reports.sent if each[0] == who] for who in (0, 1))
    assert stored == declared
    missed = caller.store.history.find(state="missed")
    assert [run.count for run in missed] == [4 - len(stored)] * (0 if catch_up == "all" else 2)
    assert [type(error) for error in caller.errors] == [MissedRun] * len(missed)


@pytest.mark.parametrize(
    ("step", "every", "fires"), [(-600, 60, True), (-600, "2h", False), (-5 * HOUR, "2h", True)]
)
def test_a_clock_that_steps_back(daemon, step, every, fires):
    caller = daemon(queues=[])
    caller.schedules.set("x", "report", every=every, overlap="allow")
    tick_after(caller, 0, 2 * HOUR)
    caller.clock.step(step)
    tick_after(caller, 0, 60 if every == 60 else HOUR)
    assert len(slots(caller)) == 1 + fires


def test_jitter_delays_the_job_and_loses_no_slot():
    runs = simulated(
        Reports, seconds=630, schedules=[{"name": "x", "which": "report", "every": 60, "jitter": 30}]
    )
    assert [second(run.scheduled_at) for run in runs] == list(range(60, 601, 60))
    assert all(0 < (run.finished_at - run.scheduled_at).total_seconds() <= 30 for run in runs)


def test_the_slots_of_a_paused_handler_are_not_made_up(daemon):
    caller = daemon()
    caller.schedules.set("x", "report", every=60)
    caller.pause("report")
    tick_after(caller, 0, 60, 60)
    caller.resume("report")
    tick_after(caller, 60)
    assert slots(caller) == [180]


def test_one_that_has_gone_or_cannot_be_read_is_reported_and_stops_no_other(daemon):
    class Old(Runner):
        def on_old(self): ...

    daemon(Old).schedules.set("gone", "old", every=60)
    caller = daemon()
    broken = caller.schedules.set("broken", "report", every=60).record
    caller.schedules.set("good", "report", every=60)
    caller.store.schedules.change(
        [ScheduleChange(broken._replace(rules='{"tz": 1, "cron": 5}'), broken.revision)]
    )
    tick_after(caller, 0, 60, 60)
    assert [job.state for job in caller.jobs.list(handler="Reports.send")] == ["succeeded"] * 2
    cannot, gone = sorted(map(str, caller.errors))
    assert "'broken' cannot fire" in cannot and "'gone' is for Old.on_old, which has gone" in gone
    assert caller.schedules.get("broken").when.startswith("unreadable")
    caller.schedules.set("gone", "report", every=60)
    tick_after(caller, 60)
    assert [job.state for job in caller.jobs.list(label="gone")] == ["succeeded", "queued"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"cron": "61 * * * *"}, "minute field"),
        ({"cron": "@reboot"}, "names times"),
        ({"cron": "0 0 30 2 *"}, "never fire"),
        ({"cron": "* 2 * 3 Sun#2", "tz": "America/New_York"}, "never fire"),
        ({"cron": "DTSTART:20200101T000000 RRULE:FREQ=DAILY;COUNT=2"}, "never fire"),
        ({"cron": "* " * 600}, "1000 characters"),
        ({"cron": "@every 100ms"}, "at least 1 s apart"),
        ({"cron": "@every 1ms"}, "at least 1 s apart"),
        ({"every": "1ms"}, "at least 1 s apart, got '1ms'"),
        ({"every": 0.5}, "at least 1 s apart"),
        ({"every": 0.5, "align": False}, "at least 1 s apart"),
        ({"cron": "0,5 9 * * *", "min_interval": "1h"}, "at least 1 h apart"),
        ({"cron": "TZ=Asia/Tokyo 0 9 * * *", "tz": "UTC"}, "no other zone"),
        ({"cron": "@daily", "tz": "../../etc/passwd"}, "time zone"),
        ({"cron": "@daily", "every": 5}, "not both"),
        ({"cron": "@daily", "offset": 5}, "go with `every`"),
        ({}, "either"),
        ({"every": 5, "overlap": "twice"}, "overlap"),
        ({"every": 5, "which": "nobody"}, "nobody"),
        ({"every": 5, "which": "both"}, "one handler"),
        ({"every": 5, "args": {"custmer": 1}}, "custmer"),
        ({"every": 5, "args": {"customer": "7"}}, "customer"),
        ({"every": 5, "args": [1]}, "mapping"),
        ({"every": 5, "name": "x" * 201}, "200 characters"),
        ({"every": 5, "name": "a\nb"}, "printable"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(daemon, options, complaint):
    schedules = daemon(store=":memory:").schedules
    before = schedules.set("x", "report", every="1d", tz="Europe/Paris", min_interval="1d").record
    with pytest.raises(UsageError, match=complaint):
        schedules.set(**{"name": "x", "which": "report", **options})
    assert [each.record for each in schedules.list()] == [before]


def test_an_export_carries_them(each_store, daemon, tmp_path):
    old, new, file = daemon(store=tmp_path / "old.db"), daemon(store=each_store), io.StringIO()
    old.schedules.set("a", "report", cron="@daily", args={"customer": 7})
    old.schedules.set("b", "report", every="1h")
    old.schedules.pause("b")
    export_jobs(old.store, file)
    import_jobs(new.store, io.StringIO(file.getvalue()))
    assert [each.record for each in new.schedules.list()] == [each.record for each in old.schedules.list()]


def test_a_handler_may_set_one_in_a_simulation():
    class Shop(Reports):
        @cron("0 1 7 1 *")
        def sign_up(self):
            self.caller.schedules.set("x", "report", every="90m", align=False)

    simulated(shop := Shop(), seconds=4 * HOUR)
    assert shop.sent == [(0, 1, 2.5), (0, 2.5, 4)]
