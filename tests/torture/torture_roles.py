"""The processes of the torture run that use the library: `python torture_roles.py ROLE`."""

import logging
import random
import sys
import time
from contextlib import suppress

from torture_runners import ALLOWED, SETTINGS, Clockwork, Work, flag, witness

from runner import Caller, KeyInUse, PeriodicCaller, StoreError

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
    "metered": 10,
    "shared": 10,
    "sole": 6,
    "patient": 4,
    "mended": 2,
    "abandoned": 2,
    "latest": 18,
    "batch": 5,
}
_BATCH = 60


def offer(caller, chance, kind, number):
    token = f"{SETTINGS['family']}-{number}"
    turn = {"lane": f"{SETTINGS['family']}-{chance.randrange(2)}", "number": number}
    options, arguments = {"priority": chance.randrange(3), "max_attempts": ALLOWED.get(kind)}, {}
    match kind:
        case "batch":
            tokens = [f"{token}-{index}" for index in range(_BATCH)]
            witness("offered", tokens)
            caller.enqueue_many("quick", ({"token": each} for each in tokens))
            return witness("accepted", "quick", tokens)
        case "latest":
            caller.using(key=turn["lane"], replace=True).enqueue("latest", token=token, **turn)
            return witness("replaced", turn["lane"], number)
        case "ordered":
            options["priority"], arguments = 0, turn
        case "shared":
            arguments = {"customer": chance.randrange(3)}
        case "sole":
            options["key"] = "sole"
        case "patient":
            options["delay"], arguments = 0.2, {"due": time.time() + 0.2}
    try:
        caller.using(**options).enqueue("halves" if kind == "joined" else kind, token=token, **arguments)
    except KeyInUse:
        return witness("refused", kind, token)
    return witness("accepted", kind, [token])


def produce(store):
    caller, chance = Caller(Work, store=store), random.Random(SETTINGS["family"])
    for number in range(sys.maxsize):
        (kind,) = chance.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
        if not flag(f"crowded/{'quick' if kind == 'batch' else kind}").exists():
            with suppress(StoreError):  # not accepted, though it may have been stored
                offer(caller, chance, kind, number)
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
