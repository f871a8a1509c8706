"""`runner schedules`, `backfill`, `poke --slot` and `@cron("@reboot")`, in real processes."""

import signal
from datetime import date, timedelta

from support import wait_until

ETL = """
    import os, time
    class Etl(Runner):
        @cron("30 2 * * *", tz="America/New_York")
        def nightly(self, ctx, full: bool = False):
            if ctx.scheduled_at.day == 9 and os.path.exists("hang"):
                print("hanging", flush=True)
                time.sleep(60)
            with open("days", "a") as days:
                print(ctx.since.date(), f"{ctx.scheduled_at:%F %H:%M}", full, file=days)

        def on_report(self, customer: int): ...
"""


def days(cli):
    path = cli.folder / "days"
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def test_a_backfill_across_a_clock_change_and_a_kill_gives_each_day_once(cli):
    cli.save(ETL)
    (cli.folder / "hang").touch()
    backfill = "backfill", "Etl.nightly", "--from", "2024-02-25", "--to", "2024-03-25"
    dry = cli(*backfill, "--dry-run")
    worker = cli.daemon(command="worker")
    assert (len(dry.out.splitlines()), cli.json("jobs", "list")) == (30, [])
    following = cli.start(*backfill)
    worker.expect("hanging")
    worker.kill()
    following.kill()
    assert len(days(cli)) == 13
    (cli.folder / "hang").unlink()
    worker = cli.daemon(command="worker")
    assert "Queued 0 of 30 slots" in cli(*backfill).out
    wait_until(lambda: len(days(cli)) == 30)
    cli.stop(worker)
    wanted = [date(2024, 2, 25) + timedelta(n) for n in range(30)]
    assert [line[:2] for line in days(cli)] == [[str(day - timedelta(1)), str(day)] for day in wanted]
    assert [line[1:3] for line in days(cli) if line[2] != "02:30"] == [["2024-03-10", "03:00"]]
    assert "Swap them, for 30 slots" in cli.refusal(
        *backfill[:2], "--from", "2024-03-25", "--to", "2024-02-25"
    )


def test_a_poke_takes_a_slot_and_arguments_and_obeys_overlap(cli):
    cli.save(ETL)
    cli("enqueue", "--tag", "report", "--arg", "customer=1")
    assert "as job 2" in cli("poke", "Etl.nightly", "--slot", "2024-03-01", "--arg", "full=true").out
    assert "has not ended" in cli("poke", "Etl.nightly", "--slot", "2024-03-02 02:30", code=1).err
    refusal = cli.refusal("poke", "Etl.nightly", "--slot", "2024-03-02 04:00")
    assert "The last before it was 2024-03-02 02:30:00-05:00" in refusal
    cli("worker", "--drain")
    assert days(cli) == [["2024-02-29", "2024-03-01", "02:30", "True"]]


def test_stored_schedules_are_made_shown_and_removed(cli):
    cli.save(ETL)
    make = "schedules", "set", "weekly 7", "report", "--cron", "0 9 * * Mon", "--tz", "Asia/Tokyo"
    assert "customer" in cli.refusal(*make)
    made = cli.json(*make, "--arg", "customer=7")
    assert made["args"] == {"customer": 7} and made["next_at"].endswith("T09:00:00+09:00")
    assert {"handler": "Etl.on_report", "at": made["next_at"], "schedule": "weekly 7"} in cli.json("next")
    cli("schedules", "pause", "weekly 7")
    assert "paused" in cli("schedules", "list", "--search", "WEEK").out
    cli("schedules", "delete", "weekly 7")
    assert "no stored schedule 'weekly 7'" in cli.refusal("schedules", "resume", "weekly 7")


def test_reboot_fires_once_for_each_start_and_not_at_a_reload(cli):
    cli.save("""
        class Boot(Runner):
            @cron("@reboot")
            def up(self): print("booted", flush=True)
            @periodic("50ms")
            def tick(self): print("tick", __import__("os").getpid(), flush=True)
    """)
    for reloads in (1, 0):
        daemon = cli.start("periodic")
        pid = daemon.expect("tick ")
        for _ in range(reloads):
            daemon.signal(signal.SIGHUP)
            while daemon.expect("tick ") == pid:
                continue
        cli.stop(daemon)
        assert daemon.out.count("booted") == 1


def test_status_knows_a_stored_schedule_by_its_name(cli):
    cli.save(ETL)
    cli("schedules", "set", "report-7", "report", "--cron", "0 9 * * Mon", "--arg", "customer=7")
    assert "report-7 runs Etl.on_report at 09:00 on Monday" in cli("status", "report-7").out
    assert cli.json("status", "report-7")["schedule"]["args"] == {"customer": 7}
