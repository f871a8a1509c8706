"""What the torture run does to its processes and their store."""

import signal
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import count

from postgres_server import PostgresServer, Relay
from store_faults import refusing_writes
from torture_fleet import COMMANDS
from torture_runners import ALLOWED

from runner import StoreError

_FAULTS_FOR_EACH_POISON = 40
_FAULTS_FOR_EACH_BACKFILL = 20
_FAULTS_FOR_EACH_CRASH = 50
_FAULTS_FOR_EACH_CUT = 250
_FAULTS_FOR_EACH_LINE = 100
_A_MONDAY = datetime(2001, 1, 1, tzinfo=UTC)
#: More than the fleet has worker threads.
_HANGING_JOBS = 30


class Database:
    """A throwaway PostgreSQL, and a relay that stands between it and one worker."""

    def __init__(self, stack, dead_after):
        self.server = stack.enter_context(PostgresServer())
        self.url = self.server.new_database()
        self.relay = stack.enter_context(Relay(self.url))
        self._dead_after = dead_after
        self._cut_at = self._mend_at = None

    def cut_off(self):
        self.relay.cut()
        self._cut_at = time.monotonic()
        self._mend_at = self._cut_at + self._dead_after + 5

    def crash(self, fleet, seconds):
        with fleet.outage():
            self.server.crash()
            fleet.live(seconds)
            self.server.start()
        if self._mend_at is not None:  # no one is given up for dead in the 15 s after an outage
            self._mend_at = max(self._mend_at, time.monotonic() + 25)

    def tend(self, fleet):
        """Mend the relay once the others have given the worker up, and say whether it is whole."""
        if self._mend_at is not None and time.monotonic() >= self._mend_at:
            (remote,) = (member for member in fleet.members if member.role == "remote")
            if remote.process.pid not in (each["pid"] for each in fleet.ask("status")["processes"]):
                self.relay.mend()
                self._mend_at = None
                fleet.witness("outage", self._cut_at)
        return self._mend_at is None


class Faults:
    def __init__(self, fleet, database, caller, chance):
        self._fleet, self._database, self._caller, self._chance = fleet, database, caller, chance
        self._tokens = map("fault-{}".format, count())
        #: Each gives False if it found nothing to act on.
        self._weighted = {
            "kill -9": (6, lambda: self._victim().hurt(signal.SIGKILL)),
            "SIGTERM": (4, lambda: self._victim().hurt(signal.SIGTERM)),
            "SIGSTOP": (2, lambda: self._victim().hurt(signal.SIGSTOP, chance.uniform(0.1, 2))),
            "SIGHUP": (2, lambda: self._victim(COMMANDS).hurt(signal.SIGHUP)),
            "kill -9 of a supervisor's child": (2, lambda: self._victim(COMMANDS).kill_a_child()),
            "SIGTERM under a job that outlasts the grace time": (1, self._expire_grace),
            "archives of the store's folder": (1, lambda: self._enqueue("archive")),
            "brief store errors": (1, self._refuse_briefly),
        }

    def at_random(self, number):
        """Every kind comes once before chance repeats any."""
        fleet, database, chance = self._fleet, self._database, self._chance
        names = list(self._weighted)
        weights = [weight for weight, _ in self._weighted.values()]
        chosen = chance.sample(names, len(names)) + chance.choices(names, weights, k=number)
        for index, name in enumerate(chosen[:number]):
            if index and index % _FAULTS_FOR_EACH_LINE == 0:
                print(f"{time.strftime('%X')}  {index:,} faults so far", flush=True)
            is_cut_due = index >= fleet.figures["workers cut off"] * _FAULTS_FOR_EACH_CUT
            if database and database.tend(fleet) and is_cut_due:
                database.cut_off()
                fleet.figures["workers cut off"] += 1
            fleet.live(chance.uniform(0.05, 0.7 if database else 0.45))
            fleet.figures[name] += self._weighted[name][1]() is not False
            if index % _FAULTS_FOR_EACH_POISON == 0:
                self._enqueue("poison", queue="poison")
            if index % _FAULTS_FOR_EACH_BACKFILL == 0:
                self._backfill(_A_MONDAY + timedelta(weeks=index // _FAULTS_FOR_EACH_BACKFILL))
            if database and index % _FAULTS_FOR_EACH_CRASH == min(number, _FAULTS_FOR_EACH_CRASH) // 2:
                database.crash(fleet, chance.uniform(0, 3))
                fleet.figures["database crashes"] += 1

    def lasting_store_error(self, tables, seconds):
        """No process is killed meanwhile, so a restart cannot hide one that has quietly stopped working."""
        self._enqueue("quick", delay=1)  # so that a job is due, though none can be stored
        self._refuse(tables, seconds)
        self._fleet.figures["lasting store errors"] += 1

    def burst(self):
        """More jobs at once than their rate allows."""
        for _ in range(12):
            self._enqueue("metered")

    def trouble(self, seconds):
        """Jobs hang past their timeout, and in each daemon a plain handler hangs."""
        fleet, began = self._fleet, time.monotonic()
        (fleet.flags / "trouble").touch()
        for _ in range(_HANGING_JOBS):
            self._enqueue("hang")
        fleet.live(seconds)
        fleet.witness("trouble", "Work.hang", "jobs", began)
        fleet.witness("trouble", "Clockwork.hog", "plain", began)
        (fleet.flags / "trouble").unlink()
        fleet.figures["jobs that hang"] += _HANGING_JOBS

    def _victim(self, roles=None):
        members = [each for each in self._fleet.members if each.role != "remote"]
        victim = self._chance.choice([each for each in members if roles is None or each.role in roles])
        if self._chance.random() < 0.9:  # the rest may land in a start-up
            self._fleet.await_busy(victim)
        return victim

    def _enqueue(self, kind, **options):
        token = next(self._tokens)
        using = self._caller.using(key=token, priority=9, max_attempts=ALLOWED[kind], **options)
        self._insist(lambda: using.enqueue(kind, token=token))
        self._fleet.witness("accepted", kind, [token])
        return token

    def _backfill(self, monday):
        """Asked twice, it must still store each slot once."""
        days = [monday + timedelta(days=day) for day in range(5)]
        for _ in range(2):
            self._insist(lambda: self._caller.backfill("nightly", days[0], days[-1]))
            self._fleet.live(0.1)
        self._fleet.witness("accepted", "nightly", [day.timestamp() for day in days])

    def _insist(self, write):
        while True:
            with suppress(StoreError):  # a stopped process may be holding the write lock
                return write()
            self._fleet.live(0.1)

    def _expire_grace(self):
        started = self._fleet.flags / self._enqueue("stubborn", queue="stubborn")

        def holders():
            family = started.read_text() if started.exists() else ""
            return [member for member in self._fleet.members if str(member.family) == family]

        self._fleet.live(5, until=holders)
        for member in (found := holders()):
            member.hurt(signal.SIGTERM)
        return bool(found)

    def _refuse_briefly(self):
        self._refuse(self._chance.choice(["slot", "job", ""]), self._chance.uniform(0.1, 1.5))

    def _refuse(self, tables, seconds):
        self._fleet.live(5, until=lambda: not any(member.is_frozen for member in self._fleet.members))
        with self._fleet.outage(), refusing_writes(self._fleet.store, tables):
            self._fleet.live(seconds)
