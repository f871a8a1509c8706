"""--processes, --max-memory, and children that die."""

import os
import signal
import subprocess

import psutil
import pytest
from supervisor_helpers import SAY, pids, reloaded, said
from support import is_running, wait_until, write

ANNOUNCING = f"""
    {SAY}
    class Shop(Runner):
        @first_run
        def go(self): say("up", os.getpid())
        def on_grow(self): self.ballast = b"x" * 150_000_000
"""


def enqueue(cli, tag, count):
    write(cli.folder / "jobs", "".join(f'{{"n": {n}}}\n' for n in range(count)))
    cli("enqueue", "--tag", tag, "--from-file", "jobs")


def test_the_supervisor_loads_nothing_that_runs_handlers(cli):
    cli.save("class Shop(Runner):\n @first_run\n def go(self, n): self.caller.stop()")
    listing = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import runner.cli as c; c.main()"
    )
    program = cli.python("-c", listing, "periodic", "--reload", "--tz", "UTC", "--arg", "n=1")
    assert program.wait() == 0, program.err
    parts = {name.split(".")[1] for name in program.out.split() if name.startswith("runner.")}
    assert "supervisor" in parts
    assert not parts & {"caller", "daemon", "execution", "jobs", "runtime", "sources", "stores"}


def test_a_reload_replaces_every_process(cli):
    cli.save(ANNOUNCING)
    write(cli.folder / "pyproject.toml", "[tool.runner]\nprocesses = 3")
    daemon = cli.daemon()
    pids(daemon, "up", 3)
    reloaded(daemon)
    children = pids(daemon, "up", 6)
    wait_until(lambda: [is_running(pid) for pid in children] == [False] * 3 + [True] * 3)
    cli.stop(daemon)
    assert daemon.err.count("Started") == daemon.err.count("Reloaded") == 1
    assert not any(map(is_running, children))


@pytest.mark.parametrize(
    ("number", "words"), [(signal.SIGKILL, "killed by SIGKILL"), (signal.SIGTERM, "stopped")]
)
def test_a_child_that_is_killed_is_started_again_with_backoff(cli, number, words):
    cli.save(ANNOUNCING)
    daemon = cli.daemon()
    for count, wait in enumerate(("250 ms", "500 ms"), 1):
        child = pids(daemon, "up", count)[-1]
        os.kill(child, number)
        assert f"Another starts in {wait}" in (line := daemon.expect(f"Process {child}"))
        assert words in line
    pids(daemon, "up", 3)
    cli.stop(daemon)


def test_a_hangup_to_a_child_reloads(cli):
    cli.save(ANNOUNCING)
    daemon = cli.daemon()
    os.kill(pids(daemon, "up", 1)[0], signal.SIGHUP)
    daemon.expect("Reloaded")


def test_a_restart_into_broken_code_goes_on_trying(cli):
    cli.save(ANNOUNCING)
    daemon = cli.daemon()
    cli.save("def broken(:")
    os.kill(pids(daemon, "up", 1)[0], signal.SIGKILL)
    assert "SyntaxError" in daemon.expect("did not come up")
    cli.save(ANNOUNCING)
    pids(daemon, "up", 2)
    cli.stop(daemon)


def test_under_fail_fast_a_death_stops_all(cli):
    cli.save(ANNOUNCING)
    daemon = cli.daemon("--processes", "2", "--fail-fast")
    os.kill(pids(daemon, "up", 2)[0], signal.SIGKILL)
    assert daemon.wait() == 1
    assert "killed by SIGKILL" in daemon.err


@pytest.mark.parametrize(
    ("source", "code", "words"),
    [("def broken(:", 2, "shop.py:2: SyntaxError"), ("import os; os._exit(3)", 3, "exited with code 3")],
)
def test_a_first_start_that_fails_says_so_once(cli, source, code, words):
    cli.save(source)
    [line] = cli("worker", "--processes", "3", code=code).err.splitlines()
    assert words in line


def test_a_dead_childs_command_is_dead_before_its_job_runs_again(cli):
    cli.save(f"""
        {SAY}
        class Shop(Runner):
            def on_go(self, n, ctx):
                if os.path.exists("pid"):
                    say("state", ctx.sh("ps -o stat= -p $(cat pid) || echo gone").stdout.strip())
                else:
                    say("up", os.getpid())
                    ctx.sh("echo $$ > draft; mv draft pid; exec sleep 1000")
    """)
    enqueue(cli, "go", 1)
    worker = cli.daemon("--processes", "2", command="worker")
    wait_until((cli.folder / "pid").exists)
    child = psutil.Process(pids(worker, "up", 1)[0])
    (guardian,) = (each for each in child.children() if "runner-guardian" in each.cmdline())
    guardian.suspend()  # as on a machine that is too busy to run it
    try:
        child.kill()
        wait_until(lambda: not is_running(child.pid))
        assert child.pid in [each["pid"] for each in cli.json("status")["processes"]]
    finally:
        guardian.resume()
    assert worker.expect("state ").split()[1].startswith(("gone", "Z"))


def test_a_child_that_has_grown_is_replaced(cli):
    cli.save(ANNOUNCING)
    daemon = cli.daemon("--max-memory", "140 MB")
    cli("enqueue", "--tag", "grow")
    old, new = pids(daemon, "up", 2)
    wait_until(lambda: not is_running(old))
    assert f"Process {old} has grown to" in daemon.err and is_running(new)
    cli.stop(daemon)
    assert [job["state"] for job in cli.json("jobs", "list")] == ["succeeded"]


def test_a_limit_below_the_size_at_the_start_is_pointed_out(cli):
    cli.save(ANNOUNCING)
    daemon = cli.daemon("--max-memory", "1M")
    assert "just to start, which is over --max-memory" in daemon.err
    cli.stop(daemon)


def test_a_drain_sums_its_processes(cli):
    cli.save(f"""
        {SAY}
        class Shop(Runner):
            def on_go(self, n):
                open(f"seen/{{os.getpid()}}", "w").close()
                while len(os.listdir("seen")) < 2:
                    time.sleep(0.01)
                if n == 5:
                    raise Fail("no")
    """)
    (cli.folder / "seen").mkdir()
    enqueue(cli, "go", 20)
    drained = cli("worker", "--drain", "--processes", "2", "--workers", "1", code=1)
    assert drained.out == "19 succeeded, 1 failed, 0 retrying\n"


def test_a_drain_ends_what_a_replaced_child_began(cli):
    cli.save(f"""
        {SAY}
        class Shop(Runner):
            @retry(1, delay=0)
            @then("last")
            def on_go(self, n, ctx):
                say("begun", os.getpid())
                while not os.path.exists("release"):
                    assert ctx.sleep(0.01)
                assert n or ctx.attempt == 2
            def on_last(self): pass
    """)
    enqueue(cli, "go", 2)
    worker = cli.daemon("--drain", command="worker")
    wait_until(lambda: len(said(worker, "begun")) == 2)
    reloaded(worker)
    cli("status")
    (cli.folder / "release").touch()
    assert worker.wait() == 0, worker.out + worker.err
    assert worker.out.endswith("4 succeeded, 0 failed, 0 retrying\n")


def test_process_handlers_work_in_a_child(cli):
    cli.save("class Shop(Runner):\n @process\n def on_go(self, n): print('square', n * n)")
    enqueue(cli, "go", 1)
    assert cli("worker", "--drain").out == "square 0\n1 succeeded, 0 failed, 0 retrying\n"


def test_children_get_the_interpreters_flags_and_a_bare_command_line(cli):
    cli.save(f"""
        {SAY}
        class Shop(Runner):
            @first_run
            def go(self): say("up", os.getpid(), __debug__, sys.flags.utf8_mode, *sys.warnoptions)
    """)
    write(cli.folder / "json.py", "raise SystemExit('shadowed')")
    flags = "-O", "-Xutf8", "-Wignore"
    daemon = cli.python(*flags, "-m", "runner", "periodic", env={"RUNNER_STORE": "private.db"})
    [child] = pids(daemon, "up", 1)
    assert said(daemon, "up")[0][1:] == ["False", "1", "ignore"]
    shown = subprocess.run(["ps", "-ww", "-o", "args=", "-p", str(child)], capture_output=True, text=True)
    assert "runner.cli.child" in shown.stdout and "private.db" not in shown.stdout
    cli.stop(daemon)


def test_a_stream_of_reloads_reaches_every_process(cli):
    cli.save(ANNOUNCING)
    daemon = cli.daemon("--processes", "2")
    first = pids(daemon, "up", 2)
    wait_until(lambda: daemon.signal(signal.SIGHUP) or not any(map(is_running, first)))
    cli.stop(daemon)
