"""A filter's `handler` is a name, a tag or a method."""

import pytest

from runner import Caller, Runner, UsageError, on


class Shop(Runner):
    def on_order(self, n): ...

    @on("order")
    def audit(self, n): ...

    def on_refund(self): ...


def test_a_tag_or_a_method_selects_jobs_and_schedules(new_caller):
    caller = new_caller(Shop)
    for n in (1, 2):
        caller.enqueue("order", n=n)
        caller.enqueue("refund")
    jobs = caller.jobs
    assert [jobs.count(handler=each) for each in ("order", Shop.audit, "Shop.audit", "Gone.old")] == [
        4,
        2,
        2,
        0,
    ]
    assert jobs.list(handler="order", limit=3) == [job for job in jobs.list() if job.arguments][:3]
    assert jobs.cancel_all(handler="order") == 4
    assert jobs.retry_all("cancelled", Shop.on_order) == 2
    assert (jobs.purge(handler="order"), jobs.count()) == (2, 4)
    for name, which in {"a": Shop.audit, "b": Shop.on_order, "c": Shop.audit}.items():
        caller.schedules.set(name, which, every="1h", args={"n": 1})
    assert [each.name for each in caller.schedules.list("order", limit=2)] == ["a", "b"]
    assert [each.name for each in caller.schedules.list(Shop.audit)] == ["a", "c"]


def test_a_producer_with_no_code_goes_by_published_tags_and_a_slip_is_refused(tmp_path):
    with Caller(Shop, store=tmp_path / "state.db") as worker, Caller(store=tmp_path / "state.db") as producer:
        worker.enqueue("order", n=1)
        worker.work(drain=True)
        assert producer.jobs.count(handler="order") == 2
        for caller in (worker, producer):
            with pytest.raises(UsageError, match="Did you mean 'order'"):
                caller.jobs.count(handler="ordr")
