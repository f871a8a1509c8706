"""Stores the steps of all of a worker's jobs, and lets those that finish together share a commit."""

from __future__ import annotations

import threading
from collections.abc import Callable

from runner.stores.records import StepRecord
from runner.stores.workflows import Hold, WorkflowStore

#: Is told whether the job was still held, or why the store gave no answer.
Done = Callable[[bool | BaseException], object]

_MOST_AT_ONCE, _MOST_CHARACTERS = 1000, 8 << 20


class StepWriter:
    def __init__(self, store: WorkflowStore) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._waiting: list[tuple[Hold, StepRecord, Done]] = []
        self._is_writing = False

    def save(self, hold: Hold, step: StepRecord, done: Done, may_block: bool) -> None:
        """A lone step is written on its own thread, if that may block, which spares it two hand-overs."""
        with self._lock:
            self._waiting.append((hold, step, done))
            if self._is_writing:
                return
            self._is_writing = True
        if not may_block or self._write_some():
            threading.Thread(target=self._write_all, name="runner-steps", daemon=True).start()

    def _write_all(self) -> None:
        while self._write_some():
            continue

    def _write_some(self) -> bool:
        """Say whether more are waiting."""
        with self._lock:
            count = size = 0
            for _, step, _ in self._waiting[:_MOST_AT_ONCE]:
                count, size = count + 1, size + len(step.result or "")
                if size > _MOST_CHARACTERS:
                    break
            batch = self._waiting[:count]
            del self._waiting[:count]
        answers: list[bool | BaseException]
        try:
            answers = [*self._store.save([(hold, step) for hold, step, _ in batch])]
        except BaseException as error:  # each raises it in its own handler
            answers = [error] * count
        for (_, _, done), answer in zip(batch, answers, strict=True):
            done(answer)
        with self._lock:
            self._is_writing = has_more = bool(self._waiting)
        return has_more
