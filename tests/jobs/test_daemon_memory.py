"""What a daemon remembers across restarts: slots, runs and files."""

import pytest
from job_support import Hold, SetClock, counts, history
from support import wait_until

from runner import PeriodicCaller, Runner, cron, first_run, periodic, then, thread, watch
from runner.errors import InterruptedRun, MissedRun
from runner.monitor import steering


def scheduled(*marks):
    def run(self, ctx):
        self.slots.append(f"{ctx.scheduled_at:%H:%M}")

    for mark in marks:
        run = mark(run)
    return type("Report", (Runner,), {"run": run, "slots": []})


@pytest.fixture
def up(new_caller):
    """Starts a daemon at the first time, takes it through the others, and stops it."""

    def run(runner, *times, day=1):
        clock = SetClock("00:00").set(times[0], day)
        caller = new_caller(runner, clock=clock)
        for time in times:
            clock.set(time, day)
            caller.tick()
        caller.stop()
        return caller

    return run


def test_a_slot_just_missed_runs_once(store, up):
    report = scheduled(cron("0 16 * * *"))
    up(report, "15:00", "15:59:59")
    up(report, "16:00:16", "16:00:17")
    caller = up(report, "16:00:30")
    assert (report.slots, history(caller), caller.errors) == (["16:00"], [("succeeded", "16:00")], [])


def test_a_slot_long_missed_is_recorded_and_reported_once(store, up):
    report = scheduled(periodic("1h"))
    up(report, "00:30", "00:55")
    (error,) = up(report, "01:55").errors
    assert isinstance(error, MissedRun)
    assert "Report.run missed its slot of 2031-03-01 01:00" in str(error)
    caller = up(report, "01:56", "02:00")
    assert (report.slots, caller.errors) == (["02:00"], [])
    assert history(caller) == [("missed", "01:00"), ("succeeded", "02:00")]


def test_a_missed_run_stops_nothing_with_no_callback(tmp_path, up, caplog):
    report, clock = scheduled(periodic("1h")), SetClock("01:55")
    up(report, "00:55")
    with PeriodicCaller(report, store=tmp_path / "state.db", tz="UTC", clock=clock) as caller:
        caller.tick()
        clock.set("02:00")
        caller.tick()
    assert (report.slots, "MissedRun" in caplog.text) == (["02:00"], True)


@pytest.mark.parametrize(
    ("catch_up", "back_at", "runs"),
    [
        (None, "05:29", True),
        (None, "05:31", False),
        (True, "05:59", True),
        (False, "05:00:01", False),
        ("45m", "05:45", True),
        ("45m", "05:46", False),
        (1, "05:00:02", False),
    ],
)
def test_catch_up_decides_about_the_newest_slot_alone(up, catch_up, back_at, runs):
    report = scheduled(periodic("1h", catch_up=catch_up))
    up(report, "00:30")
    caller = up(report, back_at, day=20)
    assert history(caller) == (
        [("missed", "04:00"), ("succeeded", "05:00")] if runs else [("missed", "05:00")]
    )
    assert (len(report.slots), len(caller.errors)) == (runs, 1)


def test_a_handler_never_seen_before_has_missed_nothing(up):
    up(scheduled(), "00:30")
    report = scheduled(periodic("1h", catch_up=True))
    assert history(up(report, "05:01")) == history(up(report, "05:02")) == []


def test_a_new_schedule_has_missed_nothing_at_this_start_or_the_next(up):
    up(scheduled(cron("0 9 * * *")), "08:00", "09:00")
    report = scheduled(cron("0 10 * * *"))
    assert up(report, "10:30").errors == up(report, "10:35").errors == report.slots == []


def test_stacked_schedules_catch_up_once(up):
    report = scheduled(cron("0 9 * * *"), cron("5 9 * * *"))
    up(report, "08:00")
    up(report, "09:10")
    assert report.slots == ["09:05"]


def test_a_restart_on_a_clock_set_back_repeats_no_slot(up):
    report = scheduled(periodic("1h"))
    up(report, "08:59", "09:00")
    up(report, "08:59:30", "09:00", "10:00")
    assert report.slots == ["09:00", "10:00"]


def test_a_pause_outlasts_a_restart_and_its_slots_are_not_made_up(store, up):
    report = scheduled(periodic("1h", catch_up=True))
    store = up(report, "08:30").store
    steering.pause(store, "Report.run")
    up(report, "09:10", "10:00")
    steering.resume(store)
    caller = up(report, "10:10", "11:00")
    assert (report.slots, caller.errors) == (["11:00"], [])


def test_sourced_runs_are_recorded_with_their_chains(store, up):
    class Nightly(Runner):
        @first_run
        def warm(self): ...

        @periodic("1h")
        @then("publish")
        def collect(self): ...

        def on_publish(self):
            raise OSError("no route")

    history = up(Nightly, "08:59", "09:00").store.history
    runs = {run.handler.partition(".")[2]: run for run in history.find()}
    assert {name: (run.source, run.state) for name, run in runs.items()} == {
        "warm": ("first_run", "succeeded"),
        "collect": ("schedule", "succeeded"),
        "on_publish": ("chain", "failed"),
    }
    assert runs["on_publish"].parent == runs["collect"].id
    assert "OSError: no route" in runs["on_publish"].error


def test_records_are_written_while_slots_keep_coming(new_caller):
    class Busy(Runner):
        @periodic(0.01)
        def often(self): ...

    caller = new_caller(Busy).start()
    wait_until(lambda: caller.status()["Busy.often"]["executed"] > 100)
    assert len(caller.store.history.find(state="running")) < 50


def test_old_history_is_pruned_but_not_the_newest_slot_nor_jobs_that_matter(new_caller):
    class Yearly(Runner):
        runs = 0

        @cron("0 9 1 3 *", catch_up=True)
        def yearly(self):
            self.runs += 1

        @periodic("1h", catch_up=True)
        def hourly(self): ...

        def on_job(self, fails):
            assert not fails

    clock = SetClock("08:59")
    caller = new_caller(yearly := Yearly(), clock=clock, max_attempts=1)
    caller.enqueue_many("job", [{"fails": False}, {"fails": True}])
    caller.using(delay="1000 days").enqueue("job", fails=False)
    caller.tick()
    clock.set("09:00")
    caller.tick()
    for _ in range(2):
        caller.stop()
        clock.skip(days=100)
        caller.tick()
    assert counts(caller) == {"failed": 1, "queued": 1}
    assert (yearly.runs, len(history(caller, handler="Yearly.hourly")) < 3) == (1, True)


def test_history_is_pruned_by_count(new_caller):
    clock = SetClock("00:00")
    caller = new_caller(report := scheduled(periodic("1s")), clock=clock, store=":memory:")
    for _ in range(1601):
        caller.tick()
        clock.skip(seconds=1)
    assert len(report.slots) == caller.store.history.summaries()[0].succeeded == 1600
    assert 1000 <= len(caller.store.history.find(limit=2000)) <= 1301


def test_files_are_remembered_once_their_whole_chain_has_succeeded(store, up, tmp_path):
    seen, folder = [], tmp_path / "in"
    folder.mkdir()
    for name in ("good", "bad", "edited"):
        (folder / name).touch()

    class Inbox(Runner):
        @watch(folder, settle=0)
        @then("load")
        def arrived(self, path):
            seen.append(path.name)

        def on_load(self, path):
            assert path.name != "bad"

    up(Inbox, "09:00", "09:01")
    assert sorted(seen) == ["bad", "edited", "good"]
    seen.clear()
    (folder / "edited").write_text("more")
    up(Inbox, "10:00", "10:01")
    assert sorted(seen) == ["bad", "edited"]


def test_what_the_end_of_the_grace_time_cuts_off_is_found_by_the_next_daemon(store, new_caller):
    hold, begun = Hold(), []

    class Slow(Runner):
        @periodic("1000d")
        @thread
        def sourced(self):
            hold()

        def on_job(self, ctx):
            if not begun:
                begun.append(True)
                hold()
            return ctx.attempt

    first, second = new_caller(Slow), new_caller(Slow)
    (job,) = first.enqueue("job")
    with hold:
        scheduler = first.prepare({})
        scheduler.run_in_background()
        first.poke("Slow.sourced")
        hold.reached(2)
        assert scheduler.abandon() == ["Slow.on_job", "Slow.sourced"]
        second.tick()
    first.stop()
    assert [type(error) for error in second.errors] == [InterruptedRun]
    assert (job.wait(0), [run.state for run in first.store.history.find()]) == (1, ["interrupted"] * 2)


@pytest.mark.parametrize("stored", [True, False])
def test_a_file_that_arrives_during_the_first_start_is_not_an_existing_one(new_caller, tmp_path, stored):
    seen, folder = [], tmp_path / "in"
    folder.mkdir()
    (folder / "old").touch()

    class Inbox(Runner):
        @first_run
        def set_up(self):
            (folder / "new").touch()

        @watch(folder, existing=False, settle=0)
        def arrived(self, path):
            seen.append(path.name)

    caller = new_caller(Inbox, **{} if stored else {"store": None})
    for _ in range(3):
        caller.tick()
    assert seen == ["new"]
