"""`PeriodicCaller`: a `Caller` with sources."""

from __future__ import annotations

from collections.abc import Callable, Collection
from datetime import datetime, tzinfo
from typing import TYPE_CHECKING, Any, Self

from runner.caller import Caller, Kind
from runner.declaring import options
from runner.declaring.base import Runner
from runner.errors import UsageError, expected
from runner.execution.state import HandlerStatus
from runner.schedules import resolve_zone
from runner.sources.schedule import ScheduleMark, coming_slots

if TYPE_CHECKING:
    import logging
    import os
    from concurrent.futures import Executor

    from runner.clock import Clock
    from runner.declaring.handler import Handler, Which
    from runner.declaring.marks import SourceMark
    from runner.durations import Duration
    from runner.runtime.handover import Succession
    from runner.runtime.scheduler import Scheduler
    from runner.schedules import Zone
    from runner.sources.timetable import Timetable
    from runner.stores.protocol import Store

MOST_UPCOMING = 100_000


class PeriodicCaller(Caller):
    """Fires schedules, loops, triggers and watches, and with a store works the jobs in `queues`."""

    _keeps_history = True
    _queues: frozenset[str] | None = None

    def __init__(
        self,
        *runners: Runner | type[Runner],
        tz: Zone = None,
        queues: str | Collection[str] | None = None,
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
        self._queues = options.queue_names(queues)
        super().__init__(
            store=store,
            workers=workers,
            coroutines=coroutines,
            max_attempts=max_attempts,
            graceful=graceful,
            logger=logger,
            naming=naming,
            clock=clock,
            executor=executor,
        )
        if tz is not None:
            self._env.zone = resolve_zone(tz, "PeriodicCaller(tz)")
        self.add(*runners)

    @classmethod
    def over(cls, caller: Caller, tz: Zone = None, queues: Collection[str] | None = None) -> PeriodicCaller:
        """For the command: the same caller, able to fire its sources. None keeps what it has."""
        if isinstance(caller, PeriodicCaller):
            periodic = caller
        else:
            periodic = cls.__new__(cls)
            periodic.__dict__ = vars(caller)  # shared, so that a runner's `self.caller.stop()` stops it
        if tz is not None:
            periodic._env.zone = resolve_zone(tz, "PeriodicCaller(tz)")
        if queues is not None:
            periodic._queues = options.queue_names(queues)
        return periodic

    @property
    def queues(self) -> frozenset[str] | None:
        """Those whose jobs it works; None for all."""
        return self._queues

    @property
    def zone(self) -> tzinfo:
        """That of the schedules which name none."""
        return self._env.zone

    def _run_unplanned(self, tags: tuple[Which, ...], kwargs: dict[str, Any]) -> list[Any]:
        """With no tag, `run` fires the sources until `stop()` or a signal, and gives them its arguments."""
        if tags:
            return super()._run_unplanned(tags, kwargs)
        self.prepare(kwargs).run()
        return []

    def start(self, /, **kwargs: Any) -> Self:
        """`run()` on a background thread, which is stopped at exit."""
        scheduler = self.prepare(kwargs)
        scheduler.open()
        scheduler.run_in_background()
        return self

    async def serve(self, /, **kwargs: Any) -> None:
        """`run()` inside an asyncio program. Every coroutine handler runs on this loop."""
        from runner.runtime.serving import serve

        # Before the first `await`, so that a `stop()` or `poke()` right after finds it.
        await serve(self.prepare(kwargs), self._env.executors.coroutines)

    def tick(self, /, **kwargs: Any) -> None:
        """One step, without sleeping: the first is start-up, and each later one runs what has come due."""
        from runner.runtime.ticking import TickedScheduler

        scheduler = self._running()
        if not isinstance(scheduler, TickedScheduler):
            scheduler = self._prepared(TickedScheduler, kwargs)
            scheduler.open()
        elif kwargs and kwargs != scheduler.context.arguments:
            raise UsageError("tick() got other arguments than at start-up. Pass them to the first tick only.")
        scheduler.tick()

    def wait(self, timeout: Duration | None = None) -> bool:
        """Wait until stopped, or until no source can fire again; say whether that has come."""
        scheduler = self._latest()
        if scheduler is None:
            raise UsageError("wait() needs a caller that has been started. Call start() first.")
        return scheduler.wait(options.optional_seconds(timeout, "wait(timeout)"))

    def poke(self, which: Which) -> None:
        """Fire now, off schedule, under the overlap rule. The next slot stays."""
        handlers = self.registry.select(which)
        scheduler = self._running()
        if scheduler is None:
            raise UsageError(
                f"poke() needs a caller that has been started. To run it here, use run({which!r})."
            )
        scheduler.poke(handlers)

    def clear(self) -> int:
        """Drop the items that are waiting, and count them."""
        scheduler = self._running()
        return sum(source.clear() for source in scheduler.sources) if scheduler else 0

    def upcoming(self, which: Which, count: int = 1, after: datetime | None = None) -> list[datetime]:
        """The next slots, in their schedules' zones. A naive `after` is read in the caller's zone."""
        options.whole_number(count, "upcoming(count)", 0, MOST_UPCOMING)
        if after is not None and not isinstance(after, datetime):
            raise expected("upcoming(after)", "a datetime", after)
        zone = self._env.zone
        start = (
            self._env.clock.now() if after is None else after.replace(tzinfo=after.tzinfo or zone).timestamp()
        )
        timetable = self._timetable()
        marks = [mark for handler in self.registry.select(which) for mark in handler.marks.sources]
        origin = timetable.origin if timetable else start
        return coming_slots(
            [each.bind(zone, origin) for each in marks if isinstance(each, ScheduleMark)], start, count
        )

    def status(self) -> dict[str, HandlerStatus]:
        table = super().status()
        if (timetable := self._timetable()) and timetable.started:
            for name, (slot, schedule) in timetable.next_slots().items():
                table[name]["next_at"] = datetime.fromtimestamp(slot, schedule.zone)
        else:
            for handler in self.handlers:
                if handler.scheduled:
                    table[handler.name]["next_at"] = next(iter(self.upcoming(handler.name)), None)
        return table

    def prepare(self, arguments: dict[str, Any], succession: Succession | None = None) -> Scheduler:
        """All of `run()` but the running, for a program that watches over it."""
        from runner.runtime.scheduler import Scheduler

        return self._prepared(Scheduler, arguments, succession)

    def _prepared(
        self, kind: type[Kind], arguments: dict[str, Any], succession: Succession | None = None
    ) -> Kind:
        from runner.declaring.checks import refuse_faults
        from runner.runtime.assembly import Options
        from runner.sources import queued

        self._engine.before_running()
        refuse_faults(self.registry, arguments)
        queued.refuse_faults(self.handlers, has_store=self._store_given is not None)
        self._refuse_second_start()
        store = None if self._store_given is None else self.store
        job_format = None if store is None else queued.job_format(self.jobs)
        chosen = Options(
            "daemon",
            store,
            self._pauses,
            arguments,
            self._queues,
            succession,
            self._keeps_history,
            job_format,
        )
        scheduler = kind(self._engine, chosen)
        marked: dict[type[SourceMark], dict[Handler, list[SourceMark]]] = {}
        for handler in self.handlers:
            for mark in handler.marks.sources:
                marked.setdefault(type(mark), {}).setdefault(handler, []).append(mark)
        for kind_of_mark, marks in marked.items():
            scheduler.sources.extend(kind_of_mark.open(scheduler.context, marks))
        if store is not None:
            from runner.sources.stored_schedules import StoredSchedules

            scheduler.sources.append(StoredSchedules(scheduler.context))
        if store is not None and self._queues != frozenset() and self.registry.by_name:
            self._add_worker(scheduler, self._queues)
        self._attach(scheduler)
        return scheduler

    def _timetable(self) -> Timetable | None:
        if scheduler := self._running():
            from runner.sources.timetable import Timetable

            return next((each for each in scheduler.sources if isinstance(each, Timetable)), None)
        return None
