"""The source that takes jobs from the store, a few milliseconds' work at a time."""

from __future__ import annotations

import threading
from collections import Counter, deque
from collections.abc import Collection

from runner.daemon.daemon import Daemon
from runner.daemon.source import Source
from runner.execution.state import HandlerState
from runner.jobs.shapes import Shapes
from runner.sources.job_runs import JobChain
from runner.stores.records import Batch, Claim, Demand, Outcome

#: Quick jobs are claimed ahead, as many as take this long, but never more than `_MOST_AHEAD`.
_BATCH_SECONDS = 0.005
_MOST_AHEAD = 500
#: A job claimed ahead that has not started by then is handed back, so that no one hoards slow jobs.
_HOARD_SECONDS = 0.025
#: Workers are woken. This is for a job that is due but not to be had, and for a wake-up that was lost.
_SOON_SECONDS = 0.1
_LONGEST_SLEEP = 10.0


class Worker(Source):
    def __init__(self, daemon: Daemon, shapes: Shapes, drain: bool = False) -> None:
        super().__init__(daemon, daemon.handlers[0])
        assert daemon.store is not None and daemon.presence is not None
        self.shapes = shapes
        #: How the attempts that this worker made have ended.
        self.counts = Counter[str]()
        self._queue = daemon.store.queue
        self._drain = drain
        self._exchanging = threading.Lock()
        self._names: frozenset[str] = frozenset()
        self._ready: deque[Claim] = deque()
        self._outcomes: deque[Outcome] = deque()
        self._running: dict[int, JobChain] = {}
        self._held: set[int] = set()
        self._retrying: set[int] = set()
        #: Handlers with a job that waits at their `@limit`. No more of theirs are taken meanwhile.
        self._at_gate: dict[str, int] = {}
        self._ahead = 0
        self._claimed_at = 0.0
        self._alone: int | None = None
        self._in_doubt = self._closed = False
        self._duty = daemon.duty(
            "runner-jobs", daemon.outage.patient(self._step), longest_sleep=_LONGEST_SLEEP
        )
        daemon.presence.on_jobs, daemon.presence.on_cancel = self._duty.wake, self._cancel

    @property
    def settled(self) -> bool:
        return not self._held and not self._exchanging.locked()

    @property
    def summary(self) -> dict[str, int]:
        counts = self.counts
        return {"succeeded": counts["succeeded"], "failed": counts["failed"], "retrying": len(self._retrying)}

    def ends_with(self, handlers: Collection[str]) -> bool:
        return False

    def refresh(self) -> None:
        holds = self.daemon.holds
        self._names = frozenset(each.name for each in self.daemon.handlers if not holds.holds(each.name))
        self._duty.wake()

    def stop(self) -> None:
        self._duty.wake()

    def hand_back(self) -> None:
        self._closed = True
        with self._exchanging:
            self._release(keep=0)
            if self._outcomes:
                self._exchange(None)

    def finish(self, outcome: Outcome) -> None:
        self._outcomes.append(outcome)
        self._running.pop(outcome.id, None)
        if not self._ready:
            self._duty.wake()

    def passed_gate(self, state: HandlerState) -> None:
        if self._at_gate.pop(state.handler.name, None) is not None:
            self._duty.wake()

    def _cancel(self, ids: set[int] | None) -> None:
        """Cancel these jobs' runs, or all of them when this worker has lost its claims."""
        if ids is None:
            self._release(keep=0)
        for job_id, chain in list(self._running.items()):
            if (ids is None or job_id in ids) and not chain.cancelled:
                self.daemon.engine.cancel(chain)

    def _work_one(self) -> None:
        try:
            claim = self._ready.popleft()
        except IndexError:
            return
        name = claim.handler
        shape = self.shapes[name]
        unwanted = name not in self._names or self.daemon.stopping
        if unwanted or (shape.handler.marks.limit and self._at_gate.setdefault(name, claim.id) != claim.id):
            self._ahead //= 2
            self.finish(Outcome(claim.id, claim.attempt, "released"))
            return
        chain = self._running[claim.id] = JobChain(self, claim, shape)
        chain.work()

    def _release(self, keep: int) -> None:
        while len(self._ready) > keep:
            try:
                claim = self._ready.pop()
            except IndexError:
                return
            self._outcomes.append(Outcome(claim.id, claim.attempt, "released"))

    def _step(self) -> float | None:
        daemon = self.daemon
        with self._exchanging:
            if self._closed:
                return None
            waited = daemon.engine.monotonic() - self._claimed_at
            if self._ready and waited < _HOARD_SECONDS and not daemon.stopping:
                return _HOARD_SECONDS - waited
            if self._ready:
                self._ahead = 0
                self._release(keep=0 if daemon.stopping else max(0, self._free()))
            demand = self._demand()
            if demand is None and not self._outcomes and not self._in_doubt:
                return self._nothing_to_claim(Batch([])) if daemon.firing and not self._names else None
            batch = self._exchange(demand)
            self._accept(batch, demand, waited)
        if self._ready:
            return _HOARD_SECONDS
        return None if demand is None or batch.claims else self._nothing_to_claim(batch)

    def _free(self) -> int:
        return self.daemon.engine.workers.size - len(self._running) + len(self._at_gate)

    def _demand(self) -> Demand | None:
        daemon, free = self.daemon, self._free()
        if not daemon.firing or self._ready or free <= 0 or self._alone in self._running:
            return None
        names = self._names.difference(self._at_gate.copy()) if self._at_gate else self._names
        idle = len(self._held) == len(self._outcomes)
        return Demand(names, daemon.queues, free + self._ahead, free, idle) if names else None

    def _exchange(self, demand: Demand | None) -> Batch:
        outcomes = [self._outcomes.popleft() for _ in range(len(self._outcomes))]
        try:
            holding = self._held.copy() if self._in_doubt else None
            batch = self._queue.exchange(self.daemon.peer, outcomes, demand, holding)
        except BaseException:
            self._outcomes.extendleft(reversed(outcomes))
            self._in_doubt = True
            raise
        self._in_doubt = False
        ids = [outcome.id for outcome in outcomes]
        self._held.difference_update(ids)
        self.counts.update([outcome.state for outcome in outcomes])
        self.daemon.rows_written += len(ids)
        if self._drain:
            self._retrying.difference_update(each.id for each in outcomes if each.state != "released")
            self._retrying.update(each.id for each in outcomes if each.state == "retry")
        return batch

    def _accept(self, batch: Batch, demand: Demand | None, last_batch_took: float) -> None:
        claims = batch.claims
        if not claims or demand is None:
            return
        if len(claims) == demand.limit and not self.daemon.manual:
            quick = last_batch_took < _BATCH_SECONDS and len(self._held) < demand.free + self._ahead // 2
            self._ahead = min(_MOST_AHEAD, 2 * self._ahead + 1) if quick else self._ahead * 3 // 4
        self._alone = claims[0].id if claims[0].alone else None
        self._held.update([claim.id for claim in claims])
        self._claimed_at = self.daemon.engine.monotonic()
        self._ready.extend(claims)
        work, handler, work_one = self.daemon.work, self.handler, self._work_one
        for _ in claims:
            work(handler, work_one)
        if len(claims) < demand.free:  # to learn when the next one is due
            self._duty.wake()

    def _nothing_to_claim(self, batch: Batch) -> float | None:
        is_due = batch.next_in is not None and batch.next_in <= 0
        if self._drain and not self._held and not is_due:
            if not batch.others_running:
                self.daemon.on_stop()
            return _SOON_SECONDS  # those may fail, or queue more
        return _SOON_SECONDS if is_due else batch.next_in
