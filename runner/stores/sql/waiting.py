"""What queued jobs wait for, for people. It only reads, and knows the limits that members declare."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from runner.stores.lanes import lane_of, load_limits, value_of
from runner.stores.records import AtLimit, JobLimit, Wait
from runner.stores.sql.database import Transaction
from runner.stores.sql.listing import AT_LIMIT, BEHIND_KEY, BLOCKED, DUE, HELD, IN_LINE, count_part, heads
from runner.stores.sql.places import parked_on
from runner.stores.sql.text import unpack

_HOLDER = """
    SELECT holder.id FROM jobs, jobs AS holder WHERE jobs.id = ?
    AND digest(holder.handler) = digest(jobs.handler) AND digest(holder.key) = digest(jobs.key)
    AND holder.key IS NOT NULL AND holder.finished_at IS NULL AND holder.behind IS NULL"""


def why(tx: Transaction, ids: Sequence[int]) -> dict[int, Wait]:
    limits = _declared(tx)
    full = _full(tx, limits, _running(tx)) if limits else set()
    waits = {}
    sql = "SELECT id, handler, delayed, due_at FROM jobs WHERE id = ANY(?) AND (state = 'queued') IS TRUE"
    for job_id, handler, delayed, due_at in tx.rows(sql, tx.array(ids)):
        limit = limits.get(handler)
        if delayed == BEHIND_KEY and (holder := tx.value(_HOLDER, job_id)):
            waits[job_id] = Wait("key", job_id=holder)
        elif delayed and due_at > tx.now:
            waits[job_id] = Wait("delay", until=due_at)
        elif delayed == IN_LINE:
            waits[job_id] = Wait("backfill")
        elif delayed == AT_LIMIT or handler in full:
            waits[job_id] = Wait("limit", limit=limit, value=_value(tx, limit, job_id))
    return waits


def at_limits(tx: Transaction, most: int) -> list[AtLimit]:
    limits, running = _declared(tx), _running(tx)
    waiting = Counter[str]()
    if full := _full(tx, limits, running):
        for _, handler, jobs in count_part(tx, DUE):
            waiting[handler] += jobs if handler in full else 0
    lanes: dict[str, Counter[int]] = {}
    samples: dict[int, int] = {}
    columns = ", ".join(f"head.{name}" for name in tx.route)
    sql = f"""SELECT lane, count(*), min(id + 0) FROM jobs WHERE {parked_on(tx)} GROUP BY lane"""
    for _, handler, *route in tx.rows(heads(tx, BLOCKED, tx.route, columns)):
        for lane, jobs, samples[lane] in tx.rows(sql, *route):
            lanes.setdefault(handler, Counter())[lane] += jobs
            waiting[handler] += jobs
    found = []
    for handler in sorted({*limits, *lanes}):
        limit = limits.get(handler)
        found.append(AtLimit(handler, limit, None, running[handler], waiting[handler]))
        for lane, jobs in lanes[handler].most_common(most) if handler in lanes else ():
            if (value := _value(tx, limit, samples[lane])) is not None:
                held = tx.value("SELECT count(member) FROM jobs WHERE place > 0 AND lane = ?", lane)
                found.append(AtLimit(handler, limit, value, held, jobs))
    return found


def _declared(tx: Transaction) -> dict[str, JobLimit]:
    """Where members differ, the newest counts."""
    texts = tx.rows("SELECT limits FROM members ORDER BY id")
    return {handler: limit for (text,) in texts for handler, limit in load_limits(text).items()}


def _running(tx: Transaction) -> Counter[str]:
    running = Counter[str]()
    for _, handler, jobs in count_part(tx, HELD):
        running[handler] += jobs
    return running


def _full(tx: Transaction, limits: dict[str, JobLimit], running: Counter[str]) -> set[str]:
    """The handlers that are at a limit on all their jobs together."""
    started = "SELECT coalesce(sum(jobs), 0) FROM starts WHERE lane = ? AND until > ?"
    return {
        handler
        for handler, (concurrency, rate, per, *_) in limits.items()
        if per is None
        and (
            (concurrency and running[handler] >= concurrency)
            or (rate and tx.value(started, lane_of(handler), tx.now) >= rate[0])
        )
    }


def _value(tx: Transaction, limit: JobLimit | None, job_id: int) -> str | None:
    if limit is None or limit.per is None:
        return None
    return value_of(limit, unpack(tx.value("SELECT /* whole */ arguments FROM jobs WHERE id = ?", job_id)))
