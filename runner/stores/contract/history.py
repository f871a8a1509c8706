"""Recording, reading and pruning runs."""

from __future__ import annotations

from runner.stores.contract.support import (
    ids,
    run,
)
from runner.stores.outputs import OutputRecord, Progress
from runner.stores.protocol import Store
from runner.stores.records import NewJob, Retention, Summary


class HistoryTests:
    def test_a_run_is_replaced_only_while_it_runs(self, store: Store) -> None:
        member = store.members.join("")
        ended = run("r", "failed", finished_at=101.25, attempts=2, error="a\0\udce9", parent="p")
        ended = ended._replace(result="\0", cause="file \udce9")
        store.history.record(member, [run("r")])
        store.history.record(member, [run("r", attempts=1)])
        assert store.history.find() == [run("r", attempts=1)]
        store.history.record(member, [run("r"), ended, run("r", "succeeded")])
        store.history.record(member, [run("r")])
        store.history.record(member, [ended])
        store.history.record(member, [])
        assert store.history.find() == [ended]
        assert store.history.summaries() == [Summary("a", ended, 0, 1, 0)]

    def test_history_is_latest_first_and_filtered(self, store: Store) -> None:
        runs = [
            run("3", "running", 3),
            run("1", "failed", 1),
            run("4", "succeeded", 4, "b"),
            run("2", "missed", 2),
        ]
        store.history.record(store.members.join(""), runs)
        history = store.history.find
        assert ids(history()) == ["4", "3", "2", "1"]
        assert ids(history(limit=2)) == ["4", "3"]
        assert ids(history("a", since=2)) == ["3", "2"]
        assert ids(history(state="failed")) == ["1"]
        assert history("b", "failed") == history("nobody") == history(limit=0) == []

    def test_a_chain_has_the_steps_before_and_after(self, store: Store) -> None:
        steps = [
            run("root", "succeeded", 1),
            run("middle", "succeeded", 2, parent="root"),
            run("left", "running", 3, parent="middle"),
            run("right", "failed", 4, parent="middle"),
        ]
        store.history.record(
            store.members.join(""), [*reversed(steps), run("apart", "succeeded", 2, parent="pruned")]
        )
        assert store.history.chain("root") == store.history.chain("middle") == steps
        assert {"root", "middle", "left"} <= set(ids(store.history.chain("left")))
        assert ids(store.history.chain("apart")) == ["apart"]
        assert store.history.chain("unknown") == []

    def test_summaries(self, store: Store) -> None:
        member = store.members.join("")
        last = run("last", "missed", 5)
        store.history.record(member, [run("1", "succeeded", 1), last, run("2", "failed", 2)])
        store.history.record(member, [run("3", "interrupted", 3)])
        store.history.record(member, [run("6", "skipped", 6), run("7", "running", 7)])
        store.history.record(member, [run("b", "running", 1, "b"), run("c", "skipped", 1, "c")])
        assert sorted(store.history.summaries()) == [
            Summary("a", last, 1, 2, 2),
            Summary("b", None, 0, 0, 0),
            Summary("c", None, 0, 0, 1),
        ]
        store.history.record(member, [run("c2", "succeeded", 0, "c")])
        assert sorted(store.history.summaries())[2].last == run("c2", "succeeded", 0, "c")

    def test_prune_by_count_then_by_age(self, store: Store) -> None:
        runs = [run(str(n), "failed" if n % 2 else "succeeded", n) for n in range(1200)]
        store.history.record(
            store.members.join(""), [*runs, run("going", at=1), run("rare", "succeeded", 2, "b")]
        )
        summaries = store.history.summaries()
        store.prune(Retention(run_age=1e12, runs_per_handler=3))
        assert ids(store.history.find()) == ["1199", "1198", "1197", "1195", "rare", "going"]
        store.prune(Retention(run_age=60))
        assert ids(store.history.find()) == ["1199", "rare", "going"]
        assert store.history.summaries() == summaries

    def test_output_is_replaced_and_open_while_its_member_is_there(self, store: Store) -> None:
        history, member = store.history, store.members.join("")
        first = OutputRecord("r", 1, "a", 5.0, 7, True, 2**40, b"\0\xff", b"end", Progress(1, 2.5, "\0"))
        second = OutputRecord("r", 2, "a", 6.0, rerun="again")
        history.record(member, [], [first._replace(size=0, tail=b"", progress=None)])
        history.record(member, [], [first, second])
        newer, older = history.outputs("a")
        assert (older._replace(number=0), newer._replace(number=0, rerun="again")) == (first, second)
        assert history.outputs(run_id="r", after=0) == [older, newer]
        assert history.outputs(after=older.number) == history.outputs(limit=1) == [newer]
        assert (history.outputs(job_id=7), history.outputs("b")) == ([older], [])
        assert (history.rerun("r"), history.rerun("unknown")) == ("again", None)
        assert history.progress() == history.progress([7]) == [older._replace(head=b"", tail=b"")]
        store.members.leave(member)
        assert history.progress() == []
        assert [each.is_open for each in history.progress([7])] == [False]

    def test_output_is_pruned_with_its_run_and_by_size(self, store: Store) -> None:
        (job,) = store.jobs.add([NewJob("j", "{}", 1)])
        runs = [run("rare", "succeeded", 0, "b"), *(run(str(n), "succeeded", n) for n in range(10))]
        outputs = [OutputRecord(each.id, 1, each.handler, 1.0, size=9000, head=b"x" * 9000) for each in runs]
        outputs.append(OutputRecord("of a job", 1, "j", 1.0, job.id))
        store.history.record(store.members.join(""), runs, outputs)

        def left(keep: Retention) -> list[str]:
            store.prune(keep._replace(run_age=1e12))
            return [each.run_id for each in store.history.outputs()]

        assert left(Retention(runs_per_handler=4)) == ["of a job", "9", "8", "7", "6", "rare"]
        assert left(Retention(output_bytes=30_000)) == ["of a job", "9", "8", "rare"]
        store.jobs.cancel(job.id)
        store.jobs.purge(["cancelled"])
        assert left(Retention()) == ["9", "8", "rare"]
