"""What goes into a store and comes out of it.

Times are seconds since the Unix epoch. Arguments, results, profiles and notes are text that the
store keeps exactly. It looks into arguments only for a search, a key in use and a limit's `per`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Literal, NamedTuple

JobState = Literal["queued", "running", "waiting", "succeeded", "failed", "cancelled"]
RunState = Literal["running", "succeeded", "failed", "retried", "skipped", "missed", "interrupted"]
StepKind = Literal["step", "wait", "wait_for", "gather"]
Overlap = Literal["skip", "queue", "allow"]
Topic = Literal["jobs", "control"]
Verdict = Literal["recorded", "skipped", "busy", "taken"]

#: What a crash of its worker would mean for a job, or says about it. See `risk`.
ORDINARY, FRAGILE, SUSPECT = 0, 1, 2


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
    #: False: `max_attempts` is the producer's guess, and the worker that claims the job sets its own.
    attempts_given: bool = True
    meta: str | None = None
    scheduled_at: float | None = None  # the slot that it stands for
    since: float | None = None  # the slot before that
    if_key_in_use: Literal["keep", "replace", "refuse"] = "keep"
    enqueued_by: int | None = None  # the running job that asks for it
    zone: str | None = None  # of the slot
    series: str | None = None  # the schedule or loop whose chain it belongs to
    parent: int | None = None  # the job before it in its chain, or the one that gathers it
    group_id: int | None = None  # see `workflows.py`
    joins: int | None = None  # the group that must have succeeded before it runs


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
    attempts_given: bool = True
    meta: str | None = None
    scheduled_at: float | None = None
    since: float | None = None
    zone: str | None = None
    series: str | None = None
    parent: int | None = None
    group_id: int | None = None
    joins: int | None = None
    behind: int | None = None  # the job with its key that must finish first
    cancelling: bool = False  # it was asked to stop; this stays so if it succeeded all the same
    awaits: int | None = None  # the group that it waits for, or that it was failed by


class ExistingJob(JobRecord):
    """What `add` gives for a job that it did not create."""

    __slots__ = ()


class StepRecord(NamedTuple):
    """One call of a workflow: a step that has finished, or a wait that has begun."""

    job: int
    position: int  # from 0
    kind: StepKind
    name: str  # of its function, its message or its children
    digest: str = ""  # of its arguments
    result: str | None = None
    started_at: float = 0.0
    finished_at: float | None = None
    until: float | None = None  # when a wait is over at the latest
    group_id: int | None = None  # of a gather's children, as are the next two
    size: int = 0
    depth: int = 0


class Message(NamedTuple):
    job: int
    name: str
    value: str
    sent_at: float


class Place(NamedTuple):
    """The rest of a lane waits for this job, under a limit that keeps their order."""

    job: int
    lane: int  # see `lanes.py`


#: A job's steps, unread messages and place come straight after it.
Dumped = JobRecord | StepRecord | Message | Place


class KeyTaken(Exception):
    """A job with other arguments has the key."""

    def __init__(self, job: JobRecord) -> None:
        super().__init__(job)
        self.job = job


class JobFilter(NamedTuple):
    """Jobs that match every field that is given."""

    state: JobState | None = None
    handler: str | None = None
    queue: str | None = None
    key: str | None = None
    label: str | None = None
    search: str | None = None  # a piece of the arguments, key or label; or the job's id
    before: int | None = None  # only lower ids
    ids: Collection[int] | None = None
    error: str | None = None  # a piece of the error
    parents: Collection[int] | None = None


class JobLimit(NamedTuple):
    """A handler's `@limit`, which the store keeps between all members."""

    concurrency: int | None = None
    rate: tuple[int, float] | None = None  # starts, and the seconds that they may fall in
    per: str | None = None  # the argument for each of whose values it counts
    default: str = "null"  # as JSON, the value of a job that lacks that argument
    per_process: bool = False  # it counts for each member


class Wait(NamedTuple):
    """Why a queued job cannot be claimed yet."""

    reason: Literal["delay", "key", "limit", "backfill"]
    until: float | None = None  # of a delay
    job_id: int | None = None  # the job that has its key
    limit: JobLimit | None = None  # None if no live member declares it
    value: str | None = None  # of the limit's `per` argument, as JSON


class AtLimit(NamedTuple):
    """The jobs under one limit, or under one value of its `per` argument."""

    handler: str
    limit: JobLimit | None  # None if no live member declares it
    value: str | None  # as JSON; None for the handler as a whole
    running: int
    waiting: int


class JobCount(NamedTuple):
    queue: str
    handler: str
    state: JobState
    jobs: int


class DueJobs(NamedTuple):
    queue: str
    handler: str
    due_for: float  # seconds, on the store's clock


class JobTimes(NamedTuple):
    id: int
    handler: str
    state: JobState
    run_at: float
    started_at: float | None
    finished_at: float | None


class Activity(NamedTuple):
    """The attempts that ended one way, in one queue and period."""

    queue: str
    start: int  # of the period
    outcome: Literal["succeeded", "failed", "retried", "interrupted"]
    attempts: int
    waited: float  # seconds from being due to being claimed, summed
    longest_wait: float


class Room(NamedTuple):
    """A cap on the claims among some handlers: a pool of threads, say, or one handler's `@limit`."""

    handlers: frozenset[str]
    limit: int  # at most this many
    free: int  # how many of them would start at once


class Demand(NamedTuple):
    """Which jobs a worker can take now, and how many."""

    handlers: frozenset[str]
    queues: frozenset[str] | None  # None: all
    limit: int  # at most this many
    free: int  # how many of them would start at once
    rooms: Sequence[Room] = ()  # a job must fit every room that names its handler
    max_bytes: int = 16 << 20  # of arguments, in UTF-8; the first job may be larger
    #: By handler, for jobs whose `max_attempts` was not given.
    attempts: Mapping[str, int] = MappingProxyType({})
    limits: Mapping[str, JobLimit] = MappingProxyType({})  # by handler


class Claim(NamedTuple):
    id: int
    handler: str
    arguments: str
    queue: str
    priority: int
    attempt: int  # this one, from 1
    max_attempts: int
    crashes: int
    meta: str | None = None
    scheduled_at: float | None = None
    since: float | None = None
    zone: str | None = None
    series: str | None = None
    group_id: int | None = None
    joins: int | None = None

    @property
    def risk(self) -> int:
        return risk(self.crashes, self.attempt, self.max_attempts)


class Batch(NamedTuple):
    claims: list[Claim]
    # The rest is worked out only when fewer jobs than the limit were claimed.
    #: Seconds until a matching delayed job is due, up to a day. 0 if asking again could claim one now.
    next_in: float | None = None
    others_running: bool = False  # another member holds a matching job
    held_back: bool = False  # due jobs were left because of a room, `free`, bytes or a suspect


class Links(NamedTuple):
    """What an outcome means for a workflow."""

    group_id: int | None  # the job's own
    step: int | None = None  # with "later": the position of the wait that it is suspended at
    awaits: int | None = None  # the group of that wait; with "failed", the group whose failure it raised


class Outcome(NamedTuple):
    """How a claim ended.

    "retry" queues the job again after `delay`, or fails it if that was its last attempt. "released"
    hands back a claim that never started: the job keeps its place and the attempt is not counted.
    "interrupted" hands back one that a shutdown cut short: it is queued after `delay` and the attempt
    is not counted, but a job with one attempt in all fails, since it must never start twice.
    "later" queues it after `delay` at the job's own wish, and the attempt is not counted.
    Each of the four cancels the job instead if `cancel` was called while it was held.
    """

    id: int
    attempt: int
    state: Literal["succeeded", "failed", "retry", "released", "interrupted", "later"]
    result: str | None = None
    error: str | None = None
    delay: float = 0.0
    next_jobs: Sequence[NewJob] = ()
    links: Links | None = None


class MemberRecord(NamedTuple):
    """A live daemon or worker."""

    id: int
    profile: str
    heartbeat: str
    silent_for: float  # seconds since its last heartbeat, on the store's clock


class HeartbeatReply(NamedTuple):
    known: bool  # False: the member was given up for dead, holds nothing any more, and must join again
    cancelled: Sequence[int] = ()  # jobs that it holds and that someone has cancelled


class Orphans(NamedTuple):
    """What is still marked as running, though its member is dead."""

    jobs: frozenset[int]
    runs: frozenset[str]


class RunRecord(NamedTuple):
    """One run or attempt. "retried" is an attempt that failed and is followed by another."""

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
    job_id: int | None = None  # the job that this was an attempt of; `attempts` is then its number
    #: How many runs or slots this record stands for.
    count: int = 1  # type: ignore[assignment]  # it hides `tuple.count`
    result: str | None = None  # in brief, for people
    cause: str | None = None  # the file, item or event that set it off, in brief


class Slot(NamedTuple):
    """A request to fire `run.scheduled_at`, or to record why it does not fire."""

    run: RunRecord  # "running", "skipped" or "missed"
    key: str | None  # whose newest slot this moves; None to check the overlap only
    overlap: Overlap
    rivals: Collection[int] | None = None  # which other members' runs count for overlap; None: all
    stepped_back: float | None = None  # the member saw its clock step back from this newest slot
    job: NewJob | None = None  # stored in place of the run, if that may go ahead
    repeats: str | None = None  # the id of the interrupted run that this makes again


class ScheduleRecord(NamedTuple):
    """A schedule that was made at run time. The store never looks into `job` and `rules`."""

    name: str
    handler: str
    job: str
    rules: str
    paused: bool
    revision: int  # differs after each change
    since: float  # where the period of its next job begins
    slot: float | None = None  # its next; None if it is paused or has ended
    due_at: float | None = None  # when a daemon is to look at it: the slot and its jitter, or later


class Summary(NamedTuple):
    """One handler's history, without the attempts of its jobs. The counts outlast pruning."""

    handler: str
    last: RunRecord | None  # the latest to start among those not running, retried or skipped
    succeeded: int
    failed: int  # interrupted runs too
    skipped: int  # missed slots too


class Snapshot(NamedTuple):
    """What another store's daemons remembered, to be restored with its jobs."""

    receipt: str  # names this copy, which a store takes only once
    slots: Mapping[str, float]
    notes: Mapping[str, Mapping[str, str]]  # by topic
    schedules: Iterable[ScheduleRecord] = ()


class Retention(NamedTuple):
    run_age: float = 90 * 86400.0
    runs_per_handler: int = 1000
    job_age: float = 7 * 86400.0
    finished_jobs: int = 100_000
    output_bytes: int = 256 << 20


def risk(crashes: int, attempt: int, max_attempts: int) -> int:
    """A job is fragile after a crash or on its last attempt, and a suspect if it may be what crashes."""
    is_last = attempt >= max_attempts
    if crashes >= 2 or (crashes and is_last):
        return SUSPECT
    return FRAGILE if crashes or is_last else ORDINARY


def took(record: RunRecord | JobRecord) -> float | None:
    """None unless it ran to its end. An interrupted run's `finished_at` is only when that was noticed."""
    if record.state not in ("succeeded", "failed", "retried"):
        return None
    if not (record.started_at and record.finished_at):
        return None
    return max(0.0, record.finished_at - record.started_at)
