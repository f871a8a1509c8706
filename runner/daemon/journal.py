"""A daemon's writes to the store, gathered into few commits on a thread of their own."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from runner.runtime import messages
from runner.stores.protocol import Store
from runner.stores.records import RunRecord, Slot, Verdict

if TYPE_CHECKING:
    from runner.daemon.daemon import Daemon

#: Records wait at most this long for company. Slots never wait.
_LINGER_SECONDS = 0.02
#: Past this many unwritten records, runs that go well are left out of the history.
_MOST_RECORDS = 20_000


class Journal:
    def __init__(self, daemon: Daemon, store: Store) -> None:
        self._daemon = daemon
        self._store = store
        self._lock = threading.Lock()
        self._writing = threading.Lock()
        self._claims: list[tuple[Slot, Callable[[Slot, Verdict], object]]] = []
        self._records: dict[str, RunRecord] = {}
        self._notes: dict[str, dict[str, str | None]] = {}
        self._open_ids: set[str] = set()
        self._listed_topics = {messages.UPCOMING}
        self._next_write = 0.0
        self.duty = daemon.duty("runner-journal", daemon.outage.patient(self._step))

    @property
    def settled(self) -> bool:
        return not (self._claims or self._records or self._notes or self._writing.locked())

    def claim(self, slot: Slot, decided: Callable[[Slot, Verdict], object]) -> None:
        """Ask the store for a slot. Both this and `decided` are called under the daemon's lock."""
        self._claims.append((slot, decided))
        if len(self._claims) == 1:
            self.duty.wake()

    def record(self, run: RunRecord) -> None:
        with self._lock:
            records = self._records
            full = len(records) >= _MOST_RECORDS and run.id not in records and run.id not in self._open_ids
            if not full or (run.state == "failed" and len(records) < 2 * _MOST_RECORDS):
                records[run.id] = run
            if len(records) == 1:
                self.duty.wake()

    def note(self, topic: str, key: str, value: str | None) -> None:
        with self._lock:
            if topic not in self._listed_topics:
                self._listed_topics.add(topic)
                self._notes.setdefault(messages.TOPICS, {})[topic] = ""
            self._notes.setdefault(topic, {})[key] = value
        self.duty.wake()

    def flush(self) -> None:
        """Write the records and notes now."""
        with self._writing:
            with self._lock:
                records, self._records = self._records, {}
                notes, self._notes = self._notes, {}
                self._open_ids.update(run.id for run in records.values() if run.state == "running")
            try:
                for topic, changes in notes.items():
                    self._store.notes.set(topic, changes)
                if records:
                    self._store.history.record(self._daemon.peer, list(records.values()))
            except BaseException:
                with self._lock:
                    self._records = records | self._records
                    for topic, changes in notes.items():
                        self._notes[topic] = changes | self._notes.get(topic, {})
                raise
            self._open_ids.difference_update([run.id for run in records.values() if run.state != "running"])
            self._daemon.rows_written += len(records)

    def _step(self) -> float | None:
        daemon = self._daemon
        if self._claims:
            was_clear = not (self._records or self._notes)
            self._decide()
            if was_clear:  # the runs come first, but slot after slot must not put off what is waiting
                self._next_write = daemon.engine.monotonic() + _LINGER_SECONDS
        if not (self._records or self._notes):
            return None
        wait = self._next_write - daemon.engine.monotonic()
        if wait > 0 and not daemon.manual and not daemon.stopping:
            return wait
        self.flush()
        self._next_write = daemon.engine.monotonic() + _LINGER_SECONDS
        return None

    def _decide(self) -> None:
        daemon = self._daemon
        with daemon.lock:
            claims = self._claims[:]
        verdicts = self._store.schedules.fire(daemon.peer, [slot for slot, _ in claims])
        with daemon.lock:
            for (slot, decided), verdict in zip(claims, verdicts, strict=True):
                if verdict == "recorded" and slot.run.state == "running":
                    self._open_ids.add(slot.run.id)
                decided(slot, verdict)
            del self._claims[: len(claims)]
            if self._claims:
                self.duty.wake()
        daemon.rows_written += len(claims)
