"""The source behind `caller.schedules`. It holds none of them: only the time at which the next is due.

Every daemon reads what is due and works out the same change. The store takes the first, job and all.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from functools import cached_property, lru_cache

from runner.errors import UsageError, brief
from runner.execution.ids import new_id
from runner.jobs.schedules import aimed, jittered, job_of, series_of
from runner.runtime import messages
from runner.runtime.source import Source, SourceContext, StoreLink
from runner.schedules.options import is_worth_running
from runner.schedules.timing import read_timing
from runner.sources import missed
from runner.sources.timeline import goes_back
from runner.stores.protocol import CLOCK_STEP, CORRECTED_CLOCK
from runner.stores.records import RunRecord, ScheduleRecord
from runner.stores.stored_schedules import ScheduleChange

#: The most schedules in one commit.
_BATCH = 1000
#: Lower than for decorators, since 100,000 schedules may each have slots to count.
_MOST_COUNTED = 100
#: A slot that waits for the last one's job looks again after a tenth of its wait so far, within these.
_SOONEST_LOOK, _LATEST_LOOK = 0.25, 10.0
#: How long a schedule that cannot be read is put aside, and a handler that has gone is not reported again.
_FAULT_SECONDS = 3600.0


class StoredSchedules(Source):
    """Its service owns its state."""

    def __init__(self, context: SourceContext) -> None:
        super().__init__(context, ())
        assert context.link is not None
        self._link, self._table = context.link, context.link.store.schedules
        self._service = context.service("runner-schedules", self._step)
        self._next_due: float | None = -math.inf
        #: The clock's last reading; None until the first step.
        self._reading: float | None = None
        self._reported: dict[str, float] = {}
        context.each_second(self._watch_clock)

    def is_spent(self, given_up: Collection[str]) -> bool:
        return self._next_due is None

    def refresh(self) -> None:
        self._service.wake()

    def sync(self) -> None:
        self._service.wake()

    def _watch_clock(self) -> None:
        """The service sleeps by the monotonic clock, which knows of no step or suspend."""
        if (due := self._next_due) is not None and due <= self.context.clock.now():
            self._service.wake()

    def _step(self) -> float | None:
        context = self.context
        if not context.is_firing:
            return None
        self._notice_step_back(now := context.clock.now())
        due = self._table.next_due()
        if due is not None and due <= now:
            self._fire(self._table.due(now, _BATCH), now)
            self._service.wake()
        was_spent, self._next_due = self._next_due is None, due
        if due is None and not was_spent:
            context.call_soon(lambda: None)  # whoever waits for the end of all sources looks again
        return None if due is None else max(0.0, due - context.clock.now())

    def _fire(self, records: list[ScheduleRecord], now: float) -> None:
        batch = _Batch(self.context, self._link, now, self._table.busy([*map(series_of, records)]))
        changes, faults = [], {}
        for record in records:
            try:
                changes.append(batch.decide(record))
            except (ValueError, TypeError, ArithmeticError) as error:  # one bad row must stop no other
                faults[record.name] = error
                changes.append(_change(record, record._replace(due_at=now + _FAULT_SECONDS)))
        made = self._table.change(changes) if changes else []
        for record, is_made in zip(records, made, strict=True):
            if is_made and record.name in faults:
                fault = f"The stored schedule {brief(record.name)} cannot fire. {faults[record.name]}"
                self._report("", UsageError(f"{fault} Set it again."), now)
            elif is_made and batch.has_gone(record.handler):
                fault = f"The stored schedule {brief(record.name)} is for {record.handler}, which has gone."
                fix = "Its jobs wait. Set it again or delete it; @named keeps an old name."
                self._report(record.handler, UsageError(f"{fault} {fix}"), now)

    def _report(self, subject: str, error: Exception, now: float) -> None:
        if abs(now - self._reported.get(subject, -math.inf)) >= _FAULT_SECONDS:
            self._reported[subject] = now
            self.context.report_own("schedules", error)

    def _notice_step_back(self, now: float) -> None:
        """At a start, a slot that lies a little ahead may only mean that two machines' clocks differ."""
        step = 0.0 if self._reading is None else self._reading - now
        if self._reading is None or step > CLOCK_STEP:
            after, ahead_of = "", now if step else now + CORRECTED_CLOCK
            while records := self._table.ahead(ahead_of, after, _BATCH):
                after = records[-1].name
                if back := [each for each in records if _goes_back(each, step, now)]:
                    self._table.change([_change(each, _from_now(each, now)) for each in back])
        self._reading = now


def _goes_back(record: ScheduleRecord, step: float, now: float) -> bool:
    try:
        schedule = read_timing(record.rules)[1]
    except UsageError:
        return False
    return max(step, record.since - now) > CORRECTED_CLOCK or goes_back(schedule, step, now)


def _from_now(record: ScheduleRecord, now: float) -> ScheduleRecord:
    record = record._replace(since=now)
    return record if record.paused else aimed(record, now)


def _change(old: ScheduleRecord, new: ScheduleRecord) -> ScheduleChange:
    return ScheduleChange(new._replace(revision=old.revision + 1), old.revision)


class _Batch:
    """Decides about schedules that are due together. It asks the store for more only if one needs it."""

    def __init__(self, context: SourceContext, link: StoreLink, now: float, busy: set[str]) -> None:
        self._context, self._link, self._now, self._busy = context, link, now, busy
        self._span = lru_cache(_BATCH)(missed.span)

    def decide(self, record: ScheduleRecord) -> ScheduleChange:
        (timing, schedule), job, now = read_timing(record.rules), job_of(record), self._now
        first = slot = now if record.slot is None else record.slot
        takes_all, is_paused = timing.catch_up == "all", self._is_paused(record.handler)
        following = schedule.after(first)
        is_behind = following is not None and following <= now
        series = series_of(record)
        is_busy = timing.overlap != "allow" and series in self._busy
        is_owed = timing.overlap == "queue" or (takes_all and (is_behind or now - slot > timing.jitter + 1))
        if is_busy and is_owed and not is_paused:
            wait = min(_LATEST_LOOK, max(_SOONEST_LOOK, (now - first) / 10))
            # Under catch_up="all" a long past is no sign that the job will take long.
            return _change(record, record._replace(due_at=now + (_SOONEST_LOOK if takes_all else wait)))

        passed = missed.Span(1, first, first)
        if is_behind and (is_paused or not takes_all):
            slot, following = schedule.latest(first, now) or first, schedule.after(now)
            passed = self._span((schedule,), math.nextafter(first, 0), slot, _MOST_COUNTED)
        is_too_late = not is_worth_running(timing.catch_up, now - slot, (following or math.inf) - now)
        lost: list[RunRecord] = []
        if is_paused:
            lost.append(self._skipped(record, slot, passed.slots, "Its handler was paused."))
        elif is_too_late and self._was_unattended(max(slot, record.due_at or slot)):
            lost.append(self._missed(record, first, slot, passed.slots, missed.NONE_RUNS))
        elif is_busy:
            lost.append(self._skipped(record, slot, 1, "Its last job had not ended."))
        runs = not lost
        if (count := passed.slots - 1) and (runs or lost[0].count == 1):  # those before the newest
            if self._was_unattended(first):
                lost.append(self._missed(record, first, passed.last_but_one, count, missed.NEWEST_RUNS))
            else:
                lost.append(self._skipped(record, passed.last_but_one, count, missed.unseen_words(count)))

        due_at = jittered(following, timing, schedule, self._context.random.uniform)
        moved = ScheduleRecord(
            *record[:5], record.revision + 1, slot if runs else record.since, following, due_at
        )
        job = job._replace(
            scheduled_at=slot, since=record.since, zone=timing.tz, series=series, label=record.name
        )
        return ScheduleChange(moved, record.revision, job if runs else None, lost)

    def has_gone(self, handler: str) -> bool:
        return handler not in self._context.registry.by_name and handler not in self._expected

    @cached_property
    def _others(self) -> list[messages.Profile]:
        return list(self._link.others().values())

    @cached_property
    def _expected(self) -> set[str]:
        """The handlers that a live process has, or that one which is down had."""
        listings = messages.listings(self._link.store)
        listed = {name for name, listing in listings.items() if not messages.was_removed(listing)}
        return listed.union(*(profile["handlers"] for profile in self._others))

    def _was_unattended(self, due_at: float) -> bool:
        """Whether no daemon that is alive now was up then. One that this replaces in a reload was."""
        if due_at >= self._context.started_at:
            return False
        return all(each["kind"] != "daemon" or each["started_at"] > due_at for each in self._others)

    def _is_paused(self, handler: str) -> bool:
        """A pause in this process alone takes no slot away from another that would run the job."""
        if not self._context.is_suspended(handler):
            return False
        return self._context.is_paused_everywhere(handler) or all(
            handler not in each["handlers"] for each in self._others
        )

    def _missed(
        self, record: ScheduleRecord, first: float, last: float, count: int, sequel: str
    ) -> RunRecord:
        who, zone = f"The stored schedule {brief(record.name)}", read_timing(record.rules)[1].zone
        why = f"{missed.missed_words(who, count, _MOST_COUNTED, first, last, zone)} {sequel}"
        return self._skipped(record, last, count, "")._replace(state="missed", error=why)

    def _skipped(self, record: ScheduleRecord, slot: float, count: int, reason: str) -> RunRecord:
        name, now, why = record.handler, self._now, f"The stored schedule {brief(record.name)}: {reason}"
        return RunRecord(new_id(), name, name, "schedule", "skipped", now, slot, now, error=why, count=count)
