import json
import os
import signal
import socket
import subprocess
import sys
import tempfile

import pytest
from support import PATIENCE, is_running, wait_until

STUCK = """
    import time
    class Shop(Runner):
        @periodic("20ms")
        def stuck(self):
            print("begun")
            time.sleep(1000)
"""
FAILING = """
    class Shop(Runner):
        @periodic("50ms")
        def fail(self, ctx):
            ctx.log.info("one\\n2027-01-01 00:00:00 ERROR forged", extra={"ratio": float("nan")})
            raise OSError("disk\\n2027-01-01 00:00:00 INFO forged \\x1b[2J")
        @on_failure
        def alert(self, handler):
            print("alert for", handler)
"""


def started(cli, *arguments, first="begun"):
    program = cli.start("periodic", *arguments)
    program.expect(first)
    return program


def test_it_fires_on_boundaries_on_the_thread_that_built_the_runner(cli):
    cli.save("""
        import sqlite3
        class Shop(Runner):
            def __init__(self):
                self.db = sqlite3.connect(":memory:")
            @periodic("250ms")
            def tick(self, ctx, factor: int):
                print(f"tick {ctx.scheduled_at:%f%z}", *self.db.execute("SELECT ? * 2", [factor]))
    """)
    daemon = cli.daemon("--arg", "factor=21", "--tz", "Asia/Tokyo")
    daemon.expect("tick")
    cli.stop(daemon)
    assert set(daemon.out.splitlines()) <= {f"tick {ms:03}000+0900 (42,)" for ms in (0, 250, 500, 750)}
    assert f"The store is {cli.folder.resolve()}/runners/.runner/state.db" in daemon.err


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


def test_errors_are_logged_beside_on_failure_and_forge_nothing(cli):
    cli.save(FAILING)
    daemon = started(cli, first="alert for Shop.fail")
    daemon.expect("alert for Shop.fail")
    cli.stop(daemon)
    assert "ERROR   Shop.fail failed" in daemon.err
    assert 'shop.py", line 6' in daemon.err
    assert "\x1b" not in daemon.err
    assert not any(line.startswith("2027-01-01") for line in daemon.err.splitlines())


def test_json_logs_and_fail_fast(cli):
    cli.save(FAILING)
    lines = cli("periodic", "--log-format", "JSON", "--fail-fast", code=1).err.splitlines()
    records = [json.loads(line, parse_constant=pytest.fail) for line in lines]
    said, failed = (record for record in records if record.get("handler") == "Shop.fail")
    assert said["run_id"] == failed["run_id"]
    assert failed["error"].startswith("OSError: disk\n")
    assert "shop.py" in failed["traceback"]


@pytest.mark.parametrize(
    ("marks", "body", "code"),
    [("@thread", "self.caller.stop()", 0), ("@max_failures(2, stop=True)", "1 / 0", 1)],
)
def test_a_handler_can_end_the_daemon(cli, marks, body, code):
    cli.save(f"class Shop(Runner):\n @periodic('20ms')\n {marks}\n def go(self): {body}")
    assert "Stopped" in cli("periodic", code=code).err


def test_what_cannot_start_exits_2_and_leaves_no_store(cli):
    cli.save("class Shop(Runner):\n @periodic(1)\n def go(self, size): pass")
    assert "needs the argument 'size'" in cli.refusal("periodic")
    assert "does not exist" in cli.refusal("periodic", "--dir", "nowhere", "--reload")
    assert sorted(path.name for path in cli.folder.rglob("*")) == ["runners", "shop.py"]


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


def test_systemd_hears_of_each_stage_and_of_a_stalled_timer(cli):
    cli.save("""
        import os
        class Shop(Runner):
            @periodic("50ms")
            @thread
            def tick(self): pass
            def on_stall(self, ctx):
                print("inherited", os.environ.get("NOTIFY_SOCKET"))
                with self.caller.engine.daemon.daemon.lock:  # which the timer needs
                    while not os.path.exists("release"):
                        ctx.sleep(0.01)
    """)
    with tempfile.TemporaryDirectory() as short, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"{short}/notify")
        systemd.settimeout(PATIENCE)

        def hear(start):
            while not systemd.recv(4096).startswith(start):
                pass

        daemon = cli.start("periodic", env={"NOTIFY_SOCKET": f"{short}/notify", "WATCHDOG_USEC": "150000"})
        hear(b"READY=1")
        hear(b"WATCHDOG=1")
        daemon.signal(signal.SIGHUP)
        hear(b"RELOADING=1\nMONOTONIC_USEC=")
        hear(b"READY=1")
        cli("poke", "stall")
        assert daemon.expect("inherited") == "inherited None"
        systemd.settimeout(1)
        with pytest.raises(TimeoutError):
            for _ in range(PATIENCE * 20):
                systemd.recv(4096)
        systemd.settimeout(PATIENCE)
        (cli.folder / "release").touch()
        hear(b"WATCHDOG=1")
        daemon.signal(signal.SIGTERM)
        hear(b"STOPPING=1")
        assert daemon.wait() == 0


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


def test_a_runner_file_that_configures_logging_silences_no_error(cli):
    cli.save("""
        import logging.config
        logging.config.dictConfig({"version": 1})
        class Shop(Runner):
            @first_run
            def go(self): 1 / 0
    """)
    assert "ZeroDivisionError" in cli("periodic", "--fail-fast", code=1).err
