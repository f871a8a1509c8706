"""Limits that hold between all members. They are decided in the claim, under a lock for each handler.

A limit on a whole handler only caps the claim: it counts the handler's running jobs, and its rows in
`starts`, each of which stands for some claims until their period has passed.

A limit with `per` must also get past the jobs that it holds back. Producers know nothing of limits, so
a claim works out each job's lane when it first meets the job. The job then gets a `place` in its lane,
or is parked there, out of the index of due jobs. Places are marks on jobs, so none can leak: however a
job ends, it turns up in the index `FREED`, and the next claim gives its place to the best parked job.
A lane with parked jobs always has a job with a place, or a row in `starts`, whose end will wake it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from runner.stores.lanes import lane_of, load_limits, value_of
from runner.stores.records import Claim, Demand, JobLimit, Room
from runner.stores.sql.database import NO_LIMIT, ONE_PLAN, Row, Transaction
from runner.stores.sql.listing import AT_LIMIT, HELD
from runner.stores.sql.places import (
    OF_HANDLER,
    PLACE,
    PLACE_IN_ORDER,
    STEP,
    add_starts,
    free_places,
    parked_on,
    wake,
    with_parked_jobs,
)
from runner.stores.sql.text import unpack

#: No one announces a free place under a limit on a whole handler, so it is looked at this often.
_LOOK_SECONDS = 0.1
_READ_BYTES = 8 << 20

_RUNNING = f"""{ONE_PLAN} SELECT count(*), count(nullif(member, ?)) FROM jobs
    WHERE {HELD.condition} AND handler = ?"""
_PLACED = """SELECT lane, count(*), count(member), count(CASE WHEN member = ? THEN 1 END)
    FROM jobs WHERE place > 0 AND lane = ANY(?) GROUP BY lane"""
_STARTED = """SELECT lane, sum(jobs), sum(CASE WHEN member = ? THEN jobs ELSE 0 END), min(until)
    FROM starts WHERE lane = ANY(?) GROUP BY lane"""
# Only a job that was imported with its place can be parked before it is due.
_UNPARK = "delayed = CASE WHEN due_at > ? THEN 1 ELSE 0 END"


class LaneReader(ABC):
    """What each database reads in its own way."""

    @abstractmethod
    def large_arguments(self, tx: Transaction, ids: Sequence[int], max_bytes: int) -> dict[int, str]:
        """The arguments of these jobs, in order, up to and with the first that passes `max_bytes`."""

    @abstractmethod
    def parked(self, tx: Transaction, route: Row, lanes: Collection[int], most: int) -> list[Row]:
        """The negated priority, the id and the lane of the best `most` parked jobs of each lane."""


class _Use:
    """What one lane has of its limit. `own` is the claiming member's part."""

    placed = running = own_running = started = own_started = 0
    next_start = 0.0


class Limits:
    """The limits of some handlers, for the length of one claim."""

    def __init__(
        self, tx: Transaction, reader: LaneReader, member: int, demand: Demand, handlers: Collection[str]
    ) -> None:
        self._tx, self._reader, self._member, self._demand = tx, reader, member, demand
        self._limits = {name: demand.limits[name] for name in handlers if name in demand.limits}
        self.keyed = {name for name, limit in self._limits.items() if limit.per is not None}
        #: Those whose jobs this claim must leave alone: it has not locked them, or has parked enough.
        self.closed = demand.limits.keys() - self._limits.keys()
        self.parked = 0
        self._lanes: dict[int, int] = {}  # by job
        self._unclaimed: set[int] = set()  # of the jobs that were parked, and now have a place
        self._looks_again = False
        self._members = Counter[str]()
        if handlers:
            tx.lock_limits(handlers)
        if any(limit.per_process for limit in self._limits.values()):
            for (text,) in tx.rows("SELECT limits FROM members"):
                self._members.update(load_limits(text).keys())

    def catch_up(self, freed: Mapping[str, list[Row]], parked: Mapping[str, list[Row]]) -> bool:
        """Give parked jobs the room that has come free, and say whether any may have gone.

        Both mappings give routes, by handler.
        """
        tx, unlimited = self._tx, parked.keys() - self.keyed  # this worker's code has no such limit
        for handler, limit in self._limits.items():
            lanes = free_places(tx, freed.get(handler, ()))
            if limit.rate or handler in parked:
                ended = f"FROM starts WHERE {OF_HANDLER} AND until <= ?"
                if woken := tx.rows(f"SELECT DISTINCT lane {ended}", handler, tx.now):
                    tx.run(f"DELETE {ended}", handler, tx.now)
                    lanes.update(lane for (lane,) in woken)
            if lanes and handler in parked and handler in self.keyed:
                self._unpark(handler, lanes, parked[handler])
        for handler in unlimited:
            for route in parked[handler]:
                some = f"SELECT id FROM jobs WHERE {parked_on(tx)} LIMIT ? FOR UPDATE SKIP LOCKED"
                tx.run(f"UPDATE jobs SET {_UNPARK} WHERE id IN ({some})", tx.now, *route, self._demand.limit)
        return bool(unlimited or self._unclaimed)

    def rooms(self) -> list[Room]:
        """For the limits on whole handlers."""
        tx, rooms = self._tx, []
        for handler in self._limits.keys() - self.keyed:
            concurrency, rate = self._limits[handler][:2]
            room = self._demand.limit
            if concurrency:
                ((running, elsewhere),) = tx.rows(_RUNNING, self._member, handler)
                self._looks_again |= bool(elsewhere) and concurrency - running < room
                room = min(room, concurrency - running)
            if rate:
                started = tx.value("SELECT sum(jobs) FROM starts WHERE lane = ?", lane_of(handler))
                room = min(room, rate[0] - int(started or 0))
            rooms.append(Room(frozenset([handler]), max(0, room), max(0, room)))
        return rooms

    def admit(self, candidates: list[Claim]) -> list[Claim]:
        """Those that may start, best first. The others are parked, or left for another member."""
        stopped: set[int] = set()
        for handler in self.keyed:
            if own := [claim for claim in candidates if claim.handler == handler]:
                stopped.update(self._sort(handler, own))
        if self.parked >= STEP:
            self.closed |= self.keyed
            self._tx.topics.add("jobs")  # the next claim goes on at once
        return [claim for claim in candidates if claim.id not in stopped] if stopped else candidates

    def count_starts(self, claims: Sequence[Claim]) -> None:
        if self._unclaimed:
            self._unclaimed.difference_update(claim.id for claim in claims)
        for handler, limit in self._limits.items():
            if limit.rate:
                whole = lane_of(handler)
                starts = Counter(
                    self._lanes.get(each.id, whole) for each in claims if each.handler == handler
                )
                add_starts(self._tx, handler, starts, self._tx.now + limit.rate[1], self._member)

    def finish(self) -> None:
        if self._unclaimed:
            self._tx.topics.add("jobs")

    def next_start(self, waiting: Collection[str]) -> float | None:
        """When a rate next lets a job of one of these handlers start, or a lane is to be woken."""
        sql = f"SELECT until FROM starts WHERE {OF_HANDLER} ORDER BY until LIMIT 1"
        with_starts = self.keyed.union(name for name, limit in self._limits.items() if limit.rate)
        times = (self._tx.value(sql, handler) for handler in with_starts.intersection(waiting))
        return min((at for at in times if at is not None), default=None)

    def next_look(self) -> float | None:
        return self._tx.now + _LOOK_SECONDS if self._looks_again else None

    def _sort(self, handler: str, claims: list[Claim]) -> list[int]:
        """Give each of a handler's jobs a place or park it, and return those that may not start."""
        tx, limit = self._tx, self._limits[handler]
        concurrency, rate = limit.concurrency or NO_LIMIT, limit.rate[0] if limit.rate else NO_LIMIT
        most_placed, most_started = self._bounds(handler)
        lanes = self._lanes_of(handler, claims)
        self._lanes |= lanes
        sql = "SELECT id, lane FROM jobs WHERE id = ANY(?) AND (place > 0) IS TRUE"
        had: dict[int, int] = dict(tx.rows(sql, tx.array(lanes)))
        # With no rate, a job that has its place needs nothing more.
        needs_all = limit.rate or limit.per_process
        uses = self._uses(limit, {lane for job, lane in lanes.items() if needs_all or had.get(job) != lane})
        placed, parked, stopped = {}, {}, []
        for job_id, lane in lanes.items():
            use = uses[lane]
            if had.get(job_id) != lane:
                if use.placed >= most_placed or use.started + use.placed - use.running >= most_started:
                    parked[job_id] = lane
                    continue
                use.placed += 1
                placed[job_id] = lane
            if not needs_all:
                continue
            if use.started >= most_started:  # as a retry, it has a place that set no start aside
                tx.run(
                    "UPDATE jobs SET delayed = 1, due_at = ? WHERE id = ?", use.next_start or tx.now, job_id
                )
                stopped.append(job_id)
            elif limit.per_process and (use.own_running >= concurrency or use.own_started >= rate):
                stopped.append(job_id)
            else:
                use.running += 1
                use.own_running += 1
                use.started += 1
                use.own_started += 1
        if placed:
            tx.update_each("lane", placed, ("place = ?", _place(limit)), ("true",))
        if parked:
            tx.update_each("lane", parked, ("place = 0, delayed = ?", AT_LIMIT), ("true",))
            self.parked += len(parked)
        # A job changes lanes when its arguments are replaced, or `per` is changed.
        wake(tx, handler, [lane for job_id, lane in had.items() if lanes[job_id] != lane], tx.now)
        return [*stopped, *parked]

    def _lanes_of(self, handler: str, claims: list[Claim]) -> dict[int, int]:
        limit = self._limits[handler]
        lanes = {claim.id: lane_of(handler, value_of(limit, unpack(claim.arguments))) for claim in claims}
        large = [claim.id for claim in claims if not claim.arguments]
        while large:
            texts = self._reader.large_arguments(self._tx, large, _READ_BYTES)
            lanes |= {
                job_id: lane_of(handler, value_of(limit, unpack(text))) for job_id, text in texts.items()
            }
            del large[: len(texts)]
            self.parked += STEP // 5 * bool(large)  # reading so much counts as work too
        return lanes

    def _bounds(self, handler: str) -> tuple[int, int]:
        """The places and the starts that a lane may have, between all members."""
        limit = self._limits[handler]
        members = max(1, self._members[handler]) if limit.per_process else 1
        return (limit.concurrency or NO_LIMIT) * members, (
            limit.rate[0] if limit.rate else NO_LIMIT
        ) * members

    def _uses(self, limit: JobLimit, lanes: Collection[int]) -> defaultdict[int, _Use]:
        tx, uses = self._tx, defaultdict[int, _Use](_Use)
        if not lanes:
            return uses
        for lane, placed, running, own in tx.rows(_PLACED, self._member, tx.array(lanes)):
            use = uses[lane]
            use.placed, use.running, use.own_running = placed, running, own
        for lane, started, own, until in (
            tx.rows(_STARTED, self._member, tx.array(lanes)) if limit.rate else ()
        ):
            use = uses[lane]
            use.started, use.own_started, use.next_start = int(started), int(own), until
        return uses

    def _unpark(self, handler: str, lanes: set[int], routes: list[Row]) -> None:
        tx, limit = self._tx, self._limits[handler]
        most_placed, most_started = self._bounds(handler)
        lanes = with_parked_jobs(tx, routes, lanes)
        uses, by_room = self._uses(limit, lanes), defaultdict(list)
        for lane in lanes:
            use = uses[lane]
            room = min(most_placed - use.placed, most_started - use.started - use.placed + use.running, STEP)
            by_room[room].append(lane)
        chosen: dict[int, int] = {}
        for room, alike in by_room.items():
            found = [
                row for route in routes if room > 0 for row in self._reader.parked(tx, route, alike, room)
            ]
            if len(routes) > 1:
                found = _best_of_each(found, room)
            chosen |= {job_id: lane for _, job_id, lane in found}
        if not chosen:
            return
        still = f"SELECT id FROM jobs WHERE id = ANY(?) AND delayed + 0 = {AT_LIMIT} FOR UPDATE SKIP LOCKED"
        sql = f"UPDATE jobs SET {_UNPARK}, place = ? WHERE id IN ({still})"
        moved = tx.run(sql, tx.now, _place(limit), tx.array(chosen))
        if moved < len(chosen):  # one is being replaced or cancelled
            wake(tx, handler, chosen.values(), tx.now + _LOOK_SECONDS)
        self._unclaimed.update(chosen)


def _place(limit: JobLimit) -> int:
    return PLACE_IN_ORDER if limit.concurrency == 1 else PLACE


def _best_of_each(parked: list[Row], most: int) -> list[Row]:
    by_lane = defaultdict(list)
    for row in sorted(parked):
        by_lane[row[2]].append(row)
    return [row for rows in by_lane.values() for row in rows[:most]]
