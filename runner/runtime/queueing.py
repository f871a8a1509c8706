"""`@queued`: what a source would have run here is stored as a job instead."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from runner.errors import ResultNotStored
from runner.execution.environment import Environment
from runner.runtime.job_format import JobFormat, arguments_to_store
from runner.runtime.journal import Journal
from runner.runtime.lifecycle import Lifecycle, Phase
from runner.runtime.requests import SourceRequest
from runner.runtime.runs import Runs
from runner.runtime.services import Services
from runner.stores.protocol import Store
from runner.stores.records import NewJob

#: The most requests in one commit.
_BATCH = 1000
#: A loop that waits for its jobs looks again after a tenth of its wait so far, within these.
_SOONEST_LOOK, _LATEST_LOOK = 0.02, 1.0


class Queueing:
    """Any thread may submit. A request is done once the store has its job; a loop's, once that has ended."""

    def __init__(
        self,
        env: Environment,
        lifecycle: Lifecycle,
        services: Services,
        runs: Runs,
        store: Store,
        journal: Journal,
        arguments: Mapping[str, Any],
        job_format: JobFormat,
    ) -> None:
        self._env, self._lifecycle, self._runs, self._store = env, lifecycle, runs, store
        self._arguments = arguments
        self.new_job, self._result_of = job_format
        #: A slot's job goes through it, in the commit that takes the slot.
        self.journal = journal
        self.on_settled: Callable[[], object] = lambda: None
        self._stepping = threading.Lock()
        self._new: deque[SourceRequest] = deque()
        #: Requests that have their arguments, and whose jobs the store has yet to take.
        self._taken: list[tuple[SourceRequest, Mapping[str, Any], list[NewJob]]] = []
        #: Loops' turns that wait for their series: since when, and their own job once that is stored.
        self._turns: dict[SourceRequest, tuple[float, int | None]] = {}
        self.service = services.add("runner-queueing", self._step)

    @property
    def settled(self) -> bool:
        return not (self._new or self._stepping.locked() or self._taken or self._turns)

    def submit(self, request: SourceRequest) -> None:
        self._new.append(request)
        self.service.wake()

    def _step(self) -> float | None:
        try:
            with self._stepping:
                return self._work()
        finally:
            if self._lifecycle.is_ending:
                self.on_settled()

    def _work(self) -> float | None:
        now = self._env.monotonic()
        while self._new and len(self._taken) < _BATCH:  # taking an item offers the next
            request = self._new.popleft()
            if request.is_turn:
                self._turns[request] = now, None
            else:
                self._take(request)
        self._look_at_turns()
        if self._taken:
            records = iter(self._store.jobs.add([job for _, _, jobs in self._taken for job in jobs]))
            taken, self._taken = self._taken, []
            for request, arguments, jobs in taken:
                ids = [next(records).id for _ in jobs]
                if request.is_turn:
                    self._turns[request] = now, ids[0]
                else:
                    self._run_the_rest(request, arguments)
        if self._new:
            self.service.wake()
        waits = [(now - since) / 10 for since, _ in self._turns.values()]
        return min(_LATEST_LOOK, max(_SOONEST_LOOK, min(waits))) if waits else None

    def _take(self, request: SourceRequest) -> None:
        if (arguments := request.take()) is None:
            request.done()
            return
        own = arguments_to_store(arguments, self._arguments)
        jobs = []
        for handler in (
            each for each in (request.handler, *request.also) if each.marks.queued or request.joins
        ):
            try:
                job = self.new_job(handler, own)
                jobs.append(
                    job._replace(series=request.series, group_id=request.group_id, joins=request.joins)
                )
            except Exception as error:  # encoding runs the user's own code
                error.add_note(f"{handler.name} is @queued, so what its source gives must fit in a job.")
                request.failed, request.error = True, error
                self._env.states.count(self._env.states[handler], failed=1)
                self._runs.report(handler, error, keep=request.keeps_errors)
        if jobs:
            self._taken.append((request, arguments, jobs))
        else:
            self._run_the_rest(request, arguments)

    def _run_the_rest(self, request: SourceRequest, arguments: Mapping[str, Any]) -> None:
        """An item may have handlers without `@queued` too."""
        rest = [each for each in (request.handler, *request.also) if not each.marks.queued]
        if not rest or request.joins:
            request.done()
            return
        here = SourceRequest(rest[0], request.source, arguments, partial(_pass_outcome, request))
        here.also, here.expendable = tuple(rest[1:]), False
        here.pooled, here.is_recorded = request.pooled, request.is_recorded
        here.keeps_errors = request.keeps_errors
        self._runs.submit(here)

    def _look_at_turns(self) -> None:
        """A turn begins once the last one's jobs have ended, even if another process stored them."""
        is_stopping = self._lifecycle.has_reached(Phase.STOPPING)
        series = [request.series or "" for request in self._turns]
        busy = self._store.schedules.busy(series) if series and not is_stopping else set()
        for request, (_, job_id) in list(self._turns.items()):
            is_dropped = is_stopping or (job_id is None and self._lifecycle.is_ending)
            if request.series in busy and not is_dropped:
                continue
            job = None if job_id is None or is_dropped else self._store.jobs.get(job_id)
            del self._turns[request]
            if job is not None:
                request.failed = job.state != "succeeded"
                with suppress(ResultNotStored, ValueError):  # its worker has said so
                    request.result = self._result_of(job)
            if is_dropped or job_id is not None:
                request.done()
            elif request.source == "populate":  # its items are the jobs
                self._runs.submit(request)
            else:
                self._take(request)


def _pass_outcome(request: SourceRequest, here: SourceRequest) -> None:
    request.result, request.error = here.result, request.error or here.error
    request.failed |= here.failed
    request.done()
