"""What the queue does in its own way on PostgreSQL, where workers claim side by side.

procrastinate's own fetch and finish functions take one job at a time, cannot leave out handlers
that a worker lacks, and let a worker finish a job that it has lost.
"""

from __future__ import annotations

from collections.abc import Sequence

from runner.stores.sql.database import Row, Transaction
from runner.stores.sql.jobs import CLAIM_COLUMNS, Route, SqlJobs
from runner.stores.sql.listing import DUE

_LOCK_BEST = f"ORDER BY {DUE.order} LIMIT ? FOR UPDATE SKIP LOCKED"
_IN_LANE = (
    f"SELECT {CLAIM_COLUMNS} FROM jobs WHERE {DUE.condition} AND queue = ? AND handler = ? {_LOCK_BEST}"
)
# Locking the best of every route would hide jobs from other workers, so the routes only nominate.
_NOMINATE = f"""
    SELECT id FROM unnest(?::text[], ?::text[]) AS route (queue, handler), LATERAL (
        SELECT id, priority FROM jobs WHERE {DUE.condition}
        AND queue = route.queue AND handler = route.handler
        ORDER BY {DUE.order} LIMIT ?) AS best
    ORDER BY {DUE.order} LIMIT ?"""
_AMONG = f"SELECT {CLAIM_COLUMNS} FROM jobs WHERE id = ANY(?) AND ({DUE.condition}) IS TRUE {_LOCK_BEST}"


class PostgresQueue(SqlJobs):
    def _best(self, tx: Transaction, among: Sequence[Route], limit: int) -> list[Row]:
        if len(among) == 1:
            return tx.rows(_IN_LANE, *among[0], limit)
        queues, handlers = map(list, zip(*among, strict=True))
        depth = 2 * limit
        while True:
            nominees = [job_id for (job_id,) in tx.rows(_NOMINATE, queues, handlers, depth, depth)]
            rows = tx.rows(_AMONG, tx.array(nominees), limit)
            if len(rows) == limit or len(nominees) < depth:
                return rows
            depth *= 4  # other workers are claiming those

    def _delete_all(self, tx: Transaction, condition: str, parameters: list[object]) -> int:
        """In steps, each of which fits in the statement timeout."""
        pages = tx.pages(f"SELECT id FROM jobs WHERE {condition} FOR UPDATE", *parameters, size=2000)
        delete = "DELETE FROM jobs WHERE id = ANY(?)"
        return sum(tx.run(delete, tx.array([job_id for (job_id,) in page])) for page in pages)
