"""`runner logs` and `runner retry`, and what handlers print under the command."""

import os
import signal

from support import wait_until


def test_prints_stay_apart_on_threads_in_coroutines_and_in_children(cli):
    cli.save("""
        import asyncio, logging, sys, time
        def say(n, step):
            print(n, step, file=sys.stderr if step % 2 else sys.stdout)
        class Shop(Runner):
            def on_go(self, n: int):
                for step in range(3):
                    say(n, step)
                    time.sleep(0.005)
                logging.getLogger("shop").info("end %d", n)
            @on("go")
            async def awaited(self, n: int):
                for step in range(3):
                    say(n, step)
                    await asyncio.sleep(0.005)
                logging.getLogger("shop").info("end %d", n)
            @on("go")
            @process
            def apart(self, n: int, ctx):
                say(n, 0)
                ctx.sh(f"echo {n} 1")
                say(n, 2)
                ctx.log.info("end %d", n)
                ctx.progress(n, 3)
    """)
    for n in range(3):
        cli("enqueue", "--tag", "go", "--arg", f"n={n}")
    worker = cli("worker", "--drain", "--workers", "4")
    assert worker.err.count("end 1") == 3
    found = cli.json("logs", "go", "--limit", "9")
    assert len(found) == 9
    for each in found:
        n = (each["job_id"] - 1) // 3
        *printed, logged = each["output"].splitlines()
        assert (printed, logged[8:]) == ([f"{n} {step}" for step in range(3)], f" INFO    end {n}")
        if each["handler"] == "Shop.apart":
            assert each["progress"] == {"done": n, "total": 3, "message": None}


def test_it_is_followed_as_it_comes_and_outlives_a_kill(cli):
    cli.save("""
        import os, time
        class Shop(Runner):
            @cron("0 2 29 2 *")
            def nightly(self, ctx):
                print(os.getpid(), "\\x1b[2Jcleared\\rü\\ttab")
                ctx.progress(3, 4, "tables")
                while not os.path.exists("go"):
                    time.sleep(0.01)
                print("second")
                time.sleep(60)
    """)
    daemon = cli.daemon()
    cli("poke")
    wait_until(lambda: cli.json("logs", "Shop.nightly"), "the first line")
    run_id = cli.json("history")[0]["id"]
    follower = cli.start("logs", "--run", run_id, "--follow")
    follower.expect("cleared")
    (cli.folder / "go").touch()
    follower.expect("second")
    pid = int(follower.out.split()[0])
    os.kill(pid, signal.SIGKILL)
    assert follower.wait() == 0
    cli.stop(daemon)
    expected = f"{pid} \\x1b[2Jcleared\\rü\ttab\nsecond\n"
    shown = cli("logs", "Shop.nightly")
    assert follower.out == shown.out == expected
    assert f"run {run_id}, attempt 1" in shown.err
    assert "3 of 4 (75%): tables" in shown.err
    assert "running" not in shown.err


def test_a_childs_last_line_outlives_its_crash(cli):
    cli.save("""
        import os
        class Shop(Runner):
            @process
            @retry(0)
            def on_go(self):
                print("about to crash")
                os.kill(os.getpid(), 9)
    """)
    cli("enqueue", "--tag", "go")
    cli("worker", "--drain", code=1)
    shown = cli("logs", "--job", "1")
    assert shown.out == "about to crash\n"
    assert "Shop.on_go failed: " in shown.err
    assert cli("logs", "--run", cli.json("history")[0]["id"]).out == shown.out


def test_a_flood_costs_flat_memory_and_64_kib(cli):
    cli.save("""
        import os, sys, tracemalloc
        class Shop(Runner):
            def on_go(self):
                os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
                block = "x" * (2**16 - 1)
                tracemalloc.start()
                for _ in range(2**14):
                    print(block)
                return tracemalloc.get_traced_memory()[1]
    """)
    cli("enqueue", "--tag", "go")
    cli("worker", "--drain")
    (kept,) = cli.json("logs", "go")
    assert kept["bytes"] == 2**30
    assert kept["output"].count("x") == 2**16 - 1
    assert cli.json("jobs", "show", "1")["result"] < 5_000_000


def test_a_step_of_a_manual_run_is_retried_with_its_arguments(cli):
    cli.save("""
        import os
        class Etl(Runner):
            @cron("0 2 29 2 *")
            @then("load")
            def nightly(self, table): return {"rows": 3}
            @then("publish")
            def on_load(self, table, rows):
                print("loading", table, rows)
                os.stat("mended")
            def on_publish(self, table): print("published", table)
    """)
    cli("migrate")
    cli("run", "--handler", "Etl.nightly", "--arg", "table=orders", code=1)
    assert cli("logs", "load").out == "loading orders 3\n"
    assert "Result: {'rows': 3}" in cli("history", "--verbose").out
    (cli.folder / "mended").touch()
    assert "waits for one" in cli("retry", cli.json("history", "--state", "failed")[0]["id"]).err
    assert cli("worker", "--drain").out.startswith("loading orders 3\npublished orders\n")
    assert "Give one of" in cli.refusal("logs")
    assert "no job 99" in cli.refusal("logs", "--job", "99")
    assert "no run 'x'" in cli.refusal("logs", "--run", "x")
