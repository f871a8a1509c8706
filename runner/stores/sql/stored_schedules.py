"""`StoredScheduleStore` in SQL."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from math import inf

from runner.stores.records import JobRecord, NewJob, ScheduleRecord
from runner.stores.sql import backfills, series
from runner.stores.sql.adding import add_chunk, add_one, chunks
from runner.stores.sql.database import Database, Row, Transaction, bounded, where
from runner.stores.sql.runs import save
from runner.stores.stored_schedules import Backfill, ScheduleChange, ScheduleCount

_SELECT = f"SELECT {', '.join(ScheduleRecord._fields)} FROM schedules"
_REPLACE = "ON CONFLICT (name) DO UPDATE SET " + ", ".join(
    f"{name} = excluded.{name}" for name in ScheduleRecord._fields[1:]
)
_NEXT_DUE = "SELECT min(due_at) FROM schedules WHERE due_at IS NOT NULL"


class SqlStoredSchedules:
    def __init__(self, database: Database) -> None:
        self._database = database

    def change(self, changes: Sequence[ScheduleChange]) -> list[bool]:
        with self._database.write_state() as tx:
            names = tx.array([each.record.name for each in changes])
            revisions: dict[str, int] = dict(
                tx.rows("SELECT name, revision FROM schedules WHERE name = ANY(?)", names)
            )
            made = []
            for record, replaces, _, _ in changes:
                made.append(revisions.get(record.name) == replaces)
                if made[-1]:
                    revisions[record.name] = record.revision
            kept = [each for each, is_made in zip(changes, made, strict=True) if is_made]
            put(tx, {each.record.name: each.record for each in kept}.values())
            add_all(tx, [each.job for each in kept if each.job is not None])
            save(tx, 0, [run for each in kept for run in each.written_off])
            return made

    def delete(self, name: str) -> bool:
        with self._database.write_state() as tx:
            return bool(tx.run("DELETE FROM schedules WHERE name = ?", name))

    def get(self, name: str) -> ScheduleRecord | None:
        return next(iter(self._select("name = ?", name)), None)

    def find(
        self,
        handler: str | None = None,
        search: str | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> list[ScheduleRecord]:
        pattern = search and "%" + "".join(f"!{each}" if each in "!%_" else each for each in search) + "%"
        matches, parameters = where(
            {
                "handler = ?": handler,
                "lower(name) LIKE lower(?) ESCAPE '!'": pattern or None,
                "name > ?": after,
            }
        )
        return self._select(f"{matches} ORDER BY name LIMIT ?", *parameters, bounded(limit))

    def due(self, until: float, limit: int) -> list[ScheduleRecord]:
        return self._select("due_at IS NOT NULL AND due_at <= ? ORDER BY due_at LIMIT ?", until, limit)

    def next_due(self) -> float | None:
        with self._database.read() as tx:
            due_at: float | None = tx.value(_NEXT_DUE)
            return due_at

    def ahead(self, of: float, after: str, limit: int) -> list[ScheduleRecord]:
        return self._select("since > ? AND name > ? ORDER BY name LIMIT ?", of, after, limit)

    def counts(self) -> list[ScheduleCount]:
        with self._database.read() as tx:
            rows = tx.rows("SELECT handler, count(*), sum(paused), min(due_at) FROM schedules GROUP BY 1")
        return sorted(map(ScheduleCount._make, rows))

    def busy(self, names: Collection[str], /) -> set[str]:
        with self._database.read() as tx:
            return series.busy(tx, names)

    def add_alone(self, job: NewJob) -> JobRecord | None:
        with self._database.write_state() as tx:
            is_running = tx.rows("SELECT 1 FROM active_runs WHERE origin = ? LIMIT 1", job.series)
            return None if is_running or series.busy(tx, [job.series or ""]) else add_one(tx, job)

    def still_to_run(self, backfill: Backfill) -> list[float]:
        with self._database.read() as tx:
            return [job.scheduled_at or 0.0 for job in backfills.still_to_run(tx, backfill)]

    def add_backfill(self, backfill: Backfill) -> list[JobRecord]:
        with self._database.write_state() as tx:
            return backfills.add(tx, backfill)

    def slot_jobs(self, handler: str, limit: int) -> list[JobRecord]:
        with self._database.read() as tx:
            return series.slot_jobs(tx, handler, bounded(limit))

    def last_jobs(self, handlers: Collection[str]) -> dict[str, JobRecord]:
        with self._database.read() as tx:
            return {name: job for name in handlers for job in series.slot_jobs(tx, name, 1, finished=True)}

    def _select(self, rest: str, *parameters: object) -> list[ScheduleRecord]:
        with self._database.read() as tx:
            return [_to_record(row) for row in tx.rows(f"{_SELECT} WHERE {rest}", *parameters)]


def _to_record(row: Row) -> ScheduleRecord:
    return ScheduleRecord._make((*row[:4], bool(row[4]), *row[5:]))


def put(tx: Transaction, records: Collection[ScheduleRecord]) -> None:
    """Add or replace schedules, one for each name."""
    if not records:
        return
    # Each daemon looks again when the earliest is due, so it need hear only of one that comes before that.
    earliest = min((each.due_at for each in records if each.due_at is not None), default=inf)
    if earliest < (inf if (before := tx.value(_NEXT_DUE)) is None else before):
        tx.topics.add("control")
    columns = dict(zip(ScheduleRecord._fields, zip(*records, strict=True), strict=True))
    tx.insert("schedules", {**columns, "paused": [*map(int, columns["paused"])]}, _REPLACE)


def add_all(tx: Transaction, jobs: Iterable[NewJob]) -> None:
    for chunk in chunks(jobs):
        add_chunk(tx, chunk)


def restore(tx: Transaction, records: Iterable[ScheduleRecord]) -> None:
    """Add those whose names are free. One that is here may have fired since the other was written down."""
    rest = iter(records)
    while page := list(islice(rest, 1000)):
        by_name = {each.name: each for each in page}
        for (name,) in tx.rows("SELECT name FROM schedules WHERE name = ANY(?)", tx.array(by_name)):
            del by_name[name]
        put(tx, by_name.values())
