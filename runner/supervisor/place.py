"""One of the `--processes`: the child that fills it now, the one that is to take over, and those before."""

from __future__ import annotations

import math
import os
import time

from runner.backoff import backoff
from runner.supervisor.child import Child

#: Replaced children that may still be finishing their runs. Past this, the oldest is stopped.
MOST_LEAVING = 8
#: A child that has been starting for this long does not hold up a newer reload.
_STUCK_SECONDS = 5.0
_FIRST_WAIT, _LONGEST_WAIT = 0.25, 30.0
#: A child that has lived this long ends a series of failures.
_STABLE_SECONDS = 60.0


class Place:
    def __init__(self) -> None:
        #: How the children of this place recognise one another in the store.
        self.family = os.urandom(8).hex()
        self.current: Child | None = None
        self.coming: Child | None = None
        #: Those that were replaced, given up or have ended, and have yet to exit. Oldest first.
        self.leaving: list[Child] = []
        #: When to start a child, on the monotonic clock, other than for a reload.
        self.start_at = 0.0
        #: Whether the reload under way has yet to start a child here.
        self.is_stale = False
        self.has_started = self.is_drained = False
        self._failures = 0

    @property
    def children(self) -> list[Child]:
        return [*self.leaving, *filter(None, (self.current, self.coming))]

    @property
    def firing(self) -> Child | None:
        return self.current if self.current and not self.current.is_stopping else None

    @property
    def may_reload_at(self) -> float:
        """A start gets a few seconds. A set-up gets all that it needs, if nothing else is running here."""
        if self.coming is None:
            return 0.0
        if self.coming.is_loaded and self.current is None:
            return math.inf
        return self.coming.started_at + _STUCK_SECONDS

    def promote(self) -> None:
        """The coming child is ready."""
        if previous := self.current:
            previous.send("retire")
            self.release(previous)
        self.current, self.coming = self.coming, None
        self.has_started, self.is_drained, self.start_at = True, False, math.inf

    def release(self, child: Child) -> None:
        """It fills the place no longer, though it may take a while to exit."""
        if child is self.current:
            self.current = None
        elif child is self.coming:
            self.coming = None
        else:
            return
        self.leaving.append(child)

    def start_later(self, lived: float) -> float:
        """After a child that failed when it had lived so long. Gives the wait."""
        self._failures = 1 if lived >= _STABLE_SECONDS else self._failures + 1
        wait = backoff(self._failures, _FIRST_WAIT, _LONGEST_WAIT)
        self.start_at = time.monotonic() + wait
        return wait
