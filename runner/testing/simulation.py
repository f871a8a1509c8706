"""`simulate`: a `PeriodicCaller` on a virtual clock."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, timedelta, tzinfo
from random import Random
from typing import TYPE_CHECKING, Any, NamedTuple

from runner.declaring.base import Runner
from runner.durations import seconds
from runner.errors import InterruptedRun, UsageError, expected
from runner.execution.run import Run, RunOutcome
from runner.execution.workflow import Waits
from runner.periodic_caller import PeriodicCaller
from runner.runtime.lifecycle import Phase
from runner.runtime.scheduler import Scheduler
from runner.sources.loops import LoopMark
from runner.testing.virtual_time import VirtualClock, VirtualExecutors

if TYPE_CHECKING:
    from runner.declaring.handler import Which
    from runner.durations import Duration
    from runner.schedules import Zone


class SimulatedRun(NamedTuple):
    handler: str
    #: The slot of its chain; None if no schedule fired it.
    scheduled_at: datetime | None
    result: Any
    error: BaseException | None
    attempts: int
    finished_at: datetime


#: A simulation is taken to be endless if time stands still for this many runs of a handler: the first
#: for a loop with no set number of turns, the second for any other.
MOST_TURNS_AT_ONCE, MOST_RUNS_AT_ONCE = 5_000, 50_000


class _SimulatedScheduler(Scheduler):
    """The virtual clock steps its services."""

    def observe(self, observer: Callable[[Run, RunOutcome, Any, BaseException | None], object]) -> None:
        self._instant, self._runs_at_once = 0.0, Counter[object]()

        def hear(run: Run, outcome: RunOutcome, result: Any, error: BaseException | None) -> None:
            if outcome != "skipped" and (outcome != "retried" or run.request.job_id is not None):
                self._refuse_endless(run)
                if not isinstance(error, Waits):
                    observer(run, outcome, result, error)

        self._parts.runs.observer = hear

    def _start_services(self) -> None:
        clock = self._env.clock
        assert isinstance(clock, VirtualClock)
        clock.on_end, clock.on_news = self.request_stop, self._poll
        for service in (self._parts.timer.service, *self._parts.services.all):
            clock.drive(service)

    def _poll(self) -> None:
        self._parts.timer.service.wake()
        for source in self.sources:
            source.poll()

    def _idle(self) -> None:
        serial, lifecycle = self._parts.serial, self._lifecycle
        self._env.changes.wait_for(lambda: serial or lifecycle.has_reached(Phase.DRAINED))

    def _refuse_endless(self, run: Run) -> None:
        if self._instant != (now := self._env.clock.now()):
            self._instant = now
            self._runs_at_once.clear()
        handler = run.handler
        self._runs_at_once[handler] += 1
        count = self._runs_at_once[handler]
        if count < MOST_TURNS_AT_ONCE or self._lifecycle.is_ending:
            return
        is_open_loop = any(isinstance(mark, LoopMark) and mark.times < 0 for mark in handler.marks.sources)
        if is_open_loop or count >= MOST_RUNS_AT_ONCE:
            self._lifecycle.fail(
                UsageError(
                    f"{handler.name} ran {count:,} times at one instant of simulate(), so time would never "
                    "move. Give its loop a `delay` or a number of `times`, or its source an end."
                )
            )


class _SimulatedCaller(PeriodicCaller):
    _keeps_history = False  # nobody could read it, and writing it would take most of the time
    _new_executors = VirtualExecutors

    def scheduler_for(self, arguments: dict[str, Any]) -> _SimulatedScheduler:
        self._env.random = Random(0)
        return self._prepared(_SimulatedScheduler, arguments)


def simulate(
    *runners: Runner | type[Runner],
    start: datetime | date | str,
    until: datetime | date | Duration,
    tz: Zone = None,
    args: Mapping[str, Any] | None = None,
    schedules: Iterable[Mapping[str, Any]] = (),
    jobs: Iterable[tuple[Which, Mapping[str, Any]]] = (),
    raise_errors: bool = True,
) -> list[SimulatedRun]:
    """Run a `PeriodicCaller` from `start` to `until`, included, without sleeping; give its runs in order.

    `until` may also be a duration. Times with no zone are read in `tz`, which defaults to the
    zone of `start`, or else the machine's.

    `schedules` are stored at `start`: each has the arguments of `caller.schedules.set`, by name.

    `jobs` are enqueued at `start`: each is a tag, name or method, and its arguments. Ids count from 1.
    A workflow is listed when it ends, and not at each wait.

    Each attempt at a job is a run of its own, so a failed one is listed with its error. An error is raised
    only when no attempt is left: one whose retry `until` cut off is listed, but not raised.
    """
    begins = _moment(start, "start")
    clock = VirtualClock()
    caller = _SimulatedCaller(
        tz=begins.tzinfo if tz is None else tz, store=":memory:", graceful=False, clock=clock
    )
    zone = caller.zone
    clock.time = _instant(begins, zone)
    end = _end(until, clock.time, zone)
    if end < clock.time:
        raise expected("simulate(until)", "a time no earlier than `start`", until)

    runs: list[SimulatedRun] = []
    errors: list[BaseException] = []

    def observe(run: Run, outcome: RunOutcome, result: Any, error: BaseException | None) -> None:
        slot, now = run.request.scheduled_at, datetime.fromtimestamp(clock.time, zone)
        scheduled_at = None if slot is None else datetime.fromtimestamp(slot, run.request.zone or zone)
        shown = None if error is not None or run.request.source == "populate" else result
        runs.append(SimulatedRun(run.handler.name, scheduled_at, shown, error, run.attempt, now))

    @caller.on_error
    def keep(error: BaseException, ctx: Any) -> None:
        handler = caller.registry.by_name.get(ctx.handler)
        retry = handler.marks.retry if handler else None
        cut_short = isinstance(error, InterruptedRun) or (retry is not None and ctx.attempt <= retry.times)
        if raise_errors and not (cut_short and ctx.cancelled):
            errors.append(error)
            caller.stop()

    with caller:
        caller.add(*runners)
        for schedule in schedules:
            caller.schedules.set(**schedule)
        for job in jobs:
            if not (isinstance(job, tuple | list) and len(job) == 2 and isinstance(job[1], Mapping)):
                raise expected("simulate(jobs)", 'pairs such as ("signup", {"user": 7})', job)
            caller.enqueue(job[0], **job[1])
        scheduler = caller.scheduler_for(dict(args or {}))
        scheduler.observe(observe)
        clock.end = end
        try:
            scheduler.run()
        finally:
            clock.close()
    if errors:
        raise errors[0]
    return runs


def _moment(given: object, name: str) -> datetime:
    if isinstance(given, datetime):
        return given
    try:
        return datetime.fromisoformat(given.isoformat() if isinstance(given, date) else given.strip())  # type: ignore[attr-defined]
    except (AttributeError, ValueError):
        raise expected(f"simulate({name})", 'a datetime, or text such as "2030-01-31 09:00"', given) from None


def _end(until: object, start: float, zone: tzinfo) -> float:
    if isinstance(until, timedelta):
        return start + until.total_seconds()
    try:
        return _instant(_moment(until, "until"), zone)
    except UsageError as error:
        try:
            return start + seconds(until, "simulate(until)")
        except UsageError:
            raise error from None


def _instant(moment: datetime, zone: tzinfo) -> float:
    return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
