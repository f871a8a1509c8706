"""`HistoryStore` in SQL."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from runner.stores.records import RunRecord, Summary
from runner.stores.sql.database import Database, Transaction, bounded, where
from runner.stores.sql.runs import RUN_COLUMNS, TALLIES, save, states, to_run

_RUN_TABLES = ("active_runs", "runs")


class SqlHistory:
    def __init__(self, database: Database) -> None:
        self._database = database

    def record(self, member: int, runs: Sequence[RunRecord]) -> None:
        latest: dict[str, RunRecord] = {}
        for run in runs:
            if run.id not in latest or latest[run.id].state == "running":
                latest[run.id] = run
        with self._database.write_state() as tx:
            ended = states(tx, "runs", latest)
            fresh = [run for run in latest.values() if run.id not in ended]
            if not tx.hold_member(member):
                # No rescue would ever end a running run of a member that has been removed already.
                fresh = [run for run in fresh if run.state != "running"]
            save(tx, member, fresh)

    def take_interrupted(self, handlers: Collection[str]) -> list[RunRecord]:
        with self._database.read() as tx:
            untaken = tx.rows("SELECT seq, handler FROM runs WHERE untaken = 1")
        wanted = set(handlers)
        if not (ours := [seq for seq, handler in untaken if handler in wanted]):
            return []
        with self._database.write_state() as tx:
            sql = f"UPDATE runs SET untaken = 0 WHERE seq = ANY(?) AND untaken = 1 RETURNING {RUN_COLUMNS}"
            return sorted(map(to_run, tx.rows(sql, tx.array(ours))), key=_start)

    def find(
        self,
        handler: str | None = None,
        state: str | None = None,
        since: float | None = None,
        limit: int = 100,
    ) -> list[RunRecord]:
        found: list[RunRecord] = []
        limit = bounded(limit)
        with self._database.read() as tx:
            # Both indexes are by state first, then by start.
            for each in ("running", *TALLIES):
                if state in (None, each):
                    table, tie = ("active_runs", "id") if each == "running" else ("runs", "seq")
                    chosen, parameters = where(
                        {"handler = ?": handler, "state = ?": each, "started_at >= ?": since}
                    )
                    sql = f"""SELECT {RUN_COLUMNS} FROM {table} WHERE {chosen}
                              ORDER BY started_at DESC, {tie} DESC LIMIT ?"""
                    found += map(to_run, tx.rows(sql, *parameters, limit))
        return sorted(found, key=_start, reverse=True)[:limit]

    def chain(self, run_id: str) -> list[RunRecord]:
        with self._database.read() as tx:
            found: dict[str, RunRecord] = {}
            above: str | None = run_id
            while above is not None and above not in found and (step := _runs_by(tx, "id", [above])):
                found[above] = step[0]
                above = step[0].parent
            found = dict(reversed(found.items()))  # among equal starts, a step comes after its parent
            below = [run_id] if found else []
            while below:
                steps = {run.id: run for run in _runs_by(tx, "parent", below) if run.id not in found}
                found |= steps
                below = list(steps)
        return sorted(found.values(), key=_start)

    def summaries(self) -> list[Summary]:
        last = ", ".join(f"runs.{name}" for name in RunRecord._fields)
        with self._database.read() as tx:
            running = tx.rows("SELECT DISTINCT handler FROM active_runs")
            rows = tx.rows(
                f"""SELECT summaries.handler, succeeded, failed, skipped, {last}
                    FROM summaries LEFT JOIN runs ON runs.id = last_id"""
            )
        found = {handler: Summary(handler, None, 0, 0, 0) for (handler,) in running}
        for row in rows:
            found[row[0]] = Summary(row[0], None if row[4] is None else to_run(row[4:]), *row[1:4])
        return [found[handler] for handler in sorted(found)]


def _runs_by(tx: Transaction, column: str, values: Collection[str]) -> list[RunRecord]:
    return [
        to_run(row)
        for table in _RUN_TABLES
        for row in tx.rows(f"SELECT {RUN_COLUMNS} FROM {table} WHERE {column} = ANY(?)", tx.array(values))
    ]


def _start(run: RunRecord) -> float:
    return run.started_at
