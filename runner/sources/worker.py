"""The source that takes jobs from the store, a few milliseconds' work at a time."""

from __future__ import annotations

import math
import threading
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from functools import partial

from runner.daemon.daemon import Daemon
from runner.daemon.source import Source
from runner.errors import StoreError
from runner.jobs.schemas import JobSchemas
from runner.sources.job_claims import HeldJobs, Throttle
from runner.sources.job_runs import JobChain
from runner.stores.records import Batch, Demand, Outcome

#: Quick jobs are claimed ahead, as many as take this long, but never more than `_MOST_AHEAD`.
_BATCH_SECONDS = 0.005
_MOST_AHEAD = 500
#: A job claimed ahead that has not started by then is handed back, so that no one hoards slow jobs.
_HOARD_SECONDS = 0.025
#: One claimed for a free thread that has not started by then is handed back too: items have the threads.
_CROWDED_SECONDS = 0.5
#: Workers are woken. This is for a job that is due but not to be had, and for a wake-up that was lost.
_SOON_SECONDS = 0.1
_LONGEST_SLEEP = 10.0


class Worker(Source):
    identity = "jobs"

    def __init__(self, daemon: Daemon, schemas: JobSchemas, drain: bool = False) -> None:
        super().__init__(daemon, daemon.handlers[0])
        assert daemon.store is not None and daemon.presence is not None
        self.schemas = schemas
        #: How the attempts that this worker made have ended.
        self.counts = Counter[str]()
        self._queue, self._presence = daemon.store.jobs, daemon.presence
        self._drain = drain
        self._exchanging = threading.Lock()
        #: The handlers that are not paused. Unknown until the start.
        self._names: frozenset[str] | None = None
        self._claims = HeldJobs()
        self._running: set[JobChain] = set()
        self._retrying: set[int] = set()
        self._cancelled: set[int] = set()
        self._ahead = 0
        self._claimed_at = 0.0
        self._crowded = self._closed = False
        self._duty = daemon.duty(
            "runner-jobs", daemon.outage.patient(self._step), longest_sleep=_LONGEST_SLEEP
        )
        limits = ((each.name, each.marks.limit) for each in daemon.handlers)
        self._throttles = {name: Throttle(limit, self._duty.wake) for name, limit in limits if limit}
        presence = self._presence
        presence.on_jobs, presence.on_cancel, presence.on_lost = self._duty.wake, self._cancel, self._lose

    @property
    def settled(self) -> bool:
        return not (self._exchanging.locked() or self._claims.held or self._claims.in_doubt)

    @property
    def summary(self) -> dict[str, int]:
        counts = self.counts
        return {"succeeded": counts["succeeded"], "failed": counts["failed"], "retrying": len(self._retrying)}

    def ends_with(self, handlers: Collection[str]) -> bool:
        return False

    def carry_on_from(self, old: Worker) -> None:
        for name, throttle in old._throttles.items():
            if name in self._throttles and self._throttles[name].limit == throttle.limit:
                self._throttles[name], throttle.on_room = throttle, self._duty.wake

    def refresh(self) -> None:
        daemon = self.daemon
        with daemon.lock:  # or the older of two refreshes could have the last word
            self._names = frozenset(
                each.name for each in daemon.handlers if not daemon.holds.holds(each.name)
            )
        self._duty.wake()

    def stop(self) -> None:
        self._duty.wake()

    def hand_back(self) -> None:
        self._closed = True
        with self._exchanging:
            self._claims.release()
            if self._claims.unreported:
                self._exchange(None)

    def finish(self, chain: JobChain, outcome: Outcome) -> None:
        self._running.discard(chain)
        if chain.cancelled and chain.claims is self._claims and outcome.state != "succeeded":
            self._cancelled.add(outcome.id)
        chain.claims.outcomes.append(outcome)
        if not chain.claims.ready:
            self._duty.wake()

    def _cancel(self, ids: set[int]) -> None:
        for chain in self._running.copy():
            if chain.job_id in ids and not chain.cancelled:
                self.daemon.engine.cancel(chain)

    def _lose(self) -> None:
        """This process was given up for dead, and others may be running its jobs."""
        with self._exchanging:
            lost, self._claims = self._claims, HeldJobs()
            lost.ready.clear()
        for chain in self._running.copy():
            self.daemon.engine.cancel(chain)

    def _work_one(self) -> None:
        claims = self._claims
        try:
            claim = claims.ready.popleft()
        except IndexError:
            return
        name = claim.handler
        throttle = self._throttles.get(name)
        unwanted = self.daemon.stopping or self.daemon.holds.holds(name)
        if unwanted or (throttle and not throttle.enter(self.daemon.engine.monotonic())):
            self._ahead //= 2
            claims.hand_back(claim)
            self._duty.wake()
            return
        chain = JobChain(self, claims, claim, self.schemas[name])
        if throttle:
            chain.throttle = throttle
        self._running.add(chain)
        chain.work()

    def _step(self) -> float | None:
        daemon = self.daemon
        with self._exchanging:
            if self._closed or self._names is None:
                return None
            claims, peer, now = self._claims, daemon.peer, daemon.engine.monotonic()
            waited = now - self._claimed_at
            if claims.ready:
                if waited < _HOARD_SECONDS and not daemon.stopping:
                    return _HOARD_SECONDS - waited
                self._stop_hoarding(waited)
            closed = self._closed_throttles(now)
            demand = None if self._crowded else self._demand(closed, self._free(), self._ahead)
            batch = self._exchange(demand) if demand or claims.unreported else Batch([])
            if demand and batch.claims:
                self._pace(batch, demand, waited)
                self._accept(batch)
                if len(batch.claims) < demand.free:  # to learn when the next one is due
                    self._duty.wake()
            if claims.ready:
                return _HOARD_SECONDS
            if batch.claims:
                return None
            has_asked = demand is not None or not self._names
            if self._drain and has_asked and not closed and not claims.held and batch.next_in != 0:
                # To a peer given up for dead, every queue looks empty.
                if not batch.others_running and self._presence.is_known(peer):
                    daemon.on_stop()
                return _SOON_SECONDS  # those may fail, or queue more
            next_job = _SOON_SECONDS if batch.next_in == 0 else batch.next_in or math.inf
            wait = min([next_job, *closed.values()])
            return None if wait == math.inf else wait

    def _free(self) -> int:
        daemon = self.daemon
        threads = 1 if daemon.manual and not daemon.engine.clock.virtual else daemon.engine.workers.size
        return threads - max(self._claims.started, len(self._running))

    def _closed_throttles(self, now: float) -> dict[str, float]:
        return {name: wait for name, each in self._throttles.items() if (wait := each.closed_for(now))}

    def _stop_hoarding(self, waited: float) -> None:
        daemon, self._ahead = self.daemon, 0
        if waited >= _CROWDED_SECONDS and not daemon.manual and not self._crowded:
            self._crowded = True
            self._wait_for_thread()
        self._claims.release(keep=0 if daemon.stopping or self._crowded else max(0, self._free()))

    def _wait_for_thread(self) -> None:
        self.daemon.work(self.handler, partial(self._claim_here, self.daemon.engine.monotonic()))

    def _claim_here(self, asked_at: float) -> None:
        """While threads are scarce, a job is claimed only by the thread that is about to run it."""
        now, batch = self.daemon.engine.monotonic(), Batch([])
        with self._exchanging:
            demand = self._demand(self._closed_throttles(now), free=1, ahead=0)
            if demand and not self._closed and now - asked_at >= _HOARD_SECONDS:
                with suppress(StoreError):  # the duty takes over, and meets it too
                    batch = self._exchange(demand)
            self._crowded = bool(batch.claims)
            if batch.claims:
                self._claims.ready.extend(batch.claims)
                self._claimed_at = self.daemon.engine.monotonic()
        if batch.claims:
            self._wait_for_thread()
            self._work_one()
        self._duty.wake()

    def _demand(self, closed: Collection[str], free: int, ahead: int) -> Demand | None:
        daemon, claims, names = self.daemon, self._claims, self._names
        if names and closed:
            names = names.difference(closed)
        if not names or not daemon.firing or claims.ready or free <= 0:
            return None
        return Demand(names, daemon.queues, free + ahead, free)

    def _exchange(self, demand: Demand | None) -> Batch:
        outcomes, batch = self._claims.exchange(self._queue, self.daemon.peer, demand)
        if batch.held_back:
            batch = batch._replace(next_in=0)
        self.daemon.rows_written += len(outcomes)
        if self._drain and self._retrying:
            self._retrying.difference_update(each.id for each in outcomes if each.state != "released")
        if cancelled := self._cancelled and self._cancelled.intersection(each.id for each in outcomes):
            self._cancelled -= cancelled
            outcomes = [each for each in outcomes if each.id not in cancelled]
        self.counts.update([each.state for each in outcomes])
        if self._drain and self.counts["retry"]:
            self._retrying.update(each.id for each in outcomes if each.state == "retry")
        return batch

    def _pace(self, batch: Batch, demand: Demand, last_batch_took: float) -> None:
        if len(batch.claims) == demand.limit and not self.daemon.manual:
            unfinished = len(self._claims.held) - len(batch.claims)
            quick = last_batch_took < _BATCH_SECONDS and unfinished < demand.free + self._ahead // 2
            self._ahead = min(_MOST_AHEAD, 2 * self._ahead + 1) if quick else self._ahead * 3 // 4

    def _accept(self, batch: Batch) -> None:
        self._claimed_at = self.daemon.engine.monotonic()
        self._claims.ready.extend(batch.claims)
        work, handler, work_one = self.daemon.work, self.handler, self._work_one
        for _ in batch.claims:
            work(handler, work_one)
