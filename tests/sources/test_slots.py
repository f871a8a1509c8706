"""When scheduled handlers fire: on time, stacked, late, and through faults of the clock."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from dateutil.rrule import HOURLY, rrule
from freezegun import freeze_time
from source_helpers import START, HandClock, Seen, ends, methods, second, simulated, tick_after

from runner import Runner, UsageError, cron, first_run, on, periodic, priority, thread
from runner.testing import simulate

HOUR = 3600


def recorder(*marks):
    """A runner whose one handler, with these marks, keeps its slots."""

    def beat(self, ctx):
        self.slots.append(second(ctx.scheduled_at))

    for mark in reversed(marks):
        beat = mark(beat)
    runner = type("Job", (Runner,), {"beat": on("beat")(beat)})()
    runner.slots = []
    return runner


def test_slots_are_aligned_with_their_offset():
    runs = simulate(
        recorder(periodic(900, offset=30)), start="2030-01-07 10:07:06", until="2030-01-07 10:30:30", tz="UTC"
    )
    assert [f"{run.scheduled_at:%T}" for run in runs] == ["10:15:30", "10:30:30"]


def test_a_schedule_keeps_its_own_zone():
    (run,) = simulated(recorder(cron("0 18 * * *", tz="Asia/Tokyo")), seconds=86400)
    assert run.scheduled_at.isoformat() == "2030-01-07T18:00:00+09:00"


def test_a_daily_line_fires_once_in_the_repeated_hour():
    job = recorder(cron("45 1 * * *"))
    runs = simulate(job, start="2027-11-06 12:00", until="2027-11-08 12:00", tz="America/New_York")
    assert [f"{run.scheduled_at:%d %R%z}" for run in runs] == ["07 01:45-0400", "08 01:45-0500"]


@pytest.mark.parametrize("threaded", [False, True])
def test_run_time_never_moves_the_next_slot(threaded):
    class Slow(Runner):
        @thread(threaded)
        @periodic("1h")
        def beat(self, ctx):
            ctx.sleep(13)

    assert ends(simulated(Slow, seconds=5 * HOUR + 60)) == [hour * HOUR + 13 for hour in range(1, 6)]


def test_jitter_only_delays_and_each_slot_runs_once():
    runs = simulated(recorder(periodic("1h", jitter="2m")), seconds=48 * HOUR + 120)
    assert [second(run.scheduled_at) for run in runs] == [hour * HOUR for hour in range(1, 49)]
    delays = [(run.finished_at - run.scheduled_at).total_seconds() for run in runs]
    assert 0 <= min(delays) < 30 and 90 < max(delays) <= 120


def test_jitter_longer_than_the_interval_keeps_slots_in_order():
    job = recorder(periodic(10, jitter=60))
    simulated(job, seconds=1000)
    assert len(job.slots) > 10 and job.slots == sorted(set(job.slots))


@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize(
    ("overlap", "slots"),
    [("skip", [20, 30, 40, 60]), ("queue", [20, 30, 40, 60]), ("allow", [20, 30, 40, 60, 60])],
)
def test_stacked_schedules_are_alternatives(overlap, slots, threaded):
    job = recorder(thread(threaded), periodic(20, overlap=overlap), periodic(30, overlap=overlap))
    simulated(job, seconds=60)
    assert job.slots == slots


def test_one_schedule_written_twice_fires_once():
    job = recorder(thread, periodic(60, overlap="queue"), periodic("1m", overlap="queue"), cron("* * * * *"))
    simulated(job, seconds=120)
    assert job.slots == [60, 120]


def test_unaligned_slots_count_from_the_start():
    job = recorder(periodic(60, align=False))
    simulate(job, start=START + timedelta(seconds=7), until=timedelta(seconds=180))
    assert job.slots == [67, 127, 187]


@pytest.mark.parametrize("step", [-HOUR, HOUR, -24 * HOUR])
@pytest.mark.parametrize("others", [[], [periodic("1000d", align=False)]], ids=["alone", "stacked"])
def test_unaligned_slots_take_no_notice_of_the_wall_clock(periodic_caller, step, others):
    job, clock = recorder(periodic(60, align=False), *others), HandClock()
    caller = periodic_caller(job, clock=clock)
    tick_after(caller, 0, 60)
    clock.step(step)
    tick_after(caller, 59, 1)
    assert job.slots == [60, 120 + step]
    assert second(caller.upcoming("beat")[0]) == second(caller.status()["Job.beat"].next_at) == 180 + step


def test_a_jump_of_ten_years_is_one_run_and_one_log_line(periodic_caller, caplog):
    slots, clock = Seen(), HandClock(0.5)

    class Job(Runner):
        @periodic(1)
        def beat(self, ctx):
            slots.put(second(ctx.scheduled_at))

    caller = periodic_caller(Job, clock=clock).start()
    clock.step(3650 * 86400)
    assert slots.take() == 3650 * 86400
    caller.stop()
    assert slots.empty()
    assert ["merge into one run" in line for line in caplog.messages] == [True]


def test_a_suspend_does_not_put_off_the_next_slot(periodic_caller):
    slots, clock = Seen(), HandClock(8 * HOUR + 600)

    class Job(Runner):
        @cron("0 9 * * *")
        def beat(self, ctx):
            slots.put(second(ctx.scheduled_at))

    caller = periodic_caller(Job, clock=clock)
    caller.start()
    clock.step(2400)
    clock.advance(600)
    assert slots.take() == 9 * HOUR


def test_a_step_back_fires_no_fixed_time_twice(periodic_caller):
    job, clock = recorder(cron("0 0-23 * * *")), HandClock(4 * HOUR)
    caller = periodic_caller(job, clock=clock)
    tick_after(caller, 0, HOUR)
    clock.step(-2.5 * HOUR)
    tick_after(caller, *[HOUR / 2] * 7)
    assert job.slots == [5 * HOUR, 6 * HOUR]


@pytest.mark.parametrize("store", [None, ":memory:"])
def test_a_step_back_of_over_three_hours_starts_afresh(periodic_caller, store):
    job, clock = recorder(periodic("1h"), periodic("2h")), HandClock(9 * HOUR)
    caller = periodic_caller(job, clock=clock, store=store)
    tick_after(caller, 0, HOUR)
    clock.step(-8.5 * HOUR)
    tick_after(caller, 0, HOUR / 2, HOUR)
    assert job.slots == [10 * HOUR, 2 * HOUR, 3 * HOUR]


def test_stacked_slots_that_passed_unseen_merge_into_the_newest(periodic_caller):
    job = recorder(periodic(7), periodic(10))
    tick_after(periodic_caller(job, clock=HandClock()), 0, 99)
    assert job.slots == [98]


def test_handlers_of_one_slot_go_by_priority_whatever_their_schedules():
    class Many(Runner):
        @periodic(60)
        def low(self): ...

        @priority(2)
        @cron("* * * * *")
        def high(self): ...

        @priority(1)
        @periodic(30, offset=30)
        def middle(self): ...

    assert methods(simulated(Many, seconds=60)) == ["middle", "high", "middle", "low"]


def test_tick_works_under_freezegun(periodic_caller):
    job = recorder(first_run, periodic(60), periodic(100, align=False))
    caller = periodic_caller(job)
    with freeze_time(START + timedelta(seconds=1)) as frozen:
        caller.tick()
        for seconds, slots in [(58, []), (1, [60]), (0, [60]), (41, [60, 101]), (20, [60, 101, 120])]:
            frozen.tick(seconds)
            caller.tick()
            assert job.slots == [None, *slots]
        caller.stop()


def test_wait_ends_when_a_rule_has_run_out(periodic_caller):
    job = recorder(periodic(rrule(HOURLY, dtstart=START + timedelta(hours=1), count=2)))
    caller = periodic_caller(job, clock=HandClock())
    tick_after(caller, 0, HOUR)
    assert not caller.wait(0)
    tick_after(caller, HOUR)
    assert caller.wait(0) and job.slots == [HOUR, 2 * HOUR]


def test_upcoming_needs_no_start_and_merges_stacked_schedules(periodic_caller):
    caller = periodic_caller(recorder(periodic(20), periodic(30)), clock=HandClock())
    assert [second(slot) for slot in caller.upcoming("beat", 5)] == [20, 30, 40, 60, 80]
    assert second(caller.status()["Job.beat"].next_at) == 20
    assert caller.upcoming("Job.beat", 0) == []


def test_upcoming_reads_a_naive_time_in_the_callers_zone(periodic_caller):
    caller = periodic_caller(recorder(cron("0 9 * * *")), tz="Asia/Tokyo")
    (slot,) = caller.upcoming("beat", after=datetime(2030, 1, 7, 8, 59))
    assert slot == datetime(2030, 1, 7, tzinfo=UTC) and slot.tzinfo == ZoneInfo("Asia/Tokyo")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("baet",), "Did you mean 'beat'"), (("beat", -1), "count"), (("beat", 1, "soon"), "a datetime")],
)
def test_upcoming_refuses_bad_input(periodic_caller, arguments, message):
    with pytest.raises(UsageError, match=message):
        periodic_caller(recorder(periodic(1))).upcoming(*arguments)
