"""Checking a request for jobs, and storing it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from runner.declaring import options
from runner.durations import EARLIEST, LATEST, seconds
from runner.errors import UsageError, expected
from runner.jobs.job import Job, Jobs
from runner.jobs.schemas import JobSchema
from runner.stores.records import NewJob

if TYPE_CHECKING:
    from runner.durations import Duration


class Enqueuer:
    """What `caller.using(...)` gives: `enqueue` and its kin, with options kept apart from arguments."""

    def __init__(
        self,
        jobs: Jobs,
        queue: str = "default",
        priority: int | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        key: str | None = None,
        max_attempts: int | None = None,
        label: str | None = None,
        connection: object = None,
    ) -> None:
        if delay is not None and at is not None:
            raise UsageError("using() got both `delay` and `at`. Give one.")
        if at is not None and (not isinstance(at, datetime) or at.utcoffset() is None):
            raise expected("using(at)", "a datetime with a zone", at, "For local time, add .astimezone().")
        if at is not None and not EARLIEST <= at.timestamp() <= LATEST:
            raise expected("using(at)", "a time from 0001-01-03 to 9999-12-29", at)
        assert jobs.schemas is not None
        self._jobs, self._schemas, self._connection = jobs, jobs.schemas, connection
        self._queue = options.text(queue, "using(queue)")
        self._priority = None if priority is None else options.whole_number(priority, "using(priority)")
        self._delay = 0.0 if delay is None else seconds(delay, "using(delay)")
        self._at = None if at is None else at.timestamp()
        self._key = None if key is None else options.text(key, "using(key)")
        self._label = None if label is None else options.text(label, "using(label)")
        self._max_attempts = (
            None if max_attempts is None else options.whole_number(max_attempts, "using(max_attempts)", 1)
        )

    def enqueue(self, which: str, /, **kwargs: Any) -> list[Job]:
        """Store one job for each handler that `which` selects."""
        records = self._jobs.store.jobs.add(list(self._new_jobs(which, (kwargs,))), self._connection)
        return [Job(self._jobs, record) for record in records]

    async def aenqueue(self, which: str, /, **kwargs: Any) -> list[Job]:
        """`enqueue`, without blocking the event loop."""
        import asyncio

        return await asyncio.to_thread(self.enqueue, which, **kwargs)

    def enqueue_many(self, which: str, kwargs_iterable: Iterable[Mapping[str, Any]]) -> int:
        """Store jobs for each mapping of arguments, all or none, and count them."""
        if self._key is not None:
            raise UsageError("enqueue_many() cannot take a `key`: all but its first job would be dropped.")
        if isinstance(kwargs_iterable, Mapping | str) or not isinstance(kwargs_iterable, Iterable):
            raise expected("enqueue_many", "an iterable of mappings", type(kwargs_iterable).__name__)
        self._schemas.registry.select(which)
        return self._jobs.store.jobs.add_many(self._new_jobs(which, kwargs_iterable), self._connection)

    def _new_jobs(self, which: str, each_call: Iterable[Mapping[str, Any]]) -> Iterator[NewJob]:
        schemas = [self._schemas[handler.name] for handler in self._schemas.registry.select(which)]
        blanks = [(schema.dump, schema.handler.name, self._rest_of_job(schema)) for schema in schemas]
        checked: Any = None
        new = tuple.__new__  # a named tuple's own constructor would be a fifth of the whole cost
        for arguments in each_call:
            if type(arguments) is not dict:
                if not isinstance(arguments, Mapping):
                    raise expected("enqueue_many", "a mapping of arguments", type(arguments).__name__)
                arguments = dict(arguments)
            if arguments.keys() != checked:
                self._check(which, schemas, arguments)
                checked = set(arguments)
            for dump, name, rest in blanks:
                yield new(NewJob, (name, dump(arguments), *rest))

    def _rest_of_job(self, schema: JobSchema) -> tuple[Any, ...]:
        priority = schema.handler.priority if self._priority is None else self._priority
        attempts = self._max_attempts or schema.max_attempts
        rest = (attempts, self._queue, priority, self._delay, self._at, self._key, self._label)
        return NewJob("", "", *rest, attempts_given=self._max_attempts is not None)[2:]

    def _check(self, which: str, schemas: list[JobSchema], arguments: dict[str, Any]) -> None:
        for name in arguments:
            if not isinstance(name, str):
                raise expected("enqueue_many", "text as an argument's name", name)
            if name == "ctx":
                raise UsageError(f"{which}: `ctx` is supplied when the job runs, and cannot be enqueued.")
        untaken = [name for name in arguments if not any(name in schema.names for schema in schemas)]
        if untaken:
            self._schemas.registry.refuse_untaken(untaken, [schema.handler for schema in schemas], which)
        for schema in schemas:
            schema.handler.refuse_yielding()
            schema.handler.require(arguments)
