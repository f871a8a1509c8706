"""Signals, exit and fork, in real processes."""

import signal
import textwrap

import pytest

JOB = """
import asyncio, os, signal, sys, threading, time
from runner import *

stopping = threading.Event()

class Job(Runner):
    @first_run
    @thread
    def notice(self, ctx):
        ctx.sleep(1000)
        stopping.set()
        raise Stop

    @then("follow")
    @repeat()
    def work(self):
        print("began")
        while not stopping.wait(0.05):  # Python can miss a signal just before an untimed wait
            pass
        print("cancelled")
        while "STUCK" in os.environ:
            time.sleep(0.05)  # Python misses a signal that lands just before one long sleep

    @thread
    def on_follow(self):
        print("followed")

    @periodic("1000d")
    def flush(self, partial):
        print("flushed", partial)

caller = PeriodicCaller(Job)
"""
WHOLE = "began\ncancelled\nfollowed\nflushed True\n"


def program(ending):
    return JOB + textwrap.dedent(ending)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    "ending",
    [
        "caller.run()",
        "caller.start().wait()",
        "caller.start(); [time.sleep(0.05) for _ in range(20_000)]",
        "asyncio.run(caller.serve())",
    ],
)
def test_a_signal_lets_the_chain_end_and_then_acts(script, number, ending):
    child = script(program(f"{ending}; print('went on')"))
    child.expect("began")
    child.signal(number)
    assert (child.wait(), child.out) == (-number, WHOLE)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("ending", ["caller.run()", "caller.start().wait()"])
def test_a_second_signal_acts_at_once(script, number, ending):
    child = script(program(ending), env={"STUCK": "1"})
    child.expect("began")
    child.signal(number)
    child.expect("cancelled")
    child.signal(number)
    assert (child.wait(), child.out) == (-number, "began\ncancelled\n")


OUTLASTS = """
import threading, time
from runner import *

go = threading.Event()

class Job(Runner):
    {marks}
    def on_work(self, ctx):
        print("began")
        ctx.sleep(1000)
        print("cancelled")
        go.wait()
        raise OSError

caller = PeriodicCaller(Job, store="state.db")
caller.on_error(lambda error: print("reported"))
try:
    {start}
    caller.run()
except KeyboardInterrupt:
    go.set()
    while caller.status()["Job.on_work"].running:
        time.sleep(0.01)
"""


@pytest.mark.parametrize(
    ("marks", "start", "reports"),
    [
        ("@retry(3, on=KeyError)", "caller.enqueue('work')", ""),
        ("@trigger([1])\n    @thread\n    @retry(3, delay=0)", "", "reported\n"),
    ],
    ids=["a job is left to the next worker", "a run is not retried"],
)
def test_an_abandoned_run_stays_cancelled_when_the_program_goes_on(script, marks, start, reports):
    child = script(OUTLASTS.format(marks=marks, start=start))
    child.expect("began")
    child.signal(signal.SIGINT)
    child.expect("cancelled")
    child.signal(signal.SIGINT)
    assert (child.wait(), child.out) == (0, "began\ncancelled\n" + reports)


@pytest.mark.parametrize("ending", ["caller.run()", "caller.start().wait()"])
@pytest.mark.parametrize("handler", ["lambda *_: caller.stop()", "functools.partial(halt, caller)"])
def test_the_programs_own_signal_handler_may_stop_it(script, ending, handler):
    child = script(
        program(f"""
        import functools
        def halt(caller, *_):
            caller.stop()
        signal.signal(signal.SIGTERM, {handler})
        {ending}
        """)
    )
    child.expect("began")
    child.signal(signal.SIGTERM)
    assert (child.wait(), child.out) == (0, WHOLE)


def test_a_started_caller_is_stopped_at_exit(script):
    child = script(
        program("""
        caller.start()
        while not caller.status()["Job.work"].running:
            time.sleep(0.01)
        """)
    )
    assert (child.wait(), child.out, child.err) == (0, WHOLE, "")


def test_sys_exit_in_a_plain_handler_ends_the_program_after_the_last_calls(script):
    child = script("""
        import sys
        from runner import *

        class Job(Runner):
            @repeat()
            def leave(self):
                sys.exit(3)

            @periodic("1000d")
            def flush(self, partial):
                print("flushed")

        PeriodicCaller(Job).run()
    """)
    assert (child.wait(), child.out) == (3, "flushed\n")


def test_a_forked_child_counts_as_not_started_and_can_start(script):
    child = script("""
        import os, sys
        from runner import *

        parent = os.getpid()

        class Job(Runner):
            @repeat(1)
            def once(self):
                print("parent" if os.getpid() == parent else "child")

        caller = PeriodicCaller(Job).start()
        caller.wait()
        if not (pid := os.fork()):
            try:
                caller.poke("Job.once")
            except UsageError:
                caller.start().wait()
            sys.exit()
        print(os.waitpid(pid, 0)[1])
        caller.poke("Job.once")
        caller.wait()
    """)
    assert (child.wait(), child.out) == (0, "parent\nchild\n0\nparent\n")
