"""Recording, reading and pruning runs."""

from __future__ import annotations

from runner.stores.contract.support import (
    ids,
    run,
)
from runner.stores.protocol import Store
from runner.stores.records import Retention, Summary


class HistoryTests:
    def test_a_run_is_replaced_only_while_it_runs(self, store: Store) -> None:
        member = store.members.join("")
        ended = run("r", "failed", finished_at=101.25, attempts=2, error="a\0\udce9", parent="p")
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
        assert ids(store.history.find()) == ["1199", "1198", "1197", "rare", "going"]
        store.prune(Retention(run_age=60))
        assert ids(store.history.find()) == ["1199", "rare", "going"]
        assert store.history.summaries() == summaries
