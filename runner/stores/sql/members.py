"""`MemberStore` in SQL. Each database says how a member is registered and when it is dead."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection

from runner.stores.records import HeartbeatReply, MemberRecord, Orphans
from runner.stores.sql import outcomes, runs
from runner.stores.sql.database import Database, Transaction
from runner.stores.sql.text import pack, unpack

# `coalesce` keeps the database from searching among all that the member holds.
_CANCELLING = "SELECT id FROM jobs WHERE cancelling = 1 AND coalesce(member, 0) = ?"


class SqlMembers(ABC):
    def __init__(self, database: Database) -> None:
        self._database = database

    @abstractmethod
    def _register(self, tx: Transaction) -> int:
        """Add a row to `members`."""

    @abstractmethod
    def _touch(self, tx: Transaction, member: int) -> None:
        """Set the member's `seen_at` to now."""

    @abstractmethod
    def _unregister(self, tx: Transaction, member: int) -> None:
        """Delete the row from `members`."""

    @abstractmethod
    def _alive(self, member: int, silent_for: float) -> bool: ...

    def join(self, profile: str) -> int:
        with self._database.write() as tx:
            member = self._register(tx)
            tx.run("UPDATE members SET profile = ? WHERE id = ?", pack(profile), member)
            return member

    def heartbeat(self, member: int, heartbeat: str) -> HeartbeatReply:
        with self._database.write() as tx:
            if not tx.run("UPDATE members SET heartbeat = ? WHERE id = ?", pack(heartbeat), member):
                return HeartbeatReply(False)
            self._touch(tx, member)
            cancelled = tx.rows(_CANCELLING, member)
            return HeartbeatReply(True, tuple(sorted(job_id for (job_id,) in cancelled)))

    def leave(self, member: int) -> None:
        with self._database.write() as tx:
            tx.lock_state()
            if tx.rows("SELECT 1 FROM members WHERE id = ? FOR UPDATE", member):
                self._remove(tx, member, crashed=False)

    def alive(self) -> list[MemberRecord]:
        with self._database.read() as tx:
            rows = tx.rows("SELECT id, profile, heartbeat, seen_at FROM members ORDER BY id")
            return [
                MemberRecord(member, unpack(profile), unpack(heartbeat), max(0.0, tx.now - seen_at))
                for member, profile, heartbeat, seen_at in rows
                if self._alive(member, tx.now - seen_at)
            ]

    def orphans(self, also: Collection[int] = ()) -> Orphans:
        with self._database.read() as tx:
            if not (dead := [*self._dead(tx, "true"), *also]):
                return Orphans(frozenset(), frozenset())
            job_ids, run_ids = (
                frozenset(
                    row[0] for row in tx.rows(f"SELECT id FROM {table} WHERE member = ANY(?)", tx.array(dead))
                )
                for table in ("jobs", "active_runs")
            )
            return Orphans(job_ids, run_ids)

    def rescue(self) -> int:
        with self._database.read() as tx:
            overdue = self._overdue(tx)
        if not overdue:
            return 0
        with self._database.write() as tx:
            tx.lock_state()
            dead = self._dead(tx, "id = ANY(?) FOR UPDATE SKIP LOCKED", tx.array(overdue))
            for member in dead:
                self._remove(tx, member, crashed=True)
            return len(dead)

    def lease(self, member: int, names: Collection[str]) -> set[str]:
        with self._database.write_state() as tx:
            if not tx.hold_member(member):
                return set()
            wanted = set(names)
            holders: dict[str, int] = dict(tx.rows("SELECT name, member FROM leases"))
            held = {name for name, holder in holders.items() if holder == member}
            if spare := held - wanted:
                tx.run("DELETE FROM leases WHERE name = ANY(?)", tx.array(spare))
                tx.topics.add("control")
            if free := list(wanted - holders.keys()):
                tx.insert("leases", {"name": free, "member": [member] * len(free)})
            return (held & wanted).union(free)

    def _overdue(self, tx: Transaction) -> list[int]:
        return self._dead(tx, "true")

    def _dead(self, tx: Transaction, among: str, *parameters: object) -> list[int]:
        rows = tx.rows(f"SELECT id, seen_at FROM members WHERE {among}", *parameters)
        return [member for member, seen_at in rows if not self._alive(member, tx.now - seen_at)]

    def _remove(self, tx: Transaction, member: int, crashed: bool) -> None:
        outcomes.abandon(tx, member, crashed)
        runs.interrupt(tx, member)
        tx.run("DELETE FROM leases WHERE member = ?", member)
        tx.run("UPDATE runs SET reporter = NULL WHERE unreported = 1 AND reporter = ?", member)
        self._unregister(tx, member)
        tx.topics.add("control")
