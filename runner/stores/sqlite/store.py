"""Puts the shared logic together with SQLite's connections, locks and wake-ups."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import partial

from runner.clock import Clock
from runner.stores.records import HeartbeatReply, Topic
from runner.stores.sql.database import Transaction
from runner.stores.sql.members import SqlMembers
from runner.stores.sql.store import SqlStore
from runner.stores.sqlite import signals
from runner.stores.sqlite.database import SqliteDatabase
from runner.stores.sqlite.liveness import Liveness, LockFiles, OwnPeers
from runner.stores.sqlite.opening import MEMORY
from runner.stores.sqlite.queue import SqliteQueue
from runner.stores.wakeups import Listeners


class SqliteMembers(SqlMembers):
    def __init__(self, database: SqliteDatabase, liveness: Liveness) -> None:
        super().__init__(database)
        self.liveness = liveness

    def _register(self, tx: Transaction) -> int:
        tx.run("INSERT INTO members (seen_at) VALUES (?)", tx.now)
        member: int = tx.value("SELECT last_insert_rowid()")
        self.liveness.hold(member)  # before the commit, so that no one sees the member without its lock
        return member

    def _touch(self, tx: Transaction, member: int) -> None:
        tx.run("UPDATE members SET seen_at = ? WHERE id = ?", tx.now, member)

    def _unregister(self, tx: Transaction, member: int) -> None:
        tx.run("DELETE FROM members WHERE id = ?", member)
        self.liveness.release(member)

    def _alive(self, member: int, silent_for: float) -> bool:
        return self.liveness.alive(member, silent_for)

    def heartbeat(self, member: int, heartbeat: str) -> HeartbeatReply:
        reply = super().heartbeat(member, heartbeat)
        if not reply.known:
            self.liveness.release(member)
        return reply


class SqliteStore(SqlStore):
    def __init__(self, path: str, clock: Clock | None = None) -> None:
        self.liveness: Liveness
        if path == MEMORY:
            self.liveness = OwnPeers(shared=False)
            listeners = Listeners(None)
            database = SqliteDatabase(path, clock or Clock(), listeners.call)
        else:
            # Every process must find the same files beside it, whatever name it knows the store by.
            path = os.path.realpath(os.path.expanduser(path))
            self.liveness = OwnPeers(shared=True) if sys.platform == "win32" else LockFiles(path)
            listeners = Listeners(partial(signals.open_receiver, path))
            database = SqliteDatabase(path, clock or Clock(), partial(signals.send, path))
        super().__init__(database, SqliteQueue(database), SqliteMembers(database, self.liveness), listeners)

    def listen(self, wake: Callable[[Topic], None]) -> Callable[[], None]:
        with self._database.read():  # nothing is put beside a file that is not ours
            pass
        return super().listen(wake)
