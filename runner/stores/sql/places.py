"""The places and the parked jobs of lanes, and what wakes a lane. `limits.py` gives the whole picture."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from runner.stores.sql.database import ONE_PLAN, Columns, Row, Transaction
from runner.stores.sql.listing import AT_LIMIT, BLOCKED, FREED, heads, on_route

#: Values of `place`. The second is kept while the job waits for a retry.
PLACE, PLACE_IN_ORDER = 1, 2
#: How many jobs one commit parks or frees, so that a flood of them holds no lock for long.
STEP = 5000
OF_HANDLER = "name_hash(handler) = name_hash(?)"


def parked_on(tx: Transaction) -> str:
    """The condition for the parked jobs of one route."""
    return f"{BLOCKED.condition} AND {on_route(tx)} AND delayed = {AT_LIMIT}"


def let_go(tx: Transaction) -> None:
    """Take their places from all jobs that have ended, so that those can be deleted."""
    routes = tx.rows(heads(tx, FREED, tx.route, ", ".join(f"head.{name}" for name in tx.route)))
    if routes:
        tx.lock_limits({row[1] for row in routes})
    for row in routes:
        while lanes := free_places(tx, [row[2:]]):
            wake(tx, row[1], lanes, tx.now)


def forget_idle(tx: Transaction) -> None:
    """Delete the starts that no longer count, for handlers with no parked jobs for them to wake."""
    idle = {row[0] for row in tx.rows("SELECT DISTINCT handler FROM starts WHERE until <= ?", tx.now)}
    if idle:
        tx.lock_limits(idle)
        idle -= {row[1] for row in tx.rows(heads(tx, BLOCKED, tx.route, "0"))}
    for handler in idle:
        tx.run(f"DELETE FROM starts WHERE {OF_HANDLER} AND until <= ?", handler, tx.now)


def free_places(tx: Transaction, routes: Iterable[Row]) -> set[int]:
    sql = f"""SELECT id, lane FROM jobs WHERE {FREED.condition} AND {on_route(tx)}
              LIMIT {STEP} FOR UPDATE SKIP LOCKED"""
    lanes: dict[int, int] = dict(row for route in routes for row in tx.rows(sql, *route))
    if lanes:
        tx.send("UPDATE jobs SET place = 0 WHERE id = ANY(?)", tx.array(lanes))
    return set(lanes.values())


def wake(tx: Transaction, handler: str, lanes: Iterable[int], at: float) -> None:
    """Have a later claim look for room in these lanes."""
    if none := dict.fromkeys(lanes, 0):
        add_starts(tx, handler, none, at, 0)
        tx.topics.add("jobs")


def add_starts(tx: Transaction, handler: str, starts: Mapping[int, int], until: float, member: int) -> None:
    if count := len(starts):
        alike: Columns = {"handler": [handler] * count, "member": [member] * count, "until": [until] * count}
        tx.insert("starts", {"lane": [*starts], "jobs": [*starts.values()], **alike})


def with_parked_jobs(tx: Transaction, routes: Iterable[Row], lanes: set[int]) -> set[int]:
    """These lanes, less those that are quickly seen to have no parked job on these routes.

    Mostly a few crowded lanes have all the parked jobs, and it is cheaper to list those than to ask each.
    """
    if (most := len(lanes) // 4) < 2:
        return lanes
    first = f"SELECT lane FROM jobs WHERE {parked_on(tx)}"
    sql = f"""{ONE_PLAN}
        WITH RECURSIVE crowded (found) AS (
            SELECT ({first} ORDER BY lane LIMIT 1)
            UNION ALL
            SELECT ({first} AND lane > found ORDER BY lane LIMIT 1) FROM crowded WHERE found IS NOT NULL)
        SELECT found FROM crowded LIMIT ?"""
    crowded: set[int] = set()
    for route in routes:
        *found, last = (lane for (lane,) in tx.rows(sql, *route, *route, most))
        if last is not None:  # there may be more
            return lanes
        crowded.update(found)
    return lanes & crowded


def keeping_order(tx: Transaction, ids: Collection[int]) -> dict[int, int]:
    """The lanes of those of these jobs that the rest of their lanes wait for."""
    # One that is parked before it is due was imported, and no worker has given it its place yet.
    is_ahead = f"place = {PLACE_IN_ORDER} OR (delayed = {AT_LIMIT} AND due_at > ?)"
    sql = f"SELECT id, lane FROM jobs WHERE id = ANY(?) AND (finished_at IS NULL AND ({is_ahead})) IS TRUE"
    return dict(tx.rows(sql, tx.array(ids), tx.now))


def park_first(tx: Transaction, lanes: Mapping[int, int]) -> None:
    """Park imported jobs in their lanes, which are given by id, ahead of the jobs that came with them.

    The next claim gives each its place, or leaves it parked while a job that was here before has that.
    """
    sql = "SELECT id, handler FROM jobs WHERE id = ANY(?) AND (state = 'queued' AND delayed < 2) IS TRUE"
    handlers: dict[int, str] = dict(tx.rows(sql, tx.array(lanes)))
    if not handlers:
        return
    sql = f"UPDATE jobs SET delayed = {AT_LIMIT}, lane = ? WHERE id = ?"
    tx.run_each(sql, [(lanes[job_id], job_id) for job_id in handlers])
    for handler in (names := {*handlers.values()}):
        wake(tx, handler, [lanes[job_id] for job_id in handlers if handlers[job_id] == handler], 0.0)
    tx.lock_limits(names)  # or a claim that is under way could meet the others, having missed these
