"""Producers, workers and daemons on one store, under random kill -9, SIGTERM and SIGSTOP.

On PostgreSQL the database also crashes, and a worker is cut off from it until it is given up for dead.
Prints its figures, and exits 1 if a promise was broken.
"""

import argparse
import json
import random
import shutil
import signal
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from torture_checks import Evidence
from torture_fleet import Fleet
from torture_roles import Work

from runner import Caller
from runner.errors import StoreUnavailable

_SIGNALS = {"kill -9": signal.SIGKILL, "SIGTERM": signal.SIGTERM, "SIGSTOP": signal.SIGSTOP}
_FAULTS_FOR_EACH_POISON = 40
_FAULTS_FOR_EACH_CRASH = 50


class Database:
    """A throwaway PostgreSQL, and a relay that stands between it and one worker."""

    def __init__(self, stack, dead_after):
        sys.path.append(str(Path(__file__).parent.parent))
        from postgres_server import PostgresServer, Relay

        self.server = stack.enter_context(PostgresServer())
        self.url = self.server.new_database()
        self.relay = stack.enter_context(Relay(self.url))
        self._dead_after = dead_after
        self._mend_at = None

    def cut_off(self):
        self.relay.cut()
        self._mend_at = time.monotonic() + self._dead_after + 5

    def crash(self, fleet, seconds):
        self.server.crash()
        fleet.live(seconds)
        self.server.start()
        if self._mend_at is not None:  # no one is given up for dead just after a restart
            self._mend_at = max(self._mend_at, time.monotonic() + 15)

    def tend(self):
        """Mend the relay when it is time, and say whether it is whole."""
        if self._mend_at is not None and time.monotonic() >= self._mend_at:
            self.relay.mend()
            self._mend_at = None
        return self._mend_at is None


def poison(fleet, caller, token):
    while True:
        with suppress(StoreUnavailable):  # a stopped process may be holding the write lock
            caller.using(queue="poison", key=token).enqueue("poison", token=token)
            break
        fleet.live(0.1)
    with fleet.evidence.open("a") as evidence:
        evidence.write(json.dumps(["accepted", "poison", [token]]) + "\n")


def inflict(fleet, database, caller, chance, count):
    faults = Counter()
    targets = [member for member in fleet.members if member.role != "remote"]
    if database:
        database.cut_off()
        faults["workers cut off"] += 1
    for number in range(count):
        fleet.live(chance.uniform(0.05, 0.7 if database else 0.45))
        (name,) = chance.choices(list(_SIGNALS), (2, 1, 1))
        victim = chance.choice(targets)
        if chance.random() < 0.9:  # the rest may land in a start-up
            fleet.await_busy(victim)
        victim.hurt(_SIGNALS[name], seconds=chance.uniform(0.1, 2))
        faults[name] += 1
        if number % _FAULTS_FOR_EACH_POISON == 0:
            poison(fleet, caller, str(number))
        if database and number % _FAULTS_FOR_EACH_CRASH == min(count, _FAULTS_FOR_EACH_CRASH) // 2:
            database.crash(fleet, chance.uniform(0, 3))
            faults["database crashes"] += 1
        if database:
            database.tend()
    return faults


def settle(fleet, database, caller, seconds):
    """With no more faults, wait until no job is left to do."""
    fleet.dismiss("producer")
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        fleet.live(0.5)
        counts = caller.jobs.counts()
        is_whole = not database or (database.tend() and "given up for dead" in fleet.log.read_text())
        if is_whole and not counts["queued"] and not counts["running"]:
            break
    fleet.dismiss("worker", "daemon", "remote")


def judge(fleet, database, caller):
    def jobs(*states):
        found = (job for state in states for job in caller.jobs.list(state, limit=10**9))
        return {(job.handler.partition(".")[2], job.arguments["token"]) for job in found}

    evidence, failed = Evidence(fleet.evidence.read_text().splitlines()), jobs("failed")
    breaches = evidence.breaches(failed, jobs("queued", "running"), exclusive=not database)
    if surprises := [what for pid, what in fleet.surprises.items() if pid not in evidence.poisoned]:
        breaches["a process misbehaved"] = surprises
    log = fleet.log.read_text()
    if "Traceback" in log:
        breaches["a traceback was logged"] = [str(fleet.log)]
    if database and database.server.password in log:
        breaches["the password was logged"] = [str(fleet.log)]
    if database and "given up for dead" not in log:
        breaches["the worker that was cut off never came back"] = [str(fleet.log)]
    if not database:
        caller.close()
        with closing(sqlite3.connect(caller.store.location)) as file:
            if (verdict := file.execute("PRAGMA integrity_check").fetchall()) != [("ok",)]:
                breaches["the file is damaged"] = verdict
    return evidence.figures(failed), breaches


def torture(options, folder):
    chance = random.Random(options.seed)
    with ExitStack() as stack:
        database = Database(stack, options.dead_after) if options.store == "postgres" else None
        store = database.url if database else str(folder / "state.db")
        caller = stack.enter_context(Caller(Work, store=store, graceful=False))
        settings = {"plant": options.plant, "dead_after": database and options.dead_after}
        fleet = stack.enter_context(Fleet(folder, random.Random(chance.random()), **settings))
        for role in ("producer", "worker", "daemon") * 2:
            fleet.add(role, store)
        if database:
            fleet.add("remote", database.relay.url)
        deadline = time.monotonic() + 60
        while len(caller.store.members.alive()) < len(fleet.members) - 2 and time.monotonic() < deadline:
            fleet.live(0.2)
        fleet.live(1)
        faults = inflict(fleet, database, caller, chance, options.faults)
        settle(fleet, database, caller, 90 + 5 * options.dead_after if database else 60)
        figures, breaches = judge(fleet, database, caller)
    return dict(sorted(faults.items())) | figures, breaches


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=("sqlite", "postgres"), default="sqlite")
    parser.add_argument("--faults", type=int, default=200, help="signals to send (default: 200)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="fixes the faults")
    parser.add_argument(
        "--dead-after", type=float, default=30, help="on PostgreSQL, the seconds of silence that mean death"
    )
    parser.add_argument(
        "--plant",
        choices=("lost-jobs", "free-attempts", "double-slots"),
        help="break the package, to see the checks fail",
    )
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
