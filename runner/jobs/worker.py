"""The source that takes jobs from the store, a few milliseconds' work at a time."""

from __future__ import annotations

import math
import threading
from collections import Counter
from collections.abc import Collection

from runner.declaring.handler import Handler
from runner.execution import collector
from runner.execution.waiting import Latch
from runner.jobs.attempts import Claims, JobAttempt
from runner.jobs.demand import Capacity
from runner.jobs.published import publish
from runner.jobs.schemas import JobSchemas
from runner.runtime.source import JobNews, Source, SourceContext
from runner.stores.records import Batch, Demand, Outcome

#: Quick jobs are claimed ahead, as many as take this long, but never more than `_MOST_AHEAD`.
_BATCH_SECONDS = 0.008
_MOST_AHEAD = 500
#: A job claimed ahead that has not started by then is handed back, so that no one hoards slow jobs.
_HOARD_SECONDS = 0.025
#: Where the store is far away or busy, a batch must outlast an exchange. So both times stretch, up to this.
_MOST_SLACK = 0.2
#: One claimed for a free thread that has not started by then is handed back too: items have the threads.
_CROWDED_SECONDS = 0.5
#: Workers are woken. This is for a job that is due but not to be had, and for a wake-up that was lost.
_SOON_SECONDS = 0.1
_LONGEST_SLEEP = 10.0


class Worker(Source):
    """Its service owns its state, under `_stepping`. Runs reach it only through `Claims`."""

    def __init__(
        self, context: SourceContext, schemas: JobSchemas, queues: frozenset[str] | None, drain: bool = False
    ) -> None:
        super().__init__(context, ())
        assert context.link is not None
        self._link, self._schemas, self._queues, self._drain = context.link, schemas, queues, drain
        self._service = context.service("runner-jobs", self._step, every=_LONGEST_SLEEP)
        self._stepping = threading.Lock()
        #: Unknown until the start.
        self._capacity: Capacity | None = None
        self._counts = Counter[str]()
        self._retrying: set[int] = set()
        self._ahead = 0
        #: After a large batch whose jobs all had places: how many may be unstarted when more are claimed.
        self._starting = 0
        self._claimed_at = 0.0
        #: The size of the last batch, and twice the seconds that exchanges have lately taken.
        self._claimed, self._slack = 0, 0.0
        #: Whether the last batch was as large as was asked for, so that its pace says something.
        self._was_full = False
        #: While items keep the threads busy, a job is claimed only when a thread stands waiting for it.
        self._is_crowded = self._has_asked_for_room = False
        self._offered_thread: Latch | None = None
        self._is_closed = False
        self._begin_account()
        self._link.hear_of_jobs(JobNews(self._service.wake, self._cancel, self._lose, self._counts.total))

    @property
    def settled(self) -> bool:
        return not (self._stepping.locked() or self._held or self._in_doubt)

    @property
    def summary(self) -> dict[str, int]:
        failed = self._counts["failed"] + self._link.jobs_reported_failed
        return {"succeeded": self._counts["succeeded"], "failed": failed, "retrying": len(self._retrying)}

    def is_spent(self, given_up: Collection[str]) -> bool:
        return False

    def recall(self) -> None:
        publish(self._link.store, self._schemas)

    def refresh(self) -> None:
        self._capacity = Capacity(self.context, self._schemas, self._queues)
        self._service.wake()

    def stop(self) -> None:
        self._service.wake()

    def hand_back(self) -> None:
        self._is_closed = True
        with self._stepping:
            collector.allow_for(self, 0)
            self._let_go()
            self._collect()
            if self._outcomes or self._in_doubt:
                self._exchange(None)

    def _begin_account(self) -> None:
        self._claims = Claims(self.context, self._schemas, self._service.wake)
        #: Each job that the store has this worker as holding.
        self._held: dict[int, JobAttempt] = {}
        #: How many of those have a place, or wait for one.
        self._in_use = Counter[Handler]()
        self._outcomes: list[Outcome] = []
        #: The last exchange raised, and may have claimed jobs all the same.
        self._in_doubt = False

    def _cancel(self, ids: set[int]) -> None:
        for job_id in ids:
            if (attempt := self._held.get(job_id)) and not attempt.cancel_called:
                attempt.cancel()

    def _lose(self) -> None:
        """This process was given up for dead, and others may be running its jobs."""
        with self._stepping:
            lost = self._held
            self._begin_account()
        for attempt in lost.values():
            attempt.cancel()

    def _step(self) -> float | None:
        try:
            with self._stepping:
                capacity = self._capacity
                return None if self._is_closed or capacity is None else self._work(capacity)
        finally:
            if self.context.is_ending:
                self.context.call_soon(lambda: None)  # shutdown looks again

    def _work(self, capacity: Capacity) -> float | None:
        context, claims, member = self.context, self._claims, self._link.member
        waited = context.monotonic() - self._claimed_at
        if context.is_ending:
            self._let_go()
        elif 0 < len(claims.waiting) <= self._starting:
            pass  # the store finds the next batch while this one begins
        elif claims.waiting and waited < _HOARD_SECONDS + self._slack:
            return _HOARD_SECONDS + self._slack - waited
        elif claims.waiting:
            self._stop_hoarding(capacity, waited)
        elif self._was_full:
            self._was_full = False
            self._ahead = self._next_ahead(capacity, waited)
        self._collect()
        self._starting = 0
        offered, self._offered_thread = self._offered_thread, None
        try:
            demand, until_room = self._demand(capacity, offered is not None)
            batch = self._exchange(demand) if demand or self._outcomes or self._in_doubt else Batch([])
            collector.allow_for(self, len(self._held) + len(batch.claims))
            if demand and batch.claims:
                self._accept(member, batch, demand, is_urgent=offered is not None)
        finally:
            if offered is not None:
                offered.open()
        if offered is not None and not batch.claims:
            self._is_crowded = False
        if self._is_crowded and not self._has_asked_for_room and context.is_firing:
            self._ask_for_room()
        if claims.waiting or batch.claims:
            return 0 if 0 < len(claims.waiting) <= self._starting else _HOARD_SECONDS
        has_asked = context.is_firing and (demand is not None or not capacity.names)
        if self._drain and has_asked and not self._held and batch.next_in != 0 and not batch.held_back:
            # To a member that was given up for dead, every queue looks empty.
            if not batch.others_running and self._link.is_caught_up(member):
                context.stop()
            return _SOON_SECONDS  # those may fail, or queue more
        next_job = _SOON_SECONDS if batch.next_in == 0 else batch.next_in or math.inf
        wait = min(next_job, until_room if batch.held_back else math.inf)
        return None if wait == math.inf else wait

    def _next_ahead(self, capacity: Capacity, waited: float) -> int:
        """The last batch all began in time. A job ahead for each thread spares it the wait for a commit."""
        if waited < _BATCH_SECONDS:
            return min(_MOST_AHEAD, 2 * max(self._ahead, len(self._claims.ended)) + 1)
        threads = capacity.free_places({}).get(True, 0)
        enough = max(threads, int(self._claimed * 0.75 * self._slack / waited))
        return max(self._ahead * 3 // 4, min(2 * self._ahead + 1, enough, _MOST_AHEAD))

    def _demand(self, capacity: Capacity, has_thread: bool) -> tuple[Demand | None, float]:
        if not self.context.is_firing:
            return None, math.inf
        free = capacity.free_places(self._in_use)
        if self._is_crowded and True in free:
            free[True] = int(has_thread)
        waiting = (each.handler for each in self._claims.waiting.copy())
        return capacity.demand(free, self._ahead, waiting, self._in_use)

    def _collect(self) -> None:
        ended, in_use, outcomes = self._claims.ended, self._in_use, self._outcomes
        for _ in range(len(ended)):
            attempt, outcome = ended.popleft()
            if attempt is not None:
                in_use[attempt.handler] -= 1
            if outcome is not None:
                outcomes.append(outcome)
        self._in_use = +in_use

    def _release(self, attempt: JobAttempt) -> None:
        if self._claims.waiting.pop(attempt, False):
            self._claims.ended.append((attempt, attempt.released()))
            attempt.cancel()  # its run may be waiting at a limiter

    def _let_go(self) -> None:
        """Hand back what has not begun, and at a stop what waits for a thread that may never end."""
        claims = self._claims
        for attempt in claims.waiting.copy():
            self._release(attempt)
        for attempt in claims.lingering.copy():
            if outcome := claims.lingering.pop(attempt, None):  # later, so that this process ends first
                claims.ended.append((None, outcome._replace(delay=outcome.delay + 1)))

    def _stop_hoarding(self, capacity: Capacity, waited: float) -> None:
        """Keep only those that a place is free for."""
        self._collect()
        self._ahead, self._was_full, waiting = 0, False, list(self._claims.waiting.copy())
        free = capacity.free_places(self._in_use - Counter(each.handler for each in waiting))
        for attempt in waiting:
            takes_thread = self.context.takes_a_thread(attempt.handler)
            free[takes_thread] = free.get(takes_thread, 0) - 1
            is_crowded_out = takes_thread and waited >= _CROWDED_SECONDS
            self._is_crowded |= is_crowded_out and free[takes_thread] >= 0
            if free[takes_thread] < 0 or is_crowded_out or capacity.is_limited(attempt.handler):
                self._release(attempt)

    def _ask_for_room(self) -> None:
        def offer_thread() -> None:
            offered = self._offered_thread = Latch()
            self._has_asked_for_room = False
            if self.context.monotonic() - asked_at < _HOARD_SECONDS:
                self._is_crowded = False
            self._service.wake()
            offered.wait(self.context.clock, _CROWDED_SECONDS)

        asked_at, self._has_asked_for_room = self.context.monotonic(), True
        self.context.ask_for_room(offer_thread)

    def _exchange(self, demand: Demand | None) -> Batch:
        outcomes, held = self._outcomes, self._held
        # Less those that ended: the exchange in doubt may have queued one and claimed it again.
        holding = held.keys() - {each.id for each in outcomes} if self._in_doubt else None
        self._link.flush_output()  # so that whoever sees a job end finds all that it wrote
        self._in_doubt, began = True, self.context.monotonic()
        batch = self._link.store.jobs.exchange(self._link.member, outcomes, demand, holding)
        self._in_doubt, self._outcomes = False, []
        if batch.claims:
            self._claimed, took = len(batch.claims), self.context.monotonic() - began
            self._slack = min(max(2 * took, 0.75 * self._slack), _MOST_SLACK)
        states = [
            each.state
            for each in outcomes
            if not held.pop(each.id).cancel_called or each.state == "succeeded"
        ]
        self._counts.update(states)
        if self._drain and (self._retrying or self._counts["retry"]):
            self._retrying.difference_update(each.id for each in outcomes if each.state != "released")
            self._retrying.update(each.id for each in outcomes if each.state == "retry")
        return batch

    def _accept(self, member: int, batch: Batch, demand: Demand, is_urgent: bool) -> None:
        claims, by_name = self._claims, self.context.registry.by_name
        claims.member = member
        attempts = [JobAttempt(claims, claim, by_name[claim.handler]) for claim in batch.claims]
        self._held.update({attempt.claim.id: attempt for attempt in attempts})
        self._in_use.update([attempt.handler for attempt in attempts])
        claims.waiting.update(dict.fromkeys(attempts, True))
        self._claimed_at = self.context.monotonic()
        self._was_full = len(attempts) == demand.limit or batch.held_back
        if len(attempts) == demand.free >= _MOST_AHEAD:
            self._starting = 2 * len(attempts)
        for attempt in attempts:
            if is_urgent:
                attempt.is_urgent = True
            self.context.submit(attempt)
