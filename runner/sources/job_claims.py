"""A worker's account of the jobs that it holds, and of those that `@limit` keeps it from taking."""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Callable

from runner.declaring.marks import Limit
from runner.execution.gate import Gate
from runner.stores.protocol import JobStore
from runner.stores.records import Batch, Claim, Demand, Outcome


class HeldJobs:
    """Each held job is ready, or started, or has its outcome waiting for the next exchange.

    A worker that was given up for dead begins a new account, so what its old runs leave counts for nothing.
    """

    def __init__(self) -> None:
        self.held: set[int] = set()
        self.ready: deque[Claim] = deque()
        self.outcomes: deque[Outcome] = deque()
        #: The last exchange raised, and may have claimed jobs all the same.
        self.in_doubt = False

    @property
    def started(self) -> int:
        return len(self.held) - len(self.outcomes) - len(self.ready)

    @property
    def unreported(self) -> bool:
        return bool(self.outcomes) or self.in_doubt

    def hand_back(self, claim: Claim) -> None:
        self.outcomes.append(Outcome(claim.id, claim.attempt, "released"))

    def release(self, keep: int = 0) -> None:
        """Hand back all but the best `keep` of those that have not started."""
        while len(self.ready) > keep:
            try:
                self.hand_back(self.ready.pop())
            except IndexError:
                return

    def exchange(self, queue: JobStore, peer: int, demand: Demand | None) -> tuple[list[Outcome], Batch]:
        """Report the outcomes and claim more. The caller makes the new claims `ready`."""
        outcomes = [self.outcomes.popleft() for _ in range(len(self.outcomes))]
        ended = [outcome.id for outcome in outcomes]
        try:
            # Less those that ended: the exchange in doubt may have queued one and claimed it again.
            holding = self.held.difference(ended) if self.in_doubt else None
            batch = queue.exchange(peer, outcomes, demand, holding)
        except BaseException:
            self.outcomes.extendleft(reversed(outcomes))
            self.in_doubt = True
            raise
        self.held.difference_update(ended)
        self.held.update([claim.id for claim in batch.claims])
        self.in_doubt = False
        return outcomes, batch


class Throttle:
    """A job that `@limit` would hold back waits in the store, not here.

    There another process can take it, and a crash costs it no attempt.
    """

    def __init__(self, limit: Limit, on_room: Callable[[], object]) -> None:
        self.limit = limit
        self._room = limit.concurrency or math.inf
        self._starts = Gate(limit) if limit.rate else None
        self.on_room = on_room
        self._lock = threading.Lock()
        self._next_start = -math.inf

    def enter(self, now: float) -> bool:
        with self._lock:
            if self._room <= 0:
                return False
            if self._starts is not None and (wait := self._starts.start(now)) > 0:
                self._next_start = now + wait
                return False
            self._room -= 1
            return True

    def leave(self) -> None:
        with self._lock:
            self._room += 1
        self.on_room()

    def closed_for(self, now: float) -> float:
        """Seconds until a job is worth claiming; infinite until one leaves."""
        return math.inf if self._room <= 0 else max(0.0, self._next_start - now)
