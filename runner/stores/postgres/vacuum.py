"""Vacuuming the jobs of a queue that is too busy to wait for autovacuum.

Each job leaves three dead rows, and claims step over those. Autovacuum comes once a minute at best, and by
then a busy queue has a gigabyte of them. A quiet queue never gets here, and is left to autovacuum.
"""

from __future__ import annotations

from runner.stores.postgres.database import PostgresDatabase
from runner.stores.postgres.schema import SCHEMA

#: A vacuum reads whole indexes, so it waits for this many dead rows and a fifth of the live ones.
_DEAD_ROWS = 100_000
_ROWS = "SELECT n_live_tup, n_dead_tup FROM pg_stat_user_tables WHERE relid = 'jobs'::regclass"
# A vacuum that gave way would look like one that could remove nothing, and put off the next.
_IS_UNDER_WAY = """SELECT EXISTS (SELECT 1 FROM pg_locks WHERE relation = 'jobs'::regclass
    AND mode = 'ShareUpdateExclusiveLock'
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))"""
# It gives way to a vacuum that is under way, and takes no lock that would stop a claim.
# For a role that does not own the table, the server only warns.
_VACUUM = f"VACUUM (SKIP_LOCKED, TRUNCATE false, PARALLEL 0) {SCHEMA}.jobs"


class Vacuum:
    def __init__(self, database: PostgresDatabase) -> None:
        self._database = database
        #: Dead rows that the last try left, as an old transaction may make it. The next waits for twice that.
        self._left = 0

    def run_if_due(self) -> None:
        live, dead = self._rows()
        self._left = min(self._left, dead)
        if dead > 2 * self._left + _DEAD_ROWS + live // 5 and self._may_start():
            self._left = dead
            self._database.maintain(_VACUUM)
            if not self._database.is_closing:
                self._left = self._rows()[1]

    def _may_start(self) -> bool:
        if self._database.is_closing:
            return False
        with self._database.read() as tx:
            return not tx.value(_IS_UNDER_WAY)

    def _rows(self) -> tuple[int, int]:
        with self._database.read() as tx:
            ((live, dead),) = tx.rows(_ROWS)
        return live, dead
