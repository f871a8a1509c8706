import os
import signal
import subprocess
import sys
from textwrap import dedent

import pytest
from supervisor_helpers import SAY, pids, said
from support import PATIENCE, is_running, wait_until

STUCK = """
    import time
    class Shop(Runner):
        @periodic("20ms")
        def stuck(self):
            print("begun")
            time.sleep(1000)
"""
HOLDS_THE_GIL = f"""
    {SAY}
    import ctypes
    class Shop(Runner):
        @first_run
        def go(self):
            say("holding", os.getpid(), self.caller.store.location)
            ctypes.PyDLL(None).sleep(1000)
"""


def started(cli, *arguments, first="begun"):
    program = cli.start("periodic", *arguments)
    program.expect(first)
    return program


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_the_handler_finish_and_exits_0(cli, number):
    cli.save("""
        import time
        class Shop(Runner):
            @periodic("20ms")
            def slow(self, ctx):
                print("begun")
                ctx.sleep(1000)
                time.sleep(0.2)
                print("finished")
    """)
    daemon = started(cli)
    daemon.signal(number)
    assert daemon.wait() == 0
    assert daemon.out == "begun\nfinished\n"


def test_the_end_of_the_grace_time_names_what_is_abandoned(cli):
    cli.save(STUCK)
    daemon = started(cli, "--grace", "100ms")
    cli.stop(daemon, code=1)
    assert "The grace time of 100 ms is over. Abandoned: Shop.stuck" in daemon.err
    assert len(cli.json("history", "--state", "interrupted")) == 1
    again = started(cli, "--fail-fast", first="InterruptedRun")
    wait_until(lambda: again.out)
    assert "Stopping" not in again.err


def test_an_idle_daemon_with_no_grace_exits_0(cli):
    cli.save("class Shop(Runner):\n def on_go(self): pass")
    cli.stop(cli.daemon("--grace", "0"))


def test_a_second_signal_acts_at_once_and_kills_commands(cli):
    cli.save("""
        class Shop(Runner):
            @first_run
            def stuck(self, ctx):
                ctx.sh("echo $$ > draft; mv draft pid; exec sleep 1000")
    """)
    daemon = cli.start("periodic", "--grace", "1h")
    wait_until((cli.folder / "pid").exists)
    daemon.signal(signal.SIGINT)
    daemon.expect("Stopping on SIGINT")
    daemon.signal(signal.SIGINT)
    assert daemon.wait() == 130
    assert "Abandoned: Shop.stuck" in daemon.err
    wait_until(lambda: not is_running(int((cli.folder / "pid").read_text())))


def test_a_signal_ends_an_import_that_hangs(cli):
    cli.save("import time\nprint('importing')\ntime.sleep(1000)")
    cli.stop(started(cli, "--grace", "1h", first="importing"))


def test_an_error_at_the_very_end_of_loading_does_not_hold_up_the_exit(cli):
    (cli.folder / "shop.py").write_text(
        dedent("""
        from runner import Caller, Runner

        class Shop(Runner):
            def on_go(self): ...

        class Faulty(Caller):
            def prepare_work(self, *args, **kwargs):
                scheduler = super().prepare_work(*args, **kwargs)
                scheduler.on_ready = lambda callback: 1 / 0
                return scheduler

        caller = Faulty(Shop)
        """)
    )
    worker = cli.start("worker", "--app", "shop:caller", "--grace", "1h")
    assert worker.wait() == 1
    assert "ZeroDivisionError" in worker.err


def test_a_thread_of_the_users_cannot_hold_up_the_exit(cli):
    cli.save("""
        import threading, time
        class Shop(Runner):
            @first_run
            def go(self):
                threading.Thread(target=time.sleep, args=[1000], name="mine", daemon=False).start()
    """)
    daemon = cli.daemon("--grace", "1s")
    cli.stop(daemon)
    assert "without waiting for mine" in daemon.err


def test_a_child_that_a_handler_forks_can_be_terminated(cli):
    cli.save("""
        import os, signal, time
        class Shop(Runner):
            @first_run
            def go(self):
                read, write = os.pipe()
                if not (child := os.fork()):
                    os.write(write, b"x")
                    time.sleep(20)
                    os._exit(0)
                os.read(read, 1)
                os.kill(child, signal.SIGTERM)
                print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
                self.caller.stop()
    """)
    assert cli("periodic").out == "-15\n"


def test_as_process_1_it_reaps_orphans_and_takes_signals(cli):
    unshare = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--kill-child"]
    if sys.platform != "linux" or subprocess.run(["env", *unshare, "true"], capture_output=True).returncode:
        pytest.skip("this system does not allow `unshare` to make a process namespace")
    cli.save("""
        import os, subprocess, time
        class Shop(Runner):
            @first_run
            def go(self, ctx):
                own = subprocess.Popen("exit 7", shell=True)
                orphan = int(ctx.sh("sleep 0.1 & echo $!").stdout)
                try:
                    while True:
                        os.kill(orphan, 0)  # succeeds for a zombie
                        time.sleep(0.01)
                except ProcessLookupError:
                    print("reaped; my own child gave", own.wait())
    """)
    command = [*unshare, sys.executable, "-m", "runner", "periodic"]
    with subprocess.Popen(command, cwd=cli.folder, stdout=subprocess.PIPE, text=True) as outer:
        try:
            assert outer.stdout.readline() == "reaped; my own child gave 7\n"
            with open(f"/proc/{outer.pid}/task/{outer.pid}/children") as children:
                os.kill(int(children.read()), signal.SIGTERM)
            assert outer.wait(PATIENCE) == 0
        finally:
            outer.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_whole_group_counts_once(cli, number):
    """Ctrl-C reaches the children too, and `timeout` signals first the process and then its group."""
    cli.save(f"""
        {SAY}
        class Shop(Runner):
            @first_run
            @thread
            def slow(self, ctx):
                say("begun", os.getpid())
                ctx.sleep(1000)
                time.sleep(0.3)
                say("finished")
    """)
    in_own_group = "import os; os.setpgid(0, 0); from runner.cli import main; main()"
    daemon = cli.python("-c", in_own_group, "periodic", "--processes", "2")
    pids(daemon, "begun", 2)
    if number == signal.SIGTERM:
        daemon.signal(number)
    os.killpg(daemon.pid, number)
    assert daemon.wait() == 0, daemon.err
    assert len(said(daemon, "finished")) == 2
    assert "ERROR" not in daemon.err and "Traceback" not in daemon.err


def test_a_child_that_holds_the_gil_is_killed_after_a_second_signal(cli):
    cli.save(HOLDS_THE_GIL)
    daemon = cli.start("periodic", "--grace", "1h")
    [child] = pids(daemon, "holding", 1)
    daemon.signal(signal.SIGTERM)
    daemon.expect("Stopping on SIGTERM")
    daemon.signal(signal.SIGTERM)
    assert daemon.wait() == 143
    assert "SIGTERM came again. Abandoned: " in daemon.err
    assert not is_running(child)


def test_after_kill_9_no_child_and_no_temporary_store_is_left(cli):
    cli.save(HOLDS_THE_GIL)
    daemon = cli.start("periodic", "--store", ":memory:", env={"TMPDIR": str(cli.folder)})
    [child] = pids(daemon, "holding", 1)
    folder = os.path.dirname(said(daemon, "holding")[0][1])
    assert os.stat(folder).st_mode & 0o777 == 0o700
    daemon.kill()
    wait_until(lambda: not is_running(child) and not os.path.exists(folder))
