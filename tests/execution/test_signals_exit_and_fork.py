import textwrap
from signal import SIGINT, SIGTERM

import pytest
from calling_helpers import starts_threads_at_exit
from support import is_running, wait_until

HEAD = """
import asyncio, os, signal, sys, threading, time, warnings
from runner import *
from runner.execution import shutdown

def linger():
    while True:  # Python sleeps through a signal that comes just as a sleep begins
        time.sleep(0.05)

def until_signalled():
    print("started")
    while not shutdown.signals:
        time.sleep(0.005)
    time.sleep(0.05)
    print("finished")

class Shop(Runner):
    def on_plain(self):
        until_signalled()

    @on("plain")
    def following(self):
        print("following")

    @thread
    def on_thread(self):
        until_signalled()

    async def on_async(self):
        await asyncio.to_thread(until_signalled)

    def on_ctx(self, ctx):
        print("started")
        ctx.sleep(1000)
        print("finished" if ctx.cancelled else "never told")

    def on_stuck(self):
        print("started")
        linger()

    @thread
    def on_stuck_thread(self):
        self.on_stuck()

    def on_cancelled(self, ctx):
        return ctx.cancelled
"""

either_signal = pytest.mark.parametrize("number", [SIGINT, SIGTERM])


@pytest.fixture
def main(script):
    return lambda body, **options: script(HEAD + textwrap.dedent(body), **options)


def signalled(program, number):
    program.expect("started")
    program.signal(number)
    return program.wait()


def signal_until_it_ends(program, number):
    """Two signals that are sent together may arrive as one."""
    wait_until(lambda: program.signal(number) or program.process.poll() is not None)


@either_signal
@pytest.mark.parametrize(
    "call",
    [
        'caller.run("plain")',
        'caller.run("ctx")',
        'caller.run("async")',
        'caller.run("thread"); linger()',
        'caller.run("thread"); caller.join()',
        'threading.Thread(target=caller.run, args=["async"], daemon=True).start(); linger()',
        "asyncio.run(asyncio.wait_for(both(), 1000))",
    ],
)
def test_a_signal_waits_for_the_handler_and_then_acts(main, call, number):
    program = main(f"""
        async def both():
            await caller.arun("async")
            await asyncio.sleep(1000)

        caller = Caller(Shop)
        {call}
        print("went on")
    """)
    assert (signalled(program, number), program.out) == (-number, "started\nfinished\n")


@either_signal
@pytest.mark.parametrize(
    "call", ['run("stuck")', 'run("stuck_thread"); caller.close()', 'run("stuck_thread")']
)
def test_a_second_signal_acts_at_once(main, call, number):
    program = main(f"""
        def tell():
            while not shutdown.signals:
                time.sleep(0.005)
            print("put off")

        threading.Thread(target=tell, daemon=True).start()
        caller = Caller(Shop)
        caller.{call}
    """)
    program.expect("started")
    program.signal(number)
    program.expect("put off")
    program.signal(number)
    program.wait()


@either_signal
@pytest.mark.parametrize(
    "body",
    ['Caller(Shop, graceful=False).run("stuck")', 'c = Caller(Shop); print("started"); linger()'],
)
def test_a_signal_acts_at_once_if_not_graceful_or_idle(main, body, number):
    assert signalled(main(body), number) == -number


@either_signal
def test_a_program_keeps_its_own_handlers(main, number):
    program = main(f"""
        signal.signal({int(number)}, lambda *_: sys.exit(7))
        Caller(Shop).run("stuck")
    """)
    assert signalled(program, number) == 7


@pytest.mark.parametrize("made", ["outside", "Caller(Shop)"])
def test_ctrl_c_still_cancels_the_main_task_of_asyncio_run(main, made):
    program = main(f"""
        {"outside = Caller(Shop)" if made == "outside" else ""}
        async def work():
            await {made}.arun("cancelled")
            try:
                asyncio.get_running_loop().call_soon(print, "started")
                await asyncio.sleep(1000)
            except asyncio.CancelledError:
                print("cancelled")
                raise

        asyncio.run(work())
    """)
    assert signalled(program, SIGINT) == -SIGINT and "cancelled" in program.out


@either_signal
def test_a_signal_that_was_put_off_wakes_a_sleeping_main_thread(main, number):
    program = main(f"""
        Caller(Shop).run("thread")
        signal.raise_signal({int(number)})
        time.sleep(1000)
    """)
    assert (program.wait(), program.out) == (-number, "started\nfinished\n")


def test_a_signal_is_not_lost_on_a_coroutine_that_keeps_calling(main):
    program = main("""
        class Busy(Runner):
            def on_x(self):
                time.sleep(0.02)

        async def work():
            print("started")
            while True:
                caller.run("x")

        caller = Caller(Busy)
        asyncio.run(work())
    """)
    assert signalled(program, SIGTERM) == -SIGTERM


def test_a_program_that_catches_ctrl_c_carries_on_as_before(main):
    program = main("""
        class Quick(Runner):
            def on_x(self):
                signal.raise_signal(signal.SIGINT)

            @on("x")
            def never(self): ...

        caller = Caller(Shop, Quick)
        for _ in range(20):
            try:
                caller.run("x")
            except KeyboardInterrupt:
                time.sleep(0.01)
                assert caller.run("cancelled") == [False]
        print([(each.executed, each.failed) for name, each in caller.status().items() if "Quick" in name])
    """)
    assert (program.wait(), program.out) == (0, "[(20, 0), (0, 0)]\n"), program.err


def test_an_error_raised_while_sigterm_waits_is_shown(main):
    program = main("""
        class Failing(Runner):
            def on_x(self):
                until_signalled()
                1 / 0

        Caller(Failing).run("x")
    """)
    assert signalled(program, SIGTERM) == -SIGTERM and "ZeroDivisionError" in program.err


def test_a_signal_ends_the_wait_for_a_retry(main):
    program = main("""
        class Flaky(Runner):
            @retry(1, delay=1000)
            def on_x(self):
                raise OSError("started")

        Caller(Flaky).run("x")
    """)
    assert signalled(program, SIGINT) == -SIGINT


@either_signal
def test_a_forced_exit_kills_commands(main, number):
    program = main("""
        class Shell(Runner):
            @thread
            def on_x(self, ctx):
                ctx.sh("echo $$ > new; mv new pid; exec sleep 1000")

        with Caller(Shell) as caller:
            caller.run("x")
            while not os.path.exists("pid"):
                time.sleep(0.005)
            print("pid", open("pid").read())
    """)
    pid = program.expect("pid").split()[1]
    signal_until_it_ends(program, number)
    wait_until(lambda: not is_running(pid))


@starts_threads_at_exit
def test_a_normal_exit_waits_for_background_runs_and_all_that_they_need(main):
    program = main("""
        class Late(Runner):
            @thread
            @retry(1, delay="10ms")
            def on_first(self, ctx):
                while not threading._SHUTTING_DOWN:
                    time.sleep(0.005)
                1 / (ctx.attempt - 1)
                other.run("second")

            @thread
            async def on_second(self):
                await asyncio.sleep(0.05)
                print(await asyncio.to_thread(str, "done"))

        other = Caller(Late)
        Caller(Late).run("first")
    """)
    assert (program.wait(), program.out) == (0, "done\n"), program.err


def test_after_a_fork_nothing_is_running_and_everything_works(main):
    program = main("""
        warnings.simplefilter("ignore")
        parent, inside, go = os.getpid(), threading.Event(), threading.Event()

        class Forked(Runner):
            @thread
            @limit(1)
            def on_hold(self):
                inside.set()
                return os.getpid() != parent or go.wait()

            @timeout(30)
            async def on_id(self, ctx):
                return ctx.run_id

        caller = Caller(Forked)
        caller.run("id", "hold")
        inside.wait()
        if not os.fork():
            assert not caller.running and not caller.status()["Forked.on_hold"].running
            with caller:
                print(caller.run("hold")[0].result(), *caller.run("id"))
            sys.exit()
        code = os.wait()[1]
        go.set()
        print(code, *caller.run("id"))
    """)
    assert (program.wait(), program.err) == (0, "")
    held, childs_id, code, parents_id = program.out.split()
    assert (held, code) == ("True", "0") and childs_id != parents_id
