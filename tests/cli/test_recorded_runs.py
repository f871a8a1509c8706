"""`runner run` beside a daemon, and history by slot."""

import signal
from datetime import UTC, datetime

from support import wait_until

BACKUP = """
    import os, time
    class Backup(Runner):
        @cron("0 2 29 2 *", overlap="{overlap}")
        @then("copied")
        def nightly(self, hold: bool = False):
            print("began", flush=True)
            while hold and not os.path.exists("go"):
                time.sleep(0.01)

        def on_copied(self):
            if os.path.exists("broken"):
                raise OSError("no space")

        @first_run
        def set_up(self): print("set up", flush=True)
"""
RUN = ("run", "--handler", "Backup.nightly")


def outcomes(cli):
    runs = reversed(cli.json("history"))
    return [(run["handler"], run["source"], run["state"]) for run in runs if run["source"] != "first_run"]


def test_it_is_recorded_with_its_chain_only_where_a_store_exists(cli):
    cli.save(BACKUP.format(overlap="skip"))
    cli(*RUN)
    assert not (cli.folder / "runners" / ".runner").exists()
    cli("migrate")
    done = cli(*RUN)
    assert (done.out, done.err) == ("began\n", "")
    (cli.folder / "broken").touch()
    assert cli(*RUN, code=1).err.count("OSError: no space") == 1
    head = ("Backup.nightly", "manual", "succeeded")
    step = ("Backup.on_copied", "chain")
    assert outcomes(cli) == [head, (*step, "succeeded"), head, (*step, "failed")]


def test_it_is_skipped_while_a_daemon_runs_it_and_the_reverse(cli):
    cli.save(BACKUP.format(overlap="skip"))
    daemon = cli.daemon("--arg", "hold=true")
    manual = cli.start(*RUN, "--arg", "hold=true")
    manual.expect("began")
    cli("poke")
    daemon.expect("was skipped")
    manual.kill()
    daemon.expect("was cut off")
    cli("poke")
    daemon.expect("began")
    refused = cli(*RUN, code=1)
    assert (refused.out, "still going" in refused.err) == ("", True)
    assert cli(*RUN, "--store", ":memory:").out == "began\n"
    (cli.folder / "go").touch()
    cli.stop(daemon)


def test_under_queue_it_waits_its_turn_and_a_signal_ends_the_wait(cli):
    cli.save(BACKUP.format(overlap="queue"))
    cli("migrate")
    first = cli.start(*RUN, "--arg", "hold=true")
    first.expect("began")
    second, third = cli.start(*RUN), cli.start(*RUN)
    wait_until(lambda: len(cli.json("status")["processes"]) == 3)
    third.signal(signal.SIGTERM)
    assert third.wait() in (143, -signal.SIGTERM)
    assert second.out == third.out == ""
    (cli.folder / "go").touch()
    assert (first.wait(), second.wait(), second.out) == (0, 0, "began\n")


def test_a_handler_that_exits_has_failed(cli):
    cli.save("class Backup(Runner):\n    @cron('@daily')\n    def nightly(self): raise SystemExit(0)")
    cli("migrate")
    assert "Backup.nightly failed" in cli(*RUN, code=1).err


def test_history_shows_a_line_for_each_slot(cli):
    cli.save("""
        class Etl(Runner):
            turns = 0
            @periodic("200ms")
            @then("load")
            def nightly(self): self.turns += 1

            def on_load(self):
                if self.turns == 2:
                    self.caller.stop()
                    raise OSError("bad file")
    """)
    cli("periodic")
    failed, fine = [slot for slot in cli.json("history", "--slots") if slot["state"] != "skipped"][:2]
    assert [step["state"] for step in failed["steps"]] == ["succeeded", "failed"]
    assert (failed["state"], fine["state"], fine["handler"]) == ("failed", "succeeded", "Etl.nightly")
    _, line, cause = cli("history", "load", "--slots", "--state", "failed").out.splitlines()
    assert "nightly succeeded" in line
    assert "on_load failed" in line
    assert 0 <= cli.json("history", "--slots", "--state", "failed")[0]["duration"] < 86400
    assert cause.endswith("OSError: bad file")


def test_slots_that_ran_as_jobs_have_their_lines_too(cli):
    cli.save("""
        import os
        class Etl(Runner):
            @cron("0 2 * * *", tz="UTC", overlap="allow")
            @queued
            @then("load")
            def nightly(self): ...

            @retry(0)
            def on_load(self, ctx):
                if ctx.scheduled_at.day == 2 and not os.path.exists("mended"):
                    raise OSError("bad file")

            @after("load")
            def publish(self): ...
    """)

    def slots():
        found = cli.json("history", "load", "--slots", "--tz", "UTC")
        return [
            (each["slot"][:10], each["state"], [step["state"] for step in each["steps"]]) for each in found
        ]

    cli("backfill", "Etl.nightly", "--from", "2024-03-01", "--to", "2024-03-02", "--no-wait")
    cli("worker", "--drain", code=1)
    fine = ("2024-03-01", "succeeded", ["succeeded"] * 3)
    assert slots() == [("2024-03-02", "failed", ["succeeded", "failed", "waiting"]), fine]
    _, line, cause = cli("history", "--slots", "--state", "failed").out.splitlines()
    assert "on_load failed" in line
    assert cause.endswith("OSError: bad file")

    (cli.folder / "mended").touch()
    (failed,) = cli.json("jobs", "list", "--state", "failed")
    assert datetime.fromisoformat(failed["since"]) == datetime(2024, 3, 1, 2, tzinfo=UTC)
    cli("jobs", "retry", str(failed["id"]))
    cli("worker", "--drain")
    assert slots() == [("2024-03-02", *fine[1:]), fine]
