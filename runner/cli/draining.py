"""What `runner worker --drain` says while it works, and at its end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from runner.cli import progress, text
from runner.cli.logs import log
from runner.sources.worker import Worker


class Drain:
    def __init__(self, queues: Collection[str]) -> None:
        self._queues = queues
        #: One for each time that the runners were loaded.
        self._workers: list[Worker] = []
        self._queued = 0

    def follow(self, worker: Worker) -> None:
        daemon = worker.daemon
        if not self._workers and daemon.store is not None:
            names = daemon.engine.registry.by_name
            self._queued = sum(
                count.jobs
                for count in daemon.store.jobs.counts()
                if count.state == "queued"
                and count.handler in names
                and (not self._queues or count.queue in self._queues)
            )
        self._workers.append(worker)

    @property
    def had_failures(self) -> bool:
        counts = self._counts()
        return bool(counts["failed"] or counts["retrying"])

    @contextmanager
    def shown(self, may_draw: bool) -> Iterator[None]:
        with progress.showing(self._read, lambda words: log.info("So far: %s", words), may_draw):
            yield
        if self._workers:
            text.say(self._read()[2])

    def _counts(self) -> Counter[str]:
        return sum((Counter(worker.summary) for worker in self._workers), Counter[str]())

    def _read(self) -> progress.Reading:
        counts = self._counts()
        words = ", ".join(f"{counts[name]:,} {name}" for name in ("succeeded", "failed", "retrying"))
        return counts.total(), max(self._queued, counts.total()) or None, words
