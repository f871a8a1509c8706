"""Jobs for slots that have passed: a range of them, or one."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta, tzinfo
from typing import TYPE_CHECKING, Any

from runner.declaring import options
from runner.errors import UsageError, brief, expected
from runner.jobs.job import Job, Jobs
from runner.jobs.schedules import job_of, series_of
from runner.runtime import messages
from runner.schedules import Schedule
from runner.schedules.timing import read_timing
from runner.schedules.zones import lasting_name
from runner.sources import missed
from runner.sources.queued import job_for
from runner.sources.schedule import ScheduleMark
from runner.sources.timeline import MOST_COUNTED
from runner.stores.records import NewJob, Overlap
from runner.stores.stored_schedules import Backfill
from runner.wording import counted, some

if TYPE_CHECKING:
    from runner.declaring.handler import Which

MOST_SLOTS = 10_000
#: Only shown: the worker that claims the job sets its own.
_USUAL_ATTEMPTS = 10

Moment = datetime | date | str


def past_slots(
    jobs: Jobs, which: Which, zone: tzinfo, now: float, arguments: Mapping[str, Any] | None = None
) -> PastSlots:
    """Those of a handler that is loaded, or else of a stored schedule or a handler that a daemon listed."""
    schemas = jobs.schemas
    if isinstance(which, str) and not (schemas is not None and schemas.knows(which)):
        if found := _of_stored(jobs, options.text(which, "backfill(which)"), now) or _of_listed(
            jobs, which, now
        ):
            return found
        if schemas is None or not schemas.registry.by_name:
            raise UsageError(f"No stored schedule is named {brief(which)}, and no daemon has such a handler.")
    assert schemas is not None
    selected = schemas.registry.select(which)
    handlers = [each for each in selected if each.scheduled]
    if len(handlers) != 1:
        fault = "are several schedules. Name one" if handlers else "has no schedule, and so no slots"
        raise UsageError(f"{some([each.name for each in handlers or selected])} {fault}.")
    (handler,) = handlers
    marks = [mark for mark in handler.marks.sources if isinstance(mark, ScheduleMark)]
    schedules = [each for mark in marks if (each := mark.bind(zone, now)).aligned]
    if not schedules:
        raise UsageError(f"{handler.name} counts from each start, so it has no slots in the past.")
    job = job_for(jobs, handler, arguments or {})._replace(series=handler.name)
    steps = [each.name for each in schemas.registry.reachable([handler])]
    return PastSlots(jobs, handler.name, schedules, marks[0].overlap, job, steps, now)


def _of_stored(jobs: Jobs, name: str, now: float) -> PastSlots | None:
    if (record := jobs.store.schedules.get(name)) is None:
        return None
    timing, schedule = read_timing(record.rules)
    job = job_of(record)._replace(series=series_of(record), label=name)
    if jobs.schemas is not None and (handler := jobs.schemas.registry.by_name.get(record.handler)):
        steps = [each.name for each in jobs.schemas.registry.reachable([handler])]
    else:
        steps = _listed_steps(messages.listings(jobs.store), record.handler)
    return PastSlots(jobs, name, [schedule], timing.overlap, job, steps, now)


def _of_listed(jobs: Jobs, name: str, now: float) -> PastSlots | None:
    """It needs no code: a daemon has left the handler's schedules in the store."""
    listings = messages.listings(jobs.store)
    if name not in listings:
        return None
    listing = listings[name]
    if not (timings := [read_timing(each) for each in listing.get("timings", ())]):
        raise UsageError(f"The store knows no past slots of {name}. Backfill it where its code is loaded.")
    queue, priority = listing.get("queued") or "default", listing.get("priority", 0)
    job = NewJob(name, "{}", _USUAL_ATTEMPTS, queue, priority, attempts_given=False, series=name)
    schedules = [schedule for _, schedule in timings]
    return PastSlots(jobs, name, schedules, timings[0][0].overlap, job, _listed_steps(listings, name), now)


def _listed_steps(listings: Mapping[str, messages.Listing], name: str) -> list[str]:
    steps = [name]
    for step in steps:
        if step in listings:
            steps += [each for each in listings[step]["then"] if each not in steps]
    return steps


class PastSlots:
    """Those of one scheduled handler, or of one stored schedule."""

    def __init__(
        self,
        jobs: Jobs,
        name: str,
        schedules: Sequence[Schedule],
        overlap: Overlap,
        job: NewJob,
        steps: Sequence[str],
        now: float,
    ) -> None:
        self._jobs, self._schedules, self._steps, self._now = jobs, schedules, steps, now
        self.name, self.overlap, self.job, self.zone = name, overlap, job, schedules[0].zone

    def between(self, start: Moment, end: Moment, where: str = "backfill") -> list[NewJob]:
        """A job for each slot, both ends included. A date stands for its whole day."""
        first, last = self._span(start, "start")[0], self._span(end, "end")[1]
        if first > last:
            count = self._count(self._span(end, where)[0], self._span(start, where)[1])
            raise UsageError(f"{where}: the start is after the end. Swap them, for {count}.")
        ahead = missed.following(self._schedules, max(self._now, math.nextafter(first, 0)))
        if first > self._now or (ahead <= last and self._span(end, where)[0] > self._now):
            count = self._count(ahead, last)
            raise UsageError(f"{where}: {self.name} would have {count} in the future. End it by now.")
        last, after = min(last, self._now), math.nextafter(first, 0)
        since = max((each.latest(0, after) or 0.0) for each in self._schedules) or first
        jobs: list[NewJob] = []
        while (slot := missed.following(self._schedules, after)) <= last:
            if len(jobs) == MOST_SLOTS:
                count = self._count(first, last)
                raise UsageError(f"{where}: that is {count}, and the most is {MOST_SLOTS:,}. Do it in parts.")
            jobs.append(self.job._replace(scheduled_at=slot, since=since, zone=lasting_name(self.zone, slot)))
            after = since = slot
        return jobs

    def one(self, moment: Moment, where: str) -> NewJob:
        """The slot at that time, or the only one of that day."""
        jobs = self.between(moment, moment, where)
        if len(jobs) > 1:
            raise UsageError(f"{where}: {self.name} has {len(jobs):,} slots on that day. Give the time too.")
        if not jobs:
            before = max((each.latest(0, self._span(moment, where)[0]) or 0.0) for each in self._schedules)
            fix = f" The last before it was {self.shown(before)}." if before else ""
            raise UsageError(f"{where}: {self.name} has no slot then.{fix}")
        return jobs[0]

    def backfill(self, start: Moment, end: Moment, concurrency: int | None, again: bool) -> Backfill:
        """By default slots go one at a time, unless they may overlap."""
        if concurrency is not None:
            options.whole_number(concurrency, "backfill(concurrency)", 1, MOST_SLOTS)
        at_once = concurrency or (None if self.overlap == "allow" else 1)
        return Backfill(
            self.between(start, end), self._steps, options.flag(again, "backfill(again)"), at_once
        )

    def add(self, backfill: Backfill) -> list[Job[Any]]:
        return [Job(self._jobs, record) for record in self._jobs.store.schedules.add_backfill(backfill)]

    def shown(self, slot: float) -> str:
        return datetime.fromtimestamp(slot, self.zone).isoformat(" ")

    def _count(self, first: float, last: float) -> str:
        count = (
            missed.span(self._schedules, math.nextafter(first, 0), last, MOST_COUNTED).slots
            if first <= last
            else 0
        )
        return "at least " * (count >= MOST_COUNTED) + counted(count, "slot")

    def _span(self, given: object, where: str) -> tuple[float, float]:
        """Its first instant and its last. A time with no zone is read in the schedule's."""
        moment = _from_text(given, where) if isinstance(given, str) else given
        if not isinstance(moment, date) or not 1971 <= moment.year <= 9000:
            raise expected(where, "a date or a datetime, of the years 1971 to 9000", given)
        if isinstance(moment, datetime):
            instant = moment.replace(tzinfo=moment.tzinfo or self.zone).timestamp()
            return instant, instant
        begins, ends = (
            datetime.combine(moment + timedelta(n), time(), self.zone).timestamp() for n in (0, 1)
        )
        return begins, math.nextafter(ends, 0)


def _from_text(text: str, where: str) -> date:
    try:
        return (date if len(text.strip()) <= 10 else datetime).fromisoformat(text.strip())
    except ValueError:
        raise expected(where, 'a date or a time such as "2027-03-01" or "2027-03-01 09:00"', text) from None
