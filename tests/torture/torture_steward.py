"""Looks after the torture run's store from outside, as an operator would."""

import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress

from torture_checks import UNFINISHED, Stored
from torture_runners import QUEUED_CHAIN, has_last_words

from runner import StoreError

#: Producers leave a kind of job out while this many are unfinished, so no backlog grows with the run.
_CROWD, _CROWDS = 100, {"quick": 2000, "metered": 25, "shared": 25}
#: Pruning keeps 1,000 runs of a handler and 100,000 jobs, which is many times what these periods bring.
_COPY_RUNS_SECONDS, _COPY_JOBS_SECONDS = 10, 60
_ALL = 10**9


@contextmanager
def repeating(fleet, action, seconds):
    """On a thread, for the block. A call that fails is a breach, but does not end a long run."""
    over = threading.Event()

    def repeat():
        while not over.wait(seconds):
            try:
                action()
            except Exception as error:
                fleet.surprises[action.__name__] = f"{action.__name__} failed: {error!r}"

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


class Steward:
    """Holds producers back, retries what is meant to be retried, and copies what pruning would delete."""

    def __init__(self, fleet, caller):
        self._flags, self._caller = fleet.flags, caller
        self._jobs, self._runs = {}, {}
        self._copied_jobs_at = self._copied_runs_at = time.monotonic()

    def look_after(self):
        with suppress(StoreError):
            self._hold_producers_back()
            if time.monotonic() > self._copied_jobs_at + _COPY_JOBS_SECONDS:
                self._copy_jobs()
            if time.monotonic() > self._copied_runs_at + _COPY_RUNS_SECONDS:
                self._copy_runs()
            for job in self._caller.jobs.list("failed", handler="Work.mended"):
                (self._flags / f"mended-{job.arguments['token']}").touch()
                self._caller.store.jobs.retry(job.id)

    def backlog(self):
        """By kind, the jobs that have yet to end for good. The queued schedule's keep coming."""
        backlog = Counter()
        for count in self._caller.store.jobs.counts():
            kind = _kind(count.handler)
            if count.state in UNFINISHED or (count.state, kind) == ("failed", "mended"):
                backlog[kind] += count.jobs * (kind not in QUEUED_CHAIN)
        return backlog

    def has_fired_since(self, instant):
        newest = self._caller.store.jobs.find(handler="Work.handed", limit=1)
        return any(job.scheduled_at > instant for job in newest)

    def stored(self, until):
        """All that the store has held, but for what the queued schedule added after that time."""
        self._copy_jobs()
        self._copy_runs()
        jobs, attempts, slots = {}, {}, []
        for id, (state, kind, token, slot, *spent) in self._jobs.items():
            if kind not in QUEUED_CHAIN or slot <= until:
                jobs.setdefault(state, {})[id], attempts[id] = (kind, token), spent
            if kind == "tick":
                slots.append(slot)
        poisons = {id: token for id, (_, kind, token, *_) in self._jobs.items() if kind == "poison"}
        kept = {token for id, token in poisons.items() if has_last_words(self._caller.store, id)}
        return Stored(jobs, list(self._runs.values()), slots, attempts, kept, self.has_fired_since(until))

    def _hold_producers_back(self):
        crowded = {kind for kind, jobs in self.backlog().items() if jobs >= _CROWDS.get(kind, _CROWD)}
        for flag in (self._flags / "crowded").iterdir():
            if flag.name not in crowded:
                flag.unlink()
        for kind in crowded:
            (self._flags / "crowded" / kind).touch()

    def _copy_jobs(self):
        found = self._caller.jobs.list(limit=_ALL)
        # An unfinished job that has gone from the store is lost, and must be judged so.
        self._jobs = {id: job for id, job in self._jobs.items() if job[0] in ("succeeded", "cancelled")}
        for job in found:
            if job.id not in self._jobs:
                slot, kind = job.record.scheduled_at, _kind(job.handler)
                token = job.arguments.get("token", slot)
                self._jobs[job.id] = (job.state, kind, token, slot, job.attempts, job.record.crashes)
        self._copied_jobs_at = time.monotonic()

    def _copy_runs(self):
        for run in self._caller.store.history.find(limit=_ALL):
            self._runs[run.id] = {
                name: getattr(run, name) for name in ("id", "handler", "state", "job_id", "attempts")
            }
        self._copied_runs_at = time.monotonic()


def _kind(handler):
    return handler.partition(".")[2]
