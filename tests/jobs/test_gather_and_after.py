import asyncio
import io
import tracemalloc
from datetime import date

import pytest
from support import wait_until

from runner import (
    Caller,
    Fail,
    JobFailed,
    MissingArgumentError,
    Runner,
    Stop,
    UsageError,
    after,
    cron,
    limit,
    on,
    populate,
    queued,
    then,
    thread,
)
from runner.jobs.transfer import export_jobs, import_jobs
from runner.jobs.workflows import journal
from runner.stores.records import Retention
from runner.stores.sql import workflows
from runner.testing import simulate


class Tree(Runner):
    def __init__(self):
        self.broken, self.ran = set(), []

    def on_leaf(self, n) -> date:
        self.ran.append(n)
        if n in self.broken:
            raise Fail(f"no {n}")
        return date(2030, 1, n)

    def on_branch(self, ns, ctx, lenient=False):
        results = ctx.gather("leaf", ({"n": n} for n in ns), return_errors=lenient)
        if lenient:
            ctx.wait_for("go on")
        return [each.day if isinstance(each, date) else type(each).__name__ for each in results]

    async def on_root(self, ctx):
        return await ctx.gather(self.on_branch, [{"ns": [1, 2]}, {"ns": []}, {"ns": [3]}])

    @limit(1, per="kind")
    def on_nest(self, kind, depth, ctx):
        return depth and 1 + ctx.gather("nest", [{"kind": kind, "depth": depth - 1}])[0]

    def on_ask(self, ctx, depth):
        return ctx.gather("ask", [{"depth": depth - 1}] * 2) if depth else ctx.wait_for("a")


def states(caller):
    return {state: count for state, count in caller.jobs.counts().items() if count}


def test_retrying_a_parent_retries_its_failed_children_alone(new_caller, store):
    caller = new_caller(tree := Tree(), workers=1)
    tree.broken = {2}
    (job,) = caller.using(label="import").enqueue("root")
    caller.work(drain=True)
    assert (job.refresh().state, job.attempts) == ("failed", 1) and "no 2" in job.error
    assert [(each.state, each.label, each.parent) for each in job.children] == [
        (state, "import", job) for state in ("failed", "succeeded", "succeeded")
    ]
    tree.broken.clear()
    caller.store.prune(Retention(job_age=0, finished_jobs=0))
    assert caller.jobs.purge() == 0
    caller.jobs.retry(job.id)
    caller.work(drain=True)
    assert job.wait(0) == [[1, 2], [], [3]] and sorted(tree.ran) == [1, 2, 2, 3]
    caller.jobs.purge()
    assert states(caller) == {} and caller.store.workflows.steps(job.id) == []


def test_errors_that_a_parent_has_gone_on_with_stay_as_they_were(new_caller, store):
    caller = new_caller(tree := Tree())
    tree.broken = {2}
    (job,) = caller.enqueue("branch", ns=[1, 2], lenient=True)
    caller.work(drain=True)
    tree.broken.clear()
    caller.jobs.retry(job.children[1].id)
    caller.jobs.send(job.id, "go on")
    caller.work(drain=True)
    assert job.wait(0) == [1, "JobFailed"]


def test_nested_workflows_finish_on_one_worker_under_one_place(new_caller, store, monkeypatch):
    monkeypatch.setattr(workflows, "DEEPEST", 4)
    caller = new_caller(Tree, workers=1)
    (job,), (deep,) = (caller.enqueue("nest", kind="a", depth=depth) for depth in (4, 5))
    caller.work(drain=True)
    assert job.wait(0) == 4 and "gathers nest at most" in deep.refresh().error


def test_cancelling_a_parent_cancels_its_children_and_a_retry_brings_them_back(new_caller, store):
    caller = new_caller(Tree)
    (job,) = caller.enqueue("ask", depth=2)
    caller.work(drain=True)
    assert str(job.waiting_for) == "It waits for its children: 2 waiting."
    assert job.progress == (0, 2, "2 waiting")
    caller.jobs.cancel(job.id)
    assert states(caller) == {"cancelled": 7}
    caller.jobs.retry(job.id)
    caller.work(drain=True)
    assert states(caller) == {"waiting": 7}
    for child in job.children:
        caller.jobs.cancel(child.id)
    caller.work(drain=True)
    assert "was cancelled" in job.refresh().error


def test_bad_gathers_start_no_child(new_caller, monkeypatch):
    monkeypatch.setattr(journal, "MOST_CHILDREN", 3)
    caller = new_caller(Tree, max_attempts=1)
    (job,) = caller.enqueue("branch", ns=[1, 2, 3, 4])
    caller.work(drain=True)
    assert "at most 3 children" in job.refresh().error and job.children == []


def test_an_export_carries_workflows(new_caller, store, tmp_path):
    old = new_caller(Tree, Etl(), store=tmp_path / "old.db")
    (job,) = old.enqueue("ask", depth=1)
    old.registry.runners["Etl"].broken = True
    old.enqueue("extract", day=1)
    old.work(drain=True)
    old.jobs.send(job.children[0].id, "a", "first")
    old.work(drain=True)
    old.jobs.send(job.children[1].id, "a", "second")
    export_jobs(old.store, text := io.StringIO())
    new = new_caller(Tree, etl := Etl())
    new.enqueue("leaf", n=1)  # so that ids differ
    assert import_jobs(new.store, io.StringIO(text.getvalue())) == 6
    (parent,) = new.jobs.list(state="waiting", handler="Tree.on_ask")
    assert len(parent.children) == 2
    new.jobs.retry_all()
    new.work(drain=True)
    assert parent.wait(0) == ["first", "second"] and etl.published == [(1, ["orders 1", "visits 1"])]


def test_outside_a_job_gather_runs_in_memory():
    with Caller(tree := Tree()) as caller:
        assert caller.run("root") == [[[1, 2], [], [3]]]
        tree.broken, tree.ran = {1}, []
        with pytest.raises(JobFailed, match="no 1"):
            caller.run("branch", ns=[1, 2])
        assert tree.ran == [1, 2]


class Etl(Runner):
    broken = False

    def __init__(self):
        self.published = []

    @cron("0 2 * * *")
    @queued
    @then("extract")
    def nightly(self, ctx):
        return {"day": ctx.scheduled_at.day}

    @then("extract")
    def on_start(self):
        return {"day": 5}

    @on("extract")
    @thread
    def orders(self, day, shop=None):
        if self.broken:
            raise Fail("down")
        return f"orders {day}"

    @on("extract")
    async def visits(self, day):
        if day == 0:
            raise Stop
        return f"visits {day}"

    @after("extract")
    def publish(self, results, day=None):
        self.published.append((day, results))


def both(day):
    return (day, [f"orders {day}", f"visits {day}"])


def test_after_runs_once_for_each_call_in_memory():
    with Caller(etl := Etl()) as caller:
        errors = []
        caller.on_error(lambda error: errors.append(error))
        for call in (
            lambda: caller.run("extract", day=1),
            lambda: asyncio.run(caller.arun("extract", day=2)),
            lambda: caller.run("start"),
            lambda: caller.run("extract", day=0),
            lambda: caller.run(Etl.orders, day=9),
        ):
            call()
            caller.join()
        assert etl.published == [both(1), both(2), both(5), (0, ["orders 0", None])]
        etl.broken = True
        caller.run("extract", day=1)
        caller.join()
        assert len(etl.published) == 4 and len(errors) == 1


def test_after_runs_once_for_each_call_among_jobs(new_caller, store):
    caller = new_caller(etl := Etl())
    assert len(caller.enqueue("extract", day=1)) == 2
    caller.work(drain=True)
    caller.enqueue("start")
    caller.work(drain=True)
    assert caller.enqueue_many("extract", ({"day": 7, "shop": shop} for shop in "ab")) == 4
    caller.work(drain=True)
    new_caller().enqueue_many("extract", [{"day": 2}, {"day": 3}])  # a producer with no code
    caller.work(drain=True)
    assert caller.enqueue_many("extract", []) == 0
    caller.work(drain=True)
    assert etl.published == [
        both(1),
        both(5),
        (7, both(7)[1] * 2),
        (None, both(2)[1] + both(3)[1]),
        (None, []),
    ]


def test_a_join_waits_for_a_failed_job_to_be_retried(new_caller, store):
    caller = new_caller(etl := Etl())
    etl.broken = True
    orders, _ = caller.enqueue("extract", day=1)
    caller.work(drain=True)
    (join,) = caller.jobs.list(state="waiting")
    assert "1 succeeded, 1 failed. It goes on when" in str(join.waiting_for)
    assert caller.jobs.purge(["succeeded", "failed"]) == 0
    caller.jobs.cancel(join.id)
    assert caller.jobs.retry(join.id).state == "waiting"
    etl.broken = False
    caller.jobs.retry(orders.id)
    caller.work(drain=True)
    assert etl.published == [both(1)]


def test_a_call_under_a_key_in_use_adds_no_second_join(new_caller, store):
    class One(Runner):
        def on_extract(self, day):
            return day

        @after("extract")
        def publish(self, day, results):
            published.append((day, results))

    caller, published = new_caller(One), []
    for day in (1, 2):
        caller.using(key="k", replace=True).enqueue("extract", day=day)
    caller.work(drain=True)
    assert published == [(2, [2])]


def test_a_key_is_refused_for_a_join_of_several_handlers(new_caller):
    caller = new_caller(Etl())
    with pytest.raises(UsageError, match=r"Etl\.publish could join part of a call"):
        caller.using(key="k").enqueue("extract", day=1)
    assert states(caller) == {}


def test_a_join_that_waits_holds_up_no_later_slot():
    class Flaky(Etl):
        @on("extract")
        def orders(self, day):
            if day == 1:
                raise Fail("down")
            return f"orders {day}"

    simulate(etl := Flaky(), start="2030-01-01", until="3d", tz="UTC", raise_errors=False)
    assert [(day, sorted(results)) for day, results in etl.published] == [both(2), both(3)]


@pytest.mark.parametrize("as_jobs", [False, True])
def test_after_runs_once_for_each_fetch(new_caller, as_jobs):
    fetches, mails = [[1, 2, 3], [], [4, -1], [5]], []

    class Photos(Runner):
        @populate("resize", delay=0)
        def fetch(self):
            if not fetches:
                raise Stop
            return fetches.pop(0)

        @queued("default" if as_jobs else False)
        def on_resize(self, item):
            if item < 0:
                raise Fail("bad")
            return item * 10

        @after("resize")
        def mail(self, results):
            mails.append(results)

    caller = new_caller(Photos)
    caller.start()
    wait_until(lambda: len(mails) >= 3)
    assert sorted(mails[:3]) == [[], [10, 20, 30], [50]]  # as jobs, they may end in any order


def test_bad_joins_are_refused_before_anything_runs(new_caller):
    class Typo(Runner):
        def on_extract(self):
            raise AssertionError

        @after("extrct")
        def publish(self): ...

    class Cycle(Runner):
        def on_a(self):
            raise AssertionError

        @after("a")
        @then("a")
        def again(self): ...

    class Needy(Runner):
        def on_a(self, n):
            raise AssertionError

        @after("a")
        def publish(self, n, day): ...

    with pytest.raises(UsageError, match=r"@after: unknown tag 'extrct'\. Did you mean 'extract'"):
        Caller(Typo).run("extract")
    with pytest.raises(UsageError, match="@after makes a cycle"):
        new_caller(Cycle).enqueue("a")
    caller = new_caller(Needy)
    with pytest.raises(MissingArgumentError, match="'day'"):
        caller.run("a", n=1)
    with pytest.raises(MissingArgumentError, match="share"):
        caller.enqueue_many("a", [{"n": 1, "day": 1}, {"n": 2, "day": 1}])
    assert states(caller) == {}


def test_a_gather_that_wants_no_results_keeps_none(new_caller):
    class Pages(Runner):
        def on_page(self, n):
            if n == 3:
                raise Fail("torn")
            return "x" * 10_000

        def on_book(self, pages, lenient, ctx):
            tracemalloc.start()
            try:
                errors = ctx.gather("page", ({"n": n} for n in range(pages)), lenient, results=False)
                return [[type(each).__name__ for each in errors], tracemalloc.get_traced_memory()[1]]
            finally:
                tracemalloc.stop()

    caller = new_caller(Pages)
    lenient, strict = (caller.enqueue(Pages.on_book, *each) for each in ((4000, True), (4, False)))
    caller.work(drain=True)
    errors, peak = lenient.wait(0)
    assert errors == ["JobFailed"] and peak < 25_000_000  # of 40 MB
    assert strict.refresh().state == "failed" and "torn" in strict.error
    assert caller.run("book", pages=5, lenient=True)[0][0] == ["JobFailed"]
