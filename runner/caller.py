"""`Caller`: runs handlers when asked, and stores jobs for them."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from runner.clock import Clock
from runner.declaring import options
from runner.declaring.base import Runner
from runner.declaring.handler import Handler, Which
from runner.declaring.registry import Registry
from runner.errors import UsageError, expected
from runner.execution import shutdown, tracebacks
from runner.execution.dispatch import Dispatch
from runner.execution.engine import Engine
from runner.execution.environment import Environment
from runner.execution.executors.bundle import Executors
from runner.execution.state import HandlerStatus
from runner.execution.waiting import running_loop
from runner.producer import Producer
from runner.runtime.pauses import Pauses

if TYPE_CHECKING:
    import logging
    from concurrent.futures import Executor

    from runner.durations import Duration
    from runner.runtime.handover import Succession
    from runner.runtime.scheduler import Scheduler
    from runner.stores.protocol import Store

Callback = TypeVar("Callback", bound=Callable[..., Any])
Kind = TypeVar("Kind", bound="Scheduler")

_USUAL_WORKERS, _USUAL_COROUTINES = 10, 100
_NO_TAG: Any = object()


class Reply(NamedTuple):
    """What one handler did under `each`."""

    handler: Handler
    result: Any
    error: BaseException | None


class Caller(Producer):
    """Takes `Runner` classes and instances. It is safe to call from many threads, and from its handlers."""

    _new_executors: Callable[[Clock, int, int], Executors] = Executors
    #: How `work(inline=True)` awaits a coroutine, for a framework that has its own way.
    _await_inline: Callable[[Any], Any] | None = None

    def __init__(
        self,
        *runners: Runner | type[Runner],
        store: str | os.PathLike[str] | Store | Callable[[], Store] | None = None,
        workers: int | None = None,
        coroutines: int | None = None,
        max_attempts: int = 10,
        graceful: bool = True,
        logger: logging.Logger | None = None,
        naming: Callable[[Runner], str] | None = None,
        clock: Clock | None = None,
        executor: Executor | None = None,
    ) -> None:
        self._max_attempts = options.whole_number(max_attempts, "max_attempts", 1)
        options.flag(graceful, "graceful")
        if naming is not None and not callable(naming):
            raise expected("naming", "a function that gives a runner's name", naming)
        if logger is not None and not hasattr(logger, "getEffectiveLevel"):
            raise expected("logger", "a logging.Logger", logger, "Try logging.getLogger(name).")
        self._store_given = store
        self.registry = Registry(self, naming, unique_names=store is not None)
        threads = _USUAL_WORKERS if workers is None else _workers(workers)
        places = _coroutines(coroutines if coroutines is not None else workers or _USUAL_COROUTINES)
        clock = clock or Clock()
        self._env = Environment(self.registry, clock, self._new_executors(clock, threads, places), logger)
        self._has_own_coroutines = coroutines is not None
        self._env.executors.coroutines_follow_workers = coroutines is None and workers is not None
        if executor is not None:
            self._env.executors.use_external(executor)
        self._engine = Engine(self._env, graceful)
        self._plans = self._engine.plans
        self._by_tag = self._plans.by_tag
        self._pauses = Pauses(clock.now)
        #: The latest, which may have stopped.
        self._scheduler: Scheduler | None = None
        if store is not None and not callable(store):
            self.store  # noqa: B018  # a bad one is refused now
        self.add(*runners)

    def add(self, *runners: Runner | type[Runner], name: str | None = None) -> Self:
        """Add classes or instances. `name` replaces the runner's part of its handlers' names."""
        if name is not None and len(runners) != 1:
            raise expected("add(name=...)", "one runner", len(runners))
        if runners and self._engine.scheduler is not None:
            raise UsageError("add() came after the start. Add every runner first, or stop() and start again.")
        try:
            for runner in runners:
                self.registry.add(runner, name)
        finally:
            self._plans.forget()
            if "jobs" in vars(self) and self.jobs.schemas is not None:
                self.jobs.schemas.clear()
        return self

    def override(
        self,
        *,
        store: Callable[[], Store] | None = None,
        workers: int | None = None,
        coroutines: int | None = None,
        graceful: bool | None = None,
    ) -> None:
        """For the command, whose flags outrank what the application chose. None keeps what it has."""
        self._refuse_second_start()
        if store is not None:
            self._store_given = store
            for name, member in vars(Producer).items():
                if isinstance(member, cached_property):  # each rests on the store
                    vars(self).pop(name, None)
        executors = self._env.executors
        if coroutines is not None:
            executors.coroutine_places.resize(_coroutines(coroutines))
            executors.coroutines_follow_workers, self._has_own_coroutines = False, True
        if workers is not None:
            executors.coroutines_follow_workers = not self._has_own_coroutines
            self.workers = workers
        if graceful is not None:
            self._engine.graceful = graceful

    @property
    def has_store(self) -> bool:
        return self._store_given is not None

    @property
    def clock(self) -> Clock:
        return self._env.clock

    @property
    def handlers(self) -> tuple[Handler, ...]:
        """All of them, in the order in which they would run."""
        return self.registry.handlers

    def run(self, tag: Which = _NO_TAG, /, *more_tags: Which, **kwargs: Any) -> list[Any]:
        """Run each handler with any of the tags; give their results, or a Future for one with `@thread`."""
        try:
            dispatch = self._plans.by_tags[tag, *more_tags] if more_tags else self._by_tag[tag]
        except (KeyError, TypeError):
            pass
        else:
            return dispatch(kwargs)
        return self._run_unplanned(() if tag is _NO_TAG else (tag, *more_tags), kwargs)

    def _run_unplanned(self, tags: tuple[Which, ...], kwargs: dict[str, Any]) -> list[Any]:
        if not tags:
            raise UsageError("run() needs a tag. To run schedules and other sources, use a PeriodicCaller.")
        return self._plans.for_tags(tags)(kwargs)

    async def arun(self, /, *tags: Which, **kwargs: Any) -> list[Any]:
        """`run`, without blocking the event loop. Coroutine handlers run on that loop."""
        try:
            plan = self._plans.awaited.get(tags)
        except TypeError:
            plan = None
        if plan is None:
            if not tags:
                raise UsageError("arun() needs a tag. To run schedules in a coroutine, use serve().")
            plan = self._plans.awaited_for_tags(tags)
        return await plan(kwargs)

    def run_handler(self, name: Which, /, **kwargs: Any) -> Any:
        """Run the handler of that name or method, tagged or not, and give its result."""
        dispatch = isinstance(name, str) and self._plans.by_name.get(name)
        return (dispatch or self._plans.for_name(name))(kwargs)[0]

    def first(self, tag: Which, /, *more_tags: Which, **kwargs: Any) -> Any:
        """Run the handlers in turn until one gives something other than None, and give that."""
        for _, dispatch in self._plans.one_at_a_time((tag, *more_tags)):
            if (result := dispatch(kwargs)[0]) is not None:
                return result
        return None

    def each(self, tag: Which, /, *more_tags: Which, **kwargs: Any) -> Iterator[Reply]:
        """Run one handler at each step of the iterator. One's error stops no other."""
        return (_reply(*each, kwargs) for each in self._plans.one_at_a_time((tag, *more_tags)))

    def run_where(self, predicate: Callable[[Handler], object], /, **kwargs: Any) -> list[Any]:
        """Run each handler for which `predicate` holds."""
        if not callable(predicate):
            raise expected("run_where(predicate)", "a function of a handler", predicate)
        return self._plans.for_handlers(tuple(filter(predicate, self.handlers)))(kwargs)

    @property
    def running(self) -> bool:
        """Whether any background run is under way."""
        return bool(self._env.background)

    def join(self, timeout: Duration | None = None) -> bool:
        """Wait for background runs, and say whether they ended. Raises an error that no callback took."""
        done = self._engine.join(options.optional_seconds(timeout, "join(timeout)"))
        shutdown.settle()
        if not self._env.own_runs():
            self._engine.errors.raise_unseen()
        return done

    def on_error(self, callback: Callback) -> Callback:
        """Give `callback` each error that nobody is waiting for, and `ctx` too if it names it."""
        self._engine.errors.add(callback)
        return callback

    def use(self, middleware: Callback) -> Callback:
        """Wrap every attempt in a generator of `ctx`, or `middleware(ctx, call)`. The first is outermost."""
        from runner.execution.middleware import add

        with self.registry.lock:
            add(self._env, middleware)
        self._plans.forget()
        return middleware

    def status(self) -> dict[str, HandlerStatus]:
        """Each handler's counts, and what it is doing now."""
        return self._engine.status()

    @property
    def workers(self) -> int:
        """The number of threads for items and jobs. Set it at any time."""
        return self._env.executors.workers.size

    @workers.setter
    def workers(self, count: int) -> None:
        scheduler = self._running()
        (scheduler.scale if scheduler else self._env.executors.scale)(_workers(count))

    def _blocks_its_workers(self, name: str) -> bool:
        loop, handler = running_loop(), self.registry.by_name.get(name)
        if loop is None or handler is None or not self._running():
            return False
        return handler.may_await and self._env.executors.coroutines.is_serving(loop)

    def work(
        self, queues: str | Collection[str] | None = None, drain: bool = False, *, inline: bool = False
    ) -> dict[str, int]:
        """Work jobs until stopped, or with `drain` until none is due or running; count the outcomes.

        `inline` drains them one at a time on this thread, whatever their kind.
        """
        if options.flag(inline, "work(inline)"):
            return self._work_inline(queues)
        scheduler = self.prepare_work(queues, drain)
        scheduler.run()
        return scheduler.summary

    async def awork(self, queues: str | Collection[str] | None = None, drain: bool = False) -> dict[str, int]:
        """`work`, with coroutine jobs on this loop. Cancelling it lets the running jobs end first."""
        from runner.runtime.serving import serve

        scheduler = self.prepare_work(queues, drain)
        await serve(scheduler, self._env.executors.coroutines)
        return scheduler.summary

    def _work_inline(self, queues: str | Collection[str] | None) -> dict[str, int]:
        from runner.runtime.inline import InlineScheduler

        if running_loop():
            raise UsageError("work(inline=True) would block this event loop. Use `await awork(drain=True)`.")
        scheduler = self._prepared_worker(InlineScheduler, queues, drain=True)
        scheduler.drain(self._await_inline)
        return scheduler.summary

    def prepare_work(
        self, queues: str | Collection[str] | None, drain: bool, succession: Succession | None = None
    ) -> Scheduler:
        """All of `work` but the running, for a program that watches over it."""
        from runner.runtime.scheduler import Scheduler

        return self._prepared_worker(Scheduler, queues, drain, succession)

    def _prepared_worker(
        self,
        kind: type[Kind],
        queues: str | Collection[str] | None,
        drain: bool,
        succession: Succession | None = None,
    ) -> Kind:
        from runner.runtime.assembly import Options

        names = options.queue_names(queues)
        if not self.registry.by_name or names == frozenset():
            raise UsageError("work() needs at least one handler and one queue.")
        self.registry.reachable(self.handlers)
        self._refuse_second_start()
        scheduler = kind(self._engine, Options("worker", self.store, self._pauses, {}, names, succession))
        self._add_worker(scheduler, names, drain)
        self._attach(scheduler)
        return scheduler

    def prepare_run(self, handler: Handler, arguments: dict[str, Any]) -> Scheduler:
        """A scheduler for one run of a scheduled handler, which the store is to know of. It works no jobs."""
        from runner.runtime.assembly import Options
        from runner.runtime.scheduler import Scheduler
        from runner.sources.manual import ManualRun
        from runner.sources.queued import job_format

        self._refuse_second_start()
        chosen = Options(
            "run", self.store, self._pauses, arguments, frozenset(), job_format=job_format(self.jobs)
        )
        scheduler = Scheduler(self._engine, chosen)
        scheduler.sources.append(ManualRun(scheduler.context, handler, scheduler.retire))
        return self._attach(scheduler)

    def pause(self, which: Which | None = None) -> None:
        """Pause the sources, items and jobs of some handlers, or of all. A chain waits at a paused step."""
        self._set_paused(which, paused=True)

    def resume(self, which: Which | None = None) -> None:
        """Undo `pause`, and `@max_failures`. Paused slots are not made up."""
        self._set_paused(which, paused=False)

    def stop(self, timeout: Duration | None = None) -> bool:
        """Start nothing new and let running chains end; say whether they have. Handlers may call it."""
        scheduler = self._latest()
        return scheduler is None or scheduler.stop(options.optional_seconds(timeout, "stop(timeout)"))

    def close(self) -> None:
        """Stop, join, and let go of threads, children and the store. A later call starts them again."""
        try:
            if not shutdown.was_forced():
                self.stop()
                self.join()
        finally:
            if not shutdown.was_forced() and self._engine.scheduler is None:
                self._engine.close()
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

    def _latest(self) -> Scheduler | None:
        """The latest start, unless it was in the process that this one was forked from."""
        scheduler = self._scheduler
        return scheduler if scheduler is not None and scheduler.pid == os.getpid() else None

    def _running(self) -> Scheduler | None:
        return self._scheduler if self._engine.scheduler else None

    def _refuse_second_start(self) -> None:
        if self._engine.scheduler is not None:
            raise UsageError("This caller has already been started. Call stop() before starting it again.")

    def _attach(self, scheduler: Scheduler) -> Scheduler:
        with self.registry.lock:
            self._refuse_second_start()
            self._scheduler = scheduler
            scheduler.attach()
        return scheduler

    def _add_worker(self, scheduler: Scheduler, queues: frozenset[str] | None, drain: bool = False) -> None:
        from runner.jobs.worker import Worker

        assert self.jobs.schemas is not None
        worker = Worker(scheduler.context, self.jobs.schemas, queues, drain)
        scheduler.sources.append(worker)
        scheduler.count_jobs = lambda: worker.summary

    def _set_paused(self, which: Which | None, paused: bool) -> None:
        names = None if which is None else [handler.name for handler in self.registry.select(which)]
        if self._scheduler is not None and self._latest() is None:
            self._pauses.after_fork()
        self._pauses.change(names, paused)


def _reply(handler: Handler, dispatch: Dispatch, arguments: dict[str, Any]) -> Reply:
    try:
        return Reply(handler, dispatch(arguments)[0], None)
    except (Exception, SystemExit) as error:
        tracebacks.trim(error)
        return Reply(handler, None, error)


def _workers(count: int) -> int:
    return options.whole_number(count, "workers", 1, options.MOST_WORKERS)


def _coroutines(count: int) -> int:
    return options.whole_number(count, "coroutines", 1, options.MOST_COROUTINES)
