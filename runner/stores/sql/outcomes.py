"""The ways in which a claim ends."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Sequence

from runner.stores.records import NewJob, Outcome
from runner.stores.sql.database import Row, Transaction
from runner.stores.sql.text import pack

CUT_OFF = "Its worker stopped before the job had finished."
CRASHED = "Its worker died, or lost touch with the store, before the job had finished."

_SUCCEED = "state = 'succeeded', result = ?, error = NULL, finished_at = ?"
_LET_GO = "peer = NULL, abort_requested = false"
_SUCCEED_EACH = f"""
    UPDATE jobs SET {_SUCCEED.replace("result = ?", "result = results.value")}, {_LET_GO}
    FROM json_each_text(?) AS results WHERE jobs.id = CAST(results.key AS bigint)"""
_END = "state = ?, error = ?, finished_at = ?"
_REQUEUE = "state = 'todo', error = ?, run_at = ?, waiting = ?"
_UNCLAIM = "attempts = attempts - 1, started_at = CASE WHEN attempts > 1 THEN started_at END"
_RELEASE = f"state = 'todo', {_UNCLAIM}"
_CANCEL_UNSTARTED = f"state = 'cancelled', finished_at = ?, {_UNCLAIM}"


class Claims:
    """The jobs that one member holds. Ends are gathered, so that those alike share a statement."""

    def __init__(self, tx: Transaction, member: int) -> None:
        self._tx = tx
        rows = tx.rows(
            "SELECT id, attempts, max_attempts, abort_requested FROM jobs WHERE peer = ? FOR UPDATE", member
        )
        self._held = {row[0]: row for row in rows}
        self._changes: defaultdict[Row, list[int]] = defaultdict(list)

    def end(self, outcomes: Sequence[Outcome]) -> list[NewJob]:
        """Accept the outcomes of attempts that the member holds, and return their next jobs."""
        held, changes, now = self._held, self._changes, self._tx.now
        following: list[NewJob] = []
        for job_id, attempt, state, result, error, delay, next_jobs in outcomes:
            claim = held.get(job_id)
            if claim is None or claim[1] != attempt:
                continue
            _, _, max_attempts, cancelled = held.pop(job_id)
            change: Row
            if state == "succeeded":
                change = (_SUCCEED, result and pack(result), now)
            elif state == "released":
                change = (_CANCEL_UNSTARTED, now) if cancelled else (_RELEASE,)
            elif state == "retry" and not cancelled and attempt < max_attempts:
                change = (_REQUEUE, pack(error), now + delay, int(delay > 0))
            else:
                change = (_END, "cancelled" if cancelled else "failed", pack(error), now)
            changes[change].append(job_id)
            if next_jobs and not cancelled:
                following += next_jobs
        return following

    def release_all_but(self, holding: Collection[int]) -> None:
        kept = set(holding)
        self.end(
            [Outcome(job_id, row[1], "released") for job_id, row in self._held.items() if job_id not in kept]
        )

    def abandon(self, crashed: bool) -> None:
        """End every claim of a member that is gone."""
        if crashed and self._held:
            self._tx.run(
                "UPDATE jobs SET crashes = crashes + 1 WHERE id = ANY(?)", self._tx.array(self._held)
            )
        error = CRASHED if crashed else CUT_OFF
        self.end([Outcome(job_id, row[1], "retry", error=error) for job_id, row in self._held.items()])

    def save(self) -> None:
        tx = self._tx
        singles: defaultdict[str, list[Row]] = defaultdict(list)
        for change, ids in self._changes.items():
            if change[0] in (_REQUEUE, _RELEASE):
                tx.topics.add("jobs")
            if len(ids) == 1:
                singles[change[0]].append((*change[1:], ids[0]))
            else:
                tx.run(_update(change[0], "ANY(?)"), *change[1:], tx.array(ids))
        # Successes differ only by result, so those with one of their own still share a statement.
        if len(singles.get(_SUCCEED, ())) > 1:
            results = {job_id: result for result, _, job_id in singles.pop(_SUCCEED)}
            tx.run(_SUCCEED_EACH, tx.now, json.dumps(results, ensure_ascii=False))
        for assignments, rows in singles.items():
            tx.run_each(_update(assignments, "?"), rows)


def _update(assignments: str, ids: str) -> str:
    return f"UPDATE jobs SET {assignments}, {_LET_GO} WHERE id = {ids}"
