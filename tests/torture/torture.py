"""Producers, workers and daemons on one store, through the library and the command, under random faults.

They are killed, stopped, frozen and reloaded; their store refuses writes, and their handlers hang. On
PostgreSQL the database also crashes, and a worker is cut off from it until it is given up for dead.
Prints its figures, and exits 1 if a promise was broken.
"""

import argparse
import math
import random
import shutil
import sqlite3
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent))

from torture_checks import Evidence, unexpected_errors
from torture_faults import Database, Faults
from torture_fleet import Fleet
from torture_runners import Work
from torture_steward import Steward, repeating

from runner import Caller

_ROLES = ("producer", "producer", "worker", "daemon", "runner worker", "runner periodic")
#: A lasting fault goes on for this long past the time by which someone must have been told.
_MARGIN_SECONDS = 6
_REPORT_SECONDS = 15


def inflict(fleet, database, caller, chance, options):
    faults, lasting = Faults(fleet, database, caller, chance), options.stall + _MARGIN_SECONDS

    def recover():
        """Until every process is up, and none is listed that has died."""
        for member in fleet.members:
            fleet.await_busy(member)
        fleet.live(
            90 + 5 * options.dead_after if database else 10,
            until=lambda: (not database or database.tend(fleet)) and fleet.ask("health")["healthy"],
        )
        fleet.live(2)

    faults.at_random(options.faults)
    recover()
    if options.plant:  # a pause stops the work, and `health` rightly passes
        fleet.command("pause")
        faults.burst()
        faults.trouble(lasting)
        fleet.command("resume")
    elif options.faults:
        faults.burst()
        faults.trouble(lasting)
        for tables in chance.sample(["slot", "job"], 1 if options.faults < 100 else 2):
            recover()
            faults.lasting_store_error(tables, lasting)
        fleet.live(_MARGIN_SECONDS)


def settle(fleet, caller, steward, seconds):
    """With no more faults, wait until no job is left to do, or the backlog has not shrunk for so long."""
    fleet.dismiss("producer")
    caller.schedules.pause("tick")
    calm_since, least = time.time(), math.inf
    deadline = time.monotonic() + seconds
    while (left := steward.backlog().total()) and time.monotonic() < deadline:
        if left < least:
            least, deadline = left, time.monotonic() + seconds
        fleet.live(0.3)
    fleet.live(seconds, until=lambda: steward.has_fired_since(calm_since), every=0.3)
    return calm_since


def judge(fleet, database, stored, options):
    # Read before the last stop, whose own reports could stand in for missing ones.
    evidence = Evidence().add(fleet.new_evidence())
    fleet.live(
        0 if fleet.plant else _REPORT_SECONDS,
        until=lambda: not any(evidence.add(fleet.new_evidence()).unreported(stored).values()),
        every=0.3,
    )
    fleet.dismiss()
    breaches = evidence.breaches(stored, exclusive=not database, stall_seconds=options.stall)
    if surprises := [what for name, what in fleet.surprises.items() if name not in evidence.poisoned]:
        breaches["a process misbehaved"] = surprises
    logs = {path.name: path.read_text(errors="replace") for path in fleet.logs.iterdir()}
    if errors := [f"{name}: {error}" for name, log in logs.items() for error in unexpected_errors(log)]:
        breaches["a traceback was logged"] = errors
    if database and (careless := [name for name, log in logs.items() if database.server.password in log]):
        breaches["the password was logged"] = careless
    if database and options.faults and not any("given up for dead" in log for log in logs.values()):
        breaches["the worker that was cut off never came back"] = ["remote"]
    if not database:
        with closing(sqlite3.connect(fleet.store)) as file:
            if (verdict := file.execute("PRAGMA integrity_check").fetchall()) != [("ok",)]:
                breaches["the file is damaged"] = verdict
    return dict(sorted(fleet.figures.items())) | evidence.figures(stored), breaches


def torture(options, folder):
    chance = random.Random(options.seed)
    (folder / "store").mkdir()
    with ExitStack() as stack:
        database = Database(stack, options.dead_after) if options.store == "postgres" else None
        store = database.url if database else str(folder / "store" / "state.db")
        caller = stack.enter_context(Caller(Work, store=store, graceful=False))
        dead_after = database and options.dead_after
        fleet = Fleet(folder, store, random.Random(chance.random()), options.plant, dead_after)
        stack.enter_context(fleet)
        caller.schedules.set("tick", "tick", every=1, overlap="allow", catch_up="all", args={"token": "tick"})
        for role in _ROLES:
            fleet.add(role, store)
        if database:
            fleet.add("remote", database.relay.url)
        for member in fleet.members:
            fleet.await_busy(member, 60)
        steward = Steward(fleet, caller)
        with repeating(fleet, steward.look_after, 1):
            with repeating(fleet, fleet.check_health, 0.7):
                inflict(fleet, database, caller, chance, options)
            calm_since = settle(fleet, caller, steward, 90 + 5 * options.dead_after if database else 60)
        return judge(fleet, database, steward.stored(calm_since), options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=("sqlite", "postgres"), default="sqlite")
    parser.add_argument("--faults", type=int, default=200, help="random faults to inflict (default: 200)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="fixes the faults")
    parser.add_argument(
        "--dead-after", type=float, default=30, help="on PostgreSQL, the seconds of silence that mean death"
    )
    parser.add_argument(
        "--stall", type=float, default=20, help="the seconds that work may stand still untold (default: 20)"
    )
    parser.add_argument("--plant", action="store_true", help="break promises, to see the checks fail")
    options = parser.parse_args()
    print(f"Torture on {options.store}: {options.faults} faults, seed {options.seed}", flush=True)
    folder, began = Path(tempfile.mkdtemp(prefix="runner-torture-")), time.monotonic()
    figures, breaches = torture(options, folder)
    for name, figure in (figures | {"seconds": round(time.monotonic() - began)}).items():
        print(f"{figure:>9,}  {name}")
    for promise, victims in breaches.items():
        print(f"BREACH: {promise}: {len(victims)}, such as {victims[:3]}")
    if breaches:
        print(f"The evidence and the logs are in {folder}")
        return 1
    shutil.rmtree(folder)
    print("No breach.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
