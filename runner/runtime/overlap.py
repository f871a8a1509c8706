"""Whether a slot or a poke becomes a run, given what its handler is doing here and in other processes.

All of it happens on the scheduler's thread.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from runner.declaring.handler import Handler
from runner.execution.ids import new_id
from runner.execution.run import Run
from runner.execution.state import Period
from runner.execution.waiting import Callback
from runner.runtime.core import SchedulerCore
from runner.runtime.lifecycle import Phase
from runner.runtime.queueing import Queueing
from runner.runtime.requests import FireRequest, SourceRequest
from runner.schedules.zones import lasting_name
from runner.stores.protocol import CLOCK_STEP
from runner.stores.records import NewJob, Overlap, RunRecord, RunState, Slot, Verdict
from runner.wording import counted

#: How often a queued slot asks whether another process's run has ended.
_ASK_AGAIN_SECONDS = 0.25

Recorded = Callable[[], object] | None
_new = tuple.__new__  # a third of the cost of a named tuple's own constructor


class OverlapGuard:
    """One for each handler."""

    __slots__ = (
        "_backlog",
        "_backlog_at",
        "_call_off",
        "_claiming",
        "_core",
        "_going",
        "_losing",
        "_merged_away",
        "_passed_over",
        "_queued",
        "_resumed_at",
        "_waiting_stream",
        "handler",
        "latest",
        "overlap",
        "period",
        "shared",
    )

    def __init__(self, core: SchedulerCore, handler: Handler, losing: dict[OverlapGuard, int]) -> None:
        self._core, self._losing = core, losing
        self.handler = handler
        state = core.env.states[handler]
        self.period = state.period = Period(core.started_at, core.env.states.lock)
        #: The rules for a poke, which are those of its first schedule.
        self.overlap: Overlap = "skip"
        self.shared = core.journal is not None and "partial" not in state.supplied
        self._resumed_at = core.pauses.resumed_at(handler.name)
        #: The last request that it submitted, until that is done.
        self.latest: SourceRequest | None = None
        self._going = 0
        #: What the store is being asked about.
        self._claiming: FireRequest | None = None
        self._waiting_stream: str | None = None
        self._queued: tuple[FireRequest, ...] = ()
        #: Slots that a later one replaced while the store had yet to answer.
        self._merged_away = 0
        self._passed_over: FireRequest | None = None
        #: Under `catch_up="all"`, the slots that are still to be made up, and the last that was.
        self._backlog: Iterator[FireRequest] | None = None
        self._backlog_at = 0.0
        #: Calls off the booking that its latest request is part of, unless that has started.
        self._call_off: Callback | None = None

    @property
    def is_busy(self) -> bool:
        """Whether a chain of its own is under way, or being asked for."""
        return bool(self._going or self._claiming)

    @property
    def has_lingering_run(self) -> bool:
        return any(run.lingering and run.request is self.latest for run in self._core.env.running.copy())

    @property
    def is_quiet(self) -> bool:
        """Whether no run will come of what it has been asked so far."""
        return not self._claiming and not self._queued and self._backlog is None

    @property
    def settled(self) -> bool:
        return not self._claiming and (bool(self._going) or not any(map(self._is_owed, self._queued)))

    def make_up(self, slots: Iterator[FireRequest]) -> None:
        """Run them one after another. `slots` goes on to those that come due meanwhile."""
        self.call_off_booking()
        if self._backlog is None:
            self._backlog, self._backlog_at = slots, self._core.started_at
            self._go_on()

    def book(self, fire: FireRequest, due_at: float, call_off: Callback) -> tuple[Run, Slot | None] | None:
        """Take a slot ahead of time, if nothing stands in its way. Gives its run, and any claim to make."""
        core, handler = self._core, self.handler
        if (
            self.is_busy
            or not self.is_quiet
            or self._backlog_at
            or self._passed_over
            or self._was_suspended(fire)
        ):
            return None
        if handler.marks.queued or "partial" in handler.signature.supplied:  # a call may take from its period
            return None
        slot = None
        if core.journal is not None and self._needs_store(fire):
            self._claiming, slot = fire, self._slot(fire, "running", now=fire.at)
        self._call_off = call_off
        return core.runs.prepare(self._new_request(fire, slot and slot.run.id, due_at)), slot

    def unbook(self) -> None:
        request = self.latest
        assert request is not None and request.since is not None
        self.period.restore(request.since, whole=not request.partial)
        self._going -= 1
        self.latest = self._claiming = self._call_off = None

    def call_off_booking(self) -> None:
        if self._call_off is not None:
            self._call_off()

    def request(self, fire: FireRequest) -> None:
        self.call_off_booking()
        if self._backlog_at and fire.source == "schedule":
            if self._backlog is not None or self._backlog_at - CLOCK_STEP < fire.at <= self._backlog_at:
                return  # the backlog has it
            self._backlog_at = 0.0
        self._request(fire)

    def _request(self, fire: FireRequest) -> None:
        if fire.source == "schedule" and self._was_suspended(fire):
            self._pass_over(fire)
        elif not self._going and not self._claiming:
            if self._queued:  # behind a job, or another process's run
                self._displace(fire)
                self._queued = tuple(each for each in self._queued if not fire.replaces(each))
            self._go(fire)
        elif self._claiming:
            self._merged_away += any(map(fire.replaces, self._queued))
            self._queue(fire)
        elif (waiting := self._joinable(fire)) is not None:
            self._merge(fire, waiting)
        elif fire.overlap == "allow":
            self._go(fire)
        elif fire.overlap == "queue":
            if self._queued:
                self._note_loss(fire)
            self._displace(fire)
            self._queue(fire)
        else:
            reason = "its last run was still going"
            self._note_loss(fire)
            self.write_off(fire, "skipped", f"{reason.capitalize()}.", partial(self._count_skip, reason))

    def write_off(
        self, fire: FireRequest, state: RunState, reason: str, recorded: Recorded = None, count: int = 1
    ) -> None:
        """Record slots that do not run. `recorded` is called unless another process had them."""
        journal = self._core.journal
        if journal is not None and (fire.shared or fire.repeats):
            journal.claim(self._slot(fire, state, reason, count), partial(_if_recorded, recorded))
            return
        if journal is not None:
            journal.record(self._slot(fire, state, reason, count).run)
        if recorded is not None:
            recorded()

    def close(self) -> None:
        """Paused slots are not made up, so the next start must not take the last one for missed."""
        if self._passed_over is not None:
            self.write_off(self._passed_over, "skipped", "It was paused.")
            self._passed_over = None

    def _was_suspended(self, fire: FireRequest) -> bool:
        """The first slot to be seen after a resume may still be one of the pause's."""
        pauses, name = self._core.pauses, self.handler.name
        if pauses.is_suspended(name):
            return True
        if (resumed_at := pauses.resumed_at(name)) == self._resumed_at:
            return False
        self._resumed_at = resumed_at
        return fire.at <= resumed_at

    def _pass_over(self, fire: FireRequest) -> None:
        self._count(1)
        if self._core.is_paused_everywhere(self.handler.name):
            self.write_off(fire, "skipped", "It was paused.")
        else:  # only here, so another process may want this slot
            self._passed_over = fire

    def _joinable(self, fire: FireRequest) -> SourceRequest | None:
        waiting = self.latest
        if waiting is None or waiting.begun or waiting.source != "schedule" or self.handler.thread:
            return None
        return waiting if fire.overlap != "allow" or fire.stream == self._waiting_stream else None

    def _merge(self, fire: FireRequest, waiting: SourceRequest) -> None:
        def move_on() -> None:
            if not waiting.begun and fire.source == "schedule":
                waiting.scheduled_at = fire.at
                self.period.take(fire.at, at_slot=True)

        name, blocker = self.handler.name, self._core.serial.current
        behind = f"behind {blocker.name}" if blocker else "its turn"
        self._core.warn(
            ("merge", name), "%s is still waiting %s, so its slots merge into one run", name, behind
        )
        self._note_loss(fire)
        self.write_off(fire, "skipped", f"Merged into a run that was waiting {behind}.", move_on)

    def _note_loss(self, fire: FireRequest) -> None:
        if fire.source == "schedule":
            self._losing[self] = self._losing.get(self, 0) + 1

    def _displace(self, by: FireRequest) -> None:
        for fire in (each for each in self._queued if by.replaces(each) and each.source == "schedule"):
            reason = "a later slot took its place while its last run was still going"
            self.write_off(fire, "skipped", f"{reason.capitalize()}.", partial(self._count_skip, reason))

    def _queue(self, fire: FireRequest) -> None:
        self._queued = (*(each for each in self._queued if not fire.replaces(each)), fire)

    def _count(self, skipped: int) -> int:
        states = self._core.env.states
        states.count(states[self.handler], skipped=skipped)
        return states[self.handler].skipped

    def _count_skip(self, reason: str) -> None:
        name = self.handler.name
        self._core.warn(("skip", name), "%s was skipped: %s (%d so far)", name, reason, self._count(1))

    def _slot(
        self, fire: FireRequest, state: RunState, reason: str | None = None, count: int = 1, now: float = 0
    ) -> Slot:
        name, now = self.handler.name, now or self._core.env.clock.now()
        source, at, overlap, shared, stream, _, attempts, stepped_back, repeats = fire
        finished, attempts = (None, attempts + 1) if reason is None else (now, 0)
        first = new_id(), name, name, source, state, now, at, finished, attempts, reason
        fields = (*first, None, None, count, None, None)
        key = name + stream if shared and stream is not None else None
        rivals = None if shared else self._core.peers()
        return _new(Slot, (_new(RunRecord, fields), key, overlap, rivals, stepped_back, None, repeats))

    def _go(self, fire: FireRequest) -> None:
        journal, queueing = self._core.journal, self._core.queueing
        if queueing and self.handler.marks.queued and not self._must_run_here(fire):
            self._claiming = fire
            slot = self._slot(fire, "running")._replace(job=self._job(queueing, fire))
            queueing.journal.claim(slot, self.decided)
        elif journal is not None and self._needs_store(fire):
            self._claiming = fire
            journal.claim(self._slot(fire, "running"), self.decided)
        else:
            self._submit(fire)

    def _needs_store(self, fire: FireRequest) -> bool:
        """Whether it may run only once the store has agreed."""
        return bool(fire.shared or fire.repeats or (fire.overlap != "allow" and self._core.peers()))

    def _must_run_here(self, fire: FireRequest) -> bool:
        """`runner run` does; and a `@first_run` handler with no source is this process's own set-up."""
        return fire.source == "manual" or (fire.source == "first_run" and not self.handler.marks.sources)

    def _job(self, queueing: Queueing, fire: FireRequest) -> NewJob:
        core, name = self._core, self.handler.name
        is_own = core.journal is not None and not self.shared
        return queueing.new_job(self.handler, {})._replace(
            scheduled_at=fire.at if fire.source in ("schedule", "recovery") else None,
            since=self.period.read()[0],
            zone=lasting_name(fire.zone or core.env.zone, fire.at),
            series=f"{name} of process {queueing.journal.member}" if is_own else name,
        )

    def decided(self, slot: Slot, verdict: Verdict, is_booked: bool = False) -> None:
        """The store has answered its claim. A run that `is_booked` is started by its booking."""
        fire, self._claiming = self._claiming, None
        assert fire is not None
        if is_booked and verdict != "recorded":
            self.unbook()
        if self._merged_away:
            count, self._merged_away = self._merged_away, 0
            self._count(count)
            reason = f"{counted(count, 'slot')} after this one passed while the store was away."
            self.write_off(fire._replace(shared=False, repeats=None), "skipped", reason, count=count)
        if verdict == "recorded" and slot.job is not None:
            self.period.take(fire.at, fire.source == "schedule")
            self._passed_over = None
        elif verdict == "recorded":
            if not is_booked:
                self._submit(fire, slot.run.id)
        elif verdict == "skipped" and slot.job is not None:
            self._count_skip("its last job had not ended")
        elif verdict == "skipped":
            self._count_skip("another caller's run of it was still going")
        elif verdict == "taken" and fire.source == "schedule":
            self.period.take(fire.at, at_slot=True)
        elif verdict == "busy":
            if not any(map(fire.replaces, self._queued)):
                self._queue(fire)
            self._core.timer.call_later(_ASK_AGAIN_SECONDS, self._ask_for_queued)
            return
        self._go_on()

    def _submit(self, fire: FireRequest, run_id: str | None = None) -> None:
        self._core.runs.submit(self._new_request(fire, run_id, self._core.env.monotonic()))

    def _new_request(self, fire: FireRequest, run_id: str | None, submitted_at: float) -> SourceRequest:
        """From here on it counts as going."""
        core = self._core
        source, at, _, _, self._waiting_stream, zone, attempts, _, _ = fire
        request = self.latest = SourceRequest(self.handler, source, core.arguments, self._on_done)
        request.since, request.partial = self.period.take(at, source == "schedule")
        request.zone, request.run_id, request.submitted_at = zone, run_id, submitted_at
        if source == "schedule":
            request.scheduled_at = at
        elif source == "recovery":
            request.scheduled_at, request.attempts = at, attempts
        else:
            request.expendable, request.ignores_pauses = False, core.pauses.is_paused(self.handler.name)
        self._passed_over = None
        self._going += 1
        return request

    def _on_done(self, request: SourceRequest) -> None:
        if request.ended_late:  # so it is on the scheduler's thread, and a slot may be next in its inbox
            self._done(request)
        else:
            self._core.timer.call_soon(partial(self._done, request))

    def _done(self, request: SourceRequest) -> None:
        self._going -= 1
        if not request.begun and request.since is not None:  # the last call must cover its period too
            self.period.go_back(request.since)
        if self.latest is request:
            self.latest = self._call_off = None
            self._losing.pop(self, None)
        self._go_on()

    def _go_on(self) -> None:
        if self._queued:
            self._ask_for_queued()
        if self._backlog is None or self.is_busy or self._queued:
            return
        core = self._core
        may_go = core.lifecycle.is_firing and not core.pauses.is_suspended(self.handler.name)
        if not may_go or (fire := next(self._backlog, None)) is None:
            self._backlog = None
        else:
            self._backlog_at = fire.at
            self._go(fire if fire.overlap == "allow" else fire._replace(overlap="queue"))

    def _ask_for_queued(self) -> None:
        queued, self._queued = self._queued, ()
        for fire in filter(self._is_owed, queued):
            self._request(fire)
        if self._backlog is not None and not self._queued:
            self._go_on()

    def _is_owed(self, fire: FireRequest) -> bool:
        """Whether it is still to run. A stop drops all but the last `partial` call."""
        return fire.source == "shutdown" or not self._core.lifecycle.has_reached(Phase.STOPPING)


def _if_recorded(callback: Recorded, slot: Slot, verdict: Verdict) -> None:
    if verdict != "taken" and callback is not None:
        callback()


class Guards(dict[Handler, OverlapGuard]):
    def __init__(self, core: SchedulerCore) -> None:
        self._core = core
        #: Those that have lost slots to a run that is still going, and how many.
        self.losing: dict[OverlapGuard, int] = {}

    def __missing__(self, handler: Handler) -> OverlapGuard:
        return self.setdefault(handler, OverlapGuard(self._core, handler, self.losing))
