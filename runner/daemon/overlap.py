"""Whether a slot or a poke becomes a run, given what its handler is doing here and in other callers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from runner.daemon.firing import Firing
from runner.declaring.handler import Handler
from runner.execution.run import new_id
from runner.stores.records import Overlap, RunRecord, RunState, Slot, Verdict
from runner.wording import counted

if TYPE_CHECKING:
    from datetime import tzinfo

    from runner.daemon.daemon import Daemon

#: How often a queued slot asks whether another caller's run has ended, or one across a reload.
_ASK_AGAIN_SECONDS = 0.25

Recorded = Callable[[], object] | None

_new = tuple.__new__  # a third of the cost of a named tuple's own constructor


class Occasion(NamedTuple):
    """One reason to run: the same for every handler of a slot, so they can share it."""

    source: str  # "schedule", "poke", "first_run", "shutdown" or "recovery"
    at: float
    overlap: Overlap = "skip"
    shared: bool = False  # whether the store decides which caller runs it
    stream: str | None = ""  # follows the handler's name in the key of its newest slot; None: no key
    zone: tzinfo | None = None
    attempts: int = 0  # already made, before a crash


class Turnstile:
    """One for each handler. All of a daemon's share one lock."""

    __slots__ = (
        "_claiming",
        "_daemon",
        "_going",
        "_kin",
        "_merged_away",
        "_passed_over",
        "_queued",
        "_ready",
        "_waiting",
        "_waiting_stream",
        "overlap",
        "resumed_at",
        "shared",
        "state",
    )

    def __init__(self, daemon: Daemon, handler: Handler) -> None:
        self._daemon = daemon
        self.state = daemon.engine.states[handler]
        #: The rules for a poke, which are those of its first schedule.
        self.overlap: Overlap = "skip"
        self.shared = daemon.history is not None and "partial" not in self.state.supplied
        self.state.since, self.state.whole = daemon.started_at, False
        #: When a pause ended, until the next slot is seen: that may still be one of the pause's.
        self.resumed_at: float | None = None
        #: Chains under way, and one for each of `_kin`.
        self._going = 0
        #: The handler's turnstiles across a reload that it waits for, and whether each is the older.
        self._kin: tuple[tuple[Turnstile, bool], ...] = ()
        #: What the store is being asked about.
        self._claiming: Occasion | None = None
        self._waiting: Firing | None = None
        self._ready: Firing | None = None
        self._waiting_stream: str | None = None
        self._queued: tuple[Occasion, ...] = ()
        #: Slots that a later one replaced while the store had yet to answer.
        self._merged_away = 0
        self._passed_over: Occasion | None = None

    @property
    def busy(self) -> bool:
        """Whether a chain of its own is under way, or being asked for."""
        return self._going > len(self._kin) or self._claiming is not None

    @property
    def settled(self) -> bool:
        return not self._claiming and (self.busy or not any(map(self._is_owed, self._queued)))

    @property
    def is_quiet(self) -> bool:
        """Whether no run will come of what it has been asked so far."""
        return not self._claiming and not self._queued

    def carry_on_from(self, old: Turnstile) -> None:
        """Leave no gap after a predecessor's last run. With `partial`, its last call covers that."""
        if "partial" not in old.state.supplied and self.state.since == self._daemon.started_at:
            self.state.since, self.state.whole = old.state.since, old.state.whole

    def wait_for(self, other: Turnstile, is_elder: bool) -> None:
        """Count its chains as this one's until they end, and an elder's queued ones too."""
        if not self._kin:
            self._daemon.timer.call_later(_ASK_AGAIN_SECONDS, self._watch_kin)
        self._kin += ((other, is_elder),)
        self._going += 1

    def make_last_call(self) -> None:
        """After a reload it takes its turn between the new code's runs. A real stop waits for no one."""
        daemon, name = self._daemon, self.state.handler.name
        if daemon.retiring and self.overlap != "allow":
            for heir in daemon.heirs():
                if handler := heir.engine.registry.by_name.get(name):
                    heir.turnstiles[handler].wait_for(self, is_elder=True)
                    self.wait_for(heir.turnstiles[handler], is_elder=False)
        overlap: Overlap = "allow" if self.overlap == "allow" else "queue"
        self.request(Occasion("shutdown", daemon.engine.clock.now(), overlap))

    def get_ready(self) -> None:
        """A slot is coming."""
        if self._ready is None:
            self._ready = Firing(self._daemon, self.state, "schedule", self._done).get_ready()

    def request(self, occasion: Occasion) -> None:
        """Call it under the daemon's lock."""
        daemon = self._daemon
        if occasion.source == "schedule" and (
            daemon.holds.holds(self.state.handler.name) or (self.resumed_at and self._was_held(occasion))
        ):
            self._pass_over(occasion)
        elif not self._going and not self._claiming:
            self._claim(occasion) if occasion.shared else self._fire(occasion)
        elif self._kin and self._forget_idle_kin():
            self.request(occasion)
        elif self._claiming:
            self._merged_away += any(each.stream == occasion.stream for each in self._queued)
            self._queue(occasion)
        elif (waiting := self._joinable(occasion)) is not None:
            self._merge(occasion, waiting)
        elif occasion.overlap == "allow":
            self._claim(occasion) if occasion.shared else self._fire(occasion)
        elif occasion.overlap == "queue":
            self._queue(occasion)
        else:
            self._skip(occasion, "its last run was still going")

    def write_off(self, occasion: Occasion, state: RunState, reason: str, recorded: Recorded = None) -> None:
        """Record a slot that does not run. `recorded` is called unless another caller had the slot."""
        history = self._daemon.history
        if history is not None and occasion.shared:
            slot = self._slot(occasion, state, reason)
            history.claim(slot, partial(_if_recorded, recorded))
            return
        if history is not None:
            history.record(self._slot(occasion, state, reason).run)
        if recorded is not None:
            recorded()

    def close(self) -> None:
        """Paused slots are not made up, so the next start must not take the last one for missed."""
        if self._passed_over is not None:
            self.write_off(self._passed_over, "skipped", "It was paused.")
            self._passed_over = None

    def _was_held(self, occasion: Occasion) -> bool:
        resumed_at, self.resumed_at = self.resumed_at, None
        return resumed_at is not None and occasion.at <= resumed_at

    def _pass_over(self, occasion: Occasion) -> None:
        self.state.skipped += 1
        if self._daemon.paused_everywhere(self.state.handler.name):
            self.write_off(occasion, "skipped", "It was paused.")
        else:  # only here, so another caller may want this slot
            self._passed_over = occasion

    def _joinable(self, occasion: Occasion) -> Firing | None:
        waiting = self._waiting
        if waiting is None or waiting.begun or waiting.source != "schedule" or self.state.marks.thread:
            return None
        return waiting if occasion.overlap != "allow" or occasion.stream == self._waiting_stream else None

    def _merge(self, occasion: Occasion, waiting: Firing) -> None:
        def move_on() -> None:
            with self._daemon.lock:
                if not waiting.begun and occasion.source == "schedule":
                    waiting.scheduled_at = self.state.since = occasion.at

        name, blocker = self.state.handler.name, self._daemon.lane.current
        behind = f"behind {blocker.name}" if blocker else "its turn"
        self._daemon.warn(
            ("merge", name), "%s is still waiting %s, so its slots merge into one run", name, behind
        )
        self.write_off(occasion, "skipped", f"Merged into a run that was waiting {behind}.", move_on)

    def _queue(self, occasion: Occasion) -> None:
        self._queued = (*(each for each in self._queued if each.stream != occasion.stream), occasion)

    def _skip(self, occasion: Occasion, reason: str) -> None:
        self.write_off(occasion, "skipped", f"{reason.capitalize()}.", partial(self._count_skip, reason))

    def _count_skip(self, reason: str) -> None:
        name = self.state.handler.name
        self.state.skipped += 1
        self._daemon.warn(("skip", name), "%s was skipped: %s (%d so far)", name, reason, self.state.skipped)

    def _slot(self, occasion: Occasion, state: RunState, reason: str | None = None) -> Slot:
        name, now = self.state.handler.name, self._daemon.engine.clock.now()
        finished = None if reason is None else now
        attempts = occasion.attempts + 1 if reason is None else 0
        source, at, overlap, _, stream, _, _ = occasion
        fields = new_id(), name, name, source, state, now, at, finished, attempts, reason, None, None, 1
        key = None if stream is None else name + stream
        return _new(Slot, (_new(RunRecord, fields), key, overlap, None, None))

    def _claim(self, occasion: Occasion) -> None:
        assert self._daemon.history is not None
        self._claiming = occasion
        slot = self._slot(occasion, "running")
        self._daemon.history.claim(slot, self._decided)

    def _decided(self, slot: Slot, verdict: Verdict) -> None:
        occasion, self._claiming = self._claiming, None
        assert occasion is not None
        if self._merged_away:
            count, self._merged_away = self._merged_away, 0
            self.state.skipped += count
            reason = f"{counted(count, 'slot')} after this one passed while the store was away."
            self.write_off(occasion._replace(shared=False), "skipped", reason)
        if verdict == "recorded":
            self._fire(occasion, slot.run.id)
        elif verdict == "skipped":
            self._count_skip("another caller's run of it was still going")
        elif verdict == "taken" and occasion.source == "schedule":
            self.state.since, self.state.whole = max(self.state.since, occasion.at), True
        elif verdict == "busy":
            if all(each.stream != occasion.stream for each in self._queued):
                self._queue(occasion)
            self._daemon.timer.call_later(_ASK_AGAIN_SECONDS, self._ask_for_queued)
            return
        if self._queued:
            self._ask_for_queued()

    def _fire(self, occasion: Occasion, recorded_as: str | None = None) -> None:
        source, at, _, _, self._waiting_stream, zone, attempts = occasion
        daemon, state, on_schedule = self._daemon, self.state, source == "schedule"
        if on_schedule and self._ready is not None:
            firing, self._ready = self._ready, None
        else:
            firing = Firing(daemon, state, source, self._done)
        self._waiting = firing
        firing.since = state.since
        firing.partial = not (on_schedule and state.whole)
        firing.zone = zone
        if on_schedule or source == "recovery":
            firing.scheduled_at = at
        else:
            firing.precious = True
        if at > state.since:
            state.since = at
        state.whole = on_schedule
        self._passed_over = None
        self._going += 1
        firing.fire(daemon.arguments, recorded_as, attempts)

    def _done(self, firing: Firing) -> None:
        with self._daemon.lock:
            self._going -= 1
            if not firing.begun and firing.since is not None:  # the last call must cover its period too
                self.state.since = min(self.state.since, firing.since)
            if self._waiting is firing:
                self._waiting = None
            if self._queued:
                self._ask_for_queued()

    def _ask_for_queued(self) -> None:
        with self._daemon.lock:
            queued, self._queued = self._queued, ()
            for occasion in queued:
                if not self._daemon.stopping or self._is_owed(occasion):
                    self.request(occasion)

    def _is_owed(self, occasion: Occasion) -> bool:
        """Whether it runs though the daemon is stopping."""
        return self._daemon.retiring or occasion.source == "shutdown"

    def _watch_kin(self) -> None:
        with self._daemon.lock:
            self._forget_idle_kin()
            if self._kin:
                self._daemon.timer.call_later(_ASK_AGAIN_SECONDS, self._watch_kin)

    def _forget_idle_kin(self) -> bool:
        """Say whether there were any."""
        daemon, before = self._daemon, self._kin
        self._kin = tuple(
            (other, is_elder)
            for other, is_elder in (before if daemon.retiring or not daemon.stopping else ())
            if not other._daemon.drained and (other.busy or (is_elder and other._queued))
        )
        gone = len(before) - len(self._kin)
        self._going -= gone
        if gone and self._queued:
            self._ask_for_queued()
        return gone > 0


def _if_recorded(callback: Recorded, slot: Slot, verdict: Verdict) -> None:
    if verdict != "taken" and callback is not None:
        callback()


class Turnstiles(dict[Handler, Turnstile]):
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon

    def __missing__(self, handler: Handler) -> Turnstile:
        return self.setdefault(handler, Turnstile(self._daemon, handler))
