"""`ScheduleStore` in SQL."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from math import inf

from runner.errors import StoreUnavailable
from runner.stores.protocol import CLOCK_STEP, CORRECTED_CLOCK
from runner.stores.records import NewJob, RunRecord, Slot, Verdict
from runner.stores.sql import series
from runner.stores.sql.database import Transaction
from runner.stores.sql.runs import save, states
from runner.stores.sql.stored_schedules import SqlStoredSchedules, add_all

_ALL_SLOTS = "SELECT key, newest FROM slots"
_IS_UNREPORTED = "SELECT 1 FROM runs WHERE id = ? AND unreported + 0 = 1"


class SqlSchedules(SqlStoredSchedules):
    def slots(self, unseen: Mapping[str, float]) -> dict[str, float]:
        with self._database.write_state() if unseen else self._database.read() as tx:
            _set_slots(tx, unseen, "DO NOTHING")
            return dict(tx.rows(_ALL_SLOTS))

    def fire(self, member: int, slots: Sequence[Slot]) -> list[Verdict]:
        with self._database.write_state() as tx:
            if not tx.hold_member(member):
                raise StoreUnavailable(
                    f"The store {self._database.location} gave this process up for dead; it must join again."
                )
            newest = _newest(tx, [slot.key for slot in slots if slot.key is not None])
            elsewhere: defaultdict[str, set[int]] = defaultdict(set)
            for origin, holder in tx.rows("SELECT origin, member FROM active_runs WHERE member <> ?", member):
                elsewhere[origin].add(holder)
            asked = _possibly_asked_before(slots, newest)
            before = states(tx, "runs", asked) | states(tx, "active_runs", asked)
            with_jobs = series.busy(tx, filter(None, map(_series_of, slots)))
            jobs: list[NewJob] = []
            verdicts: list[Verdict] = []
            written: dict[str, RunRecord] = {}
            moved: dict[str, float] = {}
            for slot in slots:
                run, key, overlap, rivals, stepped_back, job, repeats = slot
                run_id, at = run.id, run.scheduled_at
                if run_id in before:
                    skipped = before[run_id] == "skipped" and run.state == "running"
                    verdicts.append("skipped" if skipped else "recorded")
                    continue
                last = None if key is None else newest.get(key)
                if last is not None and at is not None and at <= last and _taken(run, at, last, stepped_back):
                    verdicts.append("taken")
                    continue
                if repeats is not None and not tx.rows(_IS_UNREPORTED, repeats):
                    verdicts.append("taken")
                    continue
                holders = elsewhere and elsewhere.get(run.origin)
                overlaps = holders and (rivals is None or not holders.isdisjoint(rivals))
                has_job = with_jobs and _series_of(slot) in with_jobs
                if not (overlaps or has_job) or run.state != "running" or overlap == "allow":
                    verdicts.append("recorded")
                elif overlap == "queue":
                    verdicts.append("busy")
                    continue
                else:
                    verdicts.append("skipped")
                    reason = "Its last run was still going in another process."
                    reason = "Its last job had not ended." if has_job else reason
                    run = run._replace(state="skipped", finished_at=run.started_at, error=reason)
                if job is not None and run.state == "running":
                    jobs.append(job)
                    with_jobs.add(job.series or "")
                else:
                    written[run_id] = run
                before[run_id] = run.state
                if repeats is not None:
                    tx.run("UPDATE runs SET unreported = 0, reporter = NULL WHERE id = ?", repeats)
                if key is not None and at is not None:
                    newest[key] = moved[key] = at
            _set_slots(tx, moved, "DO UPDATE SET newest = excluded.newest")
            save(tx, member, written.values())
            add_all(tx, jobs)
            return verdicts


def _series_of(slot: Slot) -> str | None:
    """Whose jobs its run must not overlap. One without a job of its own still minds those of a poke."""
    if slot.overlap == "allow" or slot.run.state != "running":
        return None
    return slot.job.series if slot.job is not None else slot.run.origin if slot.rivals is None else None


def _newest(tx: Transaction, keys: Collection[str]) -> dict[str, float]:
    if len(keys) > 2000:  # reading them all is then quicker than looking each up
        return dict(tx.rows(_ALL_SLOTS))
    return dict(tx.rows(f"{_ALL_SLOTS} WHERE digest(key) = ANY(digests(?))", tx.array(keys)))


def _possibly_asked_before(slots: Sequence[Slot], newest: Mapping[str, float]) -> list[str]:
    """A slot that was recorded before has moved its key, so it is not ahead unless a clock went back."""
    has_stepped = any(slot.stepped_back is not None for slot in slots)
    return [
        run.id
        for run, key, _, _, _, _, _ in slots
        if has_stepped
        or key is None
        or run.state != "running"
        or run.scheduled_at is None
        or run.scheduled_at <= newest.get(key, -inf)
    ]


def _taken(run: RunRecord, at: float, newest: float, stepped_back: float | None) -> bool:
    """Whether a slot that is not ahead of the newest has been fired, or a clock has only gone back."""
    # The start counts too: a member that is merely late must not undo what others fired since the step.
    if stepped_back is not None and max(at, run.started_at) + CLOCK_STEP < newest <= stepped_back:
        return False
    return newest <= run.started_at + CORRECTED_CLOCK


def _set_slots(tx: Transaction, slots: Mapping[str, float], if_present: str) -> None:
    if slots:
        tx.insert(
            "slots", {"key": [*slots], "newest": [*slots.values()]}, f"ON CONFLICT (digest(key)) {if_present}"
        )


def advance_slots(tx: Transaction, slots: Mapping[str, float]) -> None:
    """Set those slots that are newer than the store's."""
    _set_slots(tx, slots, "DO UPDATE SET newest = excluded.newest WHERE excluded.newest > slots.newest")
