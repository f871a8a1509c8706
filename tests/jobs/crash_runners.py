"""Runners that the tests kill. As a program: `crash_runners.py STORE work|drain|daemon [RUNNER]`."""

import logging
import os
import signal
import sys
import time
from pathlib import Path

from runner import PeriodicCaller, Runner, periodic, repeat, retry, then


def note(line):
    with open("notes.txt", "a") as notes:
        notes.write(f"{line}\n")


def wait_for_file(name):
    while not Path(name).exists():
        time.sleep(0.01)


class Jobs(Runner):
    def on_nap(self, n, seconds=0.0):
        time.sleep(seconds)
        note(n)

    def on_poison(self):
        note("poison")
        os.kill(os.getpid(), signal.SIGKILL)

    @then("nap")
    def on_hang(self, ctx, fork=False):
        if ctx.attempt == 1:
            if fork and not os.fork():
                wait_for_file("go")
                os._exit(0)
            print("hanging")
            wait_for_file("go")
        return {"n": f"after attempt {ctx.attempt}"}


class Plain(Runner):
    @periodic("1000d")
    def nightly(self, ctx):
        print(f"attempt {ctx.attempt}")
        wait_for_file("go")


class Retried(Runner):
    @periodic("1000d")
    @retry(1)
    def nightly(self, ctx):
        print(f"attempt {ctx.attempt}")
        wait_for_file("go")


class Loop(Runner):
    @repeat(delay=0.01)
    def loop(self):
        print("turn")


class Ticker(Runner):
    @periodic(0.05)
    def tick(self, ctx):
        print(f"slot {ctx.scheduled_at.timestamp()}")


def main(store, mode, *names):
    logging.basicConfig(level=logging.INFO)
    caller = PeriodicCaller(Jobs, *(globals()[name] for name in names), store=store, workers=4)
    caller.store.members.restart_grace = 0  # or PostgreSQL would rescue no one at first
    caller.on_error(lambda error: print(f"{type(error).__name__}: {error}"))
    caller.run() if mode == "daemon" else caller.work(drain=mode == "drain")


if __name__ == "__main__":
    main(*sys.argv[1:])
