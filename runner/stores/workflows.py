"""What a store keeps of a workflow: its steps, its messages, and the groups of jobs that it waits for.

A group is the jobs that share a `group_id`, a random number from whoever adds them. A `ctx.gather` waits
until all have ended. A join, which is a job with `joins`, waits until all have succeeded.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, Protocol

from runner.stores.records import JobState, NewJob, StepRecord

#: How many messages a job may have that it has not read, and how deep gathers may nest.
MOST_MESSAGES, DEEPEST = 10_000, 100


class Hold(NamedTuple):
    """An attempt at a job. Nothing is written for it once its member no longer holds it."""

    member: int
    job: int
    attempt: int


class Member(NamedTuple):
    """How one job of a group stands."""

    id: int
    handler: str
    state: JobState
    result: str | None
    error: str | None


class TooDeep(Exception):
    """Children would be nested deeper than `DEEPEST`."""


class WorkflowStore(Protocol):
    def steps(self, *job_ids: int) -> list[StepRecord]:
        """These jobs' steps, each job's in order."""

    def save(self, finished: Sequence[tuple[Hold, StepRecord]], /) -> list[bool]:
        """Store finished steps in one commit, and say which were still held. A finished one never changes."""

    def wait(
        self, hold: Hold, step: StepRecord, delay: float | None = None, children: Iterable[NewJob] = ()
    ) -> tuple[StepRecord, bool] | None:
        """Begin a wait unless it has begun; give it as it is stored, and whether it is over.

        `delay` sets its `until` on the store's clock. `children` are added in the commit that begins a
        gather. A wait that is over is finished here, with the oldest message that came in time as its result;
        but a gather is finished by `save`. None if the job is no longer held, or is being cancelled.

        If it is not over, end the attempt as "later", with the step in `Outcome.links`. The job then waits.
        """

    def members(self, group_id: int) -> Iterable[Member]:
        """A group's jobs as of one moment, in the order in which they were added, in bounded memory."""

    def states(self, group_id: int) -> dict[JobState, int]:
        """How many of a group's jobs are in each state."""

    def send(self, job_id: int, name: str, value: str) -> Literal["sent", "ended", "full"]:
        """Keep a message for an unfinished job, and queue the job if it waits for one of that name."""
