"""Adding, finding, steering and moving jobs."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from runner.errors import UsageError
from runner.stores.contract.support import (
    AWKWARD,
    add,
    claim,
    demand,
    dumped_jobs,
    eventually,
    finish,
    finished,
    get,
    ids,
    job,
    together,
)
from runner.stores.protocol import Store
from runner.stores.records import Batch, JobCount, NewJob, Retention, Snapshot


class JobTests:
    def test_it_is_a_store(self, store: Store) -> None:
        assert isinstance(store, Store)
        assert store.location

    def test_an_added_job_reads_back(self, store: Store) -> None:
        (added,) = store.jobs.add([job("a", "[1]", 4, queue="q", priority=-2, key="k", label="L", delay=60)])
        assert added == get(store, added.id)
        assert added[1:13] == ("a", "[1]", 4, "q", -2, "k", "L", "queued", 0, 0, None, None)
        assert added.run_at == pytest.approx(added.enqueued_at + 60, abs=0.001)
        assert (added.started_at, added.finished_at) == (None, None)
        (plain,) = store.jobs.add([job(at=1234.5)])
        assert (plain, plain.run_at) == (get(store, plain.id), 1234.5)

    @pytest.mark.parametrize("job_id", [0, -1, 999, 10**30])
    def test_an_unknown_id_is_no_error(self, store: Store, job_id: int) -> None:
        assert store.jobs.get(job_id) is None
        assert not store.jobs.retry(job_id)
        assert not store.jobs.cancel(job_id)

    def test_text_is_kept_exactly(self, store: Store) -> None:
        member = store.members.join("")
        texts = [*AWKWARD, "".join(map(str, range(30_000)))]
        store.jobs.add([job("a", text, key=text, label=text) for text in texts])
        assert store.jobs.add_many(job("b", text, key=text, label=text) for text in texts * 2) == len(texts)
        for held, text in zip(claim(store, member), texts * 2, strict=True):
            assert held.arguments == text
            finish(
                store, member, held, "succeeded" if held.handler == "a" else "failed", result=text, error=text
            )
            kept = get(store, held.id)
            outcome = kept.result if held.handler == "a" else kept.error
            assert (kept.arguments, kept.key, kept.label, outcome) == (text,) * 4

    def test_a_key_is_in_use_until_its_job_ends(self, store: Store) -> None:
        member = store.members.join("")
        first = add(store, key="k")
        assert add(store, "b", key="k") != first
        assert add(store, key="k") == first
        (held,) = claim(store, member, 1)
        assert store.jobs.add([job(key="k")])[0] == get(store, first)
        finish(store, member, held, "retry")
        assert add(store, key="k") == first
        finish(store, member, claim(store, member, 1)[0], "failed")
        assert add(store, key="k") > first
        assert not store.jobs.retry(first)

    def test_threads_racing_for_a_key_get_one_job(self, store: Store) -> None:
        assert len(set(together(6, lambda _: add(store, key="k")))) == 1

    def test_each_thread_gets_its_own_jobs_back(self, store: Store) -> None:
        added = together(6, lambda n: {add(store, "a", f"{n}-{i}"): f"{n}-{i}" for i in range(20)})
        stored = {found.id: found.arguments for found in store.jobs.find(limit=1000)}
        assert stored == {job_id: text for part in added for job_id, text in part.items()}
        assert len(stored) == 120

    def test_add_many_keeps_order_and_every_field(self, store: Store) -> None:
        jobs = [job("ab"[n % 2], str(n), priority=n % 3, label=None if n % 5 else "L") for n in range(2345)]
        assert store.jobs.add_many(iter(jobs)) == len(jobs)
        stored = [job(j.handler, j.arguments, priority=j.priority, label=j.label) for j in dumped_jobs(store)]
        assert stored == jobs
        assert store.jobs.add_many([job()] * 200) == 200
        assert store.jobs.add_many([]) == 0

    def test_add_many_is_all_or_nothing(self, store: Store) -> None:
        def jobs() -> Iterator[NewJob]:
            yield from [job()] * 5000
            raise OSError("the application's own")

        with pytest.raises(OSError, match="the application's own"):
            store.jobs.add_many(jobs())
        assert store.jobs.counts() == []

    def test_a_slow_add_many_holds_up_no_writer(self, store: Store) -> None:
        def jobs() -> Iterator[NewJob]:
            yield from [job()] * 2500
            together(1, lambda _: add(store, "b"))

        assert store.jobs.add_many(jobs()) == 2500

    def test_a_connection_of_the_wrong_kind_is_refused(self, store: Store) -> None:
        with pytest.raises(UsageError):
            store.jobs.add([job()], connection=object())
        with pytest.raises(UsageError):
            store.jobs.add_many([job()], connection=object())
        assert store.jobs.counts() == []

    def test_cancel_and_retry(self, store: Store) -> None:
        member = store.members.join("")
        delayed = add(store, delay=3600)
        assert not store.jobs.retry(delayed)
        assert store.jobs.cancel(delayed)
        assert get(store, delayed).state == "cancelled"
        assert store.jobs.exchange(member, [], demand()) == Batch([])
        assert not store.jobs.cancel(delayed)
        assert not store.jobs.retry(finished(store, "succeeded"))
        failed = finished(store, "failed")
        assert store.jobs.retry(delayed) and store.jobs.retry(failed)
        assert (get(store, failed).state, get(store, failed).finished_at) == ("queued", None)
        assert [(held.id, held.attempt) for held in claim(store, member)] == [(delayed, 1), (failed, 1)]

    def test_find_and_counts(self, store: Store) -> None:
        done, failed = finished(store, "succeeded"), finished(store, "failed", "b", queue="q")
        running = add(store)
        claim(store, store.members.join(""))
        due, delayed, other = add(store), add(store, delay=60), add(store, "b", queue="q")
        assert ids(store.jobs.find()) == [other, delayed, due, running, failed, done]
        assert ids(store.jobs.find(limit=2)) == [other, delayed]
        assert ids(store.jobs.find("queued", "a")) == [delayed, due]
        assert ids(store.jobs.find("running")) == [running]
        assert ids(store.jobs.find(queue="q")) == [other, failed]
        assert store.jobs.find("cancelled") == store.jobs.find(limit=0) == []
        assert sorted(store.jobs.counts()) == [
            JobCount("default", "a", "queued", 2),
            JobCount("default", "a", "running", 1),
            JobCount("default", "a", "succeeded", 1),
            JobCount("q", "b", "failed", 1),
            JobCount("q", "b", "queued", 1),
        ]

    def test_purge_takes_only_finished_jobs_that_match(self, store: Store) -> None:
        finished(store, "succeeded")
        finished(store, "failed")
        finished(store, "failed", "b")
        finished(store, "cancelled", queue="q")
        waiting = add(store)
        assert store.jobs.purge(["failed", "succeeded"], older_than=3600) == 0
        assert store.jobs.purge(["queued", "running"]) == 0
        assert store.jobs.purge(["failed"], handler="b") == 1
        assert store.jobs.purge(["failed", "cancelled"], queue="q") == 1
        assert store.jobs.purge(["failed", "succeeded", "queued"]) == 2
        assert ids(store.jobs.find()) == [waiting]

    def test_an_id_is_never_used_again(self, store: Store) -> None:
        last = finished(store, "cancelled")
        store.jobs.purge(["cancelled"])
        store.close()
        assert store.jobs.get(last) is None
        assert not (store.jobs.retry(last) or store.jobs.cancel(last))
        assert not (store.jobs.find() or store.jobs.counts() or dumped_jobs(store))
        assert add(store) > last
        last = max(finished(store, "cancelled") for _ in range(3))
        store.prune(Retention(finished_jobs=0))
        store.jobs.add_many([job()] * 200)
        assert store.jobs.get(last) is None

    def test_prune_keeps_unfinished_and_failed_jobs(self, store: Store) -> None:
        old = [finished(store, state) for state in ("succeeded", "cancelled", "succeeded")]
        kept = [finished(store, "failed"), add(store), add(store)]
        claim(store, store.members.join(""), 1)
        store.prune(Retention())
        assert len(store.jobs.find()) == 6
        store.prune(Retention(finished_jobs=1))
        assert sorted(ids(store.jobs.find())) == [old[-1], *kept]
        store.prune(Retention(job_age=-60))
        assert sorted(ids(store.jobs.find())) == kept

    def test_dump_and_restore(self, store: Store) -> None:
        finished(store, "succeeded")
        failed = finished(store, "failed", key="k")
        running, last_try = add(store, "a", "a\0", key="k"), add(store, max_attempts=1)
        claim(store, store.members.join(""))
        delayed = add(store, delay=3600, priority=5, label="L")
        dumped = dumped_jobs(store)
        assert ids(dumped) == [failed, running, last_try, delayed]
        assert store.jobs.restore([*dumped, dumped[1]._replace(key="free")]) == 4
        again = [record for record in dumped_jobs(store) if record.id > delayed]
        assert [record.state for record in again] == ["failed", "failed", "queued", "queued"]
        assert (again[0][1:], again[2][1:]) == (dumped[0][1:], dumped[3][1:])
        assert [(held.arguments, held.attempt) for held in claim(store, store.members.join(""))] == [
            ("a\0", 2)
        ]

    def test_a_snapshot_is_restored_with_its_jobs_and_only_once(self, store: Store) -> None:
        add(store)
        dumped = dumped_jobs(store)
        store.schedules.slots({"behind": 1.0, "ahead": 3.0})
        slots = dict.fromkeys(["behind", "ahead", "new"], 2.0)
        assert store.jobs.restore(dumped, Snapshot("r", slots, {"topic": {"a": "1"}})) == 1
        with pytest.raises(UsageError):
            store.jobs.restore(dumped, Snapshot("r", {"new": 9.0}, {"topic": {"a": "2"}}))
        assert store.schedules.slots({}) == {"behind": 2.0, "ahead": 3.0, "new": 2.0}
        assert (store.notes.get("topic"), len(store.jobs.find())) == ({"a": "1"}, 2)

    def test_due_names_what_waits_for_a_worker(self, store: Store) -> None:
        finished(store, "failed", "ended")
        add(store, "later", delay=3600)
        old = get(store, add(store, "old", at=1000.0))
        add(store, "old")
        add(store, "soon", queue="q", delay=0.05)
        eventually(lambda: len(store.jobs.due()) == 2)
        first, second = store.jobs.due()
        assert (first[:2], second[:2]) == (("default", "old"), ("q", "soon"))
        assert first.due_for >= old.enqueued_at - 1000.0

    def test_a_dump_is_of_one_moment(self, store: Store) -> None:
        store.jobs.add_many([job()] * 120)
        assert len([add(store) for _ in store.jobs.dump()]) == 120
