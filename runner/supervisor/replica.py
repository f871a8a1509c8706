"""One of the `--processes`: its current child, the one that is starting, and those that are exiting."""

from __future__ import annotations

import math
import os
import time

from runner.backoff import backoff
from runner.supervisor.child import Child

#: Replaced children that may still be finishing their runs. Past this, the oldest is stopped.
MOST_EXITING = 8
#: A child that has been starting for this long does not hold up a newer reload.
_STUCK_SECONDS = 5.0
_FIRST_WAIT, _LONGEST_WAIT = 0.25, 30.0
#: A child that has lived this long ends a series of failures.
_STABLE_SECONDS = 60.0


class Replica:
    def __init__(self) -> None:
        #: How the children of this replica recognise one another in the store.
        self.replica_id = os.urandom(8).hex()
        self.current: Child | None = None
        self.starting: Child | None = None
        #: Those that were replaced, given up or have ended, and have yet to exit. Oldest first.
        self.exiting: list[Child] = []
        #: When to start a child, on the monotonic clock, other than for a reload.
        self.start_at = 0.0
        #: Whether the reload under way has yet to start a child here.
        self.is_stale = False
        self.has_started = self.is_drained = False
        self._failures = 0

    @property
    def children(self) -> list[Child]:
        return [*self.exiting, *filter(None, (self.current, self.starting))]

    @property
    def firing(self) -> Child | None:
        return self.current if self.current and not self.current.is_stopping else None

    @property
    def may_reload_at(self) -> float:
        """A start gets a few seconds. A set-up gets all that it needs, if nothing else is running here."""
        if self.starting is None:
            return 0.0
        if self.starting.is_loaded and self.current is None:
            return math.inf
        return self.starting.started_at + _STUCK_SECONDS

    def promote(self) -> None:
        """The starting child is ready."""
        if previous := self.current:
            previous.send("retire")
            self.release(previous)
        self.current, self.starting = self.starting, None
        self.has_started, self.is_drained, self.start_at = True, False, math.inf

    def release(self, child: Child) -> None:
        """It is neither current nor starting any more, though it may take a while to exit."""
        if child is self.current:
            self.current = None
        elif child is self.starting:
            self.starting = None
        else:
            return
        self.exiting.append(child)

    def start_later(self, lived: float) -> float:
        """After a child that failed when it had lived so long. Gives the wait."""
        self._failures = 1 if lived >= _STABLE_SECONDS else self._failures + 1
        wait = backoff(self._failures, _FIRST_WAIT, _LONGEST_WAIT)
        self.start_at = time.monotonic() + wait
        return wait
