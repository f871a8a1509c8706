"""Reports what ended with nobody there to tell of it: missed slots, interrupted runs and crashed jobs."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Collection
from functools import partial

from runner.declaring.handler import Handler
from runner.errors import InterruptedRun, MissedRun
from runner.execution.environment import Environment
from runner.execution.waiting import Callback
from runner.runtime.journal import Journal
from runner.runtime.lifecycle import Lifecycle
from runner.runtime.listings import lacking
from runner.runtime.pauses import Pauses
from runner.runtime.requests import FireRequest
from runner.runtime.runs import Runs
from runner.stores.protocol import Store
from runner.stores.records import RunRecord

#: The arguments of other runs were never stored.
_REPEATABLE = ("schedule", "poke", "recovery")
_SEQUELS = {
    "watch": "Its file is delivered again, if it is still there.",
    "repeat": "Its loop starts afresh.",
    "populate": "Its loop starts afresh.",
    "trigger": "It runs again only if its trigger gives that value again.",
    "first_run": "It runs again at each start.",
}


class Recovery:
    """A record is marked as reported only afterwards, so a process that dies meanwhile loses none.

    For a run that is made again, the commit that records the repeat does the marking. So whenever the
    process dies, the store has either the repeat or the reason for it, and never both.
    """

    def __init__(
        self,
        env: Environment,
        lifecycle: Lifecycle,
        pauses: Pauses,
        runs: Runs,
        journal: Journal,
        arguments: Collection[str],
        jobs_only: bool,
        fire: Callable[[Handler, FireRequest], object],
    ) -> None:
        self._env, self._lifecycle, self._pauses, self._runs = env, lifecycle, pauses, runs
        self._journal, self._arguments, self._jobs_only, self._fire = journal, arguments, jobs_only, fire
        #: Asks for a `step`.
        self.wake: Callback = lambda: None
        #: Called after a step that has found all there is.
        self.on_settled: Callback = lambda: None
        #: How many jobs it has reported as failed.
        self.failed_jobs = 0
        self._lock = threading.Lock()
        self._is_due = True
        self._taken: set[str] = set()
        self._reported: deque[str] = deque()

    @property
    def settled(self) -> bool:
        return not self._lifecycle.has_started or not (self._is_due or self._lock.locked())

    def look_again(self) -> None:
        self._is_due = True
        self.wake()

    def step(self, store: Store) -> None:
        with self._lock:
            self.mark_reported(store)
            if not self._is_due or not self._lifecycle.has_started:
                return
            self._is_due = False
            try:
                self._journal.flush(with_counts=False)
                names = [each.name for each in self._env.registry.handlers if not self._must_wait(each)]
                records = store.history.take_unreported(self._journal.member, names, self._jobs_only)
            except BaseException:
                self._is_due = True
                raise
            for record in records:
                # A process that has abandoned its runs would not live to finish a report.
                if record.id not in self._taken and not self._lifecycle.is_cut_short:
                    self._taken.add(record.id)
                    self._report(record)
        self.on_settled()

    def mark_reported(self, store: Store) -> None:
        if ids := list(self._reported.copy()):
            store.history.mark_reported(ids)
            self._taken.difference_update(self._reported.popleft() for _ in ids)

    def _must_wait(self, handler: Handler) -> bool:
        """A run that is to be made again is left until it can be: for a resume, or for the next process."""
        if handler.marks.retry is None or self._jobs_only:
            return False
        return self._pauses.is_suspended(handler.name) or (handler.scheduled and self._lifecycle.is_ending)

    def _report(self, record: RunRecord) -> None:
        handler = self._env.registry.by_name[record.handler]
        retry, error = handler.marks.retry, Exception()
        again = False
        if record.state == "missed":
            error = MissedRun(record.error)
        elif record.job_id is not None:
            self.failed_jobs += 1
            error = InterruptedRun(f"Job {record.job_id} of {handler.name} has failed. {record.error}")
        else:
            can_run = record.source in _REPEATABLE and not lacking(handler, self._arguments)
            again = can_run and self._lifecycle.is_firing and bool(retry and record.attempts <= retry.times)
            sequel = (
                "It runs again now."
                if again
                else _SEQUELS.get(self._source_of(record), "It is not run again.")
            )
            error = InterruptedRun(f"A run of {handler.name} was cut off. {record.error} {sequel}")
        done = partial(self._repeat, handler, record) if again else partial(self._mark_soon, record.id)
        self._runs.report(handler, error, then=done, scheduled_at=record.scheduled_at, job_id=record.job_id)

    def _repeat(self, handler: Handler, record: RunRecord) -> None:
        if self._lifecycle.is_firing:  # else it is left to the next process
            at, attempts = record.scheduled_at or record.started_at, max(1, record.attempts)
            fire = FireRequest("recovery", at, "queue", stream=None, attempts=attempts, repeats=record.id)
            self._fire(handler, fire)

    def _mark_soon(self, run_id: str) -> None:
        self._reported.append(run_id)
        self.wake()

    def _source_of(self, record: RunRecord) -> str:
        """A later step goes by the source of its chain's head, if that has only one kind."""
        origin = self._env.registry.by_name.get(record.origin)
        if record.source != "chain" or origin is None:
            return record.source
        kinds = {mark.kind for mark in origin.marks.sources} | {*["first_run"] * origin.marks.first_run}
        return kinds.pop() if len(kinds) == 1 else record.source
