"""Claiming due jobs.

The index of due jobs is grouped by route and then by risk. A claim looks at the head of each group,
and reads on only in those that the worker has room for, so jobs that it cannot take cost nothing.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from runner.stores.records import ORDINARY, Batch, Claim, Demand
from runner.stores.selection import Selection
from runner.stores.sql import keys
from runner.stores.sql.database import NO_LIMIT, Row, Transaction
from runner.stores.sql.listing import BEHIND_KEY, BLOCKED, DELAYED, DUE, HELD, heads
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


class _Head(NamedTuple):
    """The first job of a group in one of the indexes."""

    priority: int
    id: int
    due_at: float
    handler: str
    key: Row


class _View(NamedTuple):
    """The heads that match a demand, as of one moment."""

    due: list[_Head]
    delayed: list[_Head]
    held: list[_Head]  # by other members
    behind_keys: list[Row]  # the routes with such jobs, whether or not they match
    hides_held: bool  # others hold jobs, but none of those that were read match


class Claiming(ABC):
    @abstractmethod
    def best(self, tx: Transaction, groups: Sequence[Group], limit: int) -> list[Claim]:
        """Lock and return the best jobs of these groups, best first, with "" for large arguments."""

    @abstractmethod
    def large_arguments(self, tx: Transaction, ids: Sequence[int], max_bytes: int) -> dict[int, str]:
        """The arguments of these jobs, in order, up to and with the first that passes `max_bytes`."""

    def claim(self, tx: Transaction, member: int, demand: Demand) -> Batch:
        selection = Selection(demand)
        claims: list[Claim] = []
        view = _look(tx, member, demand)
        if keys.let_successors_go(tx, view.behind_keys) | _promote(tx, view.delayed):
            view = _look(tx, member, demand)
        refused: list[Group] = []  # or a row that was edited by hand could be offered for ever
        # A room that fills refuses the rest of its candidates, so the next round goes on without it.
        while (groups := _open_groups(tx, member, view.due, selection)) and groups != refused:
            limit = min(selection.left, _AT_ONCE)
            # A group whose best job is behind `limit` others' has nothing to offer.
            candidates = self.best(tx, groups[:limit], limit)
            taken = self._take(tx, member, selection, _with_own_attempts(tx, candidates, demand.attempts))
            claims += taken
            refused = [] if taken else groups
            if len(claims) == demand.limit:
                return Batch(claims)
            view = _look(tx, member, demand)
            if len(candidates) < limit:
                break
        if view.hides_held:
            view = _look(tx, member, demand, most_held=NO_LIMIT)
        groups = _open_groups(tx, member, view.due, selection)
        # A group that is still open was locked by another member, or has just had a job added.
        next_at = tx.now if groups else min((head.due_at for head in view.delayed), default=None)
        next_in = None if next_at is None else min(max(0.0, next_at - tx.now), _LONGEST_WAIT)
        return Batch(claims, next_in, bool(view.held), len(view.due) > len(groups))

    def _take(self, tx: Transaction, member: int, selection: Selection, offered: list[Claim]) -> list[Claim]:
        claims = selection.fit(offered)
        arguments = [claim.arguments for claim in claims]
        if not all(arguments):
            large = [claim.id for claim in claims if not claim.arguments]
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
        if MARK in "".join(arguments):
            return [claim._replace(arguments=unpack(claim.arguments)) for claim in claims]
        return claims


def _with_own_attempts(tx: Transaction, offered: list[Claim], attempts: Mapping[str, int]) -> list[Claim]:
    """Where the producer only guessed `max_attempts`, put the worker's. The row has it for a rescue."""
    differing = [each.id for each in offered if attempts.get(each[1], each[6]) != each[6]] if attempts else []
    if not differing:
        return offered
    sql = "SELECT id FROM jobs WHERE id = ANY(?) AND attempts_given = 0"
    guessed = {job_id for (job_id,) in tx.rows(sql, tx.array(differing))}
    changes: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    for at, claim in enumerate(offered):
        if claim.id in guessed:
            own = offered[at] = claim._replace(max_attempts=max(attempts[claim.handler], claim.attempt))
            changes[own.max_attempts, own.risk].append(claim.id)
    for values, ids in changes.items():
        tx.run("UPDATE jobs SET max_attempts = ?, risk = ? WHERE id = ANY(?)", *values, tx.array(ids))
    return offered


def _look(tx: Transaction, member: int, demand: Demand, most_held: int = 1) -> _View:
    """Among like workers, the first head of what others hold is enough."""
    parts: tuple[list[_Head], ...] = ([], [], [])
    any_held = False
    behind_keys = []
    for row in tx.rows(_all_heads(type(tx)), member, most_held):
        queue, handler, part, priority, job_id, due_at = row[:6]
        any_held = any_held or part == 2
        if part == 3:
            if row[-1] == BEHIND_KEY:
                behind_keys.append(row[6:-1])
        elif handler in demand.handlers and (demand.queues is None or queue in demand.queues):
            parts[part].append(_Head(priority, job_id, due_at, handler, row[6:]))
    due, delayed, held = parts
    return _View(due, delayed, held, behind_keys, any_held and not held)


@cache
def _all_heads(dialect: type[Transaction]) -> str:
    """One statement, or a job that moved between two indexes could be missed in both."""
    route = dialect.route
    columns = ", ".join(f"head.{name}" for name in ("priority", "id", "due_at", *route, "risk"))
    queries = (
        heads(dialect, DUE, (*route, "risk"), f"0, {columns}"),
        heads(dialect, DELAYED, route, f"1, {columns}"),
        heads(dialect, BLOCKED, (*route, "delayed"), f"3, {columns.replace('.risk', '.delayed')}"),
        heads(dialect, HELD, ("member", "risk", *route), f"2, {columns}") + " AND head.member <> ? LIMIT ?",
    )
    return " UNION ALL ".join(f"SELECT * FROM ({query}) AS part" for query in queries)


def _open_groups(tx: Transaction, member: int, due: list[_Head], selection: Selection) -> list[Group]:
    """Those that there is room for, best first."""
    if any(head.key[-1] != ORDINARY for head in due):
        held = tx.value("SELECT risk FROM jobs WHERE member = ? ORDER BY risk DESC LIMIT 1", member)
        selection.holds(held or ORDINARY)
    best_first = sorted(due, key=lambda head: (-head.priority, head.id))
    groups = (Group(head.key, selection.space_for(head.handler, head.key[-1])) for head in best_first)
    return [group for group in groups if group.most]


def _promote(tx: Transaction, delayed: list[_Head]) -> bool:
    """Move delayed jobs whose time has come among the due ones, and say whether there were any."""
    if ripe := [head.key[:-1] for head in delayed if head.due_at <= tx.now]:
        share = max(1, _PROMOTIONS // len(ripe))
        on_route = " AND ".join(f"{name} = ?" for name in tx.route)
        tx.run_each(
            f"""UPDATE jobs SET delayed = 0 WHERE id IN (
                    SELECT id FROM jobs WHERE {DELAYED.condition} AND {on_route}
                    AND due_at <= ? ORDER BY due_at LIMIT ? FOR UPDATE SKIP LOCKED)""",
            [(*route, tx.now, share) for route in ripe],
        )
    return bool(ripe)
