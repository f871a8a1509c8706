"""`HistoryStore` in SQL."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from runner.stores.outputs import OutputRecord
from runner.stores.records import RunRecord, Summary
from runner.stores.sql.database import Transaction, bounded, where
from runner.stores.sql.outputs import SqlOutputs
from runner.stores.sql.outputs import save as save_outputs
from runner.stores.sql.runs import ENDED_STATES, RUN_COLUMNS, save, states, to_run

_RUN_TABLES = ("active_runs", "runs")


class SqlHistory(SqlOutputs):
    def record(self, member: int, runs: Sequence[RunRecord], outputs: Sequence[OutputRecord] = ()) -> None:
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
            save_outputs(tx, member, outputs)

    def take_unreported(
        self, member: int, handlers: Collection[str], jobs_only: bool = False
    ) -> list[RunRecord]:
        wanted = set(handlers)
        open_to = "coalesce(reporter, ?) = ?"
        with self._database.read() as tx:  # there is seldom anything, and reading holds up no one
            sql = f"SELECT seq, handler, job_id FROM runs WHERE unreported = 1 AND {open_to}"
            rows = tx.rows(sql, member, member)
        ours = [seq for seq, name, job_id in rows if name in wanted and (job_id is not None or not jobs_only)]
        if not ours:
            return []
        with self._database.write_state() as tx:
            if not tx.hold_member(member):
                return []
            chosen = f"seq = ANY(?) AND unreported + 0 = 1 AND {open_to}"
            parameters = (tx.array(ours), member, member)
            tx.run(f"UPDATE runs SET reporter = ? WHERE {chosen}", member, *parameters)
            taken = tx.rows(f"SELECT {RUN_COLUMNS} FROM runs WHERE {chosen} ORDER BY seq", *parameters)
        return sorted(map(to_run, taken), key=_start)

    def mark_reported(self, ids: Collection[str]) -> None:
        if ids:
            with self._database.write_state() as tx:
                tx.run("UPDATE runs SET unreported = 0, reporter = NULL WHERE id = ANY(?)", tx.array(ids))

    def find(
        self,
        handler: str | None = None,
        state: str | None = None,
        since: float | None = None,
        limit: int = 100,
        job_id: int | None = None,
        until: float | None = None,
    ) -> list[RunRecord]:
        found: list[RunRecord] = []
        limit = bounded(limit)
        if job_id is not None:
            return [
                run
                for run in self._attempts(job_id)
                if handler in (None, run.handler)
                and state in (None, run.state)
                and (since is None or run.started_at >= since)
                and (until is None or run.started_at <= until)
            ][:limit]
        with self._database.read() as tx:
            # Both indexes are by state first, then by start.
            for each in ("running", *ENDED_STATES):
                if state in (None, each):
                    table, tie = ("active_runs", "id") if each == "running" else ("runs", "seq")
                    chosen, parameters = where(
                        {
                            "name_hash(handler) = name_hash(?)": handler,
                            "state = ?": each,
                            "started_at >= ?": since,
                            "started_at <= ?": until,
                        }
                    )
                    sql = f"""SELECT {RUN_COLUMNS} FROM {table} WHERE {chosen}
                              ORDER BY started_at DESC, {tie} DESC LIMIT ?"""
                    found += map(to_run, tx.rows(sql, *parameters, limit))
        return sorted(found, key=_start, reverse=True)[:limit]

    def count(self, handler: str | None = None, state: str | None = None) -> int:
        chosen, parameters = where({"name_hash(handler) = name_hash(?)": handler, "state = ?": state})
        with self._database.read() as tx:
            return sum(
                tx.value(f"SELECT count(*) FROM {table} WHERE {chosen}", *parameters) for table in _RUN_TABLES
            )

    def during(self, handlers: Collection[str], since: float, limit: int) -> list[RunRecord]:
        columns, wanted = RUN_COLUMNS.replace("error", "NULL"), set(handlers)
        ended = f"""SELECT {columns} FROM runs WHERE name_hash(handler) = name_hash(?)
                    AND coalesce(finished_at, started_at) >= ? ORDER BY started_at + 0 DESC LIMIT ?"""
        with self._database.read() as tx:
            rows = [row for row in tx.rows(f"SELECT {columns} FROM active_runs") if row[1] in wanted]
            rows += [row for name in wanted for row in tx.rows(ended, name, since, bounded(limit))]
        return list(map(RunRecord._make, rows))

    def _attempts(self, job_id: int) -> list[RunRecord]:
        with self._database.read() as tx:
            ended = tx.rows(f"SELECT seq, {RUN_COLUMNS} FROM runs WHERE job_id = ?", bounded(job_id))
            active = tx.rows(f"SELECT {RUN_COLUMNS} FROM active_runs WHERE job_id = ?", bounded(job_id))
        rows = [*active, *(row[1:] for row in sorted(ended, reverse=True))]
        return sorted(map(to_run, rows), key=_start, reverse=True)

    def chain(self, run_id: str) -> list[RunRecord]:
        with self._database.read() as tx:
            found: dict[str, RunRecord] = {}
            above: str | None = run_id
            while above is not None and above not in found and (step := _runs_by(tx, "id", [above])):
                found[above] = step[0]
                above = step[0].parent
            found = dict(reversed(found.items()))  # among equal starts, a step comes after its parent
            found |= _steps_after(tx, [run_id] if found else [])
        return sorted(found.values(), key=_start)

    def steps_after(self, run_ids: Collection[str]) -> list[RunRecord]:
        with self._database.read() as tx:
            return list(_steps_after(tx, run_ids).values())

    def summaries(self) -> list[Summary]:
        last = ", ".join(f"runs.{name}" for name in RunRecord._fields)
        with self._database.read() as tx:
            running = tx.rows("SELECT DISTINCT handler FROM active_runs WHERE job_id IS NULL")
            rows = tx.rows(
                f"""SELECT summaries.handler, succeeded, failed, skipped, {last}
                    FROM summaries LEFT JOIN runs ON runs.id = last_id"""
            )
        found = {handler: Summary(handler, None, 0, 0, 0) for (handler,) in running}
        for row in rows:
            found[row[0]] = Summary(row[0], None if row[4] is None else to_run(row[4:]), *row[1:4])
        return [found[handler] for handler in sorted(found)]


def _steps_after(tx: Transaction, parents: Collection[str]) -> dict[str, RunRecord]:
    found: dict[str, RunRecord] = {}
    while parents:
        parents = steps = {run.id: run for run in _runs_by(tx, "parent", parents) if run.id not in found}
        found |= steps
    return found


def _runs_by(tx: Transaction, column: str, values: Collection[str]) -> list[RunRecord]:
    return [
        to_run(row)
        for table in _RUN_TABLES
        for row in tx.rows(f"SELECT {RUN_COLUMNS} FROM {table} WHERE {column} = ANY(?)", tx.array(values))
    ]


def _start(run: RunRecord) -> float:
    return run.started_at
