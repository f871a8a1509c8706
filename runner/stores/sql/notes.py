"""`NoteStore` in SQL."""

from __future__ import annotations

from collections.abc import Mapping

from runner.stores.sql.database import Database, Transaction
from runner.stores.sql.text import pack, pack_all, unpack


class SqlNotes:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, topic: str) -> dict[str, str]:
        with self._database.read() as tx:
            rows = tx.rows("SELECT name, text FROM notes WHERE digest(topic) = digest(?)", pack(topic))
        return {unpack(name): unpack(text) for name, text in rows}

    def set(self, topic: str, changes: Mapping[str, str | None]) -> None:
        with self._database.write_state() as tx:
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
