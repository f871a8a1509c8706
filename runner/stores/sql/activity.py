"""Counts of the attempts that have ended in each queue, which outlast the jobs themselves.

Each member adds to rows of its own, one for each minute, so that workers never wait for each other.
Pruning merges old rows into half hours, and after a day into one total.
"""

from __future__ import annotations

from collections.abc import Collection

from runner.stores.sql.database import ONE_PLAN, Database, Row, Transaction

_MINUTE, _HALF_HOUR = 60, 1800
_KEEP_MINUTES, _KEEP_HALF_HOURS = 2 * 3600, 26 * 3600

_INSERT = "INSERT INTO activity (period, member, outcome, queue, attempts, waited, longest_wait)"
_ADD = """
    ON CONFLICT (period, member, outcome, digest(queue)) DO UPDATE SET
        attempts = activity.attempts + excluded.attempts,
        waited = activity.waited + excluded.waited,
        longest_wait = CASE WHEN excluded.longest_wait > activity.longest_wait
                       THEN excluded.longest_wait ELSE activity.longest_wait END"""
# A job may be given a time that was already past when it was enqueued.
_DUE = "CASE WHEN due_at > enqueued_at THEN due_at ELSE enqueued_at END"
_WAIT = f"CASE WHEN started_at > {_DUE} THEN started_at - {_DUE} ELSE 0 END"
_COUNT = f"""{ONE_PLAN}
    {_INSERT} SELECT ?, ?, CAST(? AS text), queue, count(*), sum({_WAIT}), max({_WAIT})
    FROM jobs WHERE id = ANY(?) AND coalesce(member, 0) = ? AND attempts = coalesce(?, attempts)
    GROUP BY queue {_ADD}"""
_SUMS = "CAST(sum(attempts) AS bigint), sum(waited), max(longest_wait)"


def count(
    tx: Transaction, member: int, outcome: str, ids: Collection[int], attempt: int | None = None
) -> None:
    """Count the attempts of these jobs that the member holds. Call it before it lets go of them."""
    minute = int(tx.now // _MINUTE * _MINUTE)
    tx.send(_COUNT, minute, member, outcome, tx.array(ids), member, attempt)


def read(tx: Transaction, since: float, step: int | None) -> list[Row]:
    """The fields of `Activity`, for each period of `step` seconds, or with None for all time."""
    start = "0" if step is None else f"period / {int(step)} * {int(step)}"
    sql = f"""SELECT queue, {start} AS start, outcome, {_SUMS} FROM activity
              WHERE period >= ? GROUP BY 1, 2, 3 ORDER BY 2"""
    return tx.rows(sql, int(since))


def merge_old(database: Database) -> None:
    with database.write_state() as tx:
        for period, old, before in (
            (f"period / {_HALF_HOUR} * {_HALF_HOUR}", "member <> 0", tx.now - _KEEP_MINUTES),
            ("0", "period > 0", tx.now - _KEEP_HALF_HOURS),
        ):
            chosen = f"FROM activity WHERE {old} AND period < ?"
            merged = f"SELECT {period}, 0, outcome, queue, {_SUMS} {chosen} GROUP BY 1, 3, 4"
            tx.run(f"{_INSERT} {merged} {_ADD}", int(before))
            tx.run(f"DELETE {chosen}", int(before))
