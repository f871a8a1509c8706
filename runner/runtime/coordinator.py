"""Start-up and shutdown, on the scheduler's thread.

`advance` is called after each batch of callbacks. It looks at how things stand and does what has become
possible, so no event can come too early, too late or twice.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import Any

from runner.declaring.handler import Handler
from runner.errors import RunnerError
from runner.execution.waiting import Latch
from runner.runtime.core import SchedulerCore
from runner.runtime.inheritance import Inheritance
from runner.runtime.lifecycle import Phase
from runner.runtime.overlap import Guards
from runner.runtime.pauses import Change
from runner.runtime.placement import Placement
from runner.runtime.requests import FireRequest
from runner.runtime.source import Source


class Coordinator:
    def __init__(
        self,
        core: SchedulerCore,
        guards: Guards,
        placement: Placement,
        inheritance: Inheritance | None,
        first_runs: Collection[Handler],
        is_written: Callable[[], bool],
        cannot_settle: Callable[[], bool],
    ) -> None:
        self._env, self._lifecycle, self._pauses = core.env, core.lifecycle, core.pauses
        self._runs, self._timer = core.runs, core.timer
        self._guards, self._placement, self._inheritance = guards, placement, inheritance
        self._handover = inheritance.handover if inheritance else None
        self._is_written, self._cannot_settle = is_written, cannot_settle
        self.sources: list[Source] = []
        #: Opens when the `@first_run` handlers have run.
        self.ready = Latch()
        self._waiting_until_spent: list[Latch] = []
        self._first_runs = deque(first_runs)
        #: The `@first_run` handler whose retries start-up waits for. Never one with `@thread` or a source.
        self._set_up: Handler | None = None
        self._pokes: list[tuple[Sequence[Handler], float | None]] = []
        self._has_halted = self._has_cancelled = self._has_made_last_calls = False

    def advance(self) -> None:
        if not self._lifecycle.has_started and not self._lifecycle.is_ending:
            self._start_up()
        if self._lifecycle.is_ending:
            if self._lifecycle.phase < Phase.DRAINED:
                self._wind_down()
        elif self._waiting_until_spent and self.is_spent():
            while self._waiting_until_spent:
                self._waiting_until_spent.pop().open()

    def when_spent(self, latch: Latch) -> None:
        self._waiting_until_spent.append(latch)

    def is_spent(self) -> bool:
        """Whether no source can fire again, and no run is left."""
        given_up = self._pauses.given_up
        is_over = self._lifecycle.is_firing and all(source.is_spent(given_up) for source in self.sources)
        self._runs.is_awaited = is_over or self._lifecycle.is_ending
        if not is_over or self._runs.open or self._timer.has_mail:
            return False
        return all(guard.is_quiet for guard in self._guards.values())

    def refresh(self, change: Change | None = None) -> None:
        """A pause, a lease or the number of workers has changed."""
        if self._inheritance is not None:
            if change is not None and self._has_halted:  # a run of the old code may yet resume what it paused
                self._inheritance.pass_on_pauses([change])
            if self._lifecycle.is_firing:
                self._inheritance.take_pauses()
        self._runs.refresh()
        if self._lifecycle.is_firing:
            for source in self.sources:
                source.refresh()

    def poke(self, handlers: Sequence[Handler], ordered_at: float | None = None) -> None:
        """Fire now. `ordered_at` marks an operator's order, which every daemon hears and one acts on."""
        if not self._lifecycle.has_started:
            self._pokes.append((handlers, ordered_at))  # never before the set-up
            return
        for handler in handlers:
            if not any(source.poke(handler) for source in self.sources):
                guard = self._guards[handler]
                at, stream = (self._env.clock.now(), None) if ordered_at is None else (ordered_at, "#poke")
                guard.request(FireRequest("poke", at, guard.overlap, guard.shared, stream))

    def readiness_steps(self) -> list[Handler]:
        """In a reload, the steps of the set-up under way. If one fails, so does the reload."""
        handler = self._set_up
        if handler is None or self.ready.is_open or not (self._handover and self._handover.replaces):
            return []
        return [step for step in self._env.registry.reachable([handler]) if not step.thread]

    def _start_up(self) -> None:
        if self._handover is not None and self._handover.awaits_usage:
            return
        while not self.ready.is_open:
            if self._is_setting_up() or self._refuse_failed_set_up() or self._lifecycle.is_ending:
                return
            self._placement.keep_set_up()
            if not self._first_runs:
                self.ready.open()
                break
            handler = self._first_runs.popleft()
            self._set_up = None if handler.thread or handler.marks.sources else handler
            self._guards[handler].request(FireRequest("first_run", self._env.clock.now(), "allow"))
        if self._handover is None or not self._handover.awaits_retirement:
            self._start_sources()

    def _is_setting_up(self) -> bool:
        """Whether plain handlers have turns to take, or a plain step of the set-up waits for a retry."""
        serial = self._placement.serial
        if not serial.is_idle:
            return True
        runs: Any = self._runs.open.copy()
        return self._set_up is not None and any(
            getattr(run.request, "handler", None) is self._set_up and not run.state.marks.thread
            for run in runs
        )

    def _refuse_failed_set_up(self) -> bool:
        for step in self.readiness_steps():
            if step in self._runs.failures.streaks:
                reason = self._env.states[step].last_error
                self._lifecycle.fail(RunnerError(f"{step.name} failed at start-up: {reason}"))
                return True
        return False

    def _start_sources(self) -> None:
        if self._inheritance is not None:
            self._inheritance.take_all()
        self._lifecycle.move_to(Phase.RUNNING)
        for source in self.sources:
            source.start()
        while self._pokes:
            self.poke(*self._pokes.pop(0))

    def _wind_down(self) -> None:
        lifecycle, self._runs.is_awaited = self._lifecycle, True
        if not self._has_halted:
            self._has_halted = True
            for handler in (handler for handlers, _ in self._pokes for handler in handlers):
                self._env.log.warning("%s was poked, but the caller never started", handler.name)
            for source in self.sources:
                source.stop()
            self._runs.refresh()
            if self._inheritance is not None and not lifecycle.has_reached(Phase.STOPPING):
                self._inheritance.pass_on_all()
        if lifecycle.has_reached(Phase.STOPPING) and not self._has_cancelled:
            self._has_cancelled = True
            self._env.shutdown.cancel()
        if self._is_quiet() and not self._has_made_last_calls:
            self._has_made_last_calls = True
            self._make_last_calls()
        if self._is_quiet():
            lifecycle.move_to(Phase.DRAINED)

    def _is_quiet(self) -> bool:
        if self._runs.open or self._env.background or not self._placement.serial.is_idle:
            return False
        parts: list[Any] = [*self.sources, *self._guards.values()]
        is_settled = all(part.settled for part in parts) and self._is_written()
        # Again, since a source may have submitted one on another thread just before it settled.
        return (is_settled or self._cannot_settle()) and not self._runs.open and not self._timer.has_mail

    def _make_last_calls(self) -> None:
        """A schedule that takes `partial` runs once more, for the part of its period that has passed."""
        for handler, guard in sorted(self._guards.items(), key=lambda pair: pair[0].rank):
            guard.close()
            if handler.scheduled and "partial" in handler.signature.supplied and self._lifecycle.has_started:
                # After a reload it takes its turn between the new code's runs. A real stop waits for no one.
                waits = guard.overlap != "allow" and not self._lifecycle.has_reached(Phase.STOPPING)
                if not guard.has_lingering_run:
                    guard.request(
                        FireRequest("shutdown", self._env.clock.now(), "queue" if waits else "allow")
                    )
