"""Builds a crowd's runs shortly before they are due, so that little is left to do at the slot.

Only a handler that is idle and not paused is booked, since its overlap guard would let any slot through.
Nothing is started or stored ahead of time. Whatever might change a guard's answer calls the whole booking
off, and the slot is then offered to each guard as usual. All of it happens on the scheduler's thread.
"""

from __future__ import annotations

from bisect import bisect_left
from functools import partial

from runner.execution.run import Run
from runner.runtime.core import SchedulerCore
from runner.runtime.overlap import OverlapGuard
from runner.runtime.requests import FireRequest
from runner.stores.records import Slot, Verdict


class Booking:
    """One for each crowd. Once it has started, calling it off does nothing."""

    def __init__(self, core: SchedulerCore) -> None:
        self._core = core
        #: By rank. A run that has a slot must first get that from the store.
        self._guards: list[OverlapGuard] = []
        self._runs: list[Run] = []
        self._slots: list[Slot | None] = []
        self._started = 0

    @property
    def holds(self) -> bool:
        """Whether it still stands. A reload that has begun since would have the store decide every slot."""
        return bool(self._guards) and not (None in self._slots and self._core.peers())

    def add(self, guard: OverlapGuard, fire: FireRequest, due_at: float) -> bool:
        """Say whether the guard could take it. Add them by rank. `due_at` is on the monotonic clock."""
        if (booked := guard.book(fire, due_at, self.call_off)) is None:
            return False
        self._guards.append(guard)
        self._runs.append(booked[0])
        self._slots.append(booked[1])
        return True

    def call_off(self) -> None:
        for guard in self._guards[self._started :]:
            guard.unbook()
        self._clear()

    def start(self, before_rank: int | None = None) -> None:
        """The slot has come: start the runs, or only those whose turn comes before that rank."""
        first, end = self._started, len(self._runs)
        if before_rank is not None:
            end = bisect_left(self._runs, before_rank, first, key=lambda run: run.handler.rank)
        guards, runs, slots = self._guards[first:end], self._runs[first:end], self._slots[first:end]
        self._started = end
        if end == len(self._runs):
            self._clear()
        journal = self._core.journal
        if journal is not None and (claims := [slot for slot in slots if slot]):
            guards = [guard for guard, slot in zip(guards, slots, strict=True) if slot]
            claimed = [run for run, slot in zip(runs, slots, strict=True) if slot]
            runs = [run for run, slot in zip(runs, slots, strict=True) if not slot]
            journal.claim_all(claims, partial(self._decided, guards, claimed))
        self._core.runs.start_all(runs)

    def record_ends(self) -> None:
        """Those of any crowd's runs that have been put off. Any thread may call this one."""
        self._core.runs.late_ends.flush()

    def _decided(
        self, guards: list[OverlapGuard], runs: list[Run], slots: list[Slot], verdicts: list[Verdict]
    ) -> None:
        for guard, slot, verdict in zip(guards, slots, verdicts, strict=True):
            guard.decided(slot, verdict, is_booked=True)
        recorded = [run for run, verdict in zip(runs, verdicts, strict=True) if verdict == "recorded"]
        self._core.runs.start_all(recorded)

    def _clear(self) -> None:
        self._guards, self._runs, self._slots, self._started = [], [], [], 0
