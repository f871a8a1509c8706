"""The record of each attempt, and the reporting of ends that no process saw."""

from __future__ import annotations

from typing import Any

from runner.stores.contract.support import (
    Kill,
    add,
    claim,
    expect_wake,
    finish,
    get,
    ids,
    run,
    slot,
    together,
)
from runner.stores.protocol import Store
from runner.stores.records import Retention, Summary


def _attempts(store: Store, job_id: int) -> list[tuple[Any, ...]]:
    return [(each.state, each.attempts) for each in reversed(store.history.find(job_id=job_id))]


class AttemptTests:
    def test_an_interruption_costs_no_attempt(self, store: Store) -> None:
        member, job_id = store.members.join(""), add(store, max_attempts=2)
        for state in ("interrupted", "retry", "interrupted", "interrupted"):
            finish(store, member, claim(store, member)[0], state)
        finish(store, member, claim(store, member)[0], "interrupted", delay=3600)
        assert (get(store, job_id).state, get(store, job_id).attempts) == ("queued", 1)
        assert claim(store, member) == []
        assert _attempts(store, job_id) == [("interrupted", 1), ("retried", 1), *[("interrupted", 2)] * 3]
        assert store.history.take_unreported(member, ["a"]) == []

    def test_a_job_with_one_attempt_never_starts_twice(self, store: Store) -> None:
        member, told, left = store.members.join(""), add(store, max_attempts=1), add(store, max_attempts=1)
        finish(store, member, claim(store, member)[0], "interrupted")
        store.members.leave(member)
        for job_id in (told, left):
            assert get(store, job_id).state == "failed" and get(store, job_id).error
            assert _attempts(store, job_id) == [("failed", 1)]
        assert [each.job_id for each in store.history.take_unreported(store.members.join(""), ["a"])] == [
            left
        ]

    def test_a_later_success_erases_no_earlier_error(self, store: Store) -> None:
        member, job_id = store.members.join(""), add(store)
        finish(store, member, claim(store, member)[0], "released")
        finish(store, member, claim(store, member)[0], "retry", error="boom\0")
        finish(store, member, claim(store, member)[0])
        (row,) = store.history.find()
        assert row[1:5] == ("a", "a", "job", "retried")
        assert (row.job_id, row.attempts, row.error, row.count) == (job_id, 1, "boom\0", 1)
        assert row.finished_at and get(store, job_id).enqueued_at <= row.started_at <= row.finished_at
        assert store.history.find(state="retried") == store.history.find("a", job_id=job_id) == [row]
        assert store.history.find(job_id=job_id + 1) == store.history.find("b", job_id=job_id) == []

    def test_attempts_of_jobs_are_pruned_but_not_summarised(self, store: Store) -> None:
        member, job_id = store.members.join(""), add(store)
        for _ in range(3):
            finish(store, member, claim(store, member)[0], "retry")
        assert _attempts(store, job_id) == [("retried", 1), ("retried", 2), ("failed", 3)]
        assert store.history.summaries() == []
        assert store.history.take_unreported(member, ["a"]) == []
        store.prune(Retention(runs_per_handler=1))
        assert _attempts(store, job_id) == [("failed", 3)]

    def test_summaries_add_counts_and_leave_out_retried_runs(self, store: Store) -> None:
        last = run("many", "succeeded", 2, count=21)
        runs = [run("gap", "missed", 1, count=3), last, run("again", "retried", 3)]
        store.history.record(store.members.join(""), runs)
        assert store.history.summaries() == [Summary("a", last, 21, 0, 3)]

    def test_a_job_that_crashes_to_its_end_is_unreported(self, store: Store, kill: Kill) -> None:
        job_id = add(store, max_attempts=2)
        for number in range(2):
            member = store.members.join("")
            claim(store, member)
            store.history.record(member, [run(str(number))])
            kill(member)
            store.members.rescue()
        assert _attempts(store, job_id) == [("interrupted", 1), ("failed", 2)]
        member = store.members.join("")
        (row,) = store.history.take_unreported(member, ["a"], jobs_only=True)
        assert (row.job_id, row.state, row.error) == (job_id, "failed", get(store, job_id).error)
        assert ids(store.history.take_unreported(member, ["a"])) == ["0", "1", row.id]

    def test_a_report_outlasts_its_reporter(self, store: Store, kill: Kill) -> None:
        members = [store.members.join("") for _ in range(3)]
        with expect_wake(store, "control"):
            store.schedules.fire(members[0], [slot("gap", 1, state="missed"), slot("no", 2, state="skipped")])
        with expect_wake(store, "control"):
            store.history.record(members[0], [run("cut", "interrupted"), run("b", "missed", handler="b")])
        taken = together(3, lambda n: ids(store.history.take_unreported(members[n], ["a"])))
        assert sorted(taken) == [[], [], ["gap", "cut"]]
        reporter = members.pop(taken.index(["gap", "cut"]))
        store.history.mark_reported(["gap", "unknown"])
        assert ids(store.history.take_unreported(reporter, ["a"])) == ["cut"]
        kill(reporter)
        store.members.rescue()
        assert store.history.take_unreported(reporter, ["a"]) == []
        assert ids(store.history.take_unreported(members[0], ["a"])) == ["cut"]

    def test_pruning_keeps_unreported_rows_until_they_are_too_old(self, store: Store) -> None:
        member = store.members.join("")
        store.history.record(member, [run("gap", "missed", 1), run("2", "failed", 2), run("3", "failed", 3)])
        store.prune(Retention(run_age=1e12, runs_per_handler=1))
        assert ids(store.history.find()) == ["3", "gap"]
        store.prune(Retention(run_age=60))
        assert store.history.take_unreported(member, ["a"]) == []
