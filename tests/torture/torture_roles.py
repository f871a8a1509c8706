"""The processes of the torture run that use the library: `python torture_roles.py ROLE`."""

import logging
import random
import sys
import time
from contextlib import suppress

from torture_runners import ALLOWED, SETTINGS, Clockwork, Work, witness

from runner import Caller, PeriodicCaller, StoreError

_WEIGHTS = {
    "quick": 40,
    "slow": 5,
    "polling": 8,
    "awaited": 10,
    "flaky": 8,
    "first": 14,
    "once": 10,
    "hopeless": 5,
    "paired": 6,
    "ordered": 12,
    "flow": 5,
    "joined": 4,
}
_BATCH = 60


def produce(store):
    caller, chance = Caller(Work, store=store), random.Random(SETTINGS["family"])
    for number in range(sys.maxsize):
        token = f"{SETTINGS['family']}-{number}"
        lane = f"{SETTINGS['family']}-{chance.randrange(2)}"
        with suppress(StoreError):  # not accepted, though it may have been stored
            if chance.random() < 0.03:
                tokens = [f"{token}-{index}" for index in range(_BATCH)]
                witness("offered", tokens)
                caller.enqueue_many("quick", ({"token": each} for each in tokens))
                witness("accepted", "quick", tokens)
            elif chance.random() < 0.1:
                caller.using(key=lane, replace=True).enqueue("latest", token=token, lane=lane, number=number)
                witness("replaced", lane, number)
            else:
                (kind,) = chance.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
                turn = {"lane": lane, "number": number} if kind == "ordered" else {}
                using = caller.using(priority=0 if turn else chance.randrange(3), max_attempts=ALLOWED[kind])
                using.enqueue("halves" if kind == "joined" else kind, token=token, **turn)
                witness("accepted", kind, [token])
        time.sleep(chance.uniform(0, 0.04))


def play(role, store):
    if role == "producer":
        produce(store)
    elif role == "daemon":
        PeriodicCaller(Work, Clockwork, store=store, workers=3, queues="default").run()
    else:
        Caller(Work, store=store, workers=4).work("default" if role == "remote" else ("default", "poison"))


def main(role):
    logging.basicConfig(format=f"%(asctime)s {role} %(process)d %(message)s", level=logging.INFO)
    play(role, SETTINGS["store"])


if __name__ == "__main__":
    main(sys.argv[1])
