"""`caller.jobs`, and the `Job` that it gives."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Collection, Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, get_args

from runner.clock import Clock
from runner.declaring import options
from runner.durations import in_words, seconds, within_calendar
from runner.errors import (
    JobFailed,
    ResultNotStored,
    StoreUnavailable,
    UsageError,
    WaitTimeout,
    expected,
    unknown,
)
from runner.execution.run import current
from runner.execution.waiting import Latch
from runner.jobs import codec
from runner.jobs.schemas import JobSchemas
from runner.stores.protocol import Store
from runner.stores.records import JobRecord, JobState

if TYPE_CHECKING:
    from runner.durations import Duration

STATES: tuple[JobState, ...] = get_args(JobState)
_FINISHED: tuple[JobState, ...] = ("succeeded", "failed", "cancelled")
_LONGEST_POLL_SECONDS = 0.1


class Job:
    """A stored request for a run, as it was when last read. `refresh` and `wait` read it again."""

    __slots__ = ("_jobs", "record")

    def __init__(self, jobs: Jobs, record: JobRecord) -> None:
        self._jobs = jobs
        self.record = record

    @property
    def id(self) -> int:
        return self.record.id

    @property
    def handler(self) -> str:
        return self.record.handler

    @property
    def queue(self) -> str:
        return self.record.queue

    @property
    def priority(self) -> int:
        return self.record.priority

    @property
    def key(self) -> str | None:
        return self.record.key

    @property
    def label(self) -> str | None:
        return self.record.label

    @property
    def state(self) -> JobState:
        return self.record.state

    @property
    def attempts(self) -> int:
        return self.record.attempts

    @property
    def max_attempts(self) -> int:
        return self.record.max_attempts

    @property
    def arguments(self) -> dict[str, Any]:
        """As the JSON that they are stored as."""
        return codec.load(self.record.arguments)

    @property
    def result(self) -> Any:
        """What the handler returned: as its annotated type where this caller has the handler.

        Raises `ResultNotStored` if the job succeeded with a result that could not be stored.
        """
        if self.record.result is None:
            return None
        schemas = self._jobs.schemas
        known = schemas is not None and self.handler in schemas.registry.by_name
        types = schemas[self.handler].result_type if schemas is not None and known else None
        result, refusal = codec.load_result(self.record.result, types)
        if refusal is not None:
            raise ResultNotStored(f"Job {self.id} succeeded, but its result could not be stored. {refusal}")
        return result

    @property
    def error(self) -> str | None:
        """The traceback of the latest attempt, if that failed."""
        return self.record.error

    @property
    def enqueued_at(self) -> datetime:
        return datetime.fromtimestamp(within_calendar(self.record.enqueued_at), UTC)

    @property
    def run_at(self) -> datetime:
        return datetime.fromtimestamp(within_calendar(self.record.run_at), UTC)

    @property
    def started_at(self) -> datetime | None:
        return _moment(self.record.started_at)

    @property
    def finished_at(self) -> datetime | None:
        return _moment(self.record.finished_at)

    def refresh(self) -> Job:
        self.record = self._jobs.get(self.id).record
        return self

    def wait(self, timeout: Duration | None = None) -> Any:
        """Wait for the result. Raises `JobFailed`, `ResultNotStored` or `WaitTimeout`."""
        if (run := current.get()) and (run.request.job_id, run.handler.name) == (self.id, self.handler):
            raise UsageError(f"Job {self.id} would wait for itself.")
        clock = self._jobs.clock
        limit = float("inf") if timeout is None else seconds(timeout, "wait(timeout)")
        deadline, pause = clock.monotonic() + limit, 0.001
        while not self._has_finished(patient=(left := deadline - clock.monotonic()) > 0):
            if left > 0 and self._jobs.blocks_its_workers(self.handler):
                raise UsageError(
                    f"Job {self.id} needs the event loop that wait() would block. "
                    "Use `await asyncio.to_thread(job.wait)`."
                )
            if left <= 0:
                raise WaitTimeout(
                    f"Job {self.id} ({self.handler}) is still {self.state} after {in_words(limit)}."
                )
            Latch().wait(clock, min(pause, left))
            pause = min(pause * 1.5, _LONGEST_POLL_SECONDS)
        if self.state == "cancelled":
            raise JobFailed(f"Job {self.id} ({self.handler}) was cancelled.")
        if self.state == "failed":
            raise JobFailed(f"Job {self.id} ({self.handler}) failed:\n{self.error}")
        return self.result

    def _has_finished(self, patient: bool) -> bool:
        try:
            return self.refresh().state in _FINISHED
        except StoreUnavailable:  # the job outlasts an outage, so the wait does too
            if not patient:
                raise
            return False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and (self.id, self.record.enqueued_at) == (
            other.id,
            other.record.enqueued_at,
        )

    def __hash__(self) -> int:
        return self.id

    def __repr__(self) -> str:
        return f"<Job {self.id} of {self.handler}: {self.state}>"


class Jobs:
    """The jobs in a store. It needs none of their handlers."""

    def __init__(
        self,
        store: Store,
        clock: Clock | None = None,
        schemas: JobSchemas | None = None,
        blocks_its_workers: Callable[[str], bool] = lambda handler: False,
    ) -> None:
        self.store = store
        self.clock = clock or Clock()
        self.schemas = schemas
        #: Whether this thread is the event loop on which this process would run the handler of that name.
        self.blocks_its_workers = blocks_its_workers

    def get(self, id: int) -> Job:
        record = self.store.jobs.get(options.whole_number(id, "a job's id", 0, 2**63 - 1))
        if record is None:
            raise UsageError(
                f"There is no job {id} in {self.store.location}. It may have been pruned or purged."
            )
        return Job(self, record)

    def list(
        self, state: str | None = None, handler: str | None = None, queue: str | None = None, limit: int = 100
    ) -> builtins.list[Job]:
        """Newest first."""
        records = self.store.jobs.find(
            None if state is None else _state(state),
            _name(handler, "handler"),
            _name(queue, "queue"),
            options.whole_number(limit, "limit", 0),
        )
        return [Job(self, record) for record in records]

    def counts(self) -> dict[str, int]:
        """How many jobs are in each state."""
        totals: dict[str, int] = dict.fromkeys(STATES, 0)
        for count in self.store.jobs.counts():
            totals[count.state] += count.jobs
        return totals

    def retry(self, id: int) -> Job:
        """Queue a failed or cancelled job afresh, with all its attempts."""
        job = self.get(id)
        if not self.store.jobs.retry(id):
            if job.refresh().state in ("failed", "cancelled"):
                raise UsageError(
                    f"Job {id} cannot be retried while an unfinished job has its key {job.key!r}."
                )
            raise UsageError(f"Job {id} is {job.state}. Only a failed or cancelled job can be retried.")
        return job.refresh()

    def cancel(self, id: int) -> Job:
        """Cancel a queued job, or set `ctx.cancelled` in a running one."""
        job = self.get(id)
        if not self.store.jobs.cancel(id) and job.refresh().state != "cancelled":
            raise UsageError(f"Job {id} has already {job.state}, so it cannot be cancelled.")
        return job.refresh()

    def purge(
        self,
        state: str | Collection[str] = ("succeeded", "cancelled"),
        older_than: Duration = 0,
        handler: str | None = None,
        queue: str | None = None,
    ) -> int:
        """Delete finished jobs, and count them. Failed ones go only when `state` says so."""
        several = isinstance(state, Iterable) and not isinstance(state, str)
        states = list(map(_state, state)) if several else [_state(state)]
        if not set(states) <= set(_FINISHED):
            raise expected("purge(state)", "succeeded, failed or cancelled", state, "Cancel a job to end it.")
        age = seconds(older_than, "purge(older_than)")
        return self.store.jobs.purge(states, age, _name(handler, "handler"), _name(queue, "queue"))


def _state(given: Any) -> JobState:
    for state in STATES:
        if state == options.text(given, "state").strip().lower():
            return state
    raise unknown("state", given, STATES)


def _name(given: str | None, where: str) -> str | None:
    return None if given is None else options.text(given, where)


def _moment(instant: float | None) -> datetime | None:
    return None if instant is None else datetime.fromtimestamp(within_calendar(instant), UTC)
