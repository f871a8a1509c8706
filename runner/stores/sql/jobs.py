"""`JobStore` in SQL."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager

from runner.errors import UsageError
from runner.stores.protocol import fit
from runner.stores.records import (
    Batch,
    Claim,
    Demand,
    JobCount,
    JobRecord,
    JobState,
    NewJob,
    Outcome,
    Retention,
    Snapshot,
)
from runner.stores.sql import adding, listing
from runner.stores.sql.database import NO_LIMIT, Conflict, Database, Row, Transaction, bounded, where
from runner.stores.sql.listing import DUE, ENDED, HELD, SELECT_JOBS, WAITING, routes, to_job
from runner.stores.sql.notes import set_notes
from runner.stores.sql.outcomes import Claims
from runner.stores.sql.schedules import advance_slots
from runner.stores.sql.spool import Spool
from runner.stores.sql.text import MARK, pack, unpack

CLAIM_COLUMNS = "id, handler, /* whole */ arguments, queue, priority, attempts + 1, max_attempts, crashes"
#: How many delayed jobs one claim makes due, so that a flood of them holds no lock for long.
_PROMOTIONS = 10_000
_RECEIPTS = "imported"

Route = tuple[str, str]


class SqlJobs(ABC):
    def __init__(self, database: Database) -> None:
        self._database = database

    @abstractmethod
    def _best(self, tx: Transaction, among: Sequence[Route], limit: int) -> list[Row]:
        """Lock the best due jobs of these routes, and return their `CLAIM_COLUMNS`, best first."""

    def add(self, jobs: Sequence[NewJob], connection: object = None) -> list[JobRecord]:
        with self._writing(connection) as tx:
            return [adding.add_one(tx, job) for job in jobs]

    def add_many(self, jobs: Iterable[NewJob], connection: object = None) -> int:
        return self._load(adding.chunks(jobs), adding.add_chunk, connection)

    def restore(self, jobs: Iterable[JobRecord], snapshot: Snapshot | None = None) -> int:
        return self._load(adding.chunks(jobs), adding.restore_chunk, None, snapshot)

    def _load(
        self,
        chunks: Iterable[list[Row]],
        insert: Callable[[Transaction, list[Row]], int],
        connection: object,
        snapshot: Snapshot | None = None,
    ) -> int:
        transaction = self._writing(connection)
        with Spool() as spool:
            for chunk in chunks:
                spool.append(chunk)
            with transaction as tx:
                if snapshot is not None:
                    _restore_snapshot(tx, snapshot)
                return sum(insert(tx, chunk) for chunk in spool)

    def _writing(self, connection: object) -> AbstractContextManager[Transaction]:
        return self._database.write() if connection is None else self._database.joining(connection)

    def exchange(
        self,
        member: int,
        outcomes: Sequence[Outcome],
        demand: Demand | None,
        holding: Collection[int] | None = None,
    ) -> Batch:
        with self._database.write() as tx:
            # One at a time for each member: a commit that it gave up on may still be on its way.
            if not tx.rows("SELECT 1 FROM peers WHERE id = ? FOR NO KEY UPDATE", member):
                return Batch([])
            if outcomes or holding is not None:
                claims = Claims(tx, member)
                following = claims.end(outcomes)
                if holding is not None:
                    claims.release_all_but(holding)
                claims.save()
                for chunk in adding.chunks(following):
                    adding.add_chunk(tx, chunk)
            return self._claim(tx, member, demand) if demand and demand.limit > 0 else Batch([])

    def _claim(self, tx: Transaction, member: int, demand: Demand) -> Batch:
        next_at = _promote(tx, demand)
        heads = _wanted(tx.rows(routes(DUE, "head.priority, head.id")), demand)
        heads.sort(key=lambda head: (-head[2], head[3]))
        # A route whose best job is behind `limit` others' has nothing to offer.
        among = [head[:2] for head in heads[: demand.limit]]
        due = self._best(tx, among, demand.limit) if among else []
        claims = fit(map(_to_claim, due), demand)
        if claims:
            tx.run(
                """UPDATE jobs SET state = 'doing', peer = ?, attempts = attempts + 1, started_at = ?
                   WHERE id = ANY(?)""",
                member,
                tx.now,
                tx.array([claim.id for claim in claims]),
            )
        if len(claims) == demand.limit:
            return Batch(claims)
        if len(claims) < len(due) or (among and not due):
            next_at = tx.now
        elsewhere = tx.rows(f"SELECT queue, handler FROM jobs WHERE {HELD.condition} AND peer <> ?", member)
        next_in = None if next_at is None else max(0.0, next_at - tx.now)
        return Batch(claims, next_in, bool(_wanted(elsewhere, demand)))

    def retry(self, job_id: int) -> bool:
        try:
            with self._database.write() as tx:
                retried = tx.run(
                    """UPDATE jobs SET state = 'todo', attempts = 0, crashes = 0, result = NULL, error = NULL,
                           run_at = ?, started_at = NULL, finished_at = NULL
                       WHERE id = ? AND state IN ('failed', 'cancelled')""",
                    tx.now,
                    bounded(job_id),
                )
                if retried:
                    tx.topics.add("jobs")
                return bool(retried)
        except Conflict:  # its key is in use
            return False

    def cancel(self, job_id: int) -> bool:
        with self._database.write() as tx:
            state = tx.value("SELECT state FROM jobs WHERE id = ? FOR UPDATE", bounded(job_id))
            if state == "todo":
                sql = "UPDATE jobs SET state = 'cancelled', waiting = 0, finished_at = ? WHERE id = ?"
                tx.run(sql, tx.now, job_id)
            elif state == "doing":
                tx.run("UPDATE jobs SET abort_requested = true WHERE id = ?", job_id)
                tx.topics.add("control")
            return state in ("todo", "doing")

    def purge(
        self,
        states: Collection[JobState],
        older_than: float = 0.0,
        handler: str | None = None,
        queue: str | None = None,
    ) -> int:
        finished = ", ".join(f"'{state}'" for state in ENDED if state in states)
        if not finished:
            return 0
        with self._database.write() as tx:
            before = tx.now - older_than if older_than > 0 else None
            chosen, parameters = where(
                {"finished_at <= ?": before, "handler = ?": handler, "queue = ?": queue}
            )
            return self._delete_all(
                tx, f"state IN ({finished}) AND finished_at IS NOT NULL AND {chosen}", parameters
            )

    def _delete_all(self, tx: Transaction, condition: str, parameters: list[object]) -> int:
        return tx.run(f"DELETE FROM jobs WHERE {condition}", *parameters)

    def prune(self, keep: Retention) -> None:
        database, most = self._database, bounded(keep.finished_jobs)
        prunable = "state IN ('succeeded', 'cancelled') AND finished_at IS NOT NULL"
        # Checked again, since a job may be retried meanwhile; IS TRUE keeps the search to the ids.
        delete = f"DELETE FROM jobs WHERE id = ANY(?) AND ({prunable}) IS TRUE"
        with database.read() as tx:
            before = tx.now - keep.job_age
        database.delete_in_steps(delete, f"SELECT id FROM jobs WHERE {prunable} AND finished_at < ?", before)
        with database.read() as tx:
            crowded = tx.value(f"SELECT count(*) FROM jobs WHERE {prunable}") > most
        if crowded:
            excess = (
                f"SELECT id FROM jobs WHERE {prunable} ORDER BY finished_at DESC, id DESC LIMIT ? OFFSET ?"
            )
            database.delete_in_steps(delete, excess, NO_LIMIT, most)

    def get(self, job_id: int) -> JobRecord | None:
        with self._database.read() as tx:
            rows = tx.rows(f"{SELECT_JOBS} WHERE id = ?", bounded(job_id))
        return to_job(rows[0]) if rows else None

    def find(
        self,
        state: JobState | None = None,
        handler: str | None = None,
        queue: str | None = None,
        limit: int = 100,
    ) -> list[JobRecord]:
        with self._database.read() as tx:
            return listing.find(tx, state, handler, queue, bounded(limit))

    def counts(self) -> list[JobCount]:
        with self._database.read() as tx:
            return listing.count(tx)

    def dump(self) -> Iterator[JobRecord]:
        sql = f"{SELECT_JOBS} /* by id */ WHERE state IN ('todo', 'doing', 'failed') ORDER BY id"
        for page in self._database.snapshot(sql, size=50):
            yield from map(to_job, page)


def _restore_snapshot(tx: Transaction, snapshot: Snapshot) -> None:
    tx.lock_state()
    sql = "SELECT 1 FROM notes WHERE digest(topic) = digest(?) AND digest(name) = digest(?)"
    if tx.rows(sql, _RECEIPTS, pack(snapshot.receipt)):
        raise UsageError(
            "This export has already been imported here, and its jobs would run twice. Nothing was imported."
        )
    advance_slots(tx, snapshot.slots)
    for topic, notes in (*snapshot.notes.items(), (_RECEIPTS, {snapshot.receipt: ""})):
        set_notes(tx, topic, notes)


def _to_claim(row: Row) -> Claim:
    if row[2][:1] == MARK:
        row = (*row[:2], unpack(row[2]), *row[3:])
    return tuple.__new__(Claim, row)  # a third of the cost of `Claim(*row)`, once for every job


def _wanted(rows: list[Row], demand: Demand) -> list[Row]:
    """Those rows, each starting with a route, that the worker can take."""
    handlers, queues = demand.handlers, demand.queues
    return [row for row in rows if row[1] in handlers and (queues is None or row[0] in queues)]


def _promote(tx: Transaction, demand: Demand) -> float | None:
    """Move delayed jobs whose time has come among the due ones. Return when the next one's comes."""
    earliest = routes(WAITING, "head.run_at")
    heads = _wanted(tx.rows(earliest), demand)
    if ripe := [head[:2] for head in heads if head[2] <= tx.now]:
        share = max(1, _PROMOTIONS // len(ripe))
        tx.run_each(
            f"""UPDATE jobs SET waiting = 0 WHERE id IN (
                    SELECT id FROM jobs WHERE {WAITING.condition} AND queue = ? AND handler = ?
                    AND run_at <= ? ORDER BY run_at LIMIT ? FOR UPDATE SKIP LOCKED)""",
            [(*route, tx.now, share) for route in ripe],
        )
        heads = _wanted(tx.rows(earliest), demand)
    return min((head[2] for head in heads), default=None)
