"""Puts the shared logic together with PostgreSQL's connections, heartbeats and notifications."""

from __future__ import annotations

from functools import partial
from time import monotonic
from typing import NamedTuple

from runner.errors import StoreError
from runner.stores.postgres.database import MOST_IDLE, OWN_WRITE, PostgresDatabase
from runner.stores.postgres.listener import Notifications
from runner.stores.postgres.queue import PostgresClaiming, PostgresQueue
from runner.stores.postgres.schema import LOCK_SPACE, SCHEMA
from runner.stores.postgres.server import Server
from runner.stores.postgres.transaction import NOW
from runner.stores.postgres.workflows import PostgresWorkflows
from runner.stores.sql.database import Transaction
from runner.stores.sql.members import SqlMembers
from runner.stores.sql.store import SqlStore
from runner.stores.wakeups import Listeners

_IS_OF_OUR_USER = """usesysid = quote_ident(current_user)::regrole
    AND datid = (SELECT oid FROM pg_database WHERE datname = current_database())"""
# The server times out a client that is idle in a transaction, but not one that froze while it was
# sending statements or reading rows. This ends such a session if it has our name and user, and locks
# our tables; an application's own transaction is left alone.
_END_FROZEN_SESSIONS = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_get_activity(NULL) AS session
    WHERE state = 'active' AND wait_event IN ('ClientRead', 'ClientWrite')
        AND state_change < clock_timestamp() - make_interval(secs => ?)
        AND application_name = current_setting('application_name')
        AND {_IS_OF_OUR_USER}
        AND EXISTS (SELECT 1 FROM pg_locks JOIN pg_class ON pg_class.oid = relation
                    WHERE pg_locks.pid = session.pid AND relnamespace = '{SCHEMA}'::regnamespace)"""
# Nor does it time out an idle one after a pipeline, which psycopg ends with a message that stops the timer.
_END_IDLE_WRITES = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_get_activity(NULL) AS session
    WHERE state = 'idle in transaction' AND state_change < clock_timestamp() - make_interval(secs => ?)
        AND {_IS_OF_OUR_USER}
        AND EXISTS (SELECT 1 FROM pg_locks WHERE pg_locks.pid = session.pid AND locktype = 'advisory'
                    AND (classid, objid, objsubid) = ({LOCK_SPACE}, {OWN_WRITE}, 2))"""
_SERVER = "SELECT pg_is_in_recovery(), pg_postmaster_start_time()::text"


class _Contact(NamedTuple):
    """An unbroken spell of answers from one server."""

    server: str  # when it started
    since: float
    last: float


class PostgresMembers(SqlMembers):
    #: Seconds of silence after which a member is dead.
    dead_after = 30.0
    #: Seconds for which this process must have been in touch with the server before it gives anyone up.
    #: After an outage every member looks dead, and the live ones need time to come back.
    restart_grace = 15.0
    #: Seconds after which a write that stands idle is ended.
    most_idle = MOST_IDLE

    def __init__(self, database: PostgresDatabase) -> None:
        super().__init__(database)
        self._contact: _Contact | None = None

    def _register(self, tx: Transaction) -> int:
        return int(tx.value("INSERT INTO members (seen_at) VALUES (?) RETURNING id", tx.now))

    def _touch(self, tx: Transaction, member: int) -> None:
        tx.run(f"UPDATE members SET seen_at = {NOW} WHERE id = ?", member)

    def _unregister(self, tx: Transaction, member: int) -> None:
        tx.run("DELETE FROM members WHERE id = ?", member)

    def _alive(self, member: int, silent_for: float) -> bool:
        return silent_for < self.dead_after

    def rescue(self) -> int:
        before = self._contact
        try:
            return super().rescue()
        except StoreError:
            if self._contact is before:  # it did not get as far as the server
                self._contact = None
            raise

    def _overdue(self, tx: Transaction) -> list[int]:
        tx.run(_END_FROZEN_SESSIONS, self.dead_after / 2)
        tx.run(_END_IDLE_WRITES, self.most_idle)
        ((is_standby, server),) = tx.rows(_SERVER)
        if is_standby:  # it answers us, but takes no one's heartbeat
            self._contact = None
            return []
        now, contact = monotonic(), self._contact
        since = now
        if contact and contact.server == server and now - contact.last <= self.restart_grace:
            since = contact.since
        self._contact = _Contact(server, since, now)
        return super()._overdue(tx) if now - since >= self.restart_grace else []


class PostgresStore(SqlStore):
    def __init__(self, url: str) -> None:
        server = Server(url)
        database = self._postgres = PostgresDatabase(server)
        jobs = PostgresQueue(database, PostgresClaiming())
        super().__init__(database, jobs, PostgresMembers(database), Listeners(partial(Notifications, server)))
        self.workflows = PostgresWorkflows(database)

    def exists(self) -> bool:
        """Whether the database has a store yet, of any format. Asking does not create it."""
        return self._postgres.exists()
