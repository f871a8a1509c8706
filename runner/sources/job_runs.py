"""One attempt at a job, and the outcome that it leaves for the store."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from runner.daemon.sourced import SourcedChain
from runner.declaring.marks import Retry
from runner.errors import UsageError
from runner.execution import tracebacks
from runner.execution.run import Run, passed_on
from runner.jobs.schemas import JobSchema
from runner.stores.records import Claim, NewJob, Outcome

if TYPE_CHECKING:
    from runner.sources.job_claims import HeldJobs, Throttle
    from runner.sources.worker import Worker

_DEFAULT_RETRY = Retry(0)


class JobChain(SourcedChain):
    """Its retries and its `@then` steps go through the store, so that they outlive this process."""

    source = "job"
    _next_jobs: tuple[NewJob, ...] = ()
    _unstorable: BaseException | None = None
    #: The `@limit` under which it has a place.
    throttle: Throttle | None = None

    def __init__(self, worker: Worker, claims: HeldJobs, claim: Claim, schema: JobSchema) -> None:
        self.daemon = worker.daemon
        self.engine = worker.daemon.engine
        self.job_id = claim.id
        self.claims = claims
        self.claim = claim
        self._worker = worker
        self._schema = schema

    def work(self) -> None:
        daemon, claim = self.daemon, self.claim
        run = Run(self.engine.states[self._schema.handler], daemon.arguments, self)
        run.attempt = claim.attempt - 1
        daemon.runs.add(run)
        try:
            self._own = self._schema.load(claim.arguments, daemon.arguments)
        except UsageError as error:
            run.state.executed += 1
            self._fail_once(run, error, "The job does not fit the handler. Mend that, then retry the job.")
            self.released(run)
            return
        run.arguments = {**daemon.arguments, **self._own} if daemon.arguments else self._own
        run.variables = daemon.variables.copy()
        self.engine.background.add(run)
        self.engine.advance(run)

    def place(self, run: Run) -> None:
        self.daemon.work(run.handler, run)

    def frees_thread(self, run: Run) -> bool:
        return False

    def expendable(self, run: Run) -> bool:
        return True

    def retry_policy(self, run: Run) -> Retry | None:
        if self.cancelled and run.lingering is None:
            return None
        return (run.state.marks.retry or _DEFAULT_RETRY)._replace(times=self.claim.max_attempts - 1)

    def defers(self, run: Run, error: BaseException, delay: float) -> bool:
        if run.lingering is not None and not run.lingering.is_open:
            delay += 1  # only at shutdown: let this process end before another starts the job
            self.daemon.forget(run)
        if self.daemon.observer is not None:  # this run ends here, and the next attempt may never come
            self.daemon.observer(run, None, error)
        claim = self.claim
        self._finish(run, Outcome(claim.id, claim.attempt, "retry", None, tracebacks.full_text(error), delay))
        return True

    def dropped(self, run: Run) -> None:
        self._finish(run, Outcome(self.claim.id, self.claim.attempt, "released"))

    def follow(self, run: Run, result: Any) -> None:
        schemas = [self._worker.schemas[each.name] for each in self.engine.registry.followers(run.handler)]
        claim = self.claim
        try:
            arguments = passed_on(self._own, "result", result)
            self._next_jobs = tuple(
                NewJob(
                    schema.handler.name,
                    schema.dump(arguments),
                    schema.max_attempts,
                    claim.queue,
                    schema.handler.priority or claim.priority,
                )
                for schema in schemas
            )
        except Exception as error:  # a result that is a mapping of the user's own may raise anything
            self._unstorable = error

    def ended(self, run: Run, result: Any, error: BaseException | None) -> None:
        claim = self.claim
        if self._unstorable is not None:
            error, self._unstorable = self._unstorable, None
            self._fail_once(run, error, "The job's own work is done, but its @then cannot be queued.")
        elif error is not None:
            super().ended(run, None, error)
        elif self.cancelled and "ctx" in run.state.supplied:  # it may have returned with its work half done
            self._finish(run, Outcome(claim.id, claim.attempt, "failed"))
        else:
            super().ended(run, result, None)
            stored = None if result is None else self._stored(result)
            self._finish(
                run, Outcome(claim.id, claim.attempt, "succeeded", stored, None, 0.0, self._next_jobs)
            )

    def fail(self, run: Run, error: BaseException) -> None:
        claim = self.claim
        self._finish(run, Outcome(claim.id, claim.attempt, "failed", None, tracebacks.full_text(error)))
        self.daemon.failed(run, error, run.handler, in_lane=False, keep=False)

    def released(self, run: Run) -> None:
        self.daemon.forget(run)

    def _finish(self, run: Run, outcome: Outcome) -> None:
        if (throttle := self.throttle) is not None:
            throttle.leave() if run.lingering is None else run.lingering.then(throttle.leave)
        self._worker.finish(self, outcome)

    def _stored(self, result: Any) -> str | None:
        name = self._schema.handler.name
        try:
            return self._schema.dump_result(result)
        except UsageError as error:
            self.daemon.warn(("result", name), "A job's result is kept as None. %s", error)
            return None

    def _fail_once(self, run: Run, error: BaseException, note: str) -> None:
        tracebacks.trim(error)
        tracebacks.name_handler(error, run.handler.name)
        error.add_note(note)
        run.state.failed += 1
        run.state.last_error = tracebacks.summary(error)
        super().ended(run, None, error)
