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
from runner.stores.sqlite.database import SqliteDatabase
from runner.stores.sqlite.faults import Replaced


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
        try:
            return self._add(jobs)
        except Replaced:  # they went into a file that is gone
            return self._add(jobs)

    def _add(self, jobs: Sequence[NewJob]) -> list[JobRecord]:
        # By process, since after a fork the requests of the parent's threads are the parent's to write.
        turns = self._turns.get(getpid()) or self._turns.setdefault(getpid(), (threading.RLock(), deque()))
        leading, waiting = turns
        request = None
        try:
            is_one_row = len(jobs) == 1 and jobs[0].key is None and not jobs[0].joins
            if not waiting and is_one_row and leading.acquire(False):
                added = self._database.add_alone(jobs[0])
                leading.release()
                return [added]
            request = _Request(jobs)
            self._wait_or_lead(request, leading, waiting)
        except BaseException:
            # Ctrl-C may have come just before or after `acquire`. The lock knows whether it is ours.
            with suppress(RuntimeError):
                leading.release()
            if request:
                with suppress(ValueError):
                    waiting.remove(request)
            raise
        finally:
            if waiting:
                with suppress(IndexError):
                    waiting[0].bell.put(None)
        if isinstance(request.answer, StoreError):
            raise copy(request.answer)  # each thread needs a traceback of its own
        assert request.answer is not None
        return request.answer

    def _wait_or_lead(self, request: _Request, leading: threading.RLock, waiting: deque[_Request]) -> None:
        waiting.append(request)
        while request.answer is None:
            if leading.acquire(False):
                if request.answer is None:  # the last leader may have answered it a moment ago
                    self._database.interruptible(self._lead, request, waiting)
                leading.release()
            else:
                with suppress(Empty):  # no bell rings if Ctrl-C took the thread that should ring it
                    request.bell.get(timeout=0.1)

    def _lead(self, own: _Request, waiting: deque[_Request]) -> None:
        group = [own]
        try:
            self._write(group, waiting)
        except StoreError as error:
            _gather(group, waiting)  # they have waited for the same lock
            for request in group:
                if request.answer is None:
                    request.answer = error
        except Exception:
            if len(group) == 1 or own.answer is not None:
                raise
            # One of them is bad. The others try again, and it raises to its own thread.
            self._write([own], deque())
        finally:
            for request in group[1:]:
                request.bell.put(None)

    def _write(self, group: list[_Request], waiting: deque[_Request]) -> None:
        answers: list[list[JobRecord]] = []

        def answer() -> None:
            """A request that is committed but not answered would be written a second time."""
            for request, records in zip(group, answers, strict=True):
                request.answer = records

        with self._database.write(on_commit=answer) as tx:
            _gather(group, waiting)
            answers += [[add_one(tx, job) for job in request.jobs] for request in group]


def _gather(group: list[_Request], waiting: deque[_Request]) -> None:
    while waiting:
        with suppress(IndexError):
            if (request := waiting.popleft()) is not group[0]:
                group.append(request)
