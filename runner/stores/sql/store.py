"""The `Store` protocol in SQL. Each database says how a peer is registered and when it is dead."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

from runner.stores.records import PeerRecord, Pulse, Retention, Topic
from runner.stores.sql import runs
from runner.stores.sql.database import Database, Transaction
from runner.stores.sql.memory import SqlMemory
from runner.stores.sql.outcomes import Claims
from runner.stores.sql.queue import SqlQueue
from runner.stores.sql.text import pack, unpack
from runner.stores.wakeups import Listeners


class SqlStore(ABC):
    def __init__(self, database: Database, queue: SqlQueue, listeners: Listeners) -> None:
        self._listeners = listeners
        self._database = database
        self.queue = queue
        self.memory = SqlMemory(database)
        self.location = database.location

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.location}>"

    @abstractmethod
    def _register(self, tx: Transaction) -> int:
        """Add a row to `peers`."""

    @abstractmethod
    def _touch(self, tx: Transaction, peer: int) -> None:
        """Set the peer's `seen_at` to now."""

    @abstractmethod
    def _unregister(self, tx: Transaction, peer: int) -> None:
        """Delete the row from `peers`."""

    @abstractmethod
    def _alive(self, peer: int, silent_for: float) -> bool: ...

    def listen(self, wake: Callable[[Topic], None]) -> Callable[[], None]:
        return self._listeners.add(wake)

    def join(self, profile: str) -> int:
        with self._database.write() as tx:
            peer = self._register(tx)
            tx.run("UPDATE peers SET profile = ? WHERE id = ?", pack(profile), peer)
            return peer

    def heartbeat(self, peer: int, vitals: str) -> Pulse:
        with self._database.write() as tx:
            if not tx.run("UPDATE peers SET vitals = ? WHERE id = ?", pack(vitals), peer):
                return Pulse(False)
            self._touch(tx, peer)
            cancelled = tx.rows("SELECT id FROM jobs WHERE peer = ? AND abort_requested", peer)
            return Pulse(True, tuple(sorted(job_id for (job_id,) in cancelled)))

    def leave(self, peer: int) -> None:
        with self._database.write() as tx:
            tx.lock_memory()
            if tx.rows("SELECT 1 FROM peers WHERE id = ? FOR UPDATE", peer):
                self._remove(tx, peer, crashed=False)

    def peers(self) -> list[PeerRecord]:
        with self._database.read() as tx:
            rows = tx.rows("SELECT id, profile, vitals, seen_at FROM peers ORDER BY id")
            return [
                PeerRecord(peer, unpack(profile), unpack(vitals), max(0.0, tx.now - seen_at))
                for peer, profile, vitals, seen_at in rows
                if self._alive(peer, tx.now - seen_at)
            ]

    def rescue(self) -> int:
        with self._database.read() as tx:
            suspects = self._suspects(tx)
        if not suspects:
            return 0
        with self._database.write() as tx:
            tx.lock_memory()
            dead = self._dead(tx, "id = ANY(?) FOR UPDATE SKIP LOCKED", tx.array(suspects))
            for peer in dead:
                self._remove(tx, peer, crashed=True)
            return len(dead)

    def _suspects(self, tx: Transaction) -> list[int]:
        return self._dead(tx, "true")

    def _dead(self, tx: Transaction, among: str, *parameters: object) -> list[int]:
        rows = tx.rows(f"SELECT id, seen_at FROM peers WHERE {among}", *parameters)
        return [peer for peer, seen_at in rows if not self._alive(peer, tx.now - seen_at)]

    def _remove(self, tx: Transaction, peer: int, crashed: bool) -> None:
        claims = Claims(tx, peer)
        claims.abandon(crashed)
        claims.save()
        runs.interrupt(tx, peer)
        tx.run("DELETE FROM leases WHERE peer = ?", peer)
        self._unregister(tx, peer)
        tx.topics.add("control")

    def prune(self, keep: Retention) -> None:
        runs.prune(self._database, keep)
        self.queue.prune(keep)

    def close(self) -> None:
        self._listeners.clear()
        self._database.close()
