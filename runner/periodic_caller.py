"""`PeriodicCaller`: a `Caller` with sources."""

from __future__ import annotations

from collections.abc import Callable, Collection
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self

from runner.caller import Caller
from runner.declaring import options
from runner.declaring.base import Runner
from runner.errors import UsageError, expected
from runner.execution import shutdown
from runner.execution.state import HandlerStatus
from runner.schedules import resolve_zone
from runner.sources.schedule import ScheduleMark, coming_slots

if TYPE_CHECKING:
    import logging
    import os

    from runner.clock import Clock
    from runner.daemon.daemon import Daemon
    from runner.daemon.lifecycle import Lifecycle
    from runner.durations import Duration
    from runner.schedules import Zone
    from runner.sources.timetable import Timetable
    from runner.stores.protocol import Store

MOST_UPCOMING = 100_000


class PeriodicCaller(Caller):
    """Fires schedules, loops, triggers and watches, and with a store works the jobs in `queues`."""

    _keeps_history = True

    def __init__(
        self,
        *runners: Runner | type[Runner],
        tz: Zone = None,
        queues: str | Collection[str] | None = None,
        store: str | os.PathLike[str] | Store | Callable[[], Store] | None = None,
        workers: int = 10,
        max_attempts: int = 10,
        graceful: bool = True,
        logger: logging.Logger | None = None,
        naming: Callable[[Runner], str] | None = None,
        clock: Clock | None = None,
    ) -> None:
        self._queues = options.queue_names(queues)
        super().__init__(
            store=store,
            workers=workers,
            max_attempts=max_attempts,
            graceful=graceful,
            logger=logger,
            naming=naming,
            clock=clock,
        )
        if tz is not None:
            self.engine.zone = resolve_zone(tz, "PeriodicCaller(tz)")
        self.add(*runners)

    def _run_unplanned(self, tags: tuple[str, ...], kwargs: dict[str, Any]) -> list[Any]:
        """With no tag, `run` fires the sources until `stop()` or a signal, and gives them its arguments."""
        if tags:
            return super()._run_unplanned(tags, kwargs)
        self.prepare(kwargs).run()
        return []

    def start(self, /, **kwargs: Any) -> Self:
        """`run()` on a background thread, which is stopped at exit."""
        self.prepare(kwargs).run_in_background()
        return self

    async def serve(self, /, **kwargs: Any) -> None:
        """`run()` inside an asyncio program. Every coroutine handler runs on this loop."""
        from runner.daemon.lifecycle import Lifecycle
        from runner.daemon.serving import serve

        lifecycle = Lifecycle(self._checked_daemon(kwargs))
        lifecycle.claim()  # before the first `await`, so that a `stop()` or `poke()` right after finds it
        self._lifecycle = lifecycle
        await serve(lifecycle)

    def tick(self, /, **kwargs: Any) -> None:
        """One step, without sleeping: the first is start-up, and each later one runs what has come due."""
        lifecycle = self._current() if self.engine.daemon else None
        if lifecycle is None or not lifecycle.daemon.manual:
            lifecycle = self.prepare(kwargs, manual=True)
        elif kwargs and kwargs != lifecycle.daemon.arguments:
            raise UsageError("tick() got other arguments than at start-up. Pass them to the first tick only.")
        lifecycle.tick()

    def wait(self, timeout: Duration | None = None) -> bool:
        """Wait until stopped, or until no source can fire again; say whether that has come."""
        lifecycle = self._current()
        if lifecycle is None:
            raise UsageError("wait() needs a caller that has been started. Call start() first.")
        return lifecycle.wait(options.optional_seconds(timeout, "wait(timeout)"))

    def poke(self, which: str) -> None:
        """Fire now, off schedule, under the overlap rule. The next slot stays."""
        handlers = self.registry.select(which)
        daemon = self._running_daemon()
        if daemon is None:
            raise UsageError(
                f"poke() needs a caller that has been started. To run it here, use run({which!r})."
            )
        daemon.poke(handlers)

    def clear(self) -> int:
        """Drop the items that are waiting, and count them."""
        daemon = self._running_daemon()
        return sum(source.clear() for source in daemon.sources) if daemon else 0

    def upcoming(self, which: str, count: int = 1, after: datetime | None = None) -> list[datetime]:
        """The next slots, in their schedules' zones. A naive `after` is read in the caller's zone."""
        options.whole_number(count, "upcoming(count)", 0, MOST_UPCOMING)
        if after is not None and not isinstance(after, datetime):
            raise expected("upcoming(after)", "a datetime", after)
        zone = self.engine.zone
        start = (
            self.engine.clock.now()
            if after is None
            else after.replace(tzinfo=after.tzinfo or zone).timestamp()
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

    def prepare(
        self, arguments: dict[str, Any], manual: bool = False, replacing: Lifecycle | None = None
    ) -> Lifecycle:
        """All of `run()` but the running, for a program that watches over it.

        `replacing` is an earlier caller's: it fires until this one's `@first_run` handlers have run.
        """
        return self._begin(self._checked_daemon(arguments, manual, replacing))

    def _checked_daemon(
        self, arguments: dict[str, Any], manual: bool = False, replacing: Lifecycle | None = None
    ) -> Daemon:
        from runner.daemon.checks import refuse_faults

        shutdown.before_running(self.engine)
        refuse_faults(self.registry, arguments)
        store = None if self._store_given is None else self.store
        daemon = self._new_daemon(store, arguments, "daemon", self._queues, manual)
        daemon.predecessor = replacing.daemon if replacing else None
        if not self._keeps_history:
            daemon.history = None
        daemon.open_sources()
        if store is not None and self._queues != frozenset() and daemon.handlers:
            self._add_worker(daemon)
        return daemon

    def _timetable(self) -> Timetable | None:
        if daemon := self._running_daemon():
            from runner.sources.timetable import Timetable

            return daemon.running_service(Timetable)
        return None
