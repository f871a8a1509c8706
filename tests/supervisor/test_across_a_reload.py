"""What the old and the new child share through the store: slots, overlap, pauses, limits and loops."""

import signal
from itertools import pairwise

import pytest
from supervisor_helpers import SAY, pids, reloaded, said, says_again
from support import is_running, wait_until

#: Each runner file here can wait for the test, and ticks so that the test can tell that time has passed.
PRELUDE = f"""
        {SAY}
        def wait_for(file):
            while not os.path.exists(file):
                time.sleep(0.01)
        class Clock(Runner):
            @periodic("50ms", per_process=True)
            @thread
            def tick(self): say("tick", os.getpid())
"""


def release(cli, file="release"):
    (cli.folder / file).touch()


def passes_time(daemon):
    says_again(daemon, "tick", 8)


def test_no_slot_is_lost_or_doubled(cli):
    cli.save("""
        import sys
        class Shop(Runner):
            @periodic("100ms", overlap="allow")
            @thread
            def tick(self, ctx):
                since, slot = (round(at.timestamp() * 10) for at in (ctx.since, ctx.scheduled_at))
                sys.stdout.write(f"{slot} {since}\\n")
    """)
    daemon = cli.daemon()
    for _ in range(6):
        reloaded(daemon)
        seen = len(daemon.out)
        wait_until(lambda seen=seen: len(daemon.out) > seen)
    cli.stop(daemon)
    periods = sorted(tuple(map(int, line.split())) for line in daemon.out.splitlines())
    assert len({slot for slot, _ in periods}) == len(periods)
    # On a busy machine slots merge, and then the run's period reaches back over them.
    assert all(since <= earlier for (earlier, _), (_, since) in pairwise(periods))


def test_a_scale_order_outlasts_reloads_of_a_worker(cli):
    cli.save("class Shop(Runner):\n def on_go(self): print('old')")
    worker = cli.daemon("--workers", "2", command="worker")

    def workers():
        return [process["workers"] for process in cli.json("status")["processes"]]

    cli("scale", "7")
    wait_until(lambda: workers() == [7])
    cli.save("class Shop(Runner):\n def on_go(self): print('new', self.caller.workers)")
    reloaded(worker)
    reloaded(worker)
    cli("enqueue", "--tag", "go")
    worker.expect("new 7")
    wait_until(lambda: workers() == [7])


def test_a_limit_holds_across_reloads_of_a_worker(cli):
    cli.save("""
        import os
        class Shop(Runner):
            @limit(1)
            def on_slow(self, ctx):
                print("slow began")
                while not os.path.exists("release"):
                    ctx.sleep(0.01)
            def on_quick(self): print("quick ran")
    """)
    worker = cli.daemon(command="worker")
    cli("enqueue", "--tag", "slow")
    cli("enqueue", "--tag", "slow")
    wait_until(lambda: "slow began" in worker.out)
    reloaded(worker)
    reloaded(worker)
    cli("enqueue", "--tag", "quick")
    worker.expect("quick ran")
    assert len(cli.json("jobs", "list", "--state", "queued")) == worker.out.count("slow began") == 1
    (cli.folder / "release").touch()
    wait_until(lambda: worker.out.count("slow began") == 2)
    cli.stop(worker)


@pytest.mark.parametrize("options", ["", "align=False", "per_process=True"])
def test_overlap_holds_over_two_reloads(cli, options):
    cli.save(f"""{PRELUDE}
        class Job(Runner):
            @periodic("50ms", {options})
            @thread
            def work(self):
                say("work", os.getpid())
                wait_for("release")
    """)
    daemon = cli.daemon()
    pids(daemon, "work", 1)
    reloaded(daemon)
    reloaded(daemon)
    passes_time(daemon)
    assert len(said(daemon, "work")) == 1
    release(cli)
    assert pids(daemon, "work", 2)[1] == int(said(daemon, "tick")[-1][0])


def test_the_last_partial_call_overlaps_no_new_run(cli):
    cli.save(f"""{PRELUDE}
        class Job(Runner):
            @periodic("50ms")
            @thread
            def work(self, partial, ctx):
                os.mkdir("alone")
                say("last" if ctx.scheduled_at is None else "work", os.getpid())
                if ctx.scheduled_at is None:
                    wait_for("release")
                os.rmdir("alone")
    """)
    daemon = cli.daemon()
    [old] = pids(daemon, "work", 1)
    reloaded(daemon)
    assert pids(daemon, "last", 1) == [old]
    passes_time(daemon)
    release(cli)
    says_again(daemon, "work")
    cli.stop(daemon)
    assert "failed" not in daemon.err


def test_old_and_new_together_stay_within_the_workers(cli):
    cli.save(f"""{PRELUDE}
        class Job(Runner):
            def on_slow(self):
                say("slow")
                wait_for("release")
    """)
    daemon = cli.daemon("--workers", "2")
    (cli.folder / "jobs").write_text("{}\n" * 6)
    cli("enqueue", "--tag", "slow", "--from-file", "jobs")
    wait_until(lambda: len(said(daemon, "slow")) == 2)
    reloaded(daemon)
    reloaded(daemon)
    passes_time(daemon)
    assert len(said(daemon, "slow")) == 2
    release(cli)
    wait_until(lambda: len(said(daemon, "slow")) == 6)


@pytest.mark.parametrize(("places", "at_once"), [(1, 1), (2, 2)])
def test_a_limit_on_direct_calls_is_shared_unless_it_has_changed(cli, places, at_once):
    def save(places):
        cli.save(f"""{PRELUDE}
        class Job(Runner):
            @first_run
            def go(self): self.caller.run("work")
            @limit({places})
            @thread
            def on_work(self):
                say("work", os.getpid())
                wait_for("release")
        """)

    save(1)
    daemon = cli.daemon()
    pids(daemon, "work", 1)
    save(places)
    reloaded(daemon)
    passes_time(daemon)
    assert len(pids(daemon, "work", at_once)) == at_once
    release(cli)
    pids(daemon, "work", 2)


def test_a_retry_under_way_ends_in_the_old_code_uncancelled(cli):
    cli.save(f"""{PRELUDE}
        class Job(Runner):
            @retry(1, delay=0.01)
            @repeat()
            @thread
            def work(self, ctx):
                say("old", ctx.attempt, ctx.cancelled)
                wait_for("release")
                assert ctx.attempt == 2
    """)
    daemon = cli.daemon()
    [old] = pids(daemon, "tick", 1)
    cli.save(f"{SAY}\nclass Job(Runner):\n @repeat(1)\n def work(self): say('new')")
    reloaded(daemon)
    release(cli)
    wait_until(lambda: not is_running(old) and said(daemon, "new") and len(said(daemon, "old")) > 1)
    assert said(daemon, "old") == [["1", "False"], ["2", "False"]]


def test_the_old_code_fires_until_the_new_is_set_up(cli):
    cli.save(PRELUDE)
    daemon = cli.daemon()
    cli.save(f"""{PRELUDE}
        class Job(Runner):
            @first_run
            def set_up(self):
                say("setting up")
                wait_for("release")
    """)
    daemon.signal(signal.SIGHUP)
    daemon.expect("setting up")
    passes_time(daemon)
    [old] = pids(daemon, "tick", 1)
    release(cli)
    pids(daemon, "tick", 2)
    wait_until(lambda: not is_running(old))


def test_a_set_up_that_fails_in_its_chain_leaves_the_old_code_firing(cli):
    cli.save(PRELUDE)
    daemon = cli.daemon()
    cli.save(f"""{PRELUDE}
        class Job(Runner):
            @first_run
            @then("connect")
            def set_up(self): pass
            def on_connect(self): raise OSError("no route")
    """)
    daemon.signal(signal.SIGHUP)
    assert "Job.on_connect failed at start-up: OSError: no route" in daemon.expect("The reload failed")
    passes_time(daemon)
    assert len(pids(daemon, "tick", 1)) == 1


@pytest.mark.parametrize("by", ["command", "handler"])
def test_a_pause_stays_until_it_is_resumed(cli, by):
    cli.save(f"""{PRELUDE}
        class Job(Runner):
            @periodic("50ms")
            def work(self): say("work", os.getpid())
            def on_hold(self):
                self.caller.pause("Job.work")
                say("held")
            def on_free(self): self.caller.resume("Job.work")
    """)
    daemon = cli.daemon()
    [old] = pids(daemon, "work", 1)
    if by == "command":
        cli("pause", "Job.work")
    else:
        cli("poke", "hold")
        daemon.expect("held")
    reloaded(daemon)
    reloaded(daemon)
    passes_time(daemon)
    assert pids(daemon, "work", 1) == [old]
    cli("resume", "Job.work") if by == "command" else cli("enqueue", "--tag", "free")
    pids(daemon, "work", 2)


def test_a_handler_that_gave_up_is_revived(cli):
    cli.save("class Job(Runner):\n @periodic('50ms')\n @max_failures(1)\n def work(self): 1 / 0")
    daemon = cli.daemon()
    wait_until(lambda: daemon.err.count("until it is resumed") == 1)
    reloaded(daemon)
    wait_until(lambda: daemon.err.count("until it is resumed") == 2)


def looping(delay):
    return f"""{PRELUDE}
        class Job(Runner):
            @repeat(3, delay={delay!r}, args={{"page": 1}})
            def pages(self, page):
                say("turn", page)
                return {{"page": page + 1}}
            @repeat()
            def once(self):
                say("turn", "once")
                raise Stop
            @populate("item", delay=lambda end: 1000)
            def fetch(self): say("turn", "fetch")
            def on_item(self): pass
    """


@pytest.mark.parametrize(("delay", "again"), [("1h", []), ("2h", [["1"]])])
def test_a_loop_keeps_its_place_unless_it_has_changed(cli, delay, again):
    cli.save(looping("1h"))
    daemon = cli.daemon()
    wait_until(lambda: len(said(daemon, "turn")) == 3)
    cli.save(looping(delay))
    reloaded(daemon)
    wait_until(lambda: len(said(daemon, "turn")) >= 3 + len(again))
    passes_time(daemon)
    assert said(daemon, "turn")[3:] == again
    cli("poke", "Job.pages")
    wait_until(lambda: said(daemon, "turn")[3:] == [*again, ["2"]])


def test_a_turn_under_way_counts_and_feeds_the_next(cli):
    cli.save(f"""{PRELUDE}
        class Job(Runner):
            @repeat(2, delay=0.01)
            @thread
            def work(self, result=0):
                say("turn", os.getpid(), result)
                wait_for("release")
                return result + 1
    """)
    daemon = cli.daemon()
    pids(daemon, "turn", 1)
    reloaded(daemon)
    release(cli)
    old, new = pids(daemon, "turn", 2)
    passes_time(daemon)
    assert said(daemon, "turn") == [[str(old), "0"], [str(new), "1"]]


def test_items_that_a_reload_drops_are_fetched_again_at_once(cli):
    cli.save(f"""{PRELUDE}
        class Job(Runner):
            @populate("item", delay="1d")
            def fetch(self): return [1, 2]
            def on_item(self, item):
                say("item", item)
                wait_for("release")
    """)
    daemon = cli.daemon("--workers", "1")
    wait_until(lambda: said(daemon, "item"))
    reloaded(daemon)
    passes_time(daemon)
    release(cli)
    wait_until(lambda: said(daemon, "item") == [["1"], ["1"], ["2"]])


def test_a_run_from_before_the_reload_can_stop_the_command(cli):
    cli.save(f"""
        {SAY}
        class Shop(Runner):
            def on_go(self):
                say("began")
                while not os.path.exists("now"):
                    time.sleep(0.01)
                self.caller.stop()
    """)
    cli("enqueue", "--tag", "go")
    worker = cli.daemon(command="worker")
    wait_until(lambda: said(worker, "began"))
    reloaded(worker)
    (cli.folder / "now").touch()
    assert worker.wait() == 0
