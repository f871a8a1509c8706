"""A scheduler's writes to the store, gathered into few commits on a thread of their own."""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Callable
from functools import partial

from runner.execution.environment import Environment
from runner.execution.ids import new_id
from runner.execution.timer import Timer
from runner.runtime.lifecycle import Lifecycle
from runner.runtime.outputs import Unwritten
from runner.runtime.services import Services
from runner.stores.protocol import Store
from runner.stores.records import RunRecord, Slot, Verdict

#: Records wait at most this long for company. Slots never wait.
_LINGER_SECONDS = 0.02
#: Runs that are only counted, such as items, get one record for this much time.
_COUNT_SECONDS = 2.0
#: Past this many unwritten records, runs that go well are only counted.
_MOST_RECORDS = 20_000
#: The output of runs that are still going is written this often, but for no more than a tenth of the time.
_OUTPUT_SECONDS = 0.25
#: Towards the next pruning, so much output counts as one more row.
_BYTES_A_ROW = 1024

Decided = Callable[[Slot, Verdict], object]
AllDecided = Callable[[list[Slot], list[Verdict]], object]


class Journal:
    """Any thread may leave something to write."""

    def __init__(
        self, env: Environment, lifecycle: Lifecycle, services: Services, timer: Timer, store: Store
    ) -> None:
        self._env, self._lifecycle, self._timer, self._store = env, lifecycle, timer, store
        #: This process's id in the store. Membership sets it.
        self.member = 0
        self.rows_written = 0
        self._lock = threading.Lock()
        self._writing = threading.Lock()
        self._claims: deque[tuple[list[Slot], AllDecided]] = deque()
        self._records: dict[str, RunRecord] = {}
        #: By handler, origin and source: how many runs have succeeded, and when the last did.
        self._counts: dict[tuple[str, str, str], tuple[int, float]] = {}
        self._notes: dict[str, dict[str, str | None]] = {}
        #: The runs that the store has as running, and so must hear the end of.
        self._open_ids: set[str] = set()
        self._next_write = self._next_count = self._next_output = 0.0
        self.service = services.add("runner-journal", self._step)
        self.outputs = Unwritten(self.service.wake)

    @property
    def settled(self) -> bool:
        with self._lock:
            waiting = self._claims or self._records or self._counts or self._notes or self.outputs.closed
            return not (waiting or self._writing.locked())

    def claim(self, slot: Slot, decided: Decided) -> None:
        """Ask the store for a slot. `decided` is called on the scheduler's thread."""
        self.claim_all([slot], partial(_deliver_one, decided))

    def claim_all(self, slots: list[Slot], decided: AllDecided) -> None:
        self._claims.append((slots, decided))
        self.service.wake()

    def record(self, run: RunRecord) -> None:
        with self._lock:
            records = self._records
            is_full = len(records) >= _MOST_RECORDS and run.id not in records and run.id not in self._open_ids
            if not is_full or (run.error and len(records) < 2 * _MOST_RECORDS):
                records[run.id] = run
            if len(records) == 1:
                self.service.wake()
        if is_full and run.state == "succeeded":
            self.count(run.handler, run.origin, run.source)

    def count(self, handler: str, origin: str, source: str) -> None:
        """Note a success that gets no record of its own."""
        key, now = (handler, origin, source), self._env.clock.now()
        with self._lock:
            if not self._counts:
                self.service.wake()
            self._counts[key] = self._counts.get(key, (0,))[0] + 1, now

    def note(self, topic: str, key: str, value: str | None) -> None:
        with self._lock:
            self._notes.setdefault(topic, {})[key] = value
        self.service.wake()

    def hurry(self) -> None:
        """Have the next step write all that is waiting."""
        self._next_write = self._next_count = self._next_output = -math.inf

    def flush(self, with_counts: bool = True, with_growing: bool = True) -> None:
        """Write all that is waiting, records before notes: whoever reads a note finds the runs behind it."""
        with self._writing:
            with self._lock:
                records, self._records = self._records, {}
                closed = self.outputs.closed_so_far()  # at the same moment, so that each has the other
                notes, self._notes = self._notes, {}
                while with_counts and self._counts:
                    key, (count, at) = self._counts.popitem()
                    record = RunRecord(
                        new_id(), *key, "succeeded", at, finished_at=at, attempts=1, count=count
                    )
                    records[record.id] = record
                self._open_ids.update(run.id for run in records.values() if run.state == "running")
            try:
                with self.outputs.writing(closed, with_growing) as outputs:
                    if outputs:
                        self._store.history.record(self.member, list(records.values()), outputs)
                    elif records:
                        self._store.history.record(self.member, list(records.values()))
                for topic, changes in notes.items():
                    self._store.notes.set(topic, changes)
            except BaseException:
                with self._lock:
                    self._records = records | self._records
                    for topic, changes in notes.items():
                        self._notes[topic] = changes | self._notes.get(topic, {})
                raise
            with self._lock:
                self._open_ids.difference_update(run.id for run in records.values() if run.state != "running")
                kept = sum(len(each.head) + len(each.tail) + len(each.rerun or "") for each in outputs)
                self.rows_written += len(records) + len(outputs) + kept // _BYTES_A_ROW
        if self._lifecycle.is_ending:
            self._timer.service.wake()

    def _step(self) -> float | None:
        now = self._env.monotonic()
        if self._claims:
            was_clear = not (self._records or self._notes)
            self._decide()
            if was_clear:  # the runs come first, but slot after slot must not put off what is waiting
                self._next_write = (now := self._env.monotonic()) + _LINGER_SECONDS
        is_hurried = self._lifecycle.is_ending
        with_counts = bool(self._counts) and (is_hurried or now >= self._next_count)
        with_growing = bool(self.outputs.growing) and now >= self._next_output
        if with_counts or with_growing or self._records or self._notes or self.outputs.closed:
            if now < self._next_write and not is_hurried:
                return self._next_write - now
            self.flush(with_counts, with_growing)
            self._next_write = (after := self._env.monotonic()) + _LINGER_SECONDS
            if with_growing:
                self._next_output = after + max(_OUTPUT_SECONDS, 9 * (after - now))
            if with_counts:
                self._next_count = now + _COUNT_SECONDS
        waiting = ((self._next_count, self._counts), (self._next_output, self.outputs.growing))
        return min((max(0.0, at - now) for at, any_is_left in waiting if any_is_left), default=None)

    def _decide(self) -> None:
        claims = list(self._claims.copy())
        slots = [slot for some, _ in claims for slot in some]
        verdicts = self._store.schedules.fire(self.member, slots)
        with self._lock:
            self.rows_written += len(slots)
            self._open_ids.update(
                slot.run.id
                for slot, verdict in zip(slots, verdicts, strict=True)
                if verdict == "recorded" and slot.run.state == "running" and slot.job is None
            )
        self._timer.call_soon(partial(_deliver, claims, verdicts))
        for _ in claims:
            self._claims.popleft()
        if self._lifecycle.is_ending:
            self._timer.service.wake()


def _deliver(claims: list[tuple[list[Slot], AllDecided]], verdicts: list[Verdict]) -> None:
    end = 0
    for slots, decided in claims:
        first, end = end, end + len(slots)
        decided(slots, verdicts[first:end])


def _deliver_one(decided: Decided, slots: list[Slot], verdicts: list[Verdict]) -> None:
    decided(slots[0], verdicts[0])
