"""The half of `Caller` that stores jobs and looks them up."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from runner.errors import UsageError

if TYPE_CHECKING:
    from datetime import datetime

    from runner.declaring.registry import Registry
    from runner.durations import Duration
    from runner.execution.environment import Environment
    from runner.jobs.enqueuing import Enqueuer
    from runner.jobs.job import Job, Jobs
    from runner.stores.protocol import Store


class Producer(ABC):
    registry: Registry
    _env: Environment
    _max_attempts: int
    _store_given: str | os.PathLike[str] | Store | Callable[[], Store] | None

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
        return Jobs(self.store, self._env.clock, schemas, self._blocks_its_workers)

    def using(
        self,
        queue: str = "default",
        priority: int | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        key: str | None = None,
        max_attempts: int | None = None,
        label: str | None = None,
        connection: object = None,
    ) -> Enqueuer:
        """Options for `enqueue`. While a job with that `key` is unfinished, it is returned instead."""
        from runner.jobs.enqueuing import Enqueuer

        return Enqueuer(self.jobs, queue, priority, delay, at, key, max_attempts, label, connection)

    @cached_property
    def _enqueuer(self) -> Enqueuer:
        return self.using()

    def enqueue(self, which: str, /, **kwargs: Any) -> list[Job]:
        """Store one job for each handler that `which` selects. Once this returns, none can be lost."""
        return self._enqueuer.enqueue(which, **kwargs)

    async def aenqueue(self, which: str, /, **kwargs: Any) -> list[Job]:
        """`enqueue`, without blocking the event loop."""
        return await self._enqueuer.aenqueue(which, **kwargs)

    def enqueue_many(self, which: str, kwargs_iterable: Iterable[Mapping[str, Any]]) -> int:
        """Store jobs for each mapping of arguments, all or none, and count them."""
        return self._enqueuer.enqueue_many(which, kwargs_iterable)
