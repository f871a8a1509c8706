"""`Caller`: runs handlers when asked, and stores jobs for them."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from runner.clock import Clock
from runner.daemon.holds import Holds
from runner.declaring import options
from runner.declaring.base import Runner
from runner.declaring.handler import Handler
from runner.declaring.registry import Registry
from runner.declaring.signatures import is_plain_function_of
from runner.errors import UsageError, expected
from runner.execution import shutdown
from runner.execution.engine import Engine, Middleware
from runner.execution.state import HandlerStatus

if TYPE_CHECKING:
    import logging
    from datetime import datetime

    from runner.daemon.daemon import Daemon
    from runner.daemon.lifecycle import Lifecycle
    from runner.durations import Duration
    from runner.jobs.enqueuing import Enqueuer
    from runner.jobs.job import Job, Jobs
    from runner.sources.worker import Worker
    from runner.stores.protocol import Store

Callback = TypeVar("Callback", bound=Callable[..., Any])

MOST_WORKERS = 1000
_NO_TAG: Any = object()


class Caller:
    """Takes `Runner` classes and instances. It is safe to call from many threads, and from its handlers."""

    def __init__(
        self,
        *runners: Runner | type[Runner],
        store: str | os.PathLike[str] | Store | Callable[[], Store] | None = None,
        workers: int = 10,
        max_attempts: int = 10,
        graceful: bool = True,
        logger: logging.Logger | None = None,
        naming: Callable[[Runner], str] | None = None,
        clock: Clock | None = None,
    ) -> None:
        self._max_attempts = options.whole_number(max_attempts, "max_attempts", 1)
        options.flag(graceful, "graceful")
        if naming is not None and not callable(naming):
            raise expected("naming", "a function that gives a runner's name", naming)
        if logger is not None and not hasattr(logger, "getEffectiveLevel"):
            raise expected("logger", "a logging.Logger", logger, "Try logging.getLogger(name).")
        self._store_given = store
        self.registry = Registry(self, naming, unique_names=store is not None)
        self.engine = Engine(self.registry, clock or Clock(), _workers(workers), graceful, logger)
        self._plans = self.engine.plans
        self._by_tag = self._plans.by_tag
        self._holds = Holds()
        self._lifecycle: Lifecycle | None = None
        if store is not None and not callable(store):
            self.store  # noqa: B018  # a bad one is refused now
        self.add(*runners)

    def add(self, *runners: Runner | type[Runner], name: str | None = None) -> Self:
        """Add classes or instances. `name` replaces the runner's part of its handlers' names."""
        if name is not None and len(runners) != 1:
            raise expected("add(name=...)", "one runner", len(runners))
        if runners and self.engine.daemon is not None:
            raise UsageError("add() came after the start. Add every runner first, or stop() and start again.")
        try:
            for runner in runners:
                self.registry.add(runner, name)
        finally:
            self._plans.forget()
            if "jobs" in vars(self) and self.jobs.schemas is not None:
                self.jobs.schemas.clear()
        return self

    @property
    def handlers(self) -> tuple[Handler, ...]:
        """All of them, in the order in which they would run."""
        return self.registry.handlers

    def run(self, tag: str = _NO_TAG, /, *more_tags: str, **kwargs: Any) -> list[Any]:
        """Run each handler with any of the tags; give their results, or a Future for one with `@thread`."""
        try:
            dispatch = self._plans.by_tags[tag, *more_tags] if more_tags else self._by_tag[tag]
        except (KeyError, TypeError):
            pass
        else:
            return dispatch(kwargs)
        return self._run_unplanned(() if tag is _NO_TAG else (tag, *more_tags), kwargs)

    def _run_unplanned(self, tags: tuple[str, ...], kwargs: dict[str, Any]) -> list[Any]:
        if not tags:
            raise UsageError("run() needs a tag. To run schedules and other sources, use a PeriodicCaller.")
        known = self._by_tag if len(tags) == 1 else self._plans.by_tags
        return self._plans.for_tags(tags, known, self._plans.for_handlers)(kwargs)

    async def arun(self, /, *tags: str, **kwargs: Any) -> list[Any]:
        """`run`, without blocking the event loop. Coroutine handlers run on that loop."""
        try:
            plan = self._plans.awaited.get(tags)
        except TypeError:
            plan = None
        if plan is None:
            from runner.execution.awaited import AwaitedPlan

            if not tags:
                raise UsageError("arun() needs a tag. To run schedules in a coroutine, use serve().")
            plan = self._plans.for_tags(tags, self._plans.awaited, partial(AwaitedPlan, self.engine))
        return await plan(kwargs)

    def run_handler(self, name: str, /, **kwargs: Any) -> Any:
        """Run the handler of that name, tagged or not, and give its result."""
        dispatch = isinstance(name, str) and self._plans.by_name.get(name)
        return (dispatch or self._plans.for_name(name))(kwargs)[0]

    def run_where(self, predicate: Callable[[Handler], object], /, **kwargs: Any) -> list[Any]:
        """Run each handler for which `predicate` holds."""
        if not callable(predicate):
            raise expected("run_where(predicate)", "a function of a handler", predicate)
        return self._plans.for_handlers(tuple(filter(predicate, self.handlers)))(kwargs)

    @property
    def running(self) -> bool:
        """Whether any background run is under way."""
        return bool(self.engine.background)

    def join(self, timeout: Duration | None = None) -> bool:
        """Wait for background runs, and say whether they ended. Raises an error that no callback took."""
        done = self.engine.join(options.optional_seconds(timeout, "join(timeout)"))
        shutdown.settle()
        if not self.engine.own_runs():
            self.engine.errors.raise_unseen()
        return done

    def on_error(self, callback: Callback) -> Callback:
        """Give `callback` each error that nobody is waiting for, and `ctx` too if it names it."""
        self.engine.errors.add(callback)
        return callback

    def use(self, middleware: Callback) -> Callback:
        """Wrap every attempt in `middleware(ctx, call)`. The first added is outermost."""
        if not is_plain_function_of(middleware, count=2):
            fix = "`call()` returns the result of a coroutine handler too."
            raise expected("use(middleware)", "a plain function of (ctx, call)", middleware, fix)
        layer: Middleware = middleware
        self.engine.middleware = (*self.engine.middleware, layer)
        self._plans.forget()
        return middleware

    def status(self) -> dict[str, HandlerStatus]:
        """Each handler's counts, and what it is doing now."""
        return self.engine.status()

    @property
    def workers(self) -> int:
        """The number of threads for items and jobs. Set it at any time."""
        return self.engine.workers.size

    @workers.setter
    def workers(self, count: int) -> None:
        self.engine.workers.resize(_workers(count))
        self._refresh()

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
        return open_store(given, self.engine.clock)  # type: ignore[arg-type]  # it refuses a class

    @cached_property
    def jobs(self) -> Jobs:
        """Look up, retry, cancel and purge stored jobs."""
        from runner.jobs.job import Jobs
        from runner.jobs.schemas import JobSchemas

        schemas = JobSchemas(self.registry, self._max_attempts)
        return Jobs(self.store, self.engine.clock, schemas, self._blocks_its_workers)

    def _blocks_its_workers(self, name: str) -> bool:
        from runner.execution.context import running_loop

        engine, loop = self.engine, running_loop()
        if loop is None or not engine.daemon or name not in self.registry.by_name:
            return False
        return self.registry.by_name[name].may_await and engine.coroutines.is_serving(loop)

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

    def work(self, queues: str | Collection[str] | None = None, drain: bool = False) -> dict[str, int]:
        """Work jobs until stopped, or with `drain` until none is due or running; count the outcomes."""
        lifecycle, worker = self.prepare_work(queues, drain)
        lifecycle.run()
        return worker.summary

    def prepare_work(
        self, queues: str | Collection[str] | None, drain: bool, replacing: Lifecycle | None = None
    ) -> tuple[Lifecycle, Worker]:
        """All of `work` but the running, for a program that watches over it."""
        names = options.queue_names(queues)
        if not self.registry.by_name or names == frozenset():
            raise UsageError("work() needs at least one handler and one queue.")
        self.registry.reachable(self.handlers)
        daemon = self._new_daemon(self.store, {}, "worker", names, manual=False)
        daemon.predecessor = replacing.daemon if replacing else None
        worker = self._add_worker(daemon, drain)
        return self._begin(daemon), worker

    def pause(self, which: str | None = None) -> None:
        """Hold the sources, items and jobs of some handlers, or of all. Running chains finish."""
        self._hold(which, paused=True)

    def resume(self, which: str | None = None) -> None:
        """Undo `pause`, and `@max_failures`. Paused slots are not made up."""
        self._hold(which, paused=False)

    def stop(self, timeout: Duration | None = None) -> bool:
        """Start nothing new and let running chains end; say whether they have. Handlers may call it."""
        lifecycle = self._current()
        return lifecycle is None or lifecycle.stop(options.optional_seconds(timeout, "stop(timeout)"))

    def close(self) -> None:
        """Stop, join, and let go of threads, children and the store. A later call starts them again."""
        try:
            if not shutdown.was_forced():
                self.stop()
                self.join()
        finally:
            if not shutdown.was_forced() and self.engine.daemon is None:
                self.engine.close()
                if "store" in vars(self):
                    self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *details: object) -> None:
        import asyncio

        await asyncio.to_thread(self.close)

    def _current(self) -> Lifecycle | None:
        """The latest start, unless it was in the process that this one was forked from."""
        lifecycle = self._lifecycle
        return lifecycle if lifecycle is not None and lifecycle.pid == os.getpid() else None

    def _running_daemon(self) -> Daemon | None:
        return self._lifecycle.daemon if self._lifecycle is not None and self.engine.daemon else None

    def _new_daemon(
        self,
        store: Store | None,
        arguments: dict[str, Any],
        kind: str,
        queues: frozenset[str] | None,
        manual: bool,
    ) -> Daemon:
        from runner.daemon.daemon import Daemon

        return Daemon(self.engine, store, self._holds, arguments, kind, queues, manual)

    def _add_worker(self, daemon: Daemon, drain: bool = False) -> Worker:
        from runner.sources.worker import Worker

        assert self.jobs.schemas is not None
        daemon.add(worker := Worker(daemon, self.jobs.schemas, drain))
        return worker

    def _begin(self, daemon: Daemon) -> Lifecycle:
        from runner.daemon.lifecycle import Lifecycle

        lifecycle = Lifecycle(daemon)
        lifecycle.claim()
        self._lifecycle = lifecycle
        lifecycle.begin()
        return lifecycle

    def _hold(self, which: str | None, paused: bool) -> None:
        names = None if which is None else [handler.name for handler in self.registry.select(which)]
        self._holds.change(names, paused)
        self._refresh()

    def _refresh(self) -> None:
        if daemon := self._running_daemon():
            daemon.refresh()


def _workers(count: int) -> int:
    return options.whole_number(count, "workers", 1, MOST_WORKERS)
