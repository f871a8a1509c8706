"""What a page needs of many routes at once, at a few index seeks for each."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from runner.stores.sql.database import Row, Transaction, bounded
from runner.stores.sql.listing import (
    AT_LIMIT,
    BEHIND_KEY,
    BLOCKED,
    DELAYED,
    DUE,
    ENDED,
    HELD,
    IN_LINE,
    TIMED,
    WAITING,
    heads,
)

_TIMES = "SELECT id, handler, state, due_at, started_at, finished_at FROM jobs"
_MOST_PRIORITIES = 100


def times(tx: Transaction, handlers: Collection[str], since: float, limit: int) -> Iterator[Row]:
    """The fields of `JobTimes`. No arguments are read, as they may be large."""
    wanted, (columns, on_route) = set(handlers), _route(tx)
    for part in (DELAYED, WAITING, *ENDED.values()):
        recent = f"{part.order} >= ? ORDER BY {part.order}{' DESC' * (part.state in ENDED)}"
        sql = f"{_TIMES} WHERE {part.condition} AND {on_route} AND {recent} LIMIT ?"
        for _, handler, *route in tx.rows(heads(tx, part, tx.route, columns)):
            if handler in wanted:
                yield from tx.rows(sql, *route, since, bounded(limit))
    yield from (row for row in tx.rows(f"{_TIMES} WHERE {HELD.condition}") if row[1] in wanted)


def oldest_due(tx: Transaction) -> dict[str, float]:
    """By queue, in seconds. Each priority has a line of its own, whose first job stands for it."""
    columns, on_route = _route(tx)
    firsts = tx.rows(heads(tx, TIMED, ("state", *tx.route), "head.due_at"))
    same_line = " AND ".join(f"{name} = head.{name}" for name in (*tx.route, "risk"))
    lowest = f"(SELECT min(priority) FROM jobs WHERE {DUE.condition} AND {same_line})"
    below = f"""SELECT due_at, priority FROM jobs WHERE {DUE.condition} AND {on_route} AND risk = ?
                AND priority < ? ORDER BY priority DESC, id LIMIT 1"""
    lines = heads(tx, DUE, (*tx.route, "risk"), f"head.due_at, head.priority, {lowest}, {columns}, head.risk")
    for queue, handler, at, priority, least, *line in tx.rows(lines):
        firsts.append((queue, handler, at))
        for _ in range(_MOST_PRIORITIES):
            if priority == least:
                break
            ((at, priority),) = tx.rows(below, *line, priority)
            firsts.append((queue, handler, at))
    ages: dict[str, float] = {}
    for queue, _, at in firsts:
        if at is not None and at <= tx.now:
            ages[queue] = max(tx.now - at, ages.get(queue, 0.0))
    return ages


def held_back(tx: Transaction) -> list[Row]:
    """Queue, handler, reason and number of the queued jobs that a free worker could not claim."""
    on_route = " AND ".join(f"{name} = head.{name}" for name in tx.route)
    found = []
    for reason, part, condition, value in (
        ("delay", DELAYED, "due_at > ?", tx.now),
        ("key", BLOCKED, "delayed = ?", BEHIND_KEY),
        ("limit", BLOCKED, "delayed = ?", AT_LIMIT),
        ("backfill", BLOCKED, "delayed = ?", IN_LINE),
    ):
        size = f"(SELECT count(*) FROM jobs WHERE {part.condition} AND {on_route} AND {condition})"
        rows = tx.rows(heads(tx, part, tx.route, size), value)
        found += [(queue, handler, reason, jobs) for queue, handler, jobs in rows if jobs]
    return found


def _route(tx: Transaction) -> tuple[str, str]:
    """The columns of `head` that name its route, and a condition that takes them."""
    return ", ".join(f"head.{name}" for name in tx.route), " AND ".join(f"{name} = ?" for name in tx.route)
