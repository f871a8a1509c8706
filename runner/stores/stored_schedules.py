"""What a store keeps of schedules that are made at run time, and of the jobs that slots have stored.

A *series* is the jobs of one schedule or loop, with their later steps. Overlap is decided by it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from runner.stores.records import JobRecord, NewJob, RunRecord, ScheduleRecord


class ScheduleChange(NamedTuple):
    record: ScheduleRecord
    #: The revision that it replaces; None if there must be no schedule of that name.
    replaces: int | None
    #: Stored in the same commit: the job of a slot, and a record of slots that do not run.
    job: NewJob | None = None
    written_off: Sequence[RunRecord] = ()


class Backfill(NamedTuple):
    jobs: Sequence[NewJob]  # of one handler and series, oldest slot first
    steps: Collection[str]  # the handlers that follow it
    again: bool = False
    concurrency: int | None = None


class ScheduleCount(NamedTuple):
    handler: str
    schedules: int
    paused: int
    due_at: float | None  # the earliest


class StoredScheduleStore(Protocol):
    def change(self, changes: Sequence[ScheduleChange]) -> list[bool]:
        """Make those changes whose `replaces` still holds, all in one commit, and say which they were.

        If one is now due before any other was, wake "control" listeners.
        """

    def delete(self, name: str) -> bool:
        """False if there is no such schedule. Its jobs stay."""

    def get(self, name: str) -> ScheduleRecord | None:
        """One schedule."""

    def find(
        self,
        handler: str | None = None,
        search: str | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> list[ScheduleRecord]:
        """By name, from the one behind `after`. `search` is a part of the name, in any ASCII letter case."""

    def due(self, until: float, limit: int) -> list[ScheduleRecord]:
        """Those due by then, earliest first. The cost does not grow with the number of others."""

    def next_due(self) -> float | None:
        """The earliest `due_at`. The cost does not grow with the number of schedules."""

    def ahead(self, of: float, after: str, limit: int) -> list[ScheduleRecord]:
        """Those whose `since` is later than `of`, as `find` pages them. A clock has gone back for these."""

    def counts(self) -> list[ScheduleCount]:
        """For each handler that has stored schedules."""

    def busy(self, series: Collection[str], /) -> set[str]:
        """Those of these series that have an unfinished job."""

    def add_alone(self, job: NewJob) -> JobRecord | None:
        """Queue a job, unless its series has an unfinished one, or a running run has that as its origin."""

    def still_to_run(self, backfill: Backfill) -> list[float]:
        """The slots of those jobs that `add_backfill` would add. It only reads."""

    def add_backfill(self, backfill: Backfill) -> list[JobRecord]:
        """Queue its jobs, all or none, but for each slot that is unfinished, as a job or as a run.

        Unless `again`, leave out too each slot whose latest run of every step succeeded. The series and
        its backfills count alike. With a `concurrency`, jobs become due in order, as the chains of
        earlier ones end.
        """

    def slot_jobs(self, handler: str, limit: int) -> list[JobRecord]:
        """The handler's jobs that have a slot, newest slot first."""

    def last_jobs(self, handlers: Collection[str]) -> dict[str, JobRecord]:
        """For each of the handlers that has one, its finished job with the newest slot."""
