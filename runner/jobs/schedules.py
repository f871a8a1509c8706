"""`caller.schedules`: schedules that are made and changed at run time, and kept in the store."""

from __future__ import annotations

import builtins
import heapq
import json
import math
import os
import random
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from runner.clock import Clock
from runner.declaring import options
from runner.errors import UsageError, expected
from runner.jobs import codec
from runner.jobs.enqueuing import Enqueuer
from runner.jobs.filters import handler_names
from runner.jobs.job import Jobs
from runner.schedules import Schedule, resolve_zone
from runner.schedules.options import CatchUpRule
from runner.schedules.timing import Timing, checked_timing, read_timing
from runner.stores.protocol import Store
from runner.stores.records import NewJob, Overlap, ScheduleRecord
from runner.stores.stored_schedules import ScheduleChange
from runner.wording import some

if TYPE_CHECKING:
    from runner.durations import Duration
    from runner.schedules import Zone

LONGEST_NAME = 200
LARGEST_ARGUMENTS = 64 * 1024


class StoredSchedule:
    """A stored schedule, as it was when it was read."""

    __slots__ = ("record",)

    def __init__(self, record: ScheduleRecord) -> None:
        self.record = record

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def handler(self) -> str:
        return self.record.handler

    @property
    def paused(self) -> bool:
        return self.record.paused

    @property
    def args(self) -> dict[str, Any]:
        """As the JSON that they are stored as."""
        return codec.load(job_of(self.record).arguments)

    @property
    def queue(self) -> str:
        return job_of(self.record).queue

    @property
    def cron(self) -> str | None:
        return self._timing.cron

    @property
    def every(self) -> str | float | None:
        return self._timing.every

    @property
    def tz(self) -> str:
        return self._timing.tz

    @property
    def overlap(self) -> Overlap:
        return self._timing.overlap

    @property
    def catch_up(self) -> CatchUpRule:
        return self._timing.catch_up

    @property
    def when(self) -> str:
        """In words."""
        try:
            return read_timing(self.record.rules)[0].words
        except UsageError as error:
            return f"unreadable: {error}"

    @property
    def next_at(self) -> datetime | None:
        """Its next slot, in its zone. None while it is paused, and once it has ended."""
        if self.record.slot is None:
            return None
        try:
            return datetime.fromtimestamp(self.record.slot, resolve_zone(self.tz, "tz"))
        except UsageError:
            return datetime.fromtimestamp(self.record.slot, UTC)

    @property
    def schedule(self) -> Schedule:
        return read_timing(self.record.rules)[1]

    @property
    def _timing(self) -> Timing:
        try:
            return Timing(**json.loads(self.record.rules))
        except (TypeError, ValueError):  # a row that was edited by hand must stop no listing
            return Timing()

    def __repr__(self) -> str:
        return f"<StoredSchedule {self.name!r} of {self.handler}, {self.when}>"


class Schedules:
    """With a store alone it checks `set` against what workers have published there."""

    def __init__(
        self,
        store: Store,
        jobs: Jobs | None = None,
        clock: Clock | None = None,
        zone: Callable[[], tzinfo] = lambda: resolve_zone(None, "tz"),
    ) -> None:
        self._store, self._jobs, self._clock, self._zone = store, jobs or Jobs(store), clock or Clock(), zone

    def set(
        self,
        name: str,
        which: str | Callable[..., Any],
        *,
        cron: str | None = None,
        every: Duration | None = None,
        args: Mapping[str, Any] | None = None,
        queue: str | None = None,
        priority: int | None = None,
        max_attempts: int | None = None,
        tz: Zone = None,
        offset: Duration = 0,
        align: bool = True,
        jitter: Duration = 0,
        overlap: Overlap = "skip",
        catch_up: Duration | bool | Literal["all"] | None = None,
        min_interval: Duration = 1,
    ) -> StoredSchedule:
        """Make a schedule, or replace the one of that name. Each of its slots stores a job."""
        name, now = _checked_name(name, "schedules.set(name)"), self._clock.now()
        given = {"cron": cron, "every": every, "tz": tz, "offset": offset, "align": align}
        given |= {"jitter": jitter, "overlap": overlap, "catch_up": catch_up}
        timing = checked_timing(given, min_interval, self._zone(), now)
        enqueuer = Enqueuer(self._jobs, queue=queue, priority=priority, max_attempts=max_attempts)
        job = _one_job(enqueuer, which, {} if args is None else args)

        def replace(old: ScheduleRecord | None) -> ScheduleRecord:
            if old is not None and old.rules == timing._replace(origin=_origin(old)).as_text():
                return old._replace(handler=job.handler, job=_job_text(job))  # a missed slot is still owed
            paused, since = (False, now) if old is None else (old.paused, old.since)
            new = ScheduleRecord(name, job.handler, _job_text(job), timing.as_text(), paused, 0, since)
            return new if paused else aimed(new, max(now, since))

        record = self._change(name, replace)
        assert record is not None
        return StoredSchedule(record)

    def get(self, name: str) -> StoredSchedule | None:
        record = self._store.schedules.get(_checked_name(name, "schedules.get(name)"))
        return record and StoredSchedule(record)

    def list(
        self,
        handler: str | Callable[..., Any] | None = None,
        search: str | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> builtins.list[StoredSchedule]:
        """By name. `search` is a part of it. For the next page, give the last name as `after`."""
        search, after = (
            None if value is None else options.text(value, f"schedules.list({option})")
            for option, value in (("search", search or None), ("after", after))
        )
        most = options.whole_number(limit, "schedules.list(limit)", 0)
        names = handler_names(handler, self._store, self._jobs.schemas)
        pages = [self._store.schedules.find(name, search, after, most) for name in names]
        return [*map(StoredSchedule, heapq.merge(*pages, key=lambda record: record.name))][:most]

    def soonest(self, limit: int = 10) -> builtins.list[StoredSchedule]:
        """Those that fire next."""
        most = options.whole_number(limit, "schedules.soonest(limit)", 0)
        return [*map(StoredSchedule, self._store.schedules.due(math.inf, most))]

    def pause(self, name: str) -> bool:
        """Store no jobs until `resume`. False if there is no such schedule."""
        name = _checked_name(name, "schedules.pause(name)")
        return bool(self._change(name, lambda old: old and old._replace(paused=True, slot=None, due_at=None)))

    def resume(self, name: str) -> bool:
        """Go on from now: paused slots are not made up. False if there is no such schedule."""

        def go_on(old: ScheduleRecord | None) -> ScheduleRecord | None:
            if old is None or not old.paused:
                return old
            return aimed(old._replace(paused=False), max(self._clock.now(), old.since))

        return bool(self._change(_checked_name(name, "schedules.resume(name)"), go_on))

    def delete(self, name: str) -> bool:
        """Jobs that it has stored stay. False if there is no such schedule."""
        return self._store.schedules.delete(_checked_name(name, "schedules.delete(name)"))

    def _change(
        self, name: str, change: Callable[[ScheduleRecord | None], ScheduleRecord | None]
    ) -> ScheduleRecord | None:
        while True:  # a daemon may fire it, or someone change it, between the reading and the writing
            old = self._store.schedules.get(name)
            if (new := change(old)) is None or new == old:
                return new
            # Not counted up, or one that was deleted and made again could pass for the old one.
            new = new._replace(revision=int.from_bytes(os.urandom(6)))
            if self._store.schedules.change([ScheduleChange(new, old and old.revision)])[0]:
                return new


def aimed(record: ScheduleRecord, after: float) -> ScheduleRecord:
    """The record, with its first slot after that instant as its next."""
    timing, schedule = read_timing(record.rules)
    slot = schedule.after(after)
    return record._replace(slot=slot, due_at=jittered(slot, timing, schedule, random.uniform))


def jittered(
    slot: float | None, timing: Timing, schedule: Schedule, uniform: Callable[[float, float], float]
) -> float | None:
    """When the slot is due: never past the next one, which would merge the two."""
    if slot is None or not timing.jitter:
        return slot
    return slot + uniform(0, min(timing.jitter, 0.9 * ((schedule.after(slot) or math.inf) - slot)))


def series_of(record: ScheduleRecord) -> str:
    """Whose jobs must not overlap. Those that wait for a handler that it no longer has do not count."""
    return f"schedule {record.name!r} of {record.handler}"


def job_of(record: ScheduleRecord) -> NewJob:
    """The job that each slot stores, but for the facts of the slot."""
    return _read_job(record.job)


@lru_cache(maxsize=16)
def _read_job(text: str) -> NewJob:
    try:
        return msgspec.convert(tuple(NewJob(**json.loads(text))), NewJob)
    except (TypeError, ValueError, msgspec.ValidationError) as error:
        raise UsageError(f"Its job cannot be read. {error}") from None


def _job_text(job: NewJob) -> str:
    usual = NewJob._field_defaults
    return json.dumps({name: each for name, each in job._asdict().items() if each != usual.get(name, ())})


def _origin(record: ScheduleRecord) -> float:
    return StoredSchedule(record)._timing.origin


def _one_job(enqueuer: Enqueuer, which: Any, args: object) -> NewJob:
    if not isinstance(args, Mapping):
        raise expected("schedules.set(args)", "a mapping of names to values", type(args).__name__)
    jobs = list(enqueuer.new_jobs(which, [args]))
    if len(jobs) != 1:
        names = some([job.handler for job in jobs])
        raise UsageError(f"A stored schedule runs one handler, but {which!r} selects {names}. Name one.")
    if (size := len(jobs[0].arguments.encode(errors="replace"))) > LARGEST_ARGUMENTS:
        raise UsageError(f"schedules.set(args): expected at most 64 KiB to store, got {size:,} bytes.")
    return jobs[0]


def _checked_name(name: object, where: str) -> str:
    if not isinstance(name, str) or not name.strip() or len(name) > LONGEST_NAME or not name.isprintable():
        raise expected(where, f"printable text of 1 to {LONGEST_NAME} characters", name)
    return str.__str__(name)
