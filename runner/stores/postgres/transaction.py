"""Shared SQL, spoken to PostgreSQL."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import count
from typing import Any
from zlib import crc32

import psycopg
from psycopg.rows import tuple_row

from runner.stores.postgres.schema import CHANNEL, LOCK_SPACE
from runner.stores.postgres.server import Silence
from runner.stores.sql.database import ONE_PLAN, Clause, Columns, Row, Transaction

NOW = "extract(epoch FROM clock_timestamp())::float8"
_ROWS_AT_ONCE = 2000
_LARGEST_JSONB = 16 << 20  # characters; the server's own limit is 256 MB
_GROUP_LOCKS = 32


@lru_cache(maxsize=512)
def numbered(sql: str) -> bytes:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()


class PostgresTransaction(Transaction):
    route = ("route",)

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._cursor = psycopg.RawCursor(connection, row_factory=tuple_row)
        self._unsent: list[tuple[str, Row]] = []
        self.topics = set()

    @staticmethod
    def skip_scan(condition: str, group: Sequence[str], order: str, columns: str) -> str:
        first = f"""SELECT id, queue, handler, route, risk, priority, due_at, member, delayed, state
                    FROM jobs WHERE {condition}"""
        after = f"({', '.join(group)}) > ({', '.join(f'head.{name}' for name in group)})"
        return f"""
            WITH RECURSIVE head AS (
                ({first} ORDER BY {order} LIMIT 1)
                UNION ALL
                SELECT next.* FROM head, LATERAL ({first} AND {after} ORDER BY {order} LIMIT 1) AS next)
            SELECT {columns} FROM head WHERE true"""

    def begin(self, statements: str) -> None:
        """Run the opening statements, of which the last reads the server's clock, in one round trip."""
        self._cursor.execute(statements.encode(), prepare=False)
        while self._cursor.nextset():
            pass
        self.now = self._cursor.fetchall()[0][0]

    def notifications(self) -> str:
        return "".join(f"NOTIFY {CHANNEL}, '{topic}'; " for topic in self.topics)

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        return self._with_unsent(sql, parameters).fetchall()

    def pages(self, sql: str, *parameters: object, size: int) -> Iterator[list[Row]]:
        self._with_unsent(f"DECLARE pages NO SCROLL CURSOR FOR {sql}", parameters)
        while page := self._cursor.execute(f"FETCH {size} FROM pages".encode(), prepare=False).fetchall():
            yield page
        self._cursor.execute("CLOSE pages", prepare=False)

    def run(self, sql: str, *parameters: object) -> int:
        return self._with_unsent(sql, parameters).rowcount

    def send(self, sql: str, *parameters: object) -> None:
        self._unsent.append((sql, parameters))

    def commit(self) -> None:
        if self._unsent:
            for topic in self.topics:
                self.send(f"NOTIFY {CHANNEL}, '{topic}'")
            self.run("COMMIT")
        else:
            self._cursor.execute(f"{self.notifications()}COMMIT".encode(), prepare=False)

    def _with_unsent(self, sql: str, parameters: Row) -> psycopg.RawCursor[Row]:
        if not self._unsent:
            return self._cursor.execute(numbered(sql), parameters, prepare=ONE_PLAN in sql)
        statements, self._unsent = [*self._unsent, (sql, parameters)], []
        connection, errors = self._cursor.connection, list[BaseException]()
        # Only the first error says what went wrong. Were it to leave the block, psycopg would log the rest.
        try:
            with connection.pipeline():
                try:
                    for text, values in statements:
                        cursor = psycopg.RawCursor(connection, row_factory=tuple_row)
                        cursor.execute(numbered(text), values, prepare=ONE_PLAN in text)
                except psycopg.Error as error:
                    errors.append(error)
        except psycopg.Error as error:
            errors.append(error.__context__ if isinstance(error.__context__, Silence) else error)
        if errors:
            raise errors[0]
        return cursor

    def run_each(self, sql: str, rows: Sequence[Row]) -> None:
        if len(rows) == 1:  # a pipeline would cost more than it saves
            self.run(sql, *rows[0])
        else:
            if self._unsent:
                self._with_unsent(*self._unsent.pop())
            self._cursor.executemany(numbered(sql), rows)

    def insert(self, table: str, columns: Columns, on_conflict: str = "") -> int:
        """One JSON parameter is far cheaper for the driver than a parameter for each value."""
        names = ", ".join(columns)
        sql = f"""INSERT INTO {table} ({names})
                  SELECT {names} FROM json_populate_recordset(NULL::{table}, ?::text::json) {on_conflict}"""
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return sum(
            self.run(sql, json.dumps(rows[at : at + _ROWS_AT_ONCE], ensure_ascii=False))
            for at in range(0, len(rows), _ROWS_AT_ONCE)
        )

    def update_each(
        self, column: str, by_job: Mapping[int, str | int | None], others: Clause, condition: Clause
    ) -> None:
        """With no join, for which the planner may read all of `jobs` once for each value."""
        by_id = json.dumps(by_job, ensure_ascii=False)
        if len(by_id) > _LARGEST_JSONB and len(pairs := [*by_job.items()]) > 1:
            for half in (pairs[::2], pairs[1::2]):
                self.update_each(column, dict(half), others, condition)
            return
        kind = "bigint" if isinstance(next(iter(by_job.values()), None), int) else "text"
        sql = f"""UPDATE jobs SET {others[0]}, {column} = ((SELECT ?::text::jsonb) ->> id::text)::{kind}
                  WHERE id = ANY(?) AND {condition[0]}"""
        self.send(sql, *others[1:], by_id, self.array(by_job), *condition[1:])

    def insert_one(self, sql: str, row: Row) -> int | None:
        row_id: int | None = self.value(f"{sql} RETURNING id", *row)
        return row_id

    def array(self, values: Collection[int] | Collection[str]) -> object:
        if isinstance(next(iter(values), 0), int):
            return f"{{{','.join(map(str, values))}}}"
        return list(values)

    def last_job_id(self) -> int:
        return int(self.value("SELECT currval(pg_get_serial_sequence('jobs', 'id'))"))

    def lock_groups(self, groups: Collection[int] | None) -> None:
        # Groups share a few locks, so that it is cheap to take all. Only these have negative numbers.
        shares = range(_GROUP_LOCKS) if groups is None else {(group >> 1) % _GROUP_LOCKS for group in groups}
        if shares:
            locks = f"SELECT pg_advisory_xact_lock({LOCK_SPACE}, number) FROM unnest(?::int[]) AS number"
            self.run(locks, self.array(sorted(-1 - share for share in shares)))

    def lock_state(self) -> None:
        self.run(f"SELECT pg_advisory_xact_lock({LOCK_SPACE}, 1)")

    def lock_limits(self, handlers: Collection[str]) -> None:
        # In one order for everyone, and clear of the numbers of the other locks.
        numbers = sorted({crc32(handler.encode()) >> 1 | 2 for handler in handlers})
        locks = f"SELECT pg_advisory_xact_lock({LOCK_SPACE}, number) FROM unnest(?::int[]) AS number"
        # The wait must not shorten a rate's period.
        self.now = self.value(
            f"SELECT {NOW} FROM (SELECT count(*) FROM ({locks}) AS each) AS locked", self.array(numbers)
        )
