"""`OutputStore` in SQL. An open row names its member, so it is closed as soon as that is gone."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence

from runner.stores.outputs import OutputRecord, Progress
from runner.stores.records import Retention
from runner.stores.sql.database import Database, Row, Transaction, bounded, where

#: What a row costs besides its text, roughly.
ROW_BYTES = 200

_IS_OPEN = "EXISTS (SELECT 1 FROM members WHERE members.id = outputs.member)"
_SELECT = (
    f"SELECT run_id, attempt, handler, started_at, job_id, {_IS_OPEN}, size, {{}}, progress, seq FROM outputs"
)
_CHANGING = ("member", "size", "kept", "progress", "rerun", "head", "tail")
_REPLACE = ", ".join(f"{name} = excluded.{name}" for name in _CHANGING)
_SAVE = f"""
    INSERT INTO outputs (run_id, attempt, handler, started_at, job_id, {", ".join(_CHANGING)})
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (run_id, attempt) DO UPDATE SET {_REPLACE}"""
_DELETE = "DELETE FROM outputs WHERE seq = ANY(?)"
# An item has no record until it ends, so a row that was never closed waits for its age.
_ORPHANS = """
    SELECT seq FROM outputs WHERE (member IS NULL OR started_at < ?)
    AND NOT EXISTS (SELECT 1 FROM jobs WHERE jobs.id = outputs.job_id AND jobs.handler = outputs.handler)
    AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.job_id = outputs.job_id AND runs.attempts = outputs.attempt)
    AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = outputs.run_id)
    AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.parent = outputs.run_id AND runs.handler = outputs.handler)
    AND NOT EXISTS (SELECT 1 FROM active_runs WHERE active_runs.id = outputs.run_id)"""
# Each handler's rows are weighed from its newest back, so that a flood pushes out only its own.
_EXCESS = """
    SELECT seq FROM (
        SELECT seq, sum(kept) OVER (ORDER BY depth, seq DESC) AS total FROM (
            SELECT seq, kept, sum(kept) OVER (PARTITION BY handler ORDER BY seq DESC) AS depth FROM outputs
        ) AS weighed
    ) AS ranked WHERE total > ?"""


class SqlOutputs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def outputs(
        self,
        handler: str | None = None,
        run_id: str | None = None,
        job_id: int | None = None,
        limit: int = 100,
        after: int | None = None,
    ) -> list[OutputRecord]:
        chosen, parameters = where(
            {
                "name_hash(handler) = name_hash(?)": handler,
                "run_id = ?": run_id,
                "job_id = ?": job_id and bounded(job_id),
                "seq > ?": after,
            }
        )
        order = "seq DESC" if after is None else "seq"
        with self._database.read() as tx:
            sql = f"{_SELECT.format('head, tail')} WHERE {chosen} ORDER BY {order} LIMIT ?"
            return [*map(_to_output, tx.rows(sql, *parameters, bounded(limit)))]

    def progress(self, job_ids: Collection[int] | None = None) -> list[OutputRecord]:
        select = f"{_SELECT.format('NULL, NULL')} WHERE progress IS NOT NULL"
        with self._database.read() as tx:
            if job_ids is None:
                rows = tx.rows(f"{select} AND member IN (SELECT id FROM members)")
            else:
                rows = tx.rows(f"{select} AND job_id = ANY(?)", tx.array(job_ids))
        return sorted(map(_to_output, rows), key=lambda each: each.number)

    def rerun(self, run_id: str) -> str | None:
        with self._database.read() as tx:
            sql = "SELECT rerun FROM outputs WHERE run_id = ? ORDER BY attempt DESC LIMIT 1"
            text: str | None = tx.value(sql, run_id)
            return text


def save(tx: Transaction, member: int, outputs: Sequence[OutputRecord]) -> None:
    rows = [
        (
            *each[:5],
            member if each.is_open else None,
            each.size,
            ROW_BYTES + len(each.head) + len(each.tail) + len(each.rerun or ""),
            each.progress and json.dumps(each.progress),
            each.rerun,
            each.head,
            each.tail,
        )
        for each in outputs
    ]
    if rows:
        tx.run_each(_SAVE, rows)


def prune(database: Database, keep: Retention) -> None:
    with database.read() as tx:
        before = tx.now - keep.run_age
    database.delete_in_steps(_DELETE, _ORPHANS, before)
    with database.read() as tx:
        total = tx.value("SELECT sum(kept) FROM outputs") or 0
    if total > keep.output_bytes:
        database.delete_in_steps(_DELETE, _EXCESS, bounded(keep.output_bytes))


def _to_output(row: Row) -> OutputRecord:
    head, tail, progress, number = row[7:]
    rest = bytes(head or b""), bytes(tail or b""), progress and Progress(*json.loads(progress)), None, number
    return OutputRecord._make((*row[:5], bool(row[5]), row[6], *rest))
