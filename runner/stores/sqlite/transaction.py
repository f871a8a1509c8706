"""Shared SQL, spoken to SQLite."""

from __future__ import annotations

import json
import re
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import chain

from runner.stores.sql.database import Columns, Row, Transaction

_BLOCK = 100  # rows in one INSERT


@lru_cache(maxsize=512)
def _dialect(sql: str) -> str:
    sql = re.sub(
        r"FOR (UPDATE|NO KEY UPDATE|KEY SHARE)( SKIP LOCKED)?", "", sql
    )  # there is one writer at a time
    sql = sql.replace("= ANY(?)", "IN (SELECT value FROM json_each(?))")
    sql = sql.replace("json_each_text(", "json_each(")
    return sql.replace("digest(", "(").replace("/* by id */", "NOT INDEXED")


class SqliteTransaction(Transaction):
    def __init__(self, connection: sqlite3.Connection, now: float) -> None:
        self._connection = connection
        self.now = now
        self.topics = set()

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
            sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
            rest = zip(*(values[whole:] for values in columns.values()), strict=True)
            added += self._connection.executemany(_dialect(f"{sql} {on_conflict}"), rest).rowcount
        return added

    def insert_one(self, sql: str, row: Row) -> int | None:
        cursor = self._connection.execute(sql, row)
        return cursor.lastrowid if cursor.rowcount else None

    def array(self, values: Collection[int] | Collection[str]) -> object:
        return json.dumps(list(values), ensure_ascii=False)

    def lock_memory(self) -> None:
        """The write lock covers it."""


@lru_cache(maxsize=64)
def _insert_block(table: str, fixed: tuple[str, ...], varying: tuple[str, ...], on_conflict: str) -> str:
    selected = ["?"] * len(fixed) + [f"column{number}" for number in range(1, len(varying) + 1)]
    rows = ", ".join([f"({', '.join('?' * len(varying))})"] * _BLOCK)
    return _dialect(
        f"""INSERT INTO {table} ({", ".join(fixed + varying)})
            SELECT {", ".join(selected)} FROM (VALUES {rows}) WHERE true {on_conflict}"""
    )
