"""Shared SQL, spoken to SQLite."""

from __future__ import annotations

import json
import re
import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain

from runner.stores.sql.adding import ARGUMENTS_AT
from runner.stores.sql.claiming import LARGE_ARGUMENTS as LARGE_ARGUMENTS
from runner.stores.sql.database import Clause, Columns, Row, Transaction

_BLOCK = 100  # rows in one INSERT
# Large arguments are kept in a table of their own, since SQLite rewrites a whole row at each change.
_WHOLE_ARGUMENTS = """CASE arguments
    WHEN '' THEN coalesce((SELECT text FROM large_arguments WHERE job_id = jobs.id), '') ELSE arguments END"""


@lru_cache(maxsize=512)
def _dialect(sql: str) -> str:
    sql = re.sub(
        r"FOR (UPDATE|NO KEY UPDATE|KEY SHARE)( SKIP LOCKED)?", "", sql
    )  # there is one writer at a time
    sql = re.sub(r"(?:digest|name_hash)\(([\w.?]+)\)", r"\1", sql.replace("digests(?)", "?"))
    sql = sql.replace("= ANY(?)", "IN (SELECT value FROM json_each(?))")
    sql = sql.replace("json_each_text(", "json_each(").replace("/* whole */ arguments", _WHOLE_ARGUMENTS)
    return sql.replace("/* by id */", "NOT INDEXED").replace("strpos(", "instr(")


class SqliteTransaction(Transaction):
    route = ("queue", "handler")

    def __init__(self, connection: sqlite3.Connection, now: float) -> None:
        self._connection = connection
        self.now = now
        self.topics = set()

    @staticmethod
    def skip_scan(condition: str, group: Sequence[str], order: str, columns: str) -> str:
        # For `(a, b) > (?, ?)` SQLite would walk through the rows that are equal. So this asks for the
        # next value of the last column, or else of the one before it, and so on.
        first = f"SELECT id FROM jobs WHERE {condition}"
        same = [f"{name} = head.{name}" for name in group]
        after = [" AND ".join([*same[:n], f"{name} > head.{name}"]) for n, name in enumerate(group)]
        following = ", ".join(f"({first} AND {each} ORDER BY {order} LIMIT 1)" for each in reversed(after))
        return f"""
            WITH RECURSIVE heads (head_id) AS (
                SELECT ({first} ORDER BY {order} LIMIT 1)
                UNION ALL
                SELECT coalesce({following}) FROM heads CROSS JOIN jobs AS head WHERE head.id = head_id)
            SELECT {columns} FROM heads CROSS JOIN jobs AS head WHERE head.id = head_id"""

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        return self._connection.execute(_dialect(sql), parameters).fetchall()

    def pages(self, sql: str, *parameters: object, size: int) -> Iterator[list[Row]]:
        cursor = self._connection.execute(_dialect(sql), parameters)
        while page := cursor.fetchmany(size):
            yield page

    def run(self, sql: str, *parameters: object) -> int:
        return self._connection.execute(_dialect(sql), parameters).rowcount

    def run_each(self, sql: str, rows: Sequence[Row]) -> None:
        self._connection.executemany(_dialect(sql), rows)

    def insert(self, table: str, columns: Columns, on_conflict: str = "") -> int:
        """Binding values is most of the cost, so a column that never varies is bound once a block."""
        if table == "jobs" and max(map(len, columns["arguments"])) > LARGE_ARGUMENTS:
            sql, at = _insert_row(table, (*columns,), on_conflict), [*columns].index("arguments")
            return sum(
                bool(insert_job(self._connection, sql, row, at))
                for row in zip(*columns.values(), strict=True)
            )
        count = len(next(iter(columns.values())))
        whole = count - count % _BLOCK
        added = 0
        if whole:
            fixed = {name: values[0] for name, values in columns.items() if values.count(values[0]) == count}
            if len(fixed) == len(columns):
                fixed.popitem()
            varying = {name: values for name, values in columns.items() if name not in fixed}
            sql = _insert_block(table, (*fixed,), (*varying,), on_conflict)
            flat, step = list(chain.from_iterable(zip(*varying.values(), strict=True))), _BLOCK * len(varying)
            blocks = ([*fixed.values(), *flat[at : at + step]] for at in range(0, whole * len(varying), step))
            added += self._connection.executemany(sql, blocks).rowcount
        if whole < count:
            rest = zip(*(values[whole:] for values in columns.values()), strict=True)
            added += self._connection.executemany(_insert_row(table, (*columns,), on_conflict), rest).rowcount
        return added

    def update_each(
        self, column: str, by_job: Mapping[int, str | int | None], others: Clause, condition: Clause
    ) -> None:
        sql = f"""UPDATE jobs SET {others[0]}, {column} = texts.value FROM json_each(?) AS texts
                  WHERE jobs.id = CAST(texts.key AS bigint) AND {condition[0]}"""
        self.run(sql, *others[1:], json.dumps(by_job, ensure_ascii=False), *condition[1:])

    def insert_one(self, sql: str, row: Row) -> int | None:
        return insert_job(self._connection, sql, row, ARGUMENTS_AT)

    def set_arguments(self, job_id: int, arguments: str) -> None:
        self.run("DELETE FROM large_arguments WHERE job_id = ?", job_id)
        if len(arguments) > LARGE_ARGUMENTS:
            self.run("INSERT INTO large_arguments VALUES (?, ?)", job_id, arguments)
            arguments = ""
        super().set_arguments(job_id, arguments)

    def array(self, values: Collection[int] | Collection[str]) -> object:
        return json.dumps(list(values), ensure_ascii=False)

    def last_job_id(self) -> int:
        return int(self.value("SELECT max(id) FROM jobs"))

    def lock_groups(self, groups: Collection[int] | None) -> None:
        """The write lock covers it."""

    def lock_state(self) -> None:
        """The write lock covers it."""

    def lock_limits(self, handlers: Collection[str]) -> None:
        """The write lock covers it."""


def insert_job(connection: sqlite3.Connection, sql: str, row: Row, at: int) -> int | None:
    """`at` is the place of the arguments in the row."""
    is_large = len(row[at]) > LARGE_ARGUMENTS
    cursor = connection.execute(sql, (*row[:at], "", *row[at + 1 :]) if is_large else row)
    job_id = cursor.lastrowid if cursor.rowcount else None
    if is_large and job_id:
        connection.execute("INSERT INTO large_arguments VALUES (?, ?)", (job_id, row[at]))
    return job_id


def _insert_row(table: str, names: tuple[str, ...], on_conflict: str) -> str:
    return _dialect(
        f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))}) {on_conflict}"
    )


@lru_cache(maxsize=64)
def _insert_block(table: str, fixed: tuple[str, ...], varying: tuple[str, ...], on_conflict: str) -> str:
    selected = ["?"] * len(fixed) + [f"column{number}" for number in range(1, len(varying) + 1)]
    rows = ", ".join([f"({', '.join('?' * len(varying))})"] * _BLOCK)
    return _dialect(
        f"""INSERT INTO {table} ({", ".join(fixed + varying)})
            SELECT {", ".join(selected)} FROM (VALUES {rows}) WHERE true {on_conflict}"""
    )
