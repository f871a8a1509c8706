"""One attempt at a job, and the outcome that it leaves for the store."""

from __future__ import annotations

import json
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

from runner.declaring.marks import Retry
from runner.errors import Later
from runner.execution import run as runs
from runner.execution import tracebacks
from runner.jobs.schemas import JobSchemas
from runner.jobs.workflows import groups
from runner.jobs.workflows.journal import WorkflowJournal
from runner.jobs.workflows.writer import StepWriter
from runner.runtime.source import SourceContext, SourceRequest
from runner.schedules.zones import resolve_zone
from runner.stores.records import Claim, Links, NewJob, Outcome

_DEFAULT_RETRY = Retry(0)


class Claims:
    """The jobs that a worker holds under one id in the store, as its threads hand them to each other.

    A worker that was given up for dead begins a new one, so what its old runs leave counts for nothing.
    """

    def __init__(self, context: SourceContext, schemas: JobSchemas, wake: Callable[[], object]) -> None:
        self.context, self.schemas, self.wake = context, schemas, wake
        assert context.link is not None
        self.workflows = context.link.store.workflows
        self.step_writer = StepWriter(self.workflows)
        #: The id under which they were claimed.
        self.member = 0
        #: Not yet begun, best first. Whoever removes one owns it: its run, or the worker to hand it back.
        self.waiting: dict[JobAttempt, bool] = {}
        #: For the worker: each attempt that has given its place back, and each outcome.
        self.ended: deque[tuple[JobAttempt | None, Outcome | None]] = deque()
        #: Those whose outcome waits for a thread that has outlived its timeout.
        self.lingering: dict[JobAttempt, Outcome] = {}


class JobAttempt(SourceRequest):
    """Its retries and its `@then` steps go through the store, so that they outlive this process."""

    # What every job sets. Without slots, CPython would give each job a dict for those that are set late.
    __slots__ = (
        *("_claims", "_own", "arguments", "attempts", "begun", "claim", "expendable", "handler", "job_id"),
        *("listener", "queue", "result", "resumes", "shutdown", "timer", "was_stopped"),
    )

    source = "job"
    pooled = defers_retries = True
    is_recorded = keeps_errors = False
    _next_jobs: tuple[NewJob, ...] = ()

    def __init__(self, claims: Claims, claim: Claim, handler: Any) -> None:
        self._claims = claims
        self.claim = claim
        self.handler = handler
        self.arguments = self._own = claims.context.arguments
        self.job_id = claim.id
        self.queue = claim.queue
        self.attempts = claim.attempt - 1
        self.resumes = claim.max_attempts > 1
        self.begun, self.expendable, self.result, self.was_stopped = False, True, None, False

    @property
    def retry(self) -> Retry:  # type: ignore[override]
        policy: Retry = self.handler.marks.retry or _DEFAULT_RETRY
        return policy._replace(times=self.claim.max_attempts - 1)

    def released(self) -> Outcome:
        return Outcome(self.claim.id, self.claim.attempt, "released", links=self._links())

    def backend(self) -> WorkflowJournal:
        if self.journal is None:
            claims, context = self._claims, self._claims.context
            parts = (claims.workflows, claims.step_writer, claims.schemas, context.clock, claims.member)
            me = weakref.proxy(self)
            journal = WorkflowJournal(*parts, self.claim, lambda: me.cancel_called or context.is_ending)
            vars(self).setdefault("journal", journal)
        found: WorkflowJournal = self.journal
        return found

    def _links(self) -> Links | None:
        links = Links(self.claim.group_id) if self.journal is None else self.journal.links
        return links if links != (None, None, None) else None

    def take(self) -> Mapping[str, Any] | None:
        claims, claim = self._claims, self.claim
        if not claims.waiting.pop(self, False):
            return None
        context = claims.context
        if not context.is_firing or context.is_suspended(claim.handler) or self.cancel_called:
            claims.ended.append((self, self.released()))
            claims.wake()
            return None
        if not claims.waiting:
            claims.wake()
        try:
            if claim.meta is not None:
                self.meta = MappingProxyType(json.loads(claim.meta))
            if claim.scheduled_at is not None or claim.since is not None:  # a poke has a period, but no slot
                self.scheduled_at, self.since, self.partial = claim.scheduled_at, claim.since, False
            if claim.zone is not None:
                self.zone = resolve_zone(claim.zone, "the job's zone")
            own = self._own = claims.schemas[claim.handler].load(claim.arguments, self.arguments)
            if claim.joins is not None and claims.schemas[claim.handler].takes("results"):
                own["results"] = groups.results_for(
                    self.handler, claims.schemas, claims.workflows, claim.joins
                )
        except Exception as error:
            tracebacks.trim(error)
            error.add_note("The job does not fit the handler. Mend that, then retry the job.")
            raise
        return {**self.arguments, **own} if self.arguments else own

    def store_steps(self, result: Any) -> bool:
        claims, claim = self._claims, self.claim
        try:
            arguments = runs.passed_on(self._own, "result", result)
            self._next_jobs = groups.next_jobs(claims.schemas, self.handler, claim, arguments)
        except Exception as error:  # a result that is a mapping of the user's own may raise anything
            tracebacks.trim(error)
            error.add_note("The job's own work is done, but its @then cannot be queued.")
            raise
        return True

    def step_ended(
        self, outcome: runs.RunOutcome, value: Any, error: BaseException | None, lingers: bool
    ) -> None:
        claims, claim = self._claims, self.claim
        if error is not None:
            if outcome == "interrupted" and not self.resumes and self.is_abandoned:
                return  # the store fails it when this worker leaves, and has the next one report it
            stored = self._failure(outcome, value, error)
        elif outcome == "skipped":
            return
        else:
            result = None if value is None else claims.schemas[claim.handler].dump_result(value)
            stored = _new(
                Outcome, (claim.id, claim.attempt, "succeeded", result, None, 0.0, self._next_jobs, None)
            )
        if claim.group_id is not None or self.journal is not None:
            stored = stored._replace(links=self._links())
        if lingers and (stored.state != "failed" or self.cancel_called):  # no attempt may start beside it
            claims.lingering[self] = stored
            claims.ended.append((self, None))
        else:
            claims.ended.append((self, stored))
        if not claims.waiting:
            claims.wake()

    def done(self) -> None:
        claims = self._claims
        if claims.lingering and (outcome := claims.lingering.pop(self, None)):
            claims.ended.append((None, outcome))
            claims.wake()

    def _failure(self, outcome: runs.RunOutcome, delay: Any, error: BaseException) -> Outcome:
        claim, text = self.claim, tracebacks.full_text(error)
        if outcome == "retried" and isinstance(error, Later):
            return Outcome(claim.id, claim.attempt, "later", delay=delay)
        if outcome == "retried":
            return Outcome(claim.id, claim.attempt, "retry", error=text, delay=delay)
        if outcome == "interrupted" and self.resumes:
            return Outcome(claim.id, claim.attempt, "interrupted", error=text)
        return Outcome(claim.id, claim.attempt, "failed", error=text)


_new: Any = tuple.__new__  # a third of the cost of a named tuple's own constructor
