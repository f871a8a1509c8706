"""The `Memory` protocol in SQL."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import inf

from runner.errors import StoreUnavailable, UsageError
from runner.stores.protocol import CORRECTED_CLOCK
from runner.stores.records import Recollection, RunRecord, Slot, Summary, Verdict
from runner.stores.sql import runs as history
from runner.stores.sql.database import Database, Transaction, bounded, where
from runner.stores.sql.runs import RUN_COLUMNS, TALLIES, to_run
from runner.stores.sql.text import pack, pack_all, unpack

_ALL_SLOTS = "SELECT key, newest FROM slots"
_RECEIPTS = "imported"
_RUN_TABLES = ("active_runs", "runs")


class SqlMemory:
    def __init__(self, database: Database) -> None:
        self._database = database

    @contextmanager
    def _writing(self) -> Iterator[Transaction]:
        with self._database.write() as tx:
            tx.lock_memory()
            yield tx

    def slots(self, unseen: Mapping[str, float]) -> dict[str, float]:
        with self._writing() if unseen else self._database.read() as tx:
            _set_slots(tx, unseen, "DO NOTHING")
            return dict(tx.rows(_ALL_SLOTS))

    def fire(self, peer: int, slots: Sequence[Slot]) -> list[Verdict]:
        with self._writing() as tx:
            if not tx.hold_peer(peer):
                raise StoreUnavailable(
                    f"The store {self._database.location} gave this process up for dead; it must join again."
                )
            newest = _newest(tx, [slot.key for slot in slots if slot.key is not None])
            elsewhere = {row[0] for row in tx.rows("SELECT origin FROM active_runs WHERE peer <> ?", peer)}
            # A slot that was recorded before has moved its key, so only one that is not ahead can repeat.
            repeats = [
                run.id
                for run, key, _ in slots
                if key is None or run.scheduled_at is None or run.scheduled_at <= newest.get(key, -inf)
            ]
            before = history.states(tx, "runs", repeats) | history.states(tx, "active_runs", repeats)
            verdicts: list[Verdict] = []
            written: dict[str, RunRecord] = {}
            moved: dict[str, float] = {}
            for run, key, overlap in slots:
                if run.id in before:
                    skipped = before[run.id] == "skipped" and run.state == "running"
                    verdicts.append("skipped" if skipped else "recorded")
                    continue
                if key is not None and _taken(run, newest.get(key)):
                    verdicts.append("taken")
                    continue
                if run.origin not in elsewhere or run.state != "running" or overlap == "allow":
                    verdicts.append("recorded")
                elif overlap == "queue":
                    verdicts.append("busy")
                    continue
                else:
                    verdicts.append("skipped")
                    reason = "Its last run was still going in another process."
                    run = run._replace(state="skipped", finished_at=run.started_at, error=reason)
                written[run.id], before[run.id] = run, run.state
                if key is not None and run.scheduled_at is not None:
                    newest[key] = moved[key] = run.scheduled_at
            _set_slots(tx, moved, "DO UPDATE SET newest = excluded.newest")
            history.save(tx, peer, written.values())
            return verdicts

    def record(self, peer: int, runs: Sequence[RunRecord]) -> None:
        latest: dict[str, RunRecord] = {}
        for run in runs:
            if run.id not in latest or latest[run.id].state == "running":
                latest[run.id] = run
        with self._writing() as tx:
            ended = history.states(tx, "runs", latest)
            fresh = [run for run in latest.values() if run.id not in ended]
            if not tx.hold_peer(peer):
                # No rescue would ever end a running run of a peer that has been removed already.
                fresh = [run for run in fresh if run.state != "running"]
            history.save(tx, peer, fresh)

    def take_interrupted(self, handlers: Collection[str]) -> list[RunRecord]:
        with self._database.read() as tx:
            untaken = tx.rows("SELECT seq, handler FROM runs WHERE untaken = 1")
        wanted = set(handlers)
        if not (ours := [seq for seq, handler in untaken if handler in wanted]):
            return []
        with self._writing() as tx:
            sql = f"UPDATE runs SET untaken = 0 WHERE seq = ANY(?) AND untaken = 1 RETURNING {RUN_COLUMNS}"
            return sorted(map(to_run, tx.rows(sql, tx.array(ours))), key=_start)

    def history(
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

    def lease(self, peer: int, names: Collection[str]) -> set[str]:
        with self._writing() as tx:
            if not tx.hold_peer(peer):
                return set()
            wanted = set(names)
            holders: dict[str, int] = dict(tx.rows("SELECT name, peer FROM leases"))
            held = {name for name, holder in holders.items() if holder == peer}
            if spare := held - wanted:
                tx.run("DELETE FROM leases WHERE name = ANY(?)", tx.array(spare))
                tx.topics.add("control")
            if free := list(wanted - holders.keys()):
                tx.insert("leases", {"name": free, "peer": [peer] * len(free)})
            return (held & wanted).union(free)

    def notes(self, topic: str) -> dict[str, str]:
        with self._database.read() as tx:
            rows = tx.rows("SELECT name, text FROM notes WHERE digest(topic) = digest(?)", pack(topic))
        return {unpack(name): unpack(text) for name, text in rows}

    def note(self, topic: str, changes: Mapping[str, str | None]) -> None:
        with self._writing() as tx:
            set_notes(tx, topic, changes)


def set_notes(tx: Transaction, topic: str, changes: Mapping[str, str | None]) -> None:
    if gone := [(pack(topic), pack(name)) for name, text in changes.items() if text is None]:
        tx.run_each("DELETE FROM notes WHERE digest(topic) = digest(?) AND digest(name) = digest(?)", gone)
    if kept := {pack(name): text for name, text in changes.items() if text is not None}:
        tx.insert(
            "notes",
            {"topic": [pack(topic)] * len(kept), "name": [*kept], "text": pack_all([*kept.values()])},
            "ON CONFLICT (digest(topic), digest(name)) DO UPDATE SET text = excluded.text",
        )
    if topic == "control":
        tx.topics.add("control")


def recollect(tx: Transaction, memory: Recollection) -> None:
    tx.lock_memory()
    sql = "SELECT 1 FROM notes WHERE digest(topic) = digest(?) AND digest(name) = digest(?)"
    if tx.rows(sql, _RECEIPTS, pack(memory.receipt)):
        raise UsageError(
            "This export has already been imported here, and its jobs would run twice. Nothing was imported."
        )
    newer = "DO UPDATE SET newest = excluded.newest WHERE excluded.newest > slots.newest"
    _set_slots(tx, memory.slots, newer)
    for topic, notes in (*memory.notes.items(), (_RECEIPTS, {memory.receipt: ""})):
        set_notes(tx, topic, notes)


def _newest(tx: Transaction, keys: Collection[str]) -> dict[str, float]:
    if len(keys) > 2000:  # reading them all is then quicker than looking each up
        return dict(tx.rows(_ALL_SLOTS))
    return dict(tx.rows(f"{_ALL_SLOTS} WHERE key = ANY(?)", tx.array(keys)))


def _taken(run: RunRecord, newest: float | None) -> bool:
    if newest is None or run.scheduled_at is None:
        return False
    return run.scheduled_at <= newest <= run.started_at + CORRECTED_CLOCK


def _set_slots(tx: Transaction, slots: Mapping[str, float], if_present: str) -> None:
    if slots:
        tx.insert("slots", {"key": [*slots], "newest": [*slots.values()]}, f"ON CONFLICT (key) {if_present}")


def _runs_by(tx: Transaction, column: str, values: Collection[str]) -> list[RunRecord]:
    return [
        to_run(row)
        for table in _RUN_TABLES
        for row in tx.rows(f"SELECT {RUN_COLUMNS} FROM {table} WHERE {column} = ANY(?)", tx.array(values))
    ]


def _start(run: RunRecord) -> float:
    return run.started_at
