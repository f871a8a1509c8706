import asyncio
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
import tracemalloc

import pytest
from support import is_running, wait_until

from runner import Caller, CommandError, HandlerTimeout, Runner, UsageError
from runner.wording import headline


class Shell(Runner):
    def on_plain(self, ctx, command, options):
        return ctx.sh(command, **options)

    async def on_awaited(self, ctx, command, options):
        return await ctx.sh(command, **options)


@pytest.fixture(params=["plain", "awaited"])
def sh(request):
    with Caller(Shell) as caller:
        yield lambda command, **options: caller.run(request.param, command=command, options=options)[0]


def failure(sh, command, kind=CommandError, **options):
    with pytest.raises(kind) as caught:
        sh(command, **options)
    return caught.value


@pytest.mark.parametrize(
    ("line", "code", "printed"),
    [
        ("false | gzip > /dev/null", 1, ""),
        ("false | cat && echo no", 1, ""),
        ("false | cat || echo yes", 0, "yes\n"),
        ("yes | head -1", 0, "y\n"),
        ("yes | cat | head -1 # a comment", 0, "y\n"),
        ("true && yes | head -1", 0, "y\n"),
        ("false | yes | head -1", 1, "y\n"),
        ("yes | (head -1; exit 3)", 3, "y\n"),
        ("true | (exit 141)", 141, ""),
        ("yes | head -1; exit 141", 141, "y\n"),
        ("yes | head -1; false", 1, "y\n"),
        ("yes | head -1; yes | head -1", 0, "y\ny\n"),
        ("(yes | head -1)", 0, "y\n"),
        ("set -e; x=$(yes | head -1); echo $x", 0, "y\n"),
        ("first() { yes | head -1; }; first", 0, "y\n"),
        ("for n in 1 2; do yes $n | head -1; done", 0, "1\n2\n"),
        ("set -eu; yes | head -1; echo on; false; echo no", 1, "y\non\n"),
        ("set -e; yes | head -1; (false); echo no", 1, "y\n"),
        ("set -e; first() { yes | head -1; }; first; first; false; echo no", 1, "y\ny\n"),
        ("yes | head -1; (exit 141)", 141, "y\n"),
        ("set -e; yes | head -1; x=$(yes | head -1); echo $x", 0, "y\ny\n"),
        ("yes | head -1; echo a b; echo $_", 0, "y\na b\nb\n"),
        ("set -e; false | yes | head -1; echo no", 1, "y\n"),
        ("trap 'echo bye' EXIT; yes | head -1; echo on", 0, "y\non\nbye\n"),
        # Bash skips what follows, so the line must not pass for a success.
        ("yes | head -1 && echo skipped", 141, "y\n"),
        ("yes | head -1; yes | head -1 && echo skipped", 141, "y\ny\n"),
    ],
)
def test_a_pipeline_fails_with_any_stage_but_one_that_sigpipe_ended(sh, line, code, printed):
    done = sh(line, ok=range(256))
    assert (done.returncode, done.stdout, done.stderr) == (code, printed, "")


def test_another_shell_runs_the_string_by_its_own_rules(sh):
    assert sh("false | cat; echo $? $0", shell="/bin/sh").stdout == "0 /bin/sh\n"
    assert "no program 'no-such-shell'" in str(failure(sh, "true", shell="no-such-shell"))


def test_without_bash_a_string_runs_in_sh(script):
    program = script("""
        import shutil
        from runner import Caller, Runner
        which = shutil.which
        shutil.which = lambda name, **options: None if "bash" in name else which(name, **options)
        class Shop(Runner):
            def on_x(self, ctx): print(ctx.sh("false | echo $0").stdout)
        Caller(Shop).run("x")
    """)
    assert (program.wait(), program.out.strip()) == (0, "/bin/sh")


def test_the_error_holds_both_streams_and_its_headline_is_the_last_line(sh):
    error = failure(sh, "seq 100000; echo disk full; exit 2")
    assert error.stdout.endswith("100000\ndisk full") and len(str(error)) < 5000
    assert headline("".join(traceback.format_exception(error))).endswith("exited with code 2: disk full")
    error = failure(sh, [sys.executable, "-c", "print('| row'); 1 / 0"])
    assert error.stdout == "| row" and "| row" in str(error) and "Traceback" in error.stderr
    for text in ("".join(traceback.format_exception(error)), str(error)):
        assert headline(text).endswith("exited with code 1: ZeroDivisionError: division by zero")
    assert vars(pickle.loads(pickle.dumps(error))) == vars(error)


def test_a_timeout_keeps_the_output(sh):
    def times_out(limit):
        error = failure(sh, "echo out; echo stuck >&2; sleep 1000", HandlerTimeout, timeout=limit)
        return error if error.stderr else times_out(limit * 2)  # a busy machine had not got that far

    error = times_out(0.05)
    assert (error.stdout, error.stderr) == ("out", "stuck")
    assert headline(str(error)).endswith("and was killed: stuck")


def test_ok_names_the_codes_that_mean_success(sh):
    assert sh("exit 24", ok=(0, 24)).returncode == sh("exit 24", ok=24).returncode == 24
    assert failure(sh, "exit 23", ok=(0, 24)).returncode == 23
    assert failure(sh, "kill -9 $$").returncode == -9


def test_bytes_go_in_and_come_out_unchanged(sh):
    data = b"\n" + bytes(range(256)) * 4000
    assert sh(["cat"], input=data, text=False).stdout == data
    assert sh(["head", "-c", "2"], input=data, text=False).stdout == b"\n\0"
    assert sh(["cat"]).stdout == sh(["cat"], input="").stdout == ""
    error = failure(sh, "cat; echo bad >&2; false", input=data, text=False)
    assert data.endswith(error.stdout) and error.stderr == b"bad\n" and str(error).endswith("code 1: bad")
    failure(sh, ["sleep", "1000"], HandlerTimeout, input=data, text=False, timeout="20ms")


def test_standard_output_can_go_to_a_file(sh, tmp_path):
    (tmp_path / "out").write_text("what was there before")
    done = sh("echo one; echo two >&2", stdout="out", cwd=tmp_path)
    assert (done.stdout, done.stderr, (tmp_path / "out").read_text()) == (None, "two\n", "one\n")
    assert "cannot start" in str(failure(sh, "true", stdout=tmp_path / "no" / "out"))
    assert "cannot start" in str(failure(sh, ["./out"], stdout="out", cwd=tmp_path))
    assert (tmp_path / "out").read_text() == "one\n"


def test_output_takes_no_memory_until_it_is_read(sh):
    sh("true")
    tracemalloc.start()
    try:
        done = sh("head -c 20000000 /dev/zero")
        assert "20,000,000 bytes" in repr(done)
        failure(sh, "head -c 20000000 /dev/zero; false")
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
    assert isinstance(done, subprocess.CompletedProcess)
    assert len(pickle.loads(pickle.dumps(done)).stdout) == len(done.stdout) == 20_000_000


def test_results_that_are_kept_hold_no_files(sh):
    sh("true")
    before = len(os.listdir("/dev/fd"))
    kept = [(sh("echo hi"), failure(sh, "false")) for _ in range(10)]
    assert len(os.listdir("/dev/fd")) < before + len(kept)


def test_none_leaves_a_variable_out(sh, monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    assert sh('echo "${TOKEN-unset}"', env={"TOKEN": None, "NEVER_SET": None}).stdout == "unset\n"


def test_a_list_gets_its_environment_whatever_the_names(sh, tmp_path):
    assert "app.port=80\n" in sh(["env"], env={"app.port": "80"}).stdout
    (tmp_path / "mine").symlink_to("/bin/sh")
    assert sh(["mine", "-c", "echo hi"], env={"PATH": tmp_path}).stdout == "hi\n"


@pytest.mark.parametrize(
    "options",
    [{"ok": ()}, {"ok": "0"}, {"ok": True}, {"text": 0}, {"stdout": -1}, {"shell": True}, {"env": ["A=1"]}],
)
def test_a_bad_option_is_named(sh, options):
    assert f"ctx.sh({next(iter(options))})" in str(failure(sh, "true", UsageError, **options))


def test_a_command_that_succeeded_may_leave_a_process_behind(sh):
    pid = int(sh("sleep 1000 & echo $!").stdout)
    try:
        assert is_running(pid)
    finally:
        os.kill(pid, signal.SIGKILL)


def test_awaited_commands_hold_no_thread(tmp_path):
    class Shop(Runner):
        async def on_x(self, ctx):
            before = set(threading.enumerate())
            lines = (f"touch {n}; exec sleep 1000" for n in range(5))
            tasks = [asyncio.create_task(ctx.sh(line, cwd=tmp_path)) for line in lines]
            while len(os.listdir(tmp_path)) < 5:
                await asyncio.sleep(0.005)
            added = set(threading.enumerate()) - before
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            return added

    with Caller(Shop) as caller:
        assert caller.run("x") == [set()]


KILLED = """
    import os, sys, threading, time
    from runner import Caller, Runner, process, thread

    LINE = "sleep 1000 & echo $PPID $$ $! > new; mv new pids; wait"

    class Shop(Runner):
        def on_plain(self, ctx): ctx.sh(LINE)
        def on_list(self, ctx): ctx.sh(["sh", "-c", LINE])
        @thread
        def on_thread(self, ctx): ctx.sh(LINE)
        async def on_awaited(self, ctx): await ctx.sh(LINE)
        @process
        def on_process(self, ctx): ctx.sh(LINE)

        def on_in_fork(self, ctx):
            ctx.sh("true")
            if os.fork() == 0:
                ctx.sh(LINE)
            time.sleep(1000)

        def on_beside_fork(self, ctx):
            threading.Thread(target=ctx.sh, args=[LINE.replace("new pids", "new early")]).start()
            while not os.path.exists("early"):
                time.sleep(0.005)
            if os.fork() == 0:
                os.rename("early", "pids")
                sys.stdin.read()
                os._exit(0)
            time.sleep(1000)

    if __name__ == "__main__":
        with Caller(Shop) as caller:
            caller.run(sys.argv[1])
            time.sleep(1000)
"""


@pytest.mark.parametrize("tag", ["plain", "list", "thread", "awaited", "process", "in_fork", "beside_fork"])
def test_a_command_and_its_group_die_with_a_process_that_is_killed(script, tmp_path, tag):
    program = script(KILLED, tag, stdin=subprocess.PIPE)
    with program.process.stdin:
        wait_until((tmp_path / "pids").exists)
        parent, *group = map(int, (tmp_path / "pids").read_text().split())
        os.kill(program.pid if tag == "process" else parent, signal.SIGKILL)
        wait_until(lambda: not any(map(is_running, group)))


@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), 9)", "raise KeyboardInterrupt"])
def test_a_command_never_runs_if_its_start_is_cut_short(script, tmp_path, ending):
    program = script(f"""
        import os, subprocess, time
        from runner import Caller, Runner

        class CutShort(subprocess.Popen):
            def __init__(self, arguments, **options):
                super().__init__(arguments, **options)
                if "touch ran" in str(arguments):
                    print("pid", self.pid)
                    {ending}

        class Shop(Runner):
            def on_x(self, ctx):
                subprocess.Popen = CutShort
                try:
                    ctx.sh("touch ran; sleep 1000")
                except KeyboardInterrupt:
                    time.sleep(1000)

        Caller(Shop).run("x")
    """)
    pid = program.expect("pid").split()[1]
    wait_until(lambda: not is_running(pid))
    assert not (tmp_path / "ran").exists()
