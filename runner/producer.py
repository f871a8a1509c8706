"""The half of `Caller` that stores jobs and looks them up."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from runner.errors import UsageError
from runner.jobs.calls import EnqueueCalls

if TYPE_CHECKING:
    from datetime import datetime

    from runner.declaring.handler import Which
    from runner.declaring.registry import Registry
    from runner.durations import Duration
    from runner.execution.environment import Environment
    from runner.jobs.enqueuing import Enqueuer
    from runner.jobs.job import Job, Jobs
    from runner.jobs.meta import Hook
    from runner.jobs.schedules import Schedules
    from runner.sources.backfill import Moment
    from runner.stores.protocol import Store

Callback = TypeVar("Callback", bound=Callable[..., Any])
R = TypeVar("R")


class Producer(EnqueueCalls):
    registry: Registry
    _env: Environment
    _max_attempts: int
    _store_given: str | os.PathLike[str] | Store | Callable[[], Store] | None
    #: A framework's subclass of `Jobs`.
    _jobs_class: type[Jobs] | None = None

    @abstractmethod
    def _blocks_its_workers(self, name: str) -> bool:
        """Whether waiting here for a job of that handler would keep it from running."""

    @cached_property
    def store(self) -> Store:
        from runner.stores import open_store

        given = self._store_given
        if given is None:
            raise UsageError(
                'Jobs need a store. Give the caller store="state.db" (a SQLite file), '
                'store=":memory:", or store="postgresql://...".'
            )
        if callable(given) and not isinstance(given, type):
            return given()
        return open_store(given, self._env.clock)  # type: ignore[arg-type]  # it refuses a class

    @cached_property
    def jobs(self) -> Jobs:
        """Look up, retry, cancel and purge stored jobs."""
        from runner.jobs.job import Jobs
        from runner.jobs.schemas import JobSchemas

        schemas = JobSchemas(self.registry, self._max_attempts, self._env.logger)
        jobs = (self._jobs_class or Jobs)(self.store, self._env.clock, schemas, self._blocks_its_workers)
        jobs.hooks = self._hooks
        return jobs

    @cached_property
    def schedules(self) -> Schedules:
        """Make, change and look up schedules at run time. Each slot stores a job."""
        from runner.jobs.schedules import Schedules

        return Schedules(self.store, self.jobs, self._env.clock, lambda: self._env.zone)

    def backfill(
        self, which: Which, start: Moment, end: Moment, *, concurrency: int | None = None, again: bool = False
    ) -> list[Job[Any]]:
        """Store a job for each past slot from `start` to `end`, but for those unfinished or succeeded."""
        from runner.sources.backfill import past_slots

        slots = past_slots(self.jobs, which, self._env.zone, self._env.clock.now())
        return slots.add(slots.backfill(start, end, concurrency, again))

    def using(
        self,
        queue: str | None = None,
        priority: int | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        key: str | None = None,
        max_attempts: int | None = None,
        label: str | None = None,
        connection: object = None,
        *,
        replace: bool | None = None,
        meta: Mapping[str, str] | None = None,
    ) -> Enqueuer:
        """Options for `enqueue`. While a job with that `key` is unfinished, `replace` says which one wins."""
        from runner.jobs.enqueuing import Enqueuer

        return Enqueuer(
            self.jobs, queue, priority, delay, at, key, max_attempts, label, connection, replace, meta
        )

    def on_enqueue(self, callback: Callback) -> Callback:
        """Let `callback` add to each new job's `meta`. It may also take `handler` and `queue`, by name."""
        from runner.jobs.meta import Hook

        self._hooks.append(Hook(callback))
        return callback

    @cached_property
    def _hooks(self) -> list[Hook]:
        return []

    @cached_property
    def _enqueuer(self) -> Enqueuer:
        return self.using()

    def _enqueue(self, which: Which, values: tuple[Any, ...], named: dict[str, Any]) -> Any:
        return self._enqueuer._enqueue(which, values, named)

    def _enqueue_many(self, which: Which, mappings: Iterable[Mapping[str, Any]]) -> int:
        return self._enqueuer._enqueue_many(which, mappings)

    async def _off_loop(self, call: Callable[[EnqueueCalls], R]) -> R:
        return await self._enqueuer._off_loop(call)
