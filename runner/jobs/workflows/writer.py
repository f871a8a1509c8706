"""Stores and reads the steps of all of a worker's jobs. Those that come together share a transaction."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from copy import copy
from queue import SimpleQueue
from typing import Generic, TypeVar

from runner.stores.records import StepRecord
from runner.stores.workflows import Hold, WorkflowStore

Request = TypeVar("Request")
Answer = TypeVar("Answer")

_MOST_AT_ONCE, _MOST_CHARACTERS = 1000, 8 << 20


class StepWriter:
    def __init__(self, store: WorkflowStore) -> None:
        self._store = store
        #: Answers whether the job was still held.
        self.saves = Batcher[tuple[Hold, StepRecord], bool](lambda finished: store.save(finished))
        #: Answers a job's id with its steps, by position.
        self.reads = Batcher(self._read)

    def _read(self, job_ids: Sequence[int]) -> list[dict[int, StepRecord]]:
        found: dict[int, dict[int, StepRecord]] = {job_id: {} for job_id in job_ids}
        for step in self._store.steps(*found):
            found[step.job][step.position] = step
        return [found[job_id] for job_id in job_ids]


class Batcher(Generic[Request, Answer]):
    """Makes one call at a time, for all the requests that have come since the last began."""

    def __init__(self, call: Callable[[Sequence[Request]], Sequence[Answer]]) -> None:
        self._call = call
        self._lock = threading.Lock()
        self._waiting: list[tuple[Request, int, Callable[[Answer | BaseException], object]]] = []
        self._is_busy = False

    def ask(self, request: Request, size: int = 0) -> Answer:
        """A lone request is served on its own thread, which spares it two hand-overs."""
        answers: SimpleQueue[Answer | BaseException] = SimpleQueue()
        if self._add(request, size, answers.put) and self._serve_some():
            self._start_thread()
        if isinstance(answer := answers.get(), BaseException):
            raise copy(answer)  # each thread needs a traceback of its own
        return answer

    def submit(self, request: Request, size: int, done: Callable[[Answer | BaseException], object]) -> None:
        """`ask`, without blocking. `done` is given the answer, or the error."""
        if self._add(request, size, done):
            self._start_thread()

    def _add(self, request: Request, size: int, done: Callable[[Answer | BaseException], object]) -> bool:
        """Say whether it falls to the caller to serve it."""
        with self._lock:
            self._waiting.append((request, size, done))
            was_busy, self._is_busy = self._is_busy, True
        return not was_busy

    def _start_thread(self) -> None:
        threading.Thread(target=self._serve_all, name="runner-steps", daemon=True).start()

    def _serve_all(self) -> None:
        while self._serve_some():
            continue

    def _serve_some(self) -> bool:
        """Say whether more are waiting."""
        with self._lock:
            count = total = 0
            for _, size, _ in self._waiting[:_MOST_AT_ONCE]:
                count, total = count + 1, total + size
                if total > _MOST_CHARACTERS:
                    break
            batch = self._waiting[:count]
            del self._waiting[:count]
        answers: Sequence[Answer | BaseException]
        try:
            answers = self._call([each[0] for each in batch])
        except BaseException as error:  # each raises it in its own handler
            answers = [error] * count
        for index, (_, _, done) in enumerate(batch):
            done(answers[index])
        with self._lock:
            self._is_busy = has_more = bool(self._waiting)
        return has_more
