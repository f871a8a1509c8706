"""Producers, workers and daemons on one store, through the library and the command, under random faults.

They are killed, stopped, frozen and reloaded; their store refuses writes, and their handlers hang. On
PostgreSQL the database also crashes, and a worker is cut off from it until it is given up for dead.
Prints its figures, and exits 1 if a promise was broken.
"""

import argparse
import random
import shutil
import sqlite3
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent))

from torture_checks import UNFINISHED, Evidence, Stored, unexpected_errors
from torture_faults import Database, Faults
from torture_fleet import Fleet
from torture_runners import Work

from runner import Caller

_ROLES = ("producer", "producer", "worker", "daemon", "runner worker", "runner periodic")
#: A lasting fault goes on for this long past the time by which someone must have been told.
_MARGIN_SECONDS = 6
_REPORT_SECONDS = 15


@contextmanager
def watching_health(fleet):
    over = threading.Event()

    def watch():
        while not over.wait(0.7):
            fleet.witness("health", fleet.ask("health")["problems"])

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
        assert watcher.is_alive(), "`runner health` did not answer"
    finally:
        over.set()
        watcher.join()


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
        faults.trouble(lasting)
        fleet.command("resume")
    elif options.faults:
        faults.trouble(lasting)
        for tables in chance.sample(["slot", "job"], 1 if options.faults < 100 else 2):
            recover()
            faults.lasting_store_error(tables, lasting)
        fleet.live(_MARGIN_SECONDS)


def settle(fleet, caller, seconds):
    """With no more faults, wait until no job is left to do, and all is reported. Give what is stored."""
    fleet.dismiss("producer")
    caller.schedules.pause("tick")
    fleet.live(seconds, until=lambda: not any(map(caller.jobs.counts().get, UNFINISHED)))

    def jobs(state):
        found = caller.jobs.list(state, limit=10**9)
        return {job.id: (job.handler.partition(".")[2], job.arguments["token"]) for job in found}

    states = (*UNFINISHED, "succeeded", "failed")
    slots = [job.record.scheduled_at for job in caller.jobs.list(handler="Work.tick", limit=10**9)]
    stored = Stored(
        {state: jobs(state) for state in states}, fleet.ask("history", "--limit", "100000"), slots
    )
    fleet.live(
        1 if fleet.plant else _REPORT_SECONDS,
        until=lambda: not any(Evidence(fleet.evidence()).unreported(stored).values()),
    )
    return stored


def judge(fleet, database, stored, options):
    # Read before the last stop, whose own reports could stand in for missing ones.
    evidence = Evidence(fleet.evidence())
    fleet.dismiss()
    breaches = evidence.breaches(stored, exclusive=not database, stall_seconds=options.stall)
    if surprises := [what for pid, what in fleet.surprises.items() if pid not in evidence.poisoned]:
        breaches["a process misbehaved"] = surprises
    log = fleet.log.read_text()
    if errors := unexpected_errors(log):
        breaches["a traceback was logged"] = errors
    if database and database.server.password in log:
        breaches["the password was logged"] = [str(fleet.log)]
    if database and options.faults and "given up for dead" not in log:
        breaches["the worker that was cut off never came back"] = [str(fleet.log)]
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
        with watching_health(fleet):
            inflict(fleet, database, caller, chance, options)
        stored = settle(fleet, caller, 90 + 5 * options.dead_after if database else 60)
        return judge(fleet, database, stored, options)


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
        print(f"The evidence and the log are in {folder}")
        return 1
    shutil.rmtree(folder)
    print("No breach.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
