"""What `runner worker --drain` says while its children work, and at its end."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from runner.cli import progress, text
from runner.cli.logs import log
from runner.supervisor.child import Child

_OUTCOMES = ("succeeded", "failed", "retrying")


class Drain:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        #: The latest counts of each child that there has been.
        self._counts: dict[Child, Mapping[str, int]] = {}
        self._queued = 0
        self._still_queued: int | None = None

    def hear(self, child: Child, counts: Mapping[str, int]) -> None:
        with self._lock:
            self._counts[child] = {name: counts.get(name, 0) for name in _OUTCOMES}
            self._still_queued = counts.get("still_queued")
            self._queued = max(self._queued, child.ready.get("queued") or 0)

    @property
    def had_failures(self) -> bool:
        counts = self._total()
        return bool(counts["failed"] or counts["retrying"])

    @contextmanager
    def shown(self, may_draw: bool) -> Iterator[None]:
        with progress.showing(self._read, lambda words: log.info("So far: %s", words), may_draw):
            yield
        if any(child.ready for child in self._counts):
            text.say(self._read()[2])

    def _total(self) -> Counter[str]:
        with self._lock:
            total = sum(map(Counter, self._counts.values()), Counter[str]())
            if self._still_queued is not None:  # a child does not learn that another made its retry
                total["retrying"] = min(total["retrying"], self._still_queued)
            return total

    def _read(self) -> progress.Reading:
        counts = self._total()
        words = ", ".join(f"{counts[name]:,} {name}" for name in _OUTCOMES)
        return counts.total(), max(self._queued, counts.total()) or None, words
