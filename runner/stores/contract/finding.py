"""Finding, counting, retrying and cancelling jobs by a filter."""

from __future__ import annotations

from typing import Any

import pytest

from runner.stores.contract.support import AWKWARD, add, claim, finished, get, ids, job
from runner.stores.protocol import Store
from runner.stores.records import JobFilter


class FindingTests:
    def test_each_filter_finds_and_counts(self, store: Store) -> None:
        failed = finished(store, "failed", "b", '{"order":"A-17"}', key="k", label="x")
        keyed = add(store, "a", '{"note":"100% \\"sure\\""}', key="k")
        large = add(store, "a", '{"pad":"' + "z" * 9000 + '","order":"A-17"}', label="x")
        cases: list[tuple[dict[str, Any], list[int]]] = [
            ({"key": "k"}, [keyed, failed]),
            ({"key": "k", "state": "queued"}, [keyed]),
            ({"label": "x"}, [large, failed]),
            ({"search": "A-17"}, [large, failed]),
            ({"search": "A-17", "handler": "b"}, [failed]),
            ({"search": "A_17"}, []),
            ({"search": '% "sure"'}, [keyed]),
            ({"search": str(large)}, [large]),
            ({"before": large}, [keyed, failed]),
            ({"before": 10**30, "state": "queued"}, [large, keyed]),
            ({"ids": [failed, large, 10**30], "state": "queued"}, [large]),
            ({"ids": []}, []),
            ({"error": "oo"}, [failed]),
            ({"handler": "a"}, [large, keyed]),
        ]
        for fields, expected in cases:
            assert ids(store.jobs.find(**fields)) == expected, fields
            assert store.jobs.count(JobFilter(**fields)) == len(expected), fields

    def test_any_text_is_a_filter(self, store: Store) -> None:
        for text in filter(None, AWKWARD):
            job_id = add(store, key=text, label=text)
            assert ids(store.jobs.find(key=text, label=text)) == [job_id]
            assert job_id in ids(store.jobs.find(search=text))
            assert store.jobs.find(error=text) == []

    @pytest.mark.parametrize("fields", [{"handler": "b"}, {"label": "x"}, {"label": "x", "state": "queued"}])
    def test_paging_reaches_the_end(self, store: Store, fields: dict[str, Any]) -> None:
        store.jobs.add_many(job() if n % 900 else job("b", label="x") for n in range(6400))
        found: list[int] = []
        while page := store.jobs.find(limit=3, before=found[-1] if found else None, **fields):
            found += ids(page)
        assert found == list(range(found[0], 0, -900)) and len(found) == 8

    def test_bulk_cancel_and_retry(self, store: Store) -> None:
        done, failed = (finished(store, state, label="x") for state in ("succeeded", "failed"))
        running = add(store, label="x")
        claim(store, store.members.join(""))
        store.jobs.add_many(job(label="xy"[n % 2]) for n in range(2400))
        assert store.jobs.cancel_all(JobFilter(label="x")) == 1201
        assert (get(store, running).state, get(store, running).cancelling) == ("running", True)
        assert store.jobs.retry_all(JobFilter("succeeded")) == 0
        assert store.jobs.retry_all(JobFilter(label="x")) == 1
        assert (get(store, done).state, get(store, failed).state) == ("succeeded", "queued")
        assert store.jobs.retry_all(JobFilter("cancelled")) == 1200
        assert store.jobs.count(JobFilter("queued")) == 2401
        assert [each.jobs for each in store.jobs.counts(most=50) if each.state == "queued"] == [50]

    def test_a_bulk_retry_gives_each_key_to_one_job(self, store: Store) -> None:
        jobs = [finished(store, "failed", key=key) for key in ("k", "k", "taken", None)]
        add(store, key="taken")
        assert store.jobs.retry_all(JobFilter()) == 2
        states = [get(store, each).state for each in jobs]
        assert (sorted(states[:2]), states[2:]) == (["failed", "queued"], ["failed", "queued"])
