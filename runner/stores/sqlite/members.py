"""Members on SQLite: alive while their lock is held, and never carried over to another file."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from runner.stores.records import HeartbeatReply
from runner.stores.sql.database import Transaction
from runner.stores.sql.members import SqlMembers
from runner.stores.sqlite.database import SqliteDatabase
from runner.stores.sqlite.liveness import Liveness


class SqliteMembers(SqlMembers):
    def __init__(
        self, database: SqliteDatabase, liveness: Liveness, on_heartbeat: Callable[[], None]
    ) -> None:
        super().__init__(database)
        self.liveness = liveness
        self._on_heartbeat = on_heartbeat
        #: Those that joined through this store, in a file that has since been replaced.
        self._former: set[int] = set()
        self._own: set[int] = set()
        self._joining = threading.local()
        database.origin.on_replaced = self._disown
        database.prepare = self._remove_former

    def join(self, profile: str) -> int:
        self._joining.member = None
        try:
            return super().join(profile)
        except BaseException:
            if self._joining.member is not None:
                self._release(self._joining.member)
            raise

    def heartbeat(self, member: int, heartbeat: str) -> HeartbeatReply:
        reply = super().heartbeat(member, heartbeat)
        if not reply.known:
            self._release(member)
        self._on_heartbeat()
        return reply

    def _register(self, tx: Transaction) -> int:
        # Ids count microseconds, so a file that replaces this one never gives the same to another member.
        highest = tx.value("SELECT seq FROM sqlite_sequence WHERE name = 'members'") or 0
        member = max(highest + 1, time.time_ns() // 1000)
        tx.run("INSERT INTO members (id, seen_at) VALUES (?, ?)", member, tx.now)
        self._joining.member = member
        self._own.add(member)
        self.liveness.hold(member)  # before the commit, so that no one sees the member without its lock
        return member

    def _touch(self, tx: Transaction, member: int) -> None:
        tx.run("UPDATE members SET seen_at = ? WHERE id = ?", tx.now, member)
        self.liveness.mend(member)

    def _unregister(self, tx: Transaction, member: int) -> None:
        tx.run("DELETE FROM members WHERE id = ?", member)
        self._release(member)

    def _alive(self, member: int, silent_for: float) -> bool:
        return self.liveness.alive(member, silent_for)

    def _release(self, member: int) -> None:
        self._own.discard(member)
        self.liveness.release(member)

    def _disown(self) -> None:
        for member in self._own.copy():
            self._former.add(member)
            self._release(member)

    def _remove_former(self, tx: Transaction) -> None:
        """A backup may have these very members, but with the jobs and leases of another time."""
        if self._former:
            former = tx.array(self._former.copy())
            for (member,) in tx.rows("SELECT id FROM members WHERE id = ANY(?)", former):
                self._remove(tx, member, crashed=True)
