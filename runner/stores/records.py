"""What goes into a store and comes out of it.

Times are seconds since the Unix epoch. Arguments, results, profiles and notes are text that the
store keeps exactly and never looks into.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]
RunState = Literal["running", "succeeded", "failed", "skipped", "missed", "interrupted"]
Overlap = Literal["skip", "queue", "allow"]
Topic = Literal["jobs", "control"]
Verdict = Literal["recorded", "skipped", "busy", "taken"]


class NewJob(NamedTuple):
    handler: str
    arguments: str
    max_attempts: int
    queue: str = "default"
    priority: int = 0
    delay: float = 0.0  # counted on the store's clock
    at: float | None = None  # instead of `delay`
    key: str | None = None  # unique among the unfinished jobs of this handler
    label: str | None = None


class JobRecord(NamedTuple):
    id: int
    handler: str
    arguments: str
    max_attempts: int
    queue: str
    priority: int
    key: str | None
    label: str | None
    state: JobState
    attempts: int
    crashes: int  # workers that died while holding it
    result: str | None
    error: str | None  # of the latest attempt; cleared by success
    enqueued_at: float
    run_at: float
    started_at: float | None
    finished_at: float | None


class JobCount(NamedTuple):
    queue: str
    handler: str
    state: JobState
    jobs: int


class Demand(NamedTuple):
    """Which jobs a worker can take now, and how many."""

    handlers: frozenset[str]
    queues: frozenset[str] | None  # None: all
    limit: int  # at most this many
    free: int  # how many of them would start at once
    idle: bool  # the worker holds no job


class Claim(NamedTuple):
    id: int
    handler: str
    arguments: str
    queue: str
    priority: int
    attempt: int  # this one, from 1
    max_attempts: int
    crashes: int

    @property
    def alone(self) -> bool:
        """Whether it is suspected of killing workers, and so must share its worker with no job."""
        return self.crashes >= 2 or (self.crashes == 1 and self.attempt >= self.max_attempts)


class Batch(NamedTuple):
    claims: list[Claim]
    # The rest is worked out only when fewer jobs than the limit were claimed.
    next_in: float | None = None  # seconds until a matching queued job is due; 0 if one is due now
    others_running: bool = False  # another member holds a matching job


class Outcome(NamedTuple):
    """How a claim ended.

    "retry" queues the job again after `delay`, or fails it if that was its last attempt. "released"
    hands back a claim that never started: the job keeps its place and the attempt is not counted.
    Either one cancels the job instead if `cancel` was called while it was held.
    """

    id: int
    attempt: int
    state: Literal["succeeded", "failed", "retry", "released"]
    result: str | None = None
    error: str | None = None
    delay: float = 0.0
    next_jobs: Sequence[NewJob] = ()


class MemberRecord(NamedTuple):
    """A live daemon or worker."""

    id: int
    profile: str
    heartbeat: str
    silent_for: float  # seconds since its last heartbeat, on the store's clock


class HeartbeatReply(NamedTuple):
    known: bool  # False: the member was given up for dead, holds nothing any more, and must join again
    cancelled: Sequence[int] = ()  # jobs that it holds and that someone has cancelled


class RunRecord(NamedTuple):
    id: str  # chosen by the member; unique
    handler: str
    origin: str  # the handler that began the chain
    source: str  # "schedule", "poke", "chain", "watch" and so on
    state: RunState
    started_at: float
    scheduled_at: float | None = None
    finished_at: float | None = None
    attempts: int = 0
    error: str | None = None  # a traceback, or the reason for a skip or a miss
    parent: str | None = None  # the id of the step before it in the chain


class Slot(NamedTuple):
    """A request to fire `run.scheduled_at`, or to record why it does not fire."""

    run: RunRecord  # "running", "skipped" or "missed"
    key: str | None  # whose newest slot this moves; None to check the overlap only
    overlap: Overlap


class Summary(NamedTuple):
    """One handler's history. The counts outlast pruning."""

    handler: str
    last: RunRecord | None  # the latest to start among those neither running nor skipped
    succeeded: int
    failed: int  # interrupted runs too
    skipped: int  # missed slots too


class Snapshot(NamedTuple):
    """What another store's daemons remembered, to be restored with its jobs."""

    receipt: str  # names this copy, which a store takes only once
    slots: Mapping[str, float]
    notes: Mapping[str, Mapping[str, str]]  # by topic


class Retention(NamedTuple):
    run_age: float = 90 * 86400.0
    runs_per_handler: int = 1000
    job_age: float = 7 * 86400.0
    finished_jobs: int = 100_000


def took(record: RunRecord | JobRecord) -> float | None:
    """None unless it ran to its end. An interrupted run's `finished_at` is only when that was noticed."""
    if record.state not in ("succeeded", "failed") or not (record.started_at and record.finished_at):
        return None
    return max(0.0, record.finished_at - record.started_at)
