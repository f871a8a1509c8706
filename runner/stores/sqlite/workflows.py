"""A lone step is one statement."""

from __future__ import annotations

from collections.abc import Sequence

from runner.stores.records import StepRecord
from runner.stores.sql.database import Row
from runner.stores.sql.text import pack
from runner.stores.sql.workflows import SqlWorkflows
from runner.stores.sqlite.connection import Connection
from runner.stores.sqlite.database import SqliteDatabase
from runner.stores.workflows import Hold

_ADD = f"""
    INSERT INTO steps ({", ".join(StepRecord._fields)}) SELECT {", ".join("?" * len(StepRecord._fields))}
    FROM jobs NOT INDEXED WHERE member = ? AND id = ? AND attempts = ? ON CONFLICT DO NOTHING"""


class SqliteWorkflows(SqlWorkflows):
    _database: SqliteDatabase

    def save(self, finished: Sequence[tuple[Hold, StepRecord]], /) -> list[bool]:
        if len(finished) == 1 and finished[0][1].kind == "step":
            hold, step = finished[0]
            row = (*step[:3], pack(step.name), step.digest, pack(step.result), *step[6:], *hold)
            if self._database.alone(self._add, row):
                return [True]
        return super().save(finished)

    def _add(self, connection: Connection, row: Row) -> bool:
        """A new connection may lead to a backup, which has to be rid of this member first."""
        return self._database.is_prepared(connection) and connection.execute(_ADD, row).rowcount > 0
