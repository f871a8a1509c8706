"""Puts the shared logic together with procrastinate's workers, heartbeats and notifications."""

from __future__ import annotations

from functools import partial

import psycopg

from runner.stores.postgres.database import PostgresDatabase
from runner.stores.postgres.listener import Notifications
from runner.stores.postgres.queue import PostgresQueue
from runner.stores.postgres.server import SCHEMA, Server
from runner.stores.sql.database import Transaction
from runner.stores.sql.members import SqlMembers
from runner.stores.sql.store import SqlStore
from runner.stores.wakeups import Listeners

# The server times out a client that is idle in a transaction, but not one that froze while it was
# sending statements or reading rows. This ends such a session if it has our name and user, and locks
# our tables; an application's own transaction is left alone.
_END_FROZEN_SESSIONS = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_get_activity(NULL) AS session
    WHERE state = 'active' AND wait_event IN ('ClientRead', 'ClientWrite')
        AND state_change < clock_timestamp() - make_interval(secs => ?)
        AND application_name = current_setting('application_name')
        AND usesysid = quote_ident(current_user)::regrole
        AND datid = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND EXISTS (SELECT 1 FROM pg_locks JOIN pg_class ON pg_class.oid = relation
                    WHERE pg_locks.pid = session.pid AND relnamespace = '{SCHEMA}'::regnamespace)"""


class PostgresMembers(SqlMembers):
    #: Seconds of silence after which a member is dead.
    dead_after = 30.0
    #: Seconds after the server starts in which no one is rescued: live peers could not be heard either.
    restart_grace = 10.0

    def _register(self, tx: Transaction) -> int:
        return int(tx.value("SELECT worker_id FROM procrastinate_register_worker_v1()"))

    def _touch(self, tx: Transaction, member: int) -> None:
        tx.run("SELECT procrastinate_update_heartbeat_v1(?)", member)

    def _unregister(self, tx: Transaction, member: int) -> None:
        tx.run("SELECT procrastinate_unregister_worker_v1(?)", member)

    def _alive(self, member: int, silent_for: float) -> bool:
        return silent_for < self.dead_after

    def _suspects(self, tx: Transaction) -> list[int]:
        tx.run(_END_FROZEN_SESSIONS, self.dead_after / 2)
        suspects = super()._suspects(tx)
        started = "SELECT extract(epoch FROM pg_postmaster_start_time())::float8"
        return suspects if suspects and tx.now - tx.value(started) >= self.restart_grace else []


class PostgresStore(SqlStore):
    def __init__(self, url: str) -> None:
        server = self._server = Server(url)
        database = PostgresDatabase(server)
        super().__init__(
            database,
            PostgresQueue(database),
            PostgresMembers(database),
            Listeners(partial(Notifications, server)),
        )

    def exists(self) -> bool:
        """Whether the database has the schema yet. Asking does not create it."""
        try:
            with self._server.connect() as connection:
                return connection.execute(f"SELECT to_regclass('{SCHEMA}.version')").fetchall() != [(None,)]
        except psycopg.Error as error:
            raise self._server.translate(error) from None
