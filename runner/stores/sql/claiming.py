"""Claiming due jobs.

The index of due jobs is grouped by route and then by risk. A claim looks at the head of each group,
and reads on only in those that the worker has room for, so jobs that it cannot take cost nothing.
"""

from __future__ import annotations

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from runner.stores.records import ORDINARY, SUSPECT, Batch, Claim, Demand
from runner.stores.selection import Selection
from runner.stores.sql import backfills, keys
from runner.stores.sql.database import NO_LIMIT, ONE_PLAN, Row, Transaction
from runner.stores.sql.limits import LaneReader, Limits
from runner.stores.sql.listing import BEHIND_KEY, BLOCKED, DUE, FREED, HELD, IN_LINE, TIMED, heads, on_route
from runner.stores.sql.text import MARK, unpack

#: Longer arguments are read only once their job is known to fit.
LARGE_ARGUMENTS = 3000
BEST_FIRST = "ORDER BY priority DESC, id"
#: How many delayed jobs one claim makes due, so that a flood of them holds no lock for long.
_PROMOTIONS = 10_000
_AT_ONCE = 2000  # candidates, which bounds the arguments that are read and then do not fit
_LONGEST_WAIT = 86400.0  # timers refuse the wait for a job that is due in a thousand years
_DUE, _DELAYED, _HELD, _BLOCKED, _FREED = range(5)  # which index a head is from
_IS_WAITING = "CAST(head.state = 'waiting' AS integer)"
_TAKE = f"""{ONE_PLAN} UPDATE jobs SET state = 'running', member = ?, attempts = attempts + 1, started_at = ?
    WHERE id = ANY(?)"""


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
    in_line: list[Row]  # likewise, for a backfill's jobs
    #: The routes with such jobs, by handler and in any queue. See `limits.py`.
    parked: dict[str, list[Row]]
    freed: dict[str, list[Row]]
    waits_at_limit: bool  # a matching job is parked
    hides_held: bool  # others hold jobs, but none of those that were read match


class Claiming(LaneReader):
    @abstractmethod
    def best(self, tx: Transaction, groups: Sequence[Group], limit: int) -> list[Claim]:
        """Lock and return the best jobs of these groups, best first, with "" for large arguments."""

    def claim(self, tx: Transaction, member: int, demand: Demand) -> Batch:
        view = _look(tx, member, demand)
        has_moved = bool(view.in_line) and backfills.let_the_next_go(tx, view.in_line)
        if keys.let_successors_go(tx, view.behind_keys) | _promote(tx, view.delayed) | has_moved:
            view = _look(tx, member, demand)
        limited = demand.limits.keys() & (head.handler for head in view.due)
        limits = Limits(tx, self, member, demand, limited.union(view.parked, view.freed))
        if view.parked or view.freed or limits.keyed:
            view = _look(tx, member, demand)  # whoever had the lock may have parked or freed more
        if limits.catch_up(view.freed, view.parked):
            view = _look(tx, member, demand)
        selection = Selection(demand._replace(rooms=[*demand.rooms, *limits.rooms()]))
        claims, latest = self._claim_rounds(tx, member, demand, view, selection, limits)
        limits.finish()
        if len(claims) == demand.limit:
            return Batch(claims)
        view = _look(tx, member, demand) if latest is view and view.freed else latest
        if view.hides_held:
            view = _look(tx, member, demand, most_held=NO_LIMIT)
        groups = _open_groups(tx, member, view.due, selection)
        held_back = len(view.due) > len(groups)
        next_start = limits.next_start({*view.parked, *(head.handler for head in view.due)})
        times = (next_start, limits.next_look(), *(head.due_at for head in view.delayed))
        # A group that is still open was locked by another member, or has just had a job added.
        next_at = (
            tx.now if groups or view.freed else min((at for at in times if at is not None), default=None)
        )
        next_in = None if next_at is None else min(max(0.0, next_at - tx.now), _LONGEST_WAIT)
        held_back |= view.waits_at_limit and next_start is not None
        return Batch(claims, next_in, bool(view.held), held_back)

    def _claim_rounds(
        self, tx: Transaction, member: int, demand: Demand, view: _View, selection: Selection, limits: Limits
    ) -> tuple[list[Claim], _View]:
        """A room that fills refuses the rest of its candidates, so the next round goes on without it."""
        claims: list[Claim] = []
        refused: list[Group] = []  # or a row that was edited by hand could be offered for ever
        reach = 0  # how far to read, to get past jobs that are at a limit
        while True:
            due = [head for head in view.due if head.handler not in limits.closed]
            groups = _open_groups(tx, member, due, selection, limits.keyed)
            if not groups or groups == refused:
                break
            limit, parked = min(max(selection.left, reach), _AT_ONCE), limits.parked
            # A group whose best job is behind `limit` others' has nothing to offer.
            candidates = self.best(tx, groups[:limit], limit)
            offered = _with_own_attempts(tx, limits.admit(candidates), demand.attempts)
            taken = self._take(tx, member, selection, offered)
            limits.count_starts(taken)
            claims += taken
            if len(claims) == demand.limit:
                break
            reach = 4 * limit if len(offered) < len(candidates) else 0
            refused = [] if taken or limits.parked > parked or (reach and limit < _AT_ONCE) else groups
            view = _look(tx, member, demand)
            if len(candidates) < limit:
                break
        return claims, view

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
        tx.send(_TAKE, member, tx.now, tx.array([claim.id for claim in claims]))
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
    any_held = waits_at_limit = False
    behind_keys, in_line = [], []
    parked: dict[str, list[Row]] = {}
    freed: dict[str, list[Row]] = {}
    has_lanes = any(limit.per is not None for limit in demand.limits.values())
    for row in tx.rows(_all_heads(type(tx), has_lanes), member, most_held):
        queue, handler, part, priority, job_id, due_at = row[:6]
        any_held = any_held or part == _HELD
        in_queue = demand.queues is None or queue in demand.queues
        if part == _BLOCKED and row[-1] == BEHIND_KEY:
            behind_keys.append(row[6:-1])
        elif part == _BLOCKED and row[-1] == IN_LINE:
            in_line.append(row[6:-1])
        elif handler not in demand.handlers:
            continue
        elif part == _BLOCKED:
            parked.setdefault(handler, []).append(row[6:-1])
            waits_at_limit |= in_queue
        elif part == _FREED:
            if handler in demand.limits:
                freed.setdefault(handler, []).append(row[6:-1])
        elif in_queue:
            parts[part].append(_Head(priority, job_id, due_at, handler, row[6:]))
    due, delayed, held = parts
    return _View(
        due, delayed, held, behind_keys, in_line, parked, freed, waits_at_limit, any_held and not held
    )


@cache
def _all_heads(dialect: type[Transaction], has_lanes: bool) -> str:
    """One statement, or a job that moved between two indexes could be missed in both."""
    route = dialect.route
    columns = ", ".join(f"head.{name}" for name in ("priority", "id", "due_at", *route))
    queries = [
        heads(dialect, DUE, (*route, "risk"), f"{_DUE}, {columns}, head.risk"),
        heads(dialect, TIMED, ("state", *route), f"{_DELAYED}, {columns}, {_IS_WAITING}"),
        heads(dialect, BLOCKED, (*route, "delayed"), f"{_BLOCKED}, {columns}, head.delayed"),
        heads(dialect, HELD, ("member", "risk", *route), f"{_HELD}, {columns}, head.risk")
        + " AND head.member <> ? LIMIT ?",
    ]
    if has_lanes:
        queries.append(heads(dialect, FREED, route, f"{_FREED}, {columns}, head.risk"))
    return ONE_PLAN + " UNION ALL ".join(f"SELECT * FROM ({query}) AS part" for query in queries)


def _open_groups(
    tx: Transaction, member: int, due: list[_Head], selection: Selection, keyed: Collection[str] = ()
) -> list[Group]:
    """Those that there is room for, best first."""
    if any(head.key[-1] != ORDINARY for head in due):
        held = tx.value("SELECT risk FROM jobs WHERE member = ? ORDER BY risk DESC LIMIT 1", member)
        selection.holds(held or ORDINARY)
    groups = []
    for head in sorted(due, key=lambda head: (-head.priority, head.id)):
        if head.handler in keyed and head.key[-1] != SUSPECT:
            # Jobs must reach their lanes in order, whatever their risk, and many may be parked.
            most = _AT_ONCE if selection.space_for(head.handler, ORDINARY) else 0
        else:
            most = selection.space_for(head.handler, head.key[-1])
        if most:
            groups.append(Group(head.key, most))
    return groups


def _promote(tx: Transaction, delayed: list[_Head]) -> bool:
    """Move delayed jobs whose time has come among the due ones, and say whether there were any."""
    if ripe := [head.key for head in delayed if head.due_at <= tx.now]:
        share = max(1, _PROMOTIONS // len(ripe))
        tx.run_each(
            f"""UPDATE jobs SET delayed = 0, state = 'queued' WHERE id IN (
                    SELECT id FROM jobs WHERE {TIMED.condition} AND {on_route(tx)} AND state = ?
                    AND due_at <= ? ORDER BY due_at LIMIT ? FOR UPDATE SKIP LOCKED)""",
            [(*route, "waiting" if is_waiting else "queued", tx.now, share) for *route, is_waiting in ripe],
        )
    return bool(ripe)
