"""An outbox poller: an application adds rows to its own table, and the daemon delivers each one.

runner run --dir runners_example --tag post --arg body="Your order has shipped"
"""

import sqlite3
from contextlib import closing
from typing import Any

from _data import folder

from runner import Runner, limit, on, populate, retry


def execute(statement: str, *values: object) -> list[dict[str, Any]]:
    """A connection for each statement, since items run on several threads."""
    with closing(sqlite3.connect(folder("outbox") / "app.db")) as database, database:
        database.row_factory = sqlite3.Row
        database.execute("CREATE TABLE IF NOT EXISTS outbox (id INTEGER PRIMARY KEY, body, sent DEFAULT 0)")
        return [dict(row) for row in database.execute(statement, values)]


class Outbox(Runner):
    def on_post(self, body: str) -> None:
        execute("INSERT INTO outbox (body) VALUES (?)", body)

    @populate("deliver", delay="2s")
    def unsent(self) -> list[dict[str, Any]]:
        return execute("SELECT id, body FROM outbox WHERE NOT sent ORDER BY id LIMIT 100")

    @on("deliver")
    @limit(rate="20/s")
    @retry(2)
    def deliver(self, id: int, body: str) -> None:
        # Marked only afterwards: a crash in between delivers it again, to the same file.
        (folder("outbox") / f"message-{id}.txt").write_text(body, encoding="utf-8")
        execute("UPDATE outbox SET sent = 1 WHERE id = ?", id)
