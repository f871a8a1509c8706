"""Adds jobs for many threads at the price of one sync: whoever gets to write, writes for all who wait."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from os import getpid
from queue import Empty, SimpleQueue

from runner.errors import StoreError
from runner.stores.records import JobRecord, NewJob
from runner.stores.sql.adding import add_one
from runner.stores.sqlite import opening
from runner.stores.sqlite.database import SqliteDatabase
from runner.stores.sqlite.transaction import LARGE_ARGUMENTS


class _Request:
    __slots__ = ("answer", "bell", "jobs")

    def __init__(self, jobs: Sequence[NewJob]) -> None:
        self.jobs = jobs
        self.answer: list[JobRecord] | StoreError | None = None
        self.bell: SimpleQueue[None] = SimpleQueue()


class GroupCommit:
    def __init__(self, database: SqliteDatabase) -> None:
        self._database = database
        self._turns: dict[int, tuple[threading.RLock, deque[_Request]]] = {}

    def add(self, jobs: Sequence[NewJob]) -> list[JobRecord]:
        # By process, since after a fork the requests of the parent's threads are the parent's to write.
        turns = self._turns.get(getpid()) or self._turns.setdefault(getpid(), (threading.RLock(), deque()))
        leading, waiting = turns
        try:
            is_one_row = len(jobs) == 1 and jobs[0].key is None and len(jobs[0].arguments) <= LARGE_ARGUMENTS
            if not waiting and is_one_row and leading.acquire(False):
                try:
                    return [self._database.add_alone(jobs[0])]
                finally:
                    leading.release()
            return self._add_in_turn(_Request(jobs), leading, waiting)
        finally:
            if waiting:
                with suppress(IndexError):
                    waiting[0].bell.put(None)

    def _add_in_turn(
        self, request: _Request, leading: threading.RLock, waiting: deque[_Request]
    ) -> list[JobRecord]:
        waiting.append(request)
        try:
            while request.answer is None:
                if leading.acquire(False):
                    try:
                        self._lead(request, waiting)
                    finally:
                        leading.release()
                else:
                    with suppress(Empty):  # no bell rings if Ctrl-C took the thread that should ring it
                        request.bell.get(timeout=0.1)
        except BaseException:
            with suppress(ValueError):
                waiting.remove(request)
            raise
        if isinstance(request.answer, StoreError):
            raise copy(request.answer)  # each thread needs a traceback of its own
        return request.answer

    def _lead(self, own: _Request, waiting: deque[_Request]) -> None:
        if own.answer is not None:  # the last leader answered it a moment ago
            return
        lock = self._database.writer.lock
        ready = lock.acquire(timeout=opening.PATIENCE)
        group = [own]
        try:
            while waiting:
                with suppress(IndexError):
                    if (request := waiting.popleft()) is not own:
                        group.append(request)
            if not ready:
                raise opening.locked(self._database.location)
            self._write(group)
        except StoreError as error:
            for request in group:
                request.answer = error
        except Exception:
            if len(group) == 1:
                raise
            self._write([own])  # one of them is bad; the others try again, and it raises to its own thread
        finally:
            if ready:
                lock.release()
            for request in group[1:]:
                request.bell.put(None)

    def _write(self, group: list[_Request]) -> None:
        with self._database.write() as tx:
            answers = [[add_one(tx, job) for job in request.jobs] for request in group]
        for request, answer in zip(group, answers, strict=True):
            request.answer = answer
