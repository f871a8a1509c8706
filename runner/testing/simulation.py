"""`simulate`: a `PeriodicCaller` on a virtual clock."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import date, datetime, timedelta, tzinfo
from random import Random
from typing import TYPE_CHECKING, Any, NamedTuple

from runner.declaring.base import Runner
from runner.durations import seconds
from runner.errors import UsageError, expected
from runner.execution.run import Run
from runner.periodic_caller import PeriodicCaller
from runner.testing.virtual_time import VirtualClock

if TYPE_CHECKING:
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


class _SimulatedCaller(PeriodicCaller):
    _keeps_history = False  # nobody could read it, and writing it would take most of the time


def simulate(
    *runners: Runner | type[Runner],
    start: datetime | date | str,
    until: datetime | date | Duration,
    tz: Zone = None,
    args: Mapping[str, Any] | None = None,
    raise_errors: bool = True,
) -> list[SimulatedRun]:
    """Run a `PeriodicCaller` from `start` to `until`, included, without sleeping; give its runs in order.

    `until` may also be a duration. Times with no zone are read in `tz`, which defaults to the
    zone of `start`, or else the machine's.

    Each attempt at a job is a run of its own, so a failed one is listed with its error. An error is raised
    only when no attempt is left: one whose retry `until` cut off is listed, but not raised.
    """
    begins = _moment(start, "start")
    clock = VirtualClock()
    caller = _SimulatedCaller(
        tz=begins.tzinfo if tz is None else tz, store=":memory:", graceful=False, clock=clock
    )
    zone = caller.engine.zone
    clock.time = _instant(begins, zone)
    end = _end(until, clock.time, zone)
    if end < clock.time:
        raise expected("simulate(until)", "a time no earlier than `start`", until)

    runs: list[SimulatedRun] = []
    errors: list[BaseException] = []

    def observe(run: Run, result: Any, error: BaseException | None) -> None:
        slot, now = run.chain.scheduled_at, datetime.fromtimestamp(clock.time, zone)
        scheduled_at = None if slot is None else datetime.fromtimestamp(slot, run.chain.zone or zone)
        clock.count_run(run)
        shown = None if run.chain.source == "populate" else result
        runs.append(SimulatedRun(run.handler.name, scheduled_at, shown, error, run.attempt, now))

    @caller.on_error
    def keep(error: BaseException, ctx: Any) -> None:
        retry = caller.registry.by_name[ctx.handler].marks.retry
        cut_short = ctx.cancelled and retry is not None and ctx.attempt <= retry.times
        if raise_errors and not (cut_short and caller.engine.stopping):
            errors.append(error)
            caller.stop()

    caller.engine.random = Random(0)
    clock.take_over(caller.engine)
    with caller:
        caller.add(*runners)
        lifecycle = caller.prepare(dict(args or {}), manual=True)
        lifecycle.daemon.observer = observe
        clock.drive(lifecycle, end)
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
