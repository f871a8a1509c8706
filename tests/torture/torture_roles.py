"""The processes of the torture run: `python torture_roles.py ROLE`, with their settings in TORTURE.

Each appends what it does to the evidence file, in single writes that a kill -9 cannot tear.
"""

import json
import logging
import os
import random
import signal
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from runner import Caller, PeriodicCaller, Runner, on, periodic, repeat, retry, then, thread
from runner.errors import StoreUnavailable

#: How many starts each kind of job is allowed. The first five have enough that they must succeed.
ALLOWED = {
    "quick": 30,
    "slow": 30,
    "flaky": 30,
    "first": 30,
    "second": 30,
    "once": 1,
    "hopeless": 3,
    "poison": 3,
}
_WEIGHTS = {"quick": 40, "slow": 20, "flaky": 10, "first": 15, "once": 10, "hopeless": 5}
_BATCH = 60


def witness(*words):
    descriptor = os.open(SETTINGS["evidence"], os.O_WRONLY | os.O_APPEND)
    os.write(descriptor, f"{json.dumps(words)}\n".encode())
    os.close(descriptor)
    show_busy()


@cache
def show_busy():
    Path(SETTINGS["evidence"]).with_name(f"busy-{os.getpid()}").touch()


def work(ctx, token, seconds=0.0):
    kind = ctx.handler.partition(".")[2]
    witness("started", kind, token, ctx.attempt)
    if kind == "poison":
        witness("poisoned", os.getpid())
        os.kill(os.getpid(), signal.SIGKILL)
    if kind == "hopeless" or (kind == "flaky" and ctx.attempt < 3):
        raise RuntimeError("as planned")
    time.sleep(seconds)
    witness("done", kind, token)


def attempts(kind):
    return retry(ALLOWED[kind] - 1, delay=0.02, backoff=1)


class Work(Runner):
    @attempts("quick")
    @on("quick")
    def quick(self, ctx, token):
        work(ctx, token)

    @attempts("slow")
    @on("slow")
    def slow(self, ctx, token):
        work(ctx, token, 0.3)

    @attempts("flaky")
    @on("flaky")
    def flaky(self, ctx, token):
        work(ctx, token)

    @attempts("first")
    @on("first")
    @then("second")
    def first(self, ctx, token):
        work(ctx, token, 0.01)

    @attempts("second")
    @on("second")
    def second(self, ctx, token):
        work(ctx, token)

    @on("once")
    def once(self, ctx, token):
        work(ctx, token, 0.02)

    @attempts("hopeless")
    @on("hopeless")
    def hopeless(self, ctx, token):
        work(ctx, token)

    @attempts("poison")
    @on("poison")
    def poison(self, ctx, token):
        work(ctx, token)


def occupy(name, seconds):
    began = time.monotonic()
    time.sleep(seconds)
    witness("occupied", name, began, time.monotonic())


class Clockwork(Runner):
    @periodic(0.1, overlap="allow", catch_up=True)
    @thread
    def often(self, ctx):
        witness("slot", "often", ctx.scheduled_at.timestamp())

    @periodic(0.25)
    @thread
    def lengthy(self, ctx):
        witness("slot", "lengthy", ctx.scheduled_at.timestamp())
        occupy("lengthy", 0.4)

    @repeat(delay=0.01)
    def loop(self):
        occupy("loop", 0.1)


def produce(store):
    caller, chance = Caller(Work, store=store), random.Random(SETTINGS["seed"])
    for number in range(sys.maxsize):
        token = f"{SETTINGS['seed']}-{number}"
        with suppress(StoreUnavailable):  # not accepted, though it may have been stored
            if chance.random() < 0.03:
                tokens = [f"{token}-{index}" for index in range(_BATCH)]
                witness("offered", tokens)
                caller.enqueue_many("quick", ({"token": each} for each in tokens))
                witness("accepted", "quick", tokens)
            else:
                (kind,) = chance.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
                caller.using(priority=chance.randrange(3), max_attempts=ALLOWED[kind]).enqueue(
                    kind, token=token
                )
                witness("accepted", kind, [token])
        time.sleep(chance.uniform(0, 0.03))


def plant(fault):
    """Break the package in this process, to show that the checks notice."""
    from runner.stores.records import Outcome
    from runner.stores.sql import outcomes, schedules

    def abandon_as(state):
        return lambda tx, member, crashed: outcomes.end(
            tx, member, [Outcome(*held, state) for held in outcomes._held(tx, member)]
        )

    if fault == "lost-jobs":
        outcomes.abandon = abandon_as("succeeded")
    elif fault == "free-attempts":
        outcomes.abandon = abandon_as("released")
    elif fault == "double-slots":
        schedules._taken = lambda *_: False


def main(role):
    from runner.stores import open_store

    logging.basicConfig(format=f"%(asctime)s {role} %(process)d %(message)s", level=logging.INFO)
    plant(SETTINGS["plant"])
    store = open_store(SETTINGS["store"])
    if SETTINGS["dead_after"]:
        store.members.dead_after = SETTINGS["dead_after"]
    if role == "producer":
        produce(store)
    if role == "daemon":
        caller = PeriodicCaller(Work, Clockwork, store=store, workers=3, queues="default")
    else:
        caller = Caller(Work, store=store, workers=4)
    caller.on_error(lambda error: None)
    while True:
        try:
            return caller.run() if role == "daemon" else caller.work("default" if role == "remote" else None)
        except StoreUnavailable:  # at start-up, as a supervisor would
            time.sleep(0.2)


if __name__ == "__main__":
    SETTINGS = json.loads(os.environ["TORTURE"])
    main(sys.argv[1])
