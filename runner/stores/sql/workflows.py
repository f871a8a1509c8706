"""`WorkflowStore` in SQL."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from runner.stores.records import JobState, Message, NewJob, StepRecord
from runner.stores.sql import adding, groups, steps
from runner.stores.sql.database import Database, Transaction, bounded
from runner.stores.sql.outcomes import due_time
from runner.stores.sql.spool import Spool
from runner.stores.sql.text import pack, unpack
from runner.stores.workflows import DEEPEST, MOST_MESSAGES, Hold, Member, TooDeep

_IN_GROUP = "group_id IS NOT NULL AND group_id = ?"


class SqlWorkflows:
    def __init__(self, database: Database) -> None:
        self._database = database

    def steps(self, *job_ids: int) -> list[StepRecord]:
        sql = f"{steps.SELECT_STEPS} WHERE job = ANY(?) ORDER BY job, position"
        with self._database.read() as tx:
            rows = tx.rows(sql, tx.array([*map(bounded, job_ids)]))
        return [*map(steps.to_step, rows)]

    def save(self, finished: Sequence[tuple[Hold, StepRecord]], /) -> list[bool]:
        with self._database.write() as tx:
            sql = "SELECT member, id, attempts FROM jobs WHERE id = ANY(?) FOR KEY SHARE"
            held = set(tx.rows(sql, tx.array([hold.job for hold, _ in finished])))
            if kept := [step for hold, step in finished if hold in held]:
                steps.put(tx, kept)
        return [hold in held for hold, _ in finished]

    def wait(
        self, hold: Hold, step: StepRecord, delay: float | None = None, children: Iterable[NewJob] = ()
    ) -> tuple[StepRecord, bool] | None:
        with Spool() as spool:
            size = 0
            for chunk in adding.chunks(children):
                spool.append(chunk)
                size += len(chunk[0])
            with self._database.write() as tx:
                sql = """SELECT member, id, attempts, cancelling, label, group_id FROM jobs
                         WHERE id = ? FOR NO KEY UPDATE"""
                rows = tx.rows(sql, hold.job)
                if not rows or rows[0][:4] != (*hold, 0):
                    return None
                label, own_group = rows[0][4:]
                if rows := tx.rows(f"{steps.SELECT_STEPS} WHERE job = ? AND position = ?", *step[:2]):
                    return _look(tx, steps.to_step(rows[0]))
                step = step._replace(started_at=tx.now)
                if delay is not None or step.until is not None:
                    step = step._replace(until=due_time(tx.now, delay or 0.0, step.until))
                if step.kind == "gather":
                    step = step._replace(size=size, depth=_depth_below(tx, own_group))
                steps.put(tx, [step])
                for chunk in spool:
                    chunk[NewJob._fields.index("label")] = (unpack(label),) * len(chunk[0])
                    adding.add_chunk(tx, chunk)
                return _look(tx, step)

    def members(self, group_id: int) -> Iterator[Member]:
        sql = f"SELECT id, handler, state, result, error FROM jobs WHERE {_IN_GROUP} ORDER BY id + 0"
        for page in self._database.snapshot(sql, group_id):
            yield from (Member(*row[:3], unpack(row[3]), unpack(row[4])) for row in page)  # type: ignore[call-arg]

    def states(self, group_id: int) -> dict[JobState, int]:
        with self._database.read() as tx:
            return dict(tx.rows(f"SELECT state, count(*) FROM jobs WHERE {_IN_GROUP} GROUP BY 1", group_id))

    def send(self, job_id: int, name: str, value: str) -> Literal["sent", "ended", "full"]:
        with self._database.write() as tx:
            state = tx.value("SELECT state FROM jobs WHERE id = ? FOR NO KEY UPDATE", bounded(job_id))
            if state not in ("queued", "running", "waiting"):
                return "ended"
            if tx.value("SELECT count(*) FROM messages WHERE job = ?", job_id) >= MOST_MESSAGES:
                return "full"
            steps.add_message(tx, Message(job_id, name, value, tx.now))
            asks = (
                "SELECT 1 FROM steps WHERE job = ? AND kind = 'wait_for' AND name = ? AND finished_at IS NULL"
            )
            if state == "waiting" and tx.rows(asks, job_id, pack(name)):
                tx.run(f"{groups.WAKE} WHERE id = ?", tx.now, job_id)
                tx.topics.add("jobs")
            return "sent"


def _depth_below(tx: Transaction, group_id: int | None) -> int:
    depth = 1 + ((group_id and tx.value(f"SELECT depth FROM steps WHERE {_IN_GROUP}", group_id)) or 0)
    if depth > DEEPEST:
        raise TooDeep
    return int(depth)


def _look(tx: Transaction, step: StepRecord) -> tuple[StepRecord, bool]:
    if step.finished_at is not None:
        return step, True
    if step.group_id is not None:
        return step, groups.has_ended(tx, step.group_id)
    value = _take_message(tx, step) if step.kind == "wait_for" else None
    if value is None and (step.until is None or step.until > tx.now):
        return step, False
    step = step._replace(result=value, finished_at=tx.now)
    steps.put(tx, [step])
    return step, True


def _take_message(tx: Transaction, step: StepRecord) -> str | None:
    """One that came after the timeout is left for a later wait, however late the worker is."""
    sql = "SELECT id, value, sent_at FROM messages WHERE job = ? AND name = ? ORDER BY id LIMIT 1"
    for message_id, value, sent_at in tx.rows(sql, step.job, pack(step.name)):
        if step.until is None or sent_at <= max(step.until, step.started_at):
            tx.run("DELETE FROM messages WHERE id = ?", message_id)
            return str(unpack(value))
    return None
