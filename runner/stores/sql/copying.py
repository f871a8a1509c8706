"""Dumping and restoring jobs, with their workflows."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator

from runner.stores.records import Dumped, JobRecord, Message, Place, StepRecord
from runner.stores.sql import adding, groups, places, steps
from runner.stores.sql.database import Database, Row, Transaction
from runner.stores.sql.listing import IN_LINE, SELECT_JOBS, to_job
from runner.stores.sql.series import UNFINISHED
from runner.stores.sql.spool import Spool

_DUMPED = f"""{SELECT_JOBS} /* by id */
    WHERE state IN ('queued', 'running', 'waiting', 'failed') OR {groups.IS_NEEDED} ORDER BY id"""
_GROUPS = ("group_id", "joins", "awaits")
_AT_ONCE = 2000
#: The series of a backfill's job whose turn has not come. See `backfills.py`.
_IN_LINE = re.compile(r"[0-9]{1,18} backfill ")
_BACK_IN_LINE = f"""UPDATE jobs SET delayed = {IN_LINE}
    WHERE {UNFINISHED} AND name_hash(series) = name_hash(?) AND (state = 'queued' AND delayed < 2) IS TRUE"""


def dump(database: Database) -> Iterator[Dumped]:
    with Spool() as spool:
        with database.read() as tx:
            for page in tx.pages(_DUMPED, size=50):
                ids = [row[0] for row in page]
                spool.append((page, steps.of_jobs(tx, ids), places.keeping_order(tx, ids)))
        for page, parts, lanes in spool:
            for row in page:
                yield to_job(row)
                yield from map(steps.from_row, parts.get(row[0], ()))
                if row[0] in lanes:
                    yield Place(row[0], lanes[row[0]])


def pieces(dumped: Iterable[Dumped]) -> Iterator[list[Row]]:
    """Chunks of jobs, by column. A job that has other records is alone, and they follow it as rows.

    The last piece is empty.
    """
    jobs: list[JobRecord] = []
    size = 0
    for each in dumped:
        if isinstance(each, JobRecord):
            if len(jobs) == _AT_ONCE or size > 1 << 20:
                yield from adding.chunks(jobs)
                jobs, size = [], 0
            jobs.append(each)
            size += len(each.arguments)
            continue
        yield from adding.chunks(jobs[:-1])
        yield from adding.chunks(jobs[-1:])
        jobs, size = [], 0
        yield [tuple(each)]
    yield from adding.chunks(jobs)
    yield []


class Restoring:
    """Inserts `pieces` in order. Jobs get new ids, and groups new numbers."""

    def __init__(self) -> None:
        self._salt = int.from_bytes(os.urandom(7)) << 1
        self._last_added = 0
        #: The new id of the job that has each gather, by its group.
        self._parents: dict[int, int] = {}
        self._lanes: dict[int, int] = {}  # of the jobs that had a `Place`, by new id

    def insert(self, tx: Transaction, piece: list[Row]) -> int:
        if not piece:  # a child on its last attempt has failed on the way, and may have been the last to end
            groups.wake(tx, [group_id ^ self._salt for group_id in self._parents])
            places.park_first(tx, self._lanes)
            return 0
        if len(piece) > 1:
            self._last_added = added = self._add_jobs(tx, piece)
            return added
        if self._last_added:  # else its key was in use
            self._add_part(tx, (tx.last_job_id(), *piece[0][1:]))
        return 0

    def _add_part(self, tx: Transaction, row: Row) -> None:
        if len(row) == len(Place._fields):
            self._lanes[row[0]] = row[1]
        elif isinstance(part := steps.from_row(row), Message):
            steps.add_message(tx, part)
        else:
            steps.put(tx, [self._renumbered(part)])

    def _renumbered(self, step: StepRecord) -> StepRecord:
        if step.group_id is None:
            return step
        self._parents[step.group_id] = step.job
        return step._replace(group_id=step.group_id ^ self._salt)

    def _add_jobs(self, tx: Transaction, chunk: list[Row]) -> int:
        columns = dict(zip(JobRecord._fields, chunk, strict=True))
        columns["parent"] = tuple(self._parents.get(group_id) for group_id in columns["group_id"])
        for name in _GROUPS:
            columns[name] = tuple(each and each ^ self._salt for each in columns[name])
        added = adding.restore_chunk(tx, [*columns.values()])
        for series in filter(_IN_LINE.match, filter(None, {*columns["series"]})):
            tx.run(_BACK_IN_LINE, series)
        return added
