"""The seam between the package and its storage: jobs, schedules, history, members and notes.

Every method is atomic, is durable when it returns unless it says otherwise, and may be called from
any thread and after a fork. It raises `StoreUnavailable` when trying again may work, within seconds,
and `StoreError` otherwise. `runner.stores.contract` tests all of this for any store.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Protocol, runtime_checkable

from runner.stores.outputs import OutputRecord, OutputStore
from runner.stores.records import (
    Activity,
    AtLimit,
    Batch,
    Demand,
    DueJobs,
    Dumped,
    HeartbeatReply,
    JobCount,
    JobFilter,
    JobRecord,
    JobState,
    JobTimes,
    MemberRecord,
    NewJob,
    Orphans,
    Outcome,
    Retention,
    RunRecord,
    Slot,
    Snapshot,
    Summary,
    Topic,
    Verdict,
    Wait,
)
from runner.stores.stored_schedules import StoredScheduleStore
from runner.stores.workflows import WorkflowStore

#: A newest slot further ahead than this was written by a clock that has since been corrected.
CORRECTED_CLOCK = 3 * 3600.0
#: A clock that goes back by more than this has stepped, not drifted.
CLOCK_STEP = 60.0


class JobStore(Protocol):
    """Jobs and their transitions."""

    def add(self, jobs: Sequence[NewJob], connection: object = None) -> list[JobRecord]:
        """Queue the jobs. For one whose key is in use, `if_key_in_use` says what to do.

        "keep" gives the newest unfinished job with the key, as an `ExistingJob`. So does "refuse", but if
        their arguments differ it raises `KeyTaken` and adds nothing. "replace" first makes that job
        over into the new one, with all its attempts. If it is running, the new one is added as its
        successor, which is not claimed until it has finished. So is a job that the running one has
        itself enqueued, and that is never refused. A key has at most one successor.

        `connection` is the application's own, whose transaction the jobs join; a store that cannot
        do that raises `UsageError`.
        """

    def add_many(self, jobs: Iterable[NewJob], connection: object = None) -> int:
        """Queue all or none, in bounded memory, and count those added. Keys in use are skipped.

        Whatever `jobs` raises passes through. A slow `jobs` holds up no other writer.
        """

    def exchange(
        self,
        member: int,
        outcomes: Sequence[Outcome],
        demand: Demand | None,
        holding: Collection[int] | None = None,
    ) -> Batch:
        """Record outcomes with their next jobs, then claim due jobs, in one commit.

        An outcome counts only while `member` holds that attempt of that job; any other is ignored,
        next jobs and all. Claims go by priority, then age, are cut by `selection.Selection`, and each
        counts as an attempt. A member given up for dead gets none. A member that never saw the answer
        to an exchange passes the ids that it knows it is `holding`, and its other claims are released.

        `demand.limits` count the claims of all members. A job at a limit is not claimed, and those behind
        it are. Under `per` with a concurrency of 1, a job keeps its value's place until it has finished.

        An attempt that failed or was cut short gets a history row with the source "job":
        "failed" if the job has failed, "retried" if another attempt follows an error, and otherwise
        "interrupted". Without `holding`, the cost does not grow with the number of jobs held.
        """

    def retry(self, job_id: int) -> bool:
        """Queue a failed or cancelled job afresh. False in any other state, or if its key is in use."""

    def cancel(self, job_id: int) -> bool:
        """Cancel a queued job, or ask the holder of a running one to. False if it has finished.

        A running job that is asked still ends "succeeded" if it succeeds, but queues no next jobs.
        Any other outcome, or its worker's death, makes it "cancelled". Its children are cancelled with it.
        """

    def retry_all(self, which: JobFilter) -> int:
        """`retry` and count the jobs that match, in short commits. With no state, the failed ones."""

    def cancel_all(self, which: JobFilter) -> int:
        """`cancel` and count the jobs that match, in short commits."""

    def purge(
        self,
        states: Collection[JobState],
        older_than: float = 0.0,
        handler: str | None = None,
        queue: str | None = None,
    ) -> int:
        """Delete and count the finished jobs that match. An id is never used again."""

    def get(self, job_id: int) -> JobRecord | None:
        """One job."""

    def find(
        self,
        state: JobState | None = None,
        handler: str | None = None,
        queue: str | None = None,
        limit: int = 100,
        *,
        key: str | None = None,
        label: str | None = None,
        search: str | None = None,
        before: int | None = None,
        ids: Collection[int] | None = None,
        error: str | None = None,
        parents: Collection[int] | None = None,
    ) -> list[JobRecord]:
        """Jobs that match these fields of a `JobFilter`, newest first."""

    def count(self, which: JobFilter) -> int:
        """How many jobs match."""

    def counts(self, most: int | None = None) -> list[JobCount]:
        """How many jobs there are of each queue, handler and state.

        With `most`, a count that reaches it may be too low, and the cost stops growing there.
        """

    def why_waiting(self, ids: Collection[int]) -> dict[int, Wait]:
        """For those of these jobs that are queued, and that a free worker could not claim."""

    def at_limits(self, most: int = 20) -> list[AtLimit]:
        """Each limited handler as a whole, followed by the `most` values at which most jobs wait."""

    def due(self) -> list[DueJobs]:
        """Each queue and handler with a due job, and how long the job that is next in line has been due.

        It only reads, and its cost does not grow with the number of jobs.
        """

    def oldest_due(self) -> dict[str, float]:
        """By queue, how long its oldest job has been due, at any priority. Not those at a limit or a key."""

    def held_back(self) -> list[tuple[str, str, str, int]]:
        """Queue, handler, the reason of a `Wait`, and how many queued jobs wait for it."""

    def times(self, handlers: Collection[str], since: float, limit: int) -> list[JobTimes]:
        """These handlers' running and delayed jobs, and those that finished at `since` or later.

        Of each queue, handler and state it gives the `limit` that are nearest to now.
        """

    def activity(self, since: float = 0.0, step: int | None = None) -> list[Activity]:
        """Attempts that have ended, in periods of `step` seconds, oldest first; with None, in one period.

        Minutes are told apart for two hours, and half hours for a day. The totals never fall.
        """

    def dump(self) -> Iterable[Dumped]:
        """Unfinished and failed jobs, and all that their workflows need: as of one moment, oldest first."""

    def restore(self, jobs: Iterable[Dumped], snapshot: Snapshot | None = None) -> int:
        """Add dumped jobs under new ids, all or none, and count those added.

        Running ones are queued, or failed if that was their last attempt. An unfinished one whose
        key is in use is left out. One with a `Place` stays ahead of the others that come with it, and
        a backfill's jobs still take turns.

        `snapshot` is read once `jobs` has run out, and goes into the same commit: its notes are set, and
        its slots where they are newer, and its schedules where their names are free.
        A receipt that has been here before raises `UsageError`.
        """


class ScheduleStore(StoredScheduleStore, Protocol):
    """The newest slot of each schedule, so that a slot fires once between all members."""

    def slots(self, unseen: Mapping[str, float]) -> dict[str, float]:
        """Give each key of `unseen` that has no newest slot this one; return every newest slot."""

    def fire(self, member: int, slots: Sequence[Slot]) -> list[Verdict]:
        """Decide each slot in order, all in one commit.

        "taken": the key's newest slot is this one or later; nothing is written. That does not hold if
        a clock has gone back: if the newest slot is more than `CORRECTED_CLOCK` past `run.started_at`,
        or is at most `stepped_back` and more than `CLOCK_STEP` past both the slot and `run.started_at`.

        If the run is "running" and a rival has a running run of the same origin, overlap "queue" gives
        "busy", writing nothing, and "skip" gives "skipped", recording the run so. Otherwise
        "recorded". The last two move the newest slot. A "missed" or "interrupted" run is unreported.

        An unfinished job of the slot's series counts as a rival's run: that is the series of its `job`,
        or with no `job` and no `rivals`, the run's origin. A `job` is queued in place of a "running" record.

        A slot that `repeats` a run is "taken" unless that run is unreported. Recording the slot marks
        that run as reported.

        Asking again with the same run id gives the same answer, so a lost reply costs nothing; but a slot
        whose job was queued is then "taken".
        A member given up for dead gets `StoreUnavailable`.
        """


class HistoryStore(OutputStore, Protocol):
    """What ran, and how it ended."""

    def record(self, member: int, runs: Sequence[RunRecord], outputs: Sequence[OutputRecord] = ()) -> None:
        """Add runs, or replace those of the same id that are still "running".

        From a member given up for dead only ended runs are added, since nothing would end the others.
        Each of `outputs` is added, or replaces that of the same run and attempt.
        """

    def take_unreported(
        self, member: int, handlers: Collection[str], jobs_only: bool = False
    ) -> list[RunRecord]:
        """Reserve these handlers' unreported rows for `member`, and return all that it has, by start.

        Unreported are "missed" and "interrupted" runs, and the last attempt of a job that `rescue` or
        `leave` failed. They stay so until `mark_reported`, and removing a member frees what it reserved.
        """

    def mark_reported(self, ids: Collection[str]) -> None:
        """Say that these rows have been reported."""

    def find(
        self,
        handler: str | None = None,
        state: str | None = None,
        since: float | None = None,
        limit: int = 100,
        job_id: int | None = None,
        until: float | None = None,
    ) -> list[RunRecord]:
        """Runs that match, latest start first. They started at `since` or later, and at `until` or sooner."""

    def count(self, handler: str | None = None, state: str | None = None) -> int:
        """How many records match."""

    def during(self, handlers: Collection[str], since: float, limit: int) -> list[RunRecord]:
        """Each handler's newest `limit` runs that had not ended by `since`, without their errors."""

    def steps_after(self, run_ids: Collection[str]) -> list[RunRecord]:
        """Every step that followed one of these runs, at any depth. Each comes after its parent."""

    def chain(self, run_id: str) -> list[RunRecord]:
        """The run, with the steps before and after it, by start. Empty if it is unknown."""

    def summaries(self) -> list[Summary]:
        """One for each handler with any history of its own, as opposed to its jobs'."""


class MemberStore(Protocol):
    """The daemons and workers that share the store."""

    def join(self, profile: str) -> int:
        """Register a member that lives as long as this process does. Its id is never used again."""

    def heartbeat(self, member: int, heartbeat: str) -> HeartbeatReply:
        """Say that the member is alive; members do at least every 5 s. Need not be durable."""

    def leave(self, member: int) -> None:
        """Remove a member, as `rescue` would, but each job that it holds ends as "interrupted".

        That fails a job with one attempt in all, so a member first releases what it never started.
        """

    def alive(self) -> list[MemberRecord]:
        """Those that are alive."""

    def orphans(self, also: Collection[int] = ()) -> Orphans:
        """The running jobs and runs of dead members that have not been rescued yet. It only reads.

        The members in `also` are taken for dead too.
        """

    def rescue(self) -> int:
        """Remove and count dead members; cheap when there are none, as members call it every 3 s.

        Their leases are freed and their running runs become "interrupted". Each job that they held
        counts a crash, and is queued again at once, or failed if that was its last attempt.
        """

    def lease(self, member: int, names: Collection[str]) -> set[str]:
        """Take those of `names` that are free, give up any others, and return what `member` holds."""


class NoteStore(Protocol):
    """Named texts, grouped by topic."""

    def get(self, topic: str) -> dict[str, str]:
        """Every note under a topic."""

    def set(self, topic: str, changes: Mapping[str, str | None]) -> None:
        """Set notes, deleting those given as None. Under the topic "control", wake listeners."""


@runtime_checkable
class Store(Protocol):
    """Everything that outlasts a process, or is shared between processes."""

    @property
    def jobs(self) -> JobStore: ...

    @property
    def schedules(self) -> ScheduleStore: ...

    @property
    def workflows(self) -> WorkflowStore: ...

    @property
    def history(self) -> HistoryStore: ...

    @property
    def members(self) -> MemberStore: ...

    @property
    def notes(self) -> NoteStore: ...

    @property
    def location(self) -> str:
        """Where the store is, fit for a log: it holds no password."""

    def migrate(self) -> bool:
        """Create the store or bring it up to the current format, and say whether anything changed.

        The first write does the same. `StoreError` names any live process of the old format.
        """

    def prune(self, keep: Retention) -> None:
        """Delete runs, and succeeded or cancelled jobs, past `keep`, in commits too short to hold
        anyone up. Running runs and each handler's `Summary.last` stay, and so do unreported
        rows within `run_age`, and the newest `runs_per_handler` of its failed runs. Output goes with
        its run or job, and past `output_bytes` the oldest goes, of the handlers that have most."""

    def listen(self, wake: Callable[[Topic], None]) -> Callable[[], None]:
        """Call `wake`, on any thread, soon after any process's change, until the result is called.

        "jobs": one was queued, by any transition. "control": a running job was cancelled, a
        "control" note changed, a row became unreported, or a member went. Spare calls are fine; a lost
        one is not.
        """

    def close(self) -> None:
        """Let go of connections and end all listening. Members stay, and the store may be used again."""
