"""Writing and pruning history.

A run is kept in `active_runs` while it runs and in `runs` afterwards. The first table is small and
has one index, so firing a slot costs the same however long the history is.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

from runner.stores.records import Retention, RunRecord
from runner.stores.sql.database import NO_LIMIT, Database, Row, Transaction, bounded
from runner.stores.sql.text import pack_all, unpack

RUN_COLUMNS = ", ".join(RunRecord._fields)
#: Which of a summary's counts each final state adds to.
TALLIES = {"succeeded": 0, "failed": 1, "interrupted": 1, "skipped": 2, "missed": 2}
ENDED_STATES = (*TALLIES, "retried")

_LATER = "excluded.last_started_at >= coalesce(summaries.last_started_at, excluded.last_started_at)"
_ADD_TO_SUMMARY = f"""
    ON CONFLICT (digest(handler)) DO UPDATE SET
        succeeded = summaries.succeeded + excluded.succeeded,
        failed = summaries.failed + excluded.failed,
        skipped = summaries.skipped + excluded.skipped,
        last_id = CASE WHEN {_LATER} THEN excluded.last_id ELSE summaries.last_id END,
        last_started_at = CASE WHEN {_LATER} THEN excluded.last_started_at
                          ELSE summaries.last_started_at END"""
_DELETE = """
    DELETE FROM runs WHERE seq = ANY(?)
    AND coalesce((SELECT last_id FROM summaries WHERE digest(handler) = digest(runs.handler)), '') <> id"""
_REPLACE = "ON CONFLICT (id) DO UPDATE SET " + ", ".join(
    f"{name} = excluded.{name}" for name in (*RunRecord._fields[1:], "member")
)


def to_run(row: Row) -> RunRecord:
    return RunRecord._make((*row[:9], unpack(row[9]), *row[10:13], unpack(row[13]), unpack(row[14])))


def states(tx: Transaction, table: str, ids: Collection[str]) -> dict[str, str]:
    """The state of each of these runs that the table has."""
    return dict(tx.rows(f"SELECT id, state FROM {table} WHERE id = ANY(?)", tx.array(ids))) if ids else {}


def save(tx: Transaction, member: int, runs: Collection[RunRecord]) -> None:
    """Write runs, one for each id, none of which has ended before."""
    if active := [run for run in runs if run.state == "running"]:
        active.sort(key=itemgetter(0))  # the table is in order of id
        tx.insert("active_runs", _columns(active) | {"member": [member] * len(active)}, _REPLACE)
    if ended := [run for run in runs if run.state != "running"]:
        tx.run("DELETE FROM active_runs WHERE id = ANY(?)", tx.array([run.id for run in ended]))
        add_ended(tx, ended, [run.state in ("missed", "interrupted") for run in ended])
        if counted := [run for run in ended if run.state in TALLIES and run.job_id is None]:
            _summarise(tx, counted)


def add_ended(tx: Transaction, runs: Sequence[RunRecord], unreported: Sequence[bool]) -> None:
    """This alone needs no `lock_state`, as it changes nothing that is there."""
    if runs:
        tx.insert("runs", _columns(runs) | {"unreported": [*map(int, unreported)]})
    if any(unreported):
        tx.topics.add("control")


def interrupt(tx: Transaction, member: int) -> None:
    """End the runs of a member that is gone."""
    rows = tx.rows(f"SELECT {RUN_COLUMNS} FROM active_runs WHERE member = ?", member)
    save(tx, member, [interrupted(to_run(row), tx.now) for row in rows])


def interrupted(run: RunRecord, now: float) -> RunRecord:
    reason = "Its process ended, or lost touch with the store, before the run had finished."
    return run._replace(state="interrupted", finished_at=max(now, run.started_at), error=reason)


def _columns(runs: Iterable[RunRecord]) -> dict[str, Sequence[Any]]:
    values, width = [*chain.from_iterable(runs)], len(RunRecord._fields)  # `zip` makes an iterator for each
    columns: dict[str, Sequence[Any]] = {name: values[at::width] for at, name in enumerate(RunRecord._fields)}
    for name in ("error", "result", "cause"):
        columns[name] = pack_all(columns[name])
    return columns


def _summarise(tx: Transaction, ended: Iterable[RunRecord]) -> None:
    summaries: dict[str, list[Any]] = {}
    for run in ended:
        summary = summaries.setdefault(run.handler, [0, 0, 0, None, None, run.handler])
        summary[TALLIES[run.state]] += run.count
        if run.state != "skipped" and (summary[4] is None or run.started_at >= summary[4]):
            summary[3:5] = run.id, run.started_at
    names = ("succeeded", "failed", "skipped", "last_id", "last_started_at", "handler")
    columns = dict(zip(names, zip(*summaries.values(), strict=True), strict=True))
    tx.insert("summaries", columns, _ADD_TO_SUMMARY)


def prune(database: Database, keep: Retention) -> None:
    most = bounded(keep.runs_per_handler)
    with database.read() as tx:
        before = tx.now - keep.run_age
        crowded = tx.rows("SELECT handler FROM runs GROUP BY handler HAVING count(*) > ?", most)
    final = ", ".join(f"'{state}'" for state in ENDED_STATES)
    database.delete_in_steps(
        _DELETE, f"SELECT seq FROM runs WHERE state IN ({final}) AND started_at < ?", before
    )
    for (handler,) in crowded:
        # Failures are counted apart, so that a flood of successes pushes none out.
        for among, deleted in (("state = 'failed'", "true"), ("true", "state <> 'failed'")):
            excess = f"""SELECT seq FROM runs WHERE name_hash(handler) = name_hash(?) AND {among}
                         ORDER BY started_at DESC, seq DESC LIMIT ? OFFSET ?"""
            delete = f"{_DELETE} AND unreported + 0 = 0 AND {deleted}"
            database.delete_in_steps(delete, excess, handler, NO_LIMIT, most)
