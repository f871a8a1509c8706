"""Claiming due jobs.

The index of due jobs is grouped by route and then by risk. A claim looks at the head of each group,
and reads on only in those that the worker has room for, so jobs that it cannot take cost nothing.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from runner.stores.records import ORDINARY, Batch, Claim, Demand
from runner.stores.selection import Selection
from runner.stores.sql.database import Row, Transaction
from runner.stores.sql.listing import DELAYED, DUE, HELD, heads
from runner.stores.sql.text import MARK, unpack

#: Longer arguments are read only once their job is known to fit.
LARGE_ARGUMENTS = 3000
BEST_FIRST = "ORDER BY priority DESC, id"
#: How many delayed jobs one claim makes due, so that a flood of them holds no lock for long.
_PROMOTIONS = 10_000
_AT_ONCE = 2000  # candidates, which bounds the arguments that are read and then do not fit
_LONGEST_WAIT = 86400.0  # timers refuse the wait for a job that is due in a thousand years


class Group(NamedTuple):
    """The due jobs of one route and risk."""

    key: Row  # the values of `Transaction.route`, then the risk
    most: int  # how many of them the worker has room for


class Claiming(ABC):
    @abstractmethod
    def best(self, tx: Transaction, groups: Sequence[Group], limit: int) -> list[Claim]:
        """Lock and return the best jobs of these groups, best first, with "" for large arguments."""

    @abstractmethod
    def large_arguments(self, tx: Transaction, ids: Sequence[int], max_bytes: int) -> dict[int, str]:
        """The arguments of these jobs, in order, up to and with the first that passes `max_bytes`."""

    def claim(self, tx: Transaction, member: int, demand: Demand) -> Batch:
        next_at = _promote(tx, demand)
        selection = Selection(demand)
        claims: list[Claim] = []
        is_exhausted = False
        # A room that fills refuses the rest of its candidates, so the next round goes on without it.
        while True:
            due, groups = _open_groups(tx, member, demand, selection)
            if is_exhausted or not groups:
                break
            limit = min(selection.left, _AT_ONCE)
            # A group whose best job is behind `limit` others' has nothing to offer.
            candidates = self.best(tx, groups[:limit], limit)
            claims += self._take(tx, member, selection, candidates)
            if len(claims) == demand.limit:
                return Batch(claims)
            is_exhausted = len(candidates) < limit
        if groups:  # another member has locked them, or they have just arrived
            next_at = tx.now
        next_in = None if next_at is None else min(max(0.0, next_at - tx.now), _LONGEST_WAIT)
        return Batch(claims, next_in, _others_running(tx, member, demand), due > len(groups))

    def _take(self, tx: Transaction, member: int, selection: Selection, offered: list[Claim]) -> list[Claim]:
        claims = selection.fit(offered)
        if large := [claim.id for claim in claims if not claim.arguments]:
            # Those that were not read come after one that does not fit, and are cut off with it.
            texts = self.large_arguments(tx, large, selection.bytes_left)
            claims = [
                each._replace(arguments=texts[each.id]) if each.id in texts else each for each in claims
            ]
        arguments = [claim.arguments for claim in claims]
        del claims[selection.fit_bytes(arguments) :]
        if not claims:
            return []
        sql = """UPDATE jobs SET state = 'running', member = ?, attempts = attempts + 1, started_at = ?
                 WHERE id = ANY(?)"""
        tx.run(sql, member, tx.now, tx.array([claim.id for claim in claims]))
        if any(MARK in text for text in arguments):
            return [claim._replace(arguments=unpack(claim.arguments)) for claim in claims]
        return claims


def _open_groups(
    tx: Transaction, member: int, demand: Demand, selection: Selection
) -> tuple[int, list[Group]]:
    """How many matching groups have due jobs; and those that there is room for, best first."""
    group = (*tx.route, "risk")
    due = _wanted(tx.rows(heads(tx, DUE, group, f"head.priority, head.id, {_of_head(group)}")), demand)
    if any(head[-1] != ORDINARY for head in due):
        held = tx.value("SELECT risk FROM jobs WHERE member = ? ORDER BY risk DESC LIMIT 1", member)
        selection.holds(held or ORDINARY)
    due.sort(key=lambda head: (-head[2], head[3]))
    groups = [Group(head[4:], selection.space_for(head[1], head[-1])) for head in due]
    return len(due), [group for group in groups if group.most]


def _others_running(tx: Transaction, member: int, demand: Demand) -> bool:
    """At worst one seek for each member and route; but among like workers the first one matches."""
    held = heads(tx, HELD, ("member", "risk", *tx.route), "head.member")
    sql = f"{held} AND head.member <> ?"
    first = tx.rows(f"{sql} LIMIT 1", member)
    return bool(first and (_wanted(first, demand) or _wanted(tx.rows(sql, member), demand)))


def _promote(tx: Transaction, demand: Demand) -> float | None:
    """Move delayed jobs whose time has come among the due ones. Return when the next one's comes."""
    earliest = heads(tx, DELAYED, tx.route, f"head.due_at, {_of_head(tx.route)}")
    firsts = _wanted(tx.rows(earliest), demand)
    if ripe := [head[3:] for head in firsts if head[2] <= tx.now]:
        share = max(1, _PROMOTIONS // len(ripe))
        on_route = " AND ".join(f"{name} = ?" for name in tx.route)
        tx.run_each(
            f"""UPDATE jobs SET delayed = 0 WHERE id IN (
                    SELECT id FROM jobs WHERE {DELAYED.condition} AND {on_route}
                    AND due_at <= ? ORDER BY due_at LIMIT ? FOR UPDATE SKIP LOCKED)""",
            [(*route, tx.now, share) for route in ripe],
        )
        firsts = _wanted(tx.rows(earliest), demand)
    return min((head[2] for head in firsts), default=None)


def _wanted(rows: list[Row], demand: Demand) -> list[Row]:
    """Those rows, each starting with a queue and a handler, that the worker can take."""
    handlers, queues = demand.handlers, demand.queues
    return [row for row in rows if row[1] in handlers and (queues is None or row[0] in queues)]


def _of_head(columns: Sequence[str]) -> str:
    return ", ".join(f"head.{name}" for name in columns)
