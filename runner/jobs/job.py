"""`caller.jobs`, and the `Job` that it gives."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, Unpack, cast

from runner.clock import Clock
from runner.declaring import options
from runner.durations import in_words, seconds
from runner.errors import (
    JobFailed,
    KeyInUse,
    ResultNotStored,
    StoreUnavailable,
    UsageError,
    WaitTimeout,
    brief,
    expected,
    unknown,
)
from runner.execution.run import current
from runner.execution.waiting import Latch
from runner.jobs import codec
from runner.jobs.fields import JobFields
from runner.jobs.filters import STATES as STATES
from runner.jobs.filters import Filters, checked, checked_for_change, handler_names, job_id, job_state
from runner.jobs.meta import Hook
from runner.jobs.published import Published
from runner.jobs.reruns import job_to_retry
from runner.jobs.schemas import JobSchema, JobSchemas
from runner.jobs.target import Target
from runner.jobs.waiting import Waiting, states_in_words, why_waiting
from runner.stores.outputs import Progress
from runner.stores.protocol import Store
from runner.stores.records import ExistingJob, JobFilter, JobRecord, JobState, KeyTaken, NewJob
from runner.stores.workflows import MOST_MESSAGES

if TYPE_CHECKING:
    import typing_extensions

    from runner.declaring.handler import Which
    from runner.durations import Duration

    # With a default, which `typing` has from Python 3.13, a bare `Job` means `Job[Any]`.
    Result = typing_extensions.TypeVar("Result", default=Any, covariant=True)
else:
    Result = TypeVar("Result", covariant=True)
T = TypeVar("T")

_FINISHED: tuple[JobState, ...] = ("succeeded", "failed", "cancelled")
_LONGEST_POLL_SECONDS = 0.1
#: What workers have published is read again after this long, and before any refusal.
_PUBLISHED_SECONDS = 1.0


class Job(JobFields, Generic[Result]):
    """A stored request for a run, as it was when last read. `refresh` and `wait` read it again."""

    __slots__ = ("_jobs", "created")

    def __init__(self, jobs: Jobs, record: JobRecord, created: bool = False) -> None:
        self._jobs = jobs
        self.record = record
        #: Whether the `enqueue` that gave it made it, rather than finding it under its key.
        self.created = created

    @property
    def result(self) -> Result | None:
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
        return cast("Result", result)

    @property
    def waiting_for(self) -> Waiting | None:
        """Why it has not started, asked of the store now. None unless more than its turn holds it up."""
        return why_waiting(self._jobs.store, [self._jobs.get(self.id).record]).get(self.id)

    @property
    def parent(self) -> Job[Any] | None:
        """The job whose `ctx.gather` or `@then` made it, if the store still has that."""
        record = None if self.record.parent is None else self._jobs.store.jobs.get(self.record.parent)
        return record and Job(self._jobs, record)

    @property
    def children(self) -> list[Job[Any]]:
        """Those that its `ctx.gather` and its `@then` have made, oldest first, asked of the store now."""
        records = self._jobs.store.jobs.find(limit=options.LARGEST, parents=[self.id])
        return [Job(self._jobs, record) for record in reversed(records)]

    @property
    def progress(self) -> Progress | None:
        """Asked of the store now: what `ctx.progress` was last told, or that of the jobs it waits for."""
        store = self._jobs.store
        if (record := store.jobs.get(self.id)) and record.state == "waiting" and record.awaits:
            states = store.workflows.states(record.awaits)
            is_join = record.awaits == record.joins
            done = sum(states.get(state, 0) for state in (_FINISHED[:1] if is_join else _FINISHED))
            return Progress(done, sum(states.values()), states_in_words(states))
        found = store.history.progress([self.id])
        return found[-1].progress if found else None

    @property
    def output(self) -> str:
        """That of its latest attempt that wrote anything or failed, asked of the store now."""
        return "".join(each.text for each in self._jobs.store.history.outputs(job_id=self.id, limit=1))

    def refresh(self) -> Self:
        self.record = self._jobs.get(self.id).record
        return self

    def wait(self, timeout: Duration | None = None) -> Result:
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
        return cast("Result", self.result)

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
        #: The `on_enqueue` callbacks.
        self.hooks: Sequence[Hook] = ()
        self._published: tuple[float, Published] | None = None

    def targets(self, which: Which) -> Sequence[Target]:
        """The caller's own handlers that `which` selects, or else those that workers have published."""
        schemas = self.schemas
        if schemas is not None and schemas.knows(which):
            return schemas.select(which)
        if not isinstance(which, str):
            raise expected("which", "a tag or a handler's name", which)
        now, known = self.clock.monotonic(), self._published
        if known is None or now - known[0] > _PUBLISHED_SECONDS:
            # For a runner that is here, its code is newer news than any worker's.
            known = self._published = (
                now,
                Published(self.store, schemas.registry.runners if schemas is not None else ()),
            )
        published = known[1]
        if which in published.handlers or which in published.tags:
            return published.select(which)
        own = [*schemas.registry.by_tag, *schemas.registry.by_name] if schemas is not None else []
        if not own and not published.handlers:
            raise UsageError(
                f"unknown tag or handler {brief(which)}. No runner is here, and no worker has "
                f"published any in {self.store.location}. Start a worker there once, or add the runner."
            )
        raise unknown("tag or handler", which, [*own, *published.tags, *published.handlers])

    def joins(self, which: Which) -> Sequence[Target]:
        """The handlers that are `@after` the tag whose `targets` have just been asked for."""
        schemas = self.schemas
        if schemas is not None and schemas.knows(which):
            registry = schemas.registry
            if not registry.by_after or which in registry.by_name:
                return ()
            return [schemas[join.name] for join in registry.joins([which])]
        published = self._published[1].handlers if self._published else {}
        return () if which in published else [each for each in published.values() if each.after == which]

    def has_news_of(self, which: str) -> bool:
        """Whether `targets` may answer otherwise than it has, now that it will ask the store again."""
        if self.schemas is not None and self.schemas.knows(which):
            return False
        self._published = None
        return True

    def schema_of(self, method: Which) -> JobSchema:
        if self.schemas is None:
            raise expected("which", "a tag or a handler's name", method)
        if not callable(method):
            raise expected("which", "a tag or a handler's name or method", method)
        return self.schemas[self.schemas.registry.named(method).name]

    def add(self, new_jobs: Sequence[NewJob], connection: object) -> builtins.list[Job]:
        """Every `enqueue` ends here or in `add_many`, where a framework may step in."""
        try:
            records = self.store.jobs.add(new_jobs, connection)
        except KeyTaken as taken:
            holder = taken.job
            raise KeyInUse(
                f"Job {holder.id} of {holder.handler} is {holder.state} with the key {holder.key!r} and "
                "other arguments. Say replace=True for the new ones to win, or replace=False to keep the old."
            ) from None
        return [Job(self, record, type(record) is not ExistingJob) for record in records]

    def add_many(self, new_jobs: Iterable[NewJob], connection: object) -> int:
        return self.store.jobs.add_many(new_jobs, connection)

    async def off_loop(self, function: Callable[[], T]) -> T:
        import asyncio

        return await asyncio.to_thread(function)

    def get(self, id: int) -> Job:
        record = self.store.jobs.get(job_id(id, "a job's id"))
        if record is None:
            raise UsageError(
                f"There is no job {id} in {self.store.location}. It may have been pruned or purged."
            )
        return Job(self, record)

    def list(
        self,
        state: str | None = None,
        handler: Which | None = None,
        queue: str | None = None,
        limit: int = 100,
        **filters: Unpack[Filters],
    ) -> builtins.list[Job]:
        """Newest first. For the next page, give the last one's id as `before`."""
        which, most = checked(state, queue, filters), options.whole_number(limit, "limit", 0)
        found = (self.store.jobs.find(limit=most, **each._asdict()) for each in self._of(handler, which))
        records = sorted(chain.from_iterable(found), key=lambda record: -record.id)[:most]
        return [Job(self, record) for record in records]

    def count(
        self,
        state: str | None = None,
        handler: Which | None = None,
        queue: str | None = None,
        **filters: Unpack[Filters],
    ) -> int:
        """How many jobs match."""
        return sum(map(self.store.jobs.count, self._of(handler, checked(state, queue, filters))))

    def retry_all(
        self,
        state: str | None = None,
        handler: Which | None = None,
        queue: str | None = None,
        **filters: Unpack[Filters],
    ) -> int:
        """Retry and count the failed jobs that match, or with `state` the cancelled ones."""
        which = checked_for_change(state, queue, filters)
        if which.state not in (None, "failed", "cancelled"):
            raise expected("retry_all(state)", "failed or cancelled", state)
        return sum(map(self.store.jobs.retry_all, self._of(handler, which)))

    def cancel_all(
        self,
        state: str | None = None,
        handler: Which | None = None,
        queue: str | None = None,
        **filters: Unpack[Filters],
    ) -> int:
        """Cancel and count the queued and running jobs that match."""
        which = checked_for_change(state, queue, filters)
        if which.state in _FINISHED:
            raise expected("cancel_all(state)", "queued, running or waiting", state)
        return sum(map(self.store.jobs.cancel_all, self._of(handler, which)))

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

    def retry_run(self, run_id: str) -> Job:
        """Run a failed step again as a job, with the arguments that it had. A second call adds none."""
        job = job_to_retry(self.store, options.text(run_id, "a run's id"))
        if isinstance(job, NewJob):
            return self.add([job], None)[0]
        if job.state == "succeeded":
            raise UsageError(f"Run {run_id} needs no retry: job {job.id} has since succeeded.")
        return self.retry(job.id) if job.state in _FINISHED else Job(self, job)

    def cancel(self, id: int) -> Job:
        """Cancel a job and its children. One that is running sees `ctx.cancelled`."""
        job = self.get(id)
        if not self.store.jobs.cancel(id) and job.refresh().state != "cancelled":
            raise UsageError(f"Job {id} has already {job.state}, so it cannot be cancelled.")
        return job.refresh()

    def send(self, id: int, name: str, value: Any = None) -> None:
        """Give a job a message for its `ctx.wait_for(name)`. It is kept until the job asks for it."""
        name = options.text(name, "send(name)")
        try:
            text = codec.dump({"result": value}, lambda name: None, "send(value)")
        except codec.BadValue:
            raise expected("send(value)", "a JSON value", type(value).__name__) from None
        answer = self.store.workflows.send(job_id(id, "a job's id"), name, text)
        if answer == "ended":
            raise UsageError(f"Job {id} has ended ({self.get(id).state}), so it can take no message.")
        if answer == "full":
            raise UsageError(f"Job {id} has {MOST_MESSAGES:,} unread messages, which is the limit.")

    def purge(
        self,
        state: str | Collection[str] = ("succeeded", "cancelled"),
        older_than: Duration = 0,
        handler: Which | None = None,
        queue: str | None = None,
    ) -> int:
        """Delete finished jobs, and count them. Failed ones go only when `state` says so."""
        several = isinstance(state, Iterable) and not isinstance(state, str)
        states = list(map(job_state, state)) if several else [job_state(state)]
        if not set(states) <= set(_FINISHED):
            raise expected("purge(state)", "succeeded, failed or cancelled", state, "Cancel a job to end it.")
        age = seconds(older_than, "purge(older_than)")
        chosen = self._of(handler, checked(None, queue, {}))
        return sum(self.store.jobs.purge(states, age, each.handler, each.queue) for each in chosen)

    def _of(self, handler: Which | None, which: JobFilter) -> Sequence[JobFilter]:
        """A filter for each handler, since a tag may have several."""
        return [which._replace(handler=name) for name in handler_names(handler, self.store, self.schemas)]
