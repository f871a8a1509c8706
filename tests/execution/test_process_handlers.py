import multiprocessing
import os
import signal
import threading
import traceback

import pytest
from calling_helpers import starts_threads_at_exit
from support import PATIENCE, is_running, wait_until, write

from runner import Caller, HandlerTimeout, ProcessError, load_dir

RUNNERS = """
    import asyncio, os, pathlib, signal, subprocess, threading, time
    from runner import Runner, Stop, process, retry, then, thread, timeout
    import _shapes

    class Awkward(Exception):
        def __init__(self, a, b):
            super().__init__(f"{a} and {b}")

    class Heavy(Runner):
        def __init__(self, label="default"):
            self.label, self.lock, self.seen = label, threading.Lock(), []

        @process
        def on_where(self, ctx, n=0):
            self.seen.append(n)
            return os.getpid(), self.label, ctx.handler, _shapes.Point(n)

        @process
        async def on_awaited(self, ctx):
            return await ctx.sleep(0), (await ctx.sh("echo hi")).stdout

        @process
        def on_log(self, ctx):
            import logging
            ctx.log.info("%d rows", 3, extra={"lock": self.lock})
            ctx.log.debug("too fine")
            logging.getLogger("library").error("x" * 200_000, exc_info=KeyError("k"))

        @process
        def on_do(self, code, value=None):
            return eval(code)

        @process
        def on_shell(self, ctx, folder):
            ctx.sh("sleep 1000 & echo $! > new; mv new pid; wait", cwd=folder, timeout="200ms")

        @process
        def on_awkward(self):
            raise Awkward(1, 2)

        @process
        @then("keep")
        @retry(1, delay=0)
        def on_crash_once(self, ctx):
            return {"attempt": 2} if ctx.attempt == 2 else os._exit(1)

        def on_keep(self, attempt):
            self.seen.append(attempt)

        @process
        @thread
        def on_meet(self, folder, name):
            (folder / name).touch()
            while len(list(folder.iterdir())) < 2:
                time.sleep(0.01)
            return os.getpid()

        @process
        @timeout("200ms")
        def on_quick(self):
            return "made it"

        @process
        @thread
        def on_hold(self, folder, name):
            (folder / name).touch()
            while not (folder / "go").exists():
                time.sleep(0.05)

        @process
        @thread
        @timeout(2)
        def on_patient(self):
            return "made it"

        @process
        @timeout(1)
        def on_hang(self, file):
            file.write_text(f"{os.getpid()} {subprocess.Popen(['sleep', '1000']).pid}")
            time.sleep(1000)
"""


@pytest.fixture(scope="module")
def Heavy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runners")
    write(folder / "_shapes.py", "import typing\nclass Point(typing.NamedTuple):\n  x: int")
    write(folder / "heavy work.v2.py", RUNNERS)
    return load_dir(folder)[0]


@pytest.fixture(scope="module")
def caller(Heavy):
    with Caller(Heavy) as caller:
        yield caller


def test_a_reused_child_has_its_own_instance_and_close_leaves_nothing(Heavy):
    threads, children = set(threading.enumerate()), set(multiprocessing.active_children())
    heavy = Heavy("given")
    with Caller(heavy) as caller:
        [(pid, *rest)] = caller.run("where", n=3, ignored=threading.Lock())
        assert rest == ["given", "Heavy.on_where", (3,)] and pid != os.getpid() and not heavy.seen
        assert caller.run("where")[0][0] == pid
    assert not is_running(pid) and set(multiprocessing.active_children()) <= children
    wait_until(lambda: set(threading.enumerate()) <= threads)


def test_a_coroutine_is_awaited_in_the_child(caller):
    assert caller.run("awaited") == [(True, "hi\n")]


def test_an_error_comes_back_with_the_childs_traceback(caller):
    with pytest.raises(ZeroDivisionError) as caught:
        caller.run("do", code="1 / 0")
    shown = "".join(traceback.format_exception(caught.value))
    assert "return eval(code)" in shown and "in handler Heavy.on_do" in shown


def test_what_cannot_cross_is_named(caller):
    with pytest.raises(ProcessError, match=r"Heavy\.on_do cannot be sent.*lock"):
        caller.run("do", code="1", value=threading.Lock())
    with pytest.raises(ProcessError, match=r"Heavy\.on_do.*result.*lock"):
        caller.run("do", code="self.lock")
    with pytest.raises(ProcessError, match="Awkward: 1 and 2"):
        caller.run("awkward")


def test_a_crash_is_an_error_and_can_be_retried(caller):
    with pytest.raises(ProcessError, match=r"Heavy\.on_do.*killed by signal 9"):
        caller.run("do", code="os.kill(os.getpid(), signal.SIGKILL)")
    assert caller.run("crash_once") == [{"attempt": 2}]
    assert caller.handlers[0].runner.seen == [2]


def test_a_child_that_died_while_idle_is_replaced(Heavy):
    with Caller(Heavy) as caller:
        [pid] = caller.run("do", code="os.getpid()")
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: pid not in [child.pid for child in multiprocessing.active_children()])
        assert caller.run("do", code="1") == [1]


def test_with_thread_children_run_side_by_side(caller, tmp_path):
    futures = [caller.run("meet", folder=tmp_path, name=name)[0] for name in "ab"]
    assert len({future.result(PATIENCE) for future in futures}) == 2


def until_in_time(caller, tag, done=lambda: False, **arguments):
    """A child may take longer to start than the timeout allows, and then the next run has it."""
    try:
        return caller.run(tag, **arguments)
    except HandlerTimeout:
        wait_until(lambda: not caller.status()[f"Heavy.on_{tag}"].running)
        return done()


def test_a_timeout_shorter_than_a_childs_start_is_not_hopeless(tmp_path):
    write(tmp_path / "_shapes.py", "import time\ntime.sleep(0.25)")
    write(tmp_path / "heavy.py", RUNNERS)
    with Caller(*load_dir(tmp_path)) as caller:
        assert wait_until(lambda: until_in_time(caller, "quick")) == ["made it"]


def test_a_timeout_kills_the_child_with_its_children(caller, tmp_path):
    file = tmp_path / "pids"
    pids = wait_until(
        lambda: until_in_time(caller, "hang", lambda: file.exists() and file.read_text(), file=file)
    )
    wait_until(lambda: not any(map(is_running, pids.split())))


def test_a_commands_timeout_in_a_child_kills_what_the_command_started(caller, tmp_path):
    wait_until(lambda: until_in_time(caller, "shell", (tmp_path / "pid").exists, folder=tmp_path))
    wait_until(lambda: not is_running(int((tmp_path / "pid").read_text())))


SCRIPT = """
    import os, subprocess, sys, time
    from runner import Caller, Runner, process, thread

    class Heavy(Runner):
        @process
        def on_hang(self):
            print("pids", os.getpid(), subprocess.Popen(["sleep", "1000"]).pid, flush=True)
            time.sleep(1000)

        @process
        def on_sleep(self, ctx):
            print("sleeping", flush=True)
            print("whole time:", ctx.sleep(1000))

        @process
        def on_quick(self):
            print("ran")

        @process
        @thread
        def on_background(self):
            print("ran")

    caller = Caller(Heavy)
    if {guard}:
        {main}
"""


@pytest.fixture
def main(script):
    return lambda main, guard='__name__ == "__main__"': script(SCRIPT.format(main=main, guard=guard))


def test_a_child_and_its_children_die_with_the_parent(main):
    program = main('caller.run("hang")')
    pids = program.expect("pids").split()[1:]
    program.kill()
    wait_until(lambda: not any(map(is_running, pids)))


def test_a_second_interrupt_kills_a_busy_child(main):
    program = main('caller.run("hang")')
    pids = program.expect("pids").split()[1:]
    wait_until(lambda: program.signal(signal.SIGINT) or program.process.poll() is not None)
    wait_until(lambda: not any(map(is_running, pids)))


def test_an_unguarded_script_is_told_and_runs_nothing(main):
    program = main('caller.run("quick")', guard="True")
    assert program.wait() == 1 and not program.out
    assert 'if __name__ == "__main__":' in program.err.strip().splitlines()[-2]


def test_a_class_that_the_child_cannot_find_is_explained(main):
    program = main('Hidden = type("Hidden", (Heavy,), {}); Caller(Hidden).run("quick")')
    assert program.wait() == 1 and "Hidden.on_quick cannot be rebuilt" in program.err


@starts_threads_at_exit
def test_the_exit_waits_for_a_child_that_has_yet_to_start(main):
    program = main('caller.run("background")')
    assert (program.wait(), program.out, program.err) == (0, "ran\n", "")


@pytest.mark.parametrize(
    ("code", "cue", "out"),
    [
        ('caller.run("sleep")', "sleeping", "sleeping\nwhole time: False\n"),
        (
            'caller.run("quick"); print("idle"); [time.sleep(0.05) for _ in range(9999)]',
            "idle",
            "ran\nidle\n",
        ),
    ],
)
def test_sigterm_reaches_ctx_and_ends_quietly(main, code, cue, out):
    program = main(code)
    program.expect(cue)
    program.signal(signal.SIGTERM)
    assert (program.wait(), program.out, program.err) == (-signal.SIGTERM, out, "")


def test_a_fork_leaves_the_parents_children_alone(main):
    program = main('caller.run("quick"); os.fork() or sys.exit(); os.wait(); caller.run("quick")')
    assert (program.wait(), program.out) == (0, "ran\nran\n")
    assert "Traceback" not in program.err


def test_a_childs_log_records_are_written_by_the_parent(caller, caplog):
    with caplog.at_level("INFO"):
        caller.run("log")
    own, other = caplog.records
    assert (own.name, own.getMessage(), own.handler) == ("runner", "3 rows", "Heavy.on_log")
    assert own.process != os.getpid() and "lock" in own.lock
    assert other.name == "library" and other.getMessage() == "x" * 200_000 + "\nKeyError: 'k'"


def test_a_child_runs_the_code_that_was_loaded_not_what_is_on_disk_now(tmp_path):
    helper = write(tmp_path / "_words.py", "WORD = 'loaded'")
    method = "  @runner.process\n  def on_say(self): return _words.WORD"
    source = f"import runner, _words\nclass A(runner.Runner):\n{method}"
    file = write(tmp_path / "a.py", source)
    with Caller(*load_dir(tmp_path)) as caller:
        file.write_text("a broken edit")
        helper.unlink()
        assert caller.run("say") == ["loaded"]


def test_the_wait_for_a_child_does_not_count_towards_the_timeout(Heavy, tmp_path):
    places = max(4, os.cpu_count())
    with Caller(Heavy) as caller:
        holders = [caller.run("hold", folder=tmp_path, name=str(number))[0] for number in range(places)]
        wait_until(lambda: len(list(tmp_path.iterdir())) == places)
        (queued,) = caller.run("patient")
        assert not caller.join(3)  # longer than its timeout
        (tmp_path / "go").touch()
        assert queued.result(PATIENCE) == "made it"
        assert not any(holder.exception(PATIENCE) for holder in holders)
