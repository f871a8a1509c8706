"""The rows of `steps` and `messages`, as they are read, and as they move with an export."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from runner.stores.records import Message, StepRecord
from runner.stores.sql.database import Row, Transaction
from runner.stores.sql.text import pack, unpack

SELECT_STEPS = f"SELECT {', '.join(StepRecord._fields)} FROM steps"
_FINISH = """ON CONFLICT (job, position) DO UPDATE
    SET result = excluded.result, finished_at = excluded.finished_at WHERE steps.finished_at IS NULL"""


def to_step(row: Row) -> StepRecord:
    return StepRecord._make(map(unpack, row))


def put(tx: Transaction, steps: Sequence[StepRecord]) -> None:
    """Add steps, or finish those that have begun."""
    columns: dict[str, Any] = dict(zip(StepRecord._fields, zip(*steps, strict=True), strict=True))
    for name in ("name", "result"):
        columns[name] = [*map(pack, columns[name])]
    tx.insert("steps", columns, _FINISH)


def add_message(tx: Transaction, message: Message) -> None:
    sql = "INSERT INTO messages (job, name, value, sent_at) VALUES (?, ?, ?, ?)"
    tx.run(sql, message.job, pack(message.name), pack(message.value), message.sent_at)


def of_jobs(tx: Transaction, ids: Sequence[int]) -> dict[int, list[Row]]:
    """Each job's steps and then its messages, as plain rows."""
    found: dict[int, list[Row]] = {}
    for sql in (
        f"{SELECT_STEPS} WHERE job = ANY(?) ORDER BY job, position",
        f"SELECT {', '.join(Message._fields)} FROM messages WHERE job = ANY(?) ORDER BY job, id",
    ):
        for row in tx.rows(sql, tx.array(ids)):
            found.setdefault(row[0], []).append(tuple(map(unpack, row)))
    return found


def from_row(row: Row) -> StepRecord | Message:
    return Message._make(row) if len(row) == len(Message._fields) else StepRecord._make(row)
