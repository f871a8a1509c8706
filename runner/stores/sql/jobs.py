"""`JobStore` in SQL."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from runner.errors import UsageError
from runner.stores.lanes import dump_limits, load_limits
from runner.stores.records import (
    Activity,
    AtLimit,
    Batch,
    Demand,
    DueJobs,
    Dumped,
    JobCount,
    JobFilter,
    JobRecord,
    JobState,
    JobTimes,
    NewJob,
    Outcome,
    Retention,
    Snapshot,
    Wait,
)
from runner.stores.sql import (
    activity,
    adding,
    copying,
    finding,
    groups,
    keys,
    listing,
    places,
    recent,
    stored_schedules,
    waiting,
)
from runner.stores.sql.claiming import Claiming
from runner.stores.sql.database import (
    NO_LIMIT,
    ONE_PLAN,
    Conflict,
    Database,
    Row,
    Transaction,
    bounded,
    where,
)
from runner.stores.sql.listing import ENDED, SELECT_JOBS, to_job
from runner.stores.sql.notes import set_notes
from runner.stores.sql.outcomes import end, release_all_but
from runner.stores.sql.schedules import advance_slots
from runner.stores.sql.spool import Spool
from runner.stores.sql.text import pack

_LOCK_MEMBER = f"{ONE_PLAN} SELECT limits FROM members WHERE id = ? FOR NO KEY UPDATE"
_RECEIPTS = "imported"
_STEP = 1000  # jobs in each commit of a bulk change


class SqlJobs:
    def __init__(self, database: Database, claiming: Claiming) -> None:
        self._database = database
        self._claiming = claiming

    def add(self, jobs: Sequence[NewJob], connection: object = None) -> list[JobRecord]:
        with self._writing(connection) as tx:
            # A loop's items are added before their join, and may be ending now.
            if connection is None and (joined := {job.joins for job in jobs if job.joins}):
                tx.lock_groups(joined)
            return [adding.add_one(tx, job) for job in jobs]

    def add_many(self, jobs: Iterable[NewJob], connection: object = None) -> int:
        return self._load(adding.chunks(jobs), adding.add_chunk, connection)

    def restore(self, jobs: Iterable[Dumped], snapshot: Snapshot | None = None) -> int:
        return self._load(copying.pieces(jobs), copying.Restoring().insert, None, snapshot)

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
            declared = tx.value(_LOCK_MEMBER, member)
            if declared is None:
                return Batch([])
            if demand and load_limits(declared) != demand.limits:
                tx.run("UPDATE members SET limits = ? WHERE id = ?", dump_limits(demand.limits), member)
            linked = [each for each in outcomes if each.links]
            if holding is not None:
                tx.lock_groups(None)
            elif linked:
                groups.lock_for(tx, linked)
            following = end(tx, member, outcomes)
            groups.follow_up(tx, linked)
            if holding is not None:
                release_all_but(tx, member, holding)
            for chunk in adding.chunks(following):
                adding.add_chunk(tx, chunk)
            if demand and demand.limit > 0:
                return self._claiming.claim(tx, member, demand)
            keys.wake_for_successors(tx)
            return Batch([])

    def retry(self, job_id: int) -> bool:
        return bool(self._retry([bounded(job_id)], "state IN ('failed', 'cancelled')", []))

    def retry_all(self, which: JobFilter) -> int:
        if which.state not in (None, "failed", "cancelled"):
            return 0
        return self._in_steps(self._retry, which._replace(state=which.state or "failed"))

    def _retry(self, ids: list[int], condition: str, parameters: list[object]) -> int:
        try:
            with self._database.write() as tx:
                tx.lock_groups(None)
                if len(ids) > 1:
                    ids = keys.newest_of_each(tx, ids)
                retried = tx.run(
                    f"{groups.RETRY} WHERE id = ANY(?) AND ({condition}) IS TRUE AND {keys.IS_FREE}",
                    *(tx.now, tx.array(ids), *parameters),
                )
                if retried:
                    groups.retry_children(tx, ids)
                    tx.topics.add("jobs")
                return retried
        except Conflict:  # two of them have one key, or a key has just been taken
            if len(ids) == 1:
                return 0
            halves = (ids[len(ids) // 2 :], ids[: len(ids) // 2])
            return sum(self._retry(half, condition, parameters) for half in halves)

    def cancel(self, job_id: int) -> bool:
        return bool(self._cancel([bounded(job_id)], "true", []))

    def cancel_all(self, which: JobFilter) -> int:
        return self._in_steps(self._cancel, which, "state IN ('queued', 'running', 'waiting')")

    def _cancel(self, ids: list[int], condition: str, parameters: list[object]) -> int:
        with self._database.write() as tx:
            tx.lock_groups(None)
            sql = f"SELECT id, state FROM jobs WHERE id = ANY(?) AND ({condition}) IS TRUE"
            # Waiting for one row while holding others could deadlock with a worker.
            lock = "FOR UPDATE" if len(ids) == 1 else "FOR UPDATE SKIP LOCKED"
            found = tx.rows(f"{sql} {lock}", tx.array(ids), *parameters)
            rest = set(ids).difference(row[0] for row in found) if len(ids) > 1 else ()
            busy = tx.rows(sql, tx.array(rest), *parameters) if rest else []
            if queued := [job_id for job_id, state in found if state in ("queued", "waiting")]:
                tx.run(f"{groups.CANCEL} WHERE id = ANY(?)", tx.now, tx.array(queued))
                tx.topics.add("jobs")  # others may have waited for their keys or places
            if running := [job_id for job_id, state in found if state == "running"]:
                tx.run("UPDATE jobs SET cancelling = 1 WHERE id = ANY(?)", tx.array(running))
                tx.topics.add("control")
            if queued or running:
                groups.cancel_children(tx, queued + running)
        singly = (self._cancel([job_id], condition, parameters) for job_id, _ in busy)
        return len(queued) + len(running) + sum(singly)

    def _in_steps(
        self, change: Callable[[list[int], str, list[object]], int], which: JobFilter, also: str = "true"
    ) -> int:
        """Change the jobs that match now, and still do when their turn comes."""
        database, changed = self._database, 0
        with database.read() as tx:
            condition, parameters = finding.matching(tx, which)
        query = f"SELECT id FROM jobs WHERE {condition} AND {also}"
        for page in database.snapshot(query, *parameters, size=_STEP):
            changed += change(sorted(job_id for (job_id,) in page), condition, parameters)
            database.give_way()
        return changed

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
            places.let_go(tx)
            before = tx.now - older_than if older_than > 0 else None
            chosen, parameters = where(
                {"finished_at <= ?": before, "handler = ?": handler, "queue = ?": queue}
            )
            chosen = f"state IN ({finished}) AND finished_at IS NOT NULL AND place = 0 AND {chosen}"
            deleted = 0
            # A workflow's children are free to go once it has gone.
            while more := self._delete_all(tx, f"{chosen} AND NOT {groups.IS_NEEDED}", parameters):
                deleted += more
            return deleted

    def _delete_all(self, tx: Transaction, condition: str, parameters: list[object]) -> int:
        return tx.run(f"DELETE FROM jobs WHERE {condition}", *parameters)

    def prune(self, keep: Retention) -> None:
        database, most = self._database, bounded(keep.finished_jobs)
        prunable = "state IN ('succeeded', 'cancelled') AND finished_at IS NOT NULL"
        prunable += f" AND NOT {groups.IS_NEEDED}"
        # Checked again, since a job may be retried meanwhile; IS TRUE keeps the search to the ids.
        delete = f"DELETE FROM jobs WHERE id = ANY(?) AND ({prunable} AND place = 0) IS TRUE"
        for tidy in (places.let_go, places.forget_idle):
            with database.write() as tx:
                tidy(tx)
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
        **more: Any,
    ) -> list[JobRecord]:
        with self._database.read() as tx:
            return finding.find(tx, JobFilter(state, handler, queue, **more), bounded(limit))

    def count(self, which: JobFilter) -> int:
        with self._database.read() as tx:
            return finding.count(tx, which)

    def counts(self, most: int | None = None) -> list[JobCount]:
        with self._database.read() as tx:
            return self._count_all(tx) if most is None else listing.count(tx, most)

    def _count_all(self, tx: Transaction) -> list[JobCount]:
        return listing.count(tx, None)

    def why_waiting(self, ids: Collection[int]) -> dict[int, Wait]:
        with self._database.read() as tx:
            return waiting.why(tx, [bounded(job_id) for job_id in ids])

    def at_limits(self, most: int = 20) -> list[AtLimit]:
        with self._database.read() as tx:
            return waiting.at_limits(tx, bounded(most))

    def due(self) -> list[DueJobs]:
        with self._database.read() as tx:
            return listing.due(tx)

    def oldest_due(self) -> dict[str, float]:
        with self._database.read() as tx:
            return recent.oldest_due(tx)

    def held_back(self) -> list[tuple[str, str, str, int]]:
        with self._database.read() as tx:
            return recent.held_back(tx)

    def times(self, handlers: Collection[str], since: float, limit: int) -> list[JobTimes]:
        with self._database.read() as tx:
            return list(map(JobTimes._make, recent.times(tx, handlers, since, limit)))

    def activity(self, since: float = 0.0, step: int | None = None) -> list[Activity]:
        with self._database.read() as tx:
            return list(map(Activity._make, activity.read(tx, since, step)))

    def dump(self) -> Iterator[Dumped]:
        return copying.dump(self._database)


def _restore_snapshot(tx: Transaction, snapshot: Snapshot) -> None:
    tx.lock_state()
    sql = "SELECT 1 FROM notes WHERE digest(topic) = digest(?) AND digest(name) = digest(?)"
    if tx.rows(sql, _RECEIPTS, pack(snapshot.receipt)):
        raise UsageError(
            "This export has already been imported here, and its jobs would run twice. Nothing was imported."
        )
    advance_slots(tx, snapshot.slots)
    stored_schedules.restore(tx, snapshot.schedules)
    for topic, notes in (*snapshot.notes.items(), (_RECEIPTS, {snapshot.receipt: ""})):
        set_notes(tx, topic, notes)
