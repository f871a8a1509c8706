"""How the queues have fared: attempts over time, why jobs wait, and failed jobs by their error."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from runner.monitor.view import Overview
from runner.stores.protocol import Store
from runner.stores.records import JobRecord
from runner.wording import headline

#: Name to the seconds in one period, and the number of periods.
SPANS = {"1h": (60, 60), "24h": (1800, 48)}
#: Up to this many different messages of one kind are told apart.
_FEW_MESSAGES = 3
_VALUE = re.compile(r"""(?<!\w)(?:'[^']*'|"[^"]*")|(?<=\s)\S*[\d@/]\S*""")
_REASONS = ("no worker", "pause", "limit", "key", "backfill", "delay")


@dataclass
class Period:
    start: int
    succeeded: int = 0
    failed: int = 0  # attempts, whether or not another followed
    waited: float = 0.0
    longest_wait: float = 0.0

    @property
    def mean_wait(self) -> float:
        return self.waited / (self.succeeded + self.failed or 1)


def periods(store: Store, span: str, now: float) -> defaultdict[str, list[Period]]:
    """For any queue, every period of the span, oldest first. The last is still under way."""
    step, count = SPANS[span]
    first = (int(now) // step - count + 1) * step
    found = defaultdict[str, list[Period]](lambda: [Period(first + n * step) for n in range(count)])
    for row in store.jobs.activity(first, step):
        period = found[row.queue][min((row.start - first) // step, count - 1)]  # its clock may be ahead
        if row.outcome == "succeeded":
            period.succeeded += row.attempts
        else:
            period.failed += row.attempts
        period.waited += row.waited
        period.longest_wait = max(period.longest_wait, row.longest_wait)
    return found


class Waits(NamedTuple):
    queue: str
    handler: str
    reason: str  # one of `_REASONS`
    jobs: int


def waits(store: Store, seen: Overview) -> list[Waits]:
    """Why queued jobs have not started, gravest first. Those that are only in line are left out."""
    queued = {(count.queue, count.handler): count.jobs for count in seen.jobs if count.state == "queued"}
    paused = {handler.name for handler in seen.handlers if handler.paused or handler.given_up}
    whole = {route: "pause" for route in queued if route[1] in paused}
    whole |= {(count.queue, count.handler): "no worker" for count in seen.stranded}
    found = [Waits(*route, reason, queued[route]) for route, reason in whole.items()]
    if rest := {route: jobs for route, jobs in queued.items() if route not in whole}:
        # At a limit on all of a handler's jobs, those that are due stay in line.
        limits = store.jobs.at_limits(most=0)
        full = {each.handler for each in limits if each.waiting and each.limit and each.limit.per is None}
        for each in map(Waits._make, store.jobs.held_back()):
            if each[:2] in rest and not (each.reason == "limit" and each.handler in full):
                found.append(each)
                rest[each[:2]] -= each.jobs
        found += [
            Waits(*route, "limit", jobs) for route, jobs in rest.items() if route[1] in full and jobs > 0
        ]
    return sorted(found, key=lambda each: (_REASONS.index(each.reason), -each.jobs, each))


class ErrorGroup(NamedTuple):
    example: str
    text: str  # each of its errors holds this, so it finds them again
    jobs: int


def error_groups(jobs: Iterable[JobRecord]) -> list[ErrorGroup]:
    """Largest first. Messages that differ only in numbers, paths, addresses or quoted values count as one."""
    kinds = defaultdict[tuple[str, ...], Counter[str]](Counter)
    for error, count in Counter(job.error for job in jobs if job.error).items():
        line = headline(error).removesuffix("...")
        line = line if line in error else line.partition(" ")[2]  # its message began on the next line
        kinds[tuple(_VALUE.split(line))][line] += count
    groups, uses = [], Counter(piece for wording in kinds for piece in set(wording))
    for wording, lines in kinds.items():
        # The longest piece of its wording that no other kind has, if there is one.
        text = max(wording, key=lambda piece: (uses[piece] == 1 and bool(piece.strip()), len(piece)))
        if len(lines) <= _FEW_MESSAGES or not text.strip():
            groups += [ErrorGroup(line, line, count) for line, count in lines.items()]
        else:
            groups.append(ErrorGroup(next(iter(lines)), text, lines.total()))
    return sorted(groups, key=lambda group: (-group.jobs, group.text))
