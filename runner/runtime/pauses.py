"""Which handlers are paused, and which have given up. Any thread may read or change it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable

#: Some handlers, or with None all, and whether they are now paused.
Change = tuple[Collection[str] | None, bool]


class Pauses:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._lock = threading.RLock()
        # Each of these is replaced, never changed, so that reading needs no lock.
        self._rule: tuple[bool, dict[str, bool]] = False, {}
        #: Those whose `@max_failures` has been reached.
        self.given_up: frozenset[str] = frozenset()
        #: When each was last resumed, or with None all.
        self._resumed_at: dict[str | None, float] = {}
        #: For the head of a chain that has given up, the step that failed. Resuming either resumes both.
        self._blamed: dict[str, str] = {}
        #: Hears of each pause and resume, and with None of a handler that gives up.
        self.listener: Callable[[Change | None], object] = lambda change: None

    def is_paused(self, name: str) -> bool:
        everything, exceptions = self._rule
        return exceptions.get(name, everything)

    def is_suspended(self, name: str) -> bool:
        """Whether it is paused or has given up."""
        everything, exceptions = self._rule
        return exceptions.get(name, everything) or name in self.given_up

    def resumed_at(self, name: str) -> float:
        resumed = self._resumed_at
        return max(resumed.get(name, 0.0), resumed.get(None, 0.0)) if resumed else 0.0

    def paused_among(self, names: Iterable[str]) -> list[str]:
        return list(filter(self.is_paused, names)) if any(self._rule) else []

    def as_changes(self) -> list[Change]:
        """What would bring another to the same pauses."""
        everything, exceptions = self._rule
        changes: list[Change] = [(None, True)] * everything
        return changes + [([name], paused) for name, paused in exceptions.items()]

    def change(self, names: Collection[str] | None, paused: bool) -> None:
        with self._lock:
            everything, exceptions = self._rule
            if not paused:
                suspended = filter(
                    self.is_suspended, [*exceptions, *self.given_up] if names is None else names
                )
                resumed_at = dict.fromkeys(
                    [*suspended, *[None] * (everything and names is None)], self._now()
                )
                self._resumed_at = self._resumed_at | resumed_at
            if names is None:
                self._rule = paused, {}
            else:
                self._rule = everything, exceptions | dict.fromkeys(names, paused)
            if not paused:
                self.revive(self.given_up if names is None else names)
        self.listener((names, paused))

    def give_up(self, head: str, failed: str) -> None:
        with self._lock:
            self.given_up |= {head, failed}
            self._blamed[head] = failed
        self.listener(None)

    def revive(self, names: Collection[str]) -> None:
        """Undo `give_up`, and leave any pause as it is."""
        revived = set(names)
        with self._lock:
            pairs = [pair for pair in self._blamed.items() if revived.intersection(pair)]
            for head, _ in pairs:
                del self._blamed[head]
            self.given_up = self.given_up.difference(revived, *pairs)

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        self.listener = lambda change: None
