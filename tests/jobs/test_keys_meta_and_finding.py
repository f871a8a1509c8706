"""Keys, meta and its hooks, finding jobs, and why one waits."""

import asyncio
from contextvars import ContextVar

import pytest
from job_support import Hold, counts
from support import PATIENCE, wait_until

from runner import Fail, KeyInUse, Runner, limit, then
from runner.errors import UsageError


class Site(Runner):
    def __init__(self):
        self.hold, self.seen = Hold(), []

    def on_index(self, page, text=""):
        self.seen.append(text)
        if text == "slow":
            self.hold()
        if text == "bad":
            raise Fail("no such page")

    @limit(1, per="page")
    def on_render(self, page):
        self.hold()

    def on_count(self, n):
        if n < 3:
            return self.caller.using(key="counter").enqueue(self.on_count, n=n + 1).created

    @then("second")
    def on_first(self, ctx):
        self.seen.append(dict(ctx.meta))

    def on_second(self, ctx):
        self.seen.append(dict(ctx.meta))


def test_other_arguments_under_a_key_need_a_decision(store, new_caller):
    caller = new_caller(site := Site())
    first = caller.using(key="k").enqueue(Site.on_index, page=1, text="a")
    same = caller.using(key="k").enqueue(Site.on_index, text="a", page=1)
    with pytest.raises(KeyInUse, match=rf"Job {first.id} .*'k'.*replace=True"):
        caller.using(key="k").enqueue(Site.on_index, page=1, text="b")
    kept = caller.using(key="k", replace=False).enqueue(Site.on_index, page=1, text="c")
    replaced = caller.using(key="k", replace=True).enqueue(Site.on_index, page=1, text="d")
    assert [(job.id, job.created, job.arguments["text"]) for job in (first, same, kept, replaced)] == [
        (first.id, True, "a"),
        (first.id, False, "a"),
        (first.id, False, "a"),
        (first.id, False, "d"),
    ]
    caller.work(drain=True)
    assert site.seen == ["d"]
    with pytest.raises(UsageError, match="needs a `key`"):
        caller.using(replace=True)


def test_a_replacement_waits_behind_a_running_job(store, new_caller):
    caller = new_caller(site := Site()).start()
    newest = caller.using(key="k", replace=True)
    with site.hold:
        running = newest.enqueue(Site.on_index, 1, "slow")
        site.hold.reached()
        second, third = newest.enqueue(Site.on_index, 1, "b"), newest.enqueue(Site.on_index, 1, "c")
        assert (second.created, third.created, third.id) == (True, False, second.id)
        assert third.waiting_for == ("key", f"Job {running.id} has its key 'k', and must finish first.")
    third.wait(PATIENCE)
    caller.stop()
    assert site.seen == ["slow", "c"]


def test_a_job_that_enqueues_its_own_key_gets_a_successor(store, new_caller):
    caller = new_caller(Site)
    caller.using(key="counter").enqueue("count", n=1)
    assert caller.work(drain=True)["succeeded"] == 3
    assert [job.result for job in caller.jobs.list()] == [None, True, True]


def test_a_job_says_why_it_waits(store, new_caller):
    caller = new_caller(site := Site())
    first, second = (caller.enqueue(Site.on_render, page="a") for _ in range(2))
    assert caller.using(delay="1h").enqueue(Site.on_index, 1).waiting_for.kind == "delay"
    assert first.waiting_for.kind == "no worker"
    caller.start()
    with site.hold:
        site.hold.reached()
        wait_until(lambda: second.waiting_for)
        assert str(second.waiting_for) == 'Site.on_render is at its limit of 1 at once for page = "a".'
        assert first.waiting_for is None
    caller.pause("index")
    paused = caller.enqueue(Site.on_index, 2)
    assert wait_until(lambda: paused.waiting_for).kind == "pause"
    caller.stop()


def test_meta_travels_with_a_job_and_its_steps(store, new_caller):
    caller, request = new_caller(site := Site()), ContextVar("request")
    caller.on_enqueue(lambda meta: meta.update(request=request.get()))
    caller.on_enqueue(lambda handler, queue: {"route": f"{handler} in {queue}"})
    request.set("r1")
    tenant = caller.using(meta={"tenant": "é\0"})
    job = tenant.enqueue(Site.on_first)
    asyncio.run(tenant.aenqueue("first"))
    tenant.enqueue_many("first", [{}])
    caller.work(drain=True)
    assert job.meta == {"tenant": "é\0", "request": "r1", "route": "Site.on_first in default"}
    assert site.seen == [job.meta] * 6


def test_a_hook_that_yields_sees_the_outcome_and_cannot_hide_a_stored_job(new_caller, caplog):
    caller, seen = new_caller(Site), []

    @caller.on_enqueue
    def around(meta):
        meta["span"] = "1"
        try:
            seen.append((yield))
        except KeyInUse:
            seen.append("refused")
        else:
            raise OSError("the tracer is down")

    job = caller.using(key="k").enqueue(Site.on_index, 1)
    with pytest.raises(KeyInUse):
        caller.using(key="k").enqueue(Site.on_index, 2)
    assert caller.enqueue_many("index", [{"page": 1}] * 2) == 2
    assert (seen, job.meta) == ([[job], "refused", 2], {"span": "1"})
    assert "the tracer is down" in caplog.text


@pytest.mark.parametrize(
    ("meta", "message"),
    [
        ({"a": 1}, "expected text for 'a'"),
        ({1: "a"}, "text as a name"),
        (["a"], "a mapping"),
        ({"a": "\ud800"}, "surrogate"),
        ({"a": "x" * 8192}, "8 KiB"),
        ({str(n): "" for n in range(65)}, "64 entries"),
    ],
)
def test_bad_meta_is_refused_from_the_option_and_from_a_hook(new_caller, meta, message):
    caller = new_caller(Site)
    with pytest.raises(UsageError, match=message):
        caller.using(meta=meta)
    caller.on_enqueue(lambda: meta)
    with pytest.raises(UsageError, match=message):
        caller.enqueue("first")
    assert counts(caller) == {}


def test_a_hook_that_could_never_be_called_is_refused(new_caller):
    for callback in (lambda job: None, asyncio.sleep, None):
        with pytest.raises(UsageError, match="on_enqueue"):
            new_caller().on_enqueue(callback)


def test_finding_counting_and_acting_in_bulk(store, new_caller):
    caller = new_caller(Site)
    jobs = caller.jobs
    caller.using(label="import").enqueue_many("index", ({"page": f"p{n}", "text": "bad"} for n in range(5)))
    keyed = caller.using(key="k", delay="1h").enqueue(Site.on_index, "100%_é")
    assert jobs.list(key="k") == jobs.list(search="%_é") == jobs.list(ids=[keyed.id]) == [keyed]
    first = jobs.list(label="import", limit=3)
    rest = jobs.list(label="import", before=first[-1].id)
    assert [job.arguments["page"] for job in first + rest] == ["p4", "p3", "p2", "p1", "p0"]
    caller.work(drain=True)
    assert (jobs.count(), jobs.count(error="no such page"), jobs.count("queued")) == (6, 5, 1)
    assert (jobs.retry_all(search="p3"), jobs.retry_all(label="import")) == (1, 4)
    assert jobs.cancel_all(label="import") == 5
    assert counts(caller) == {"queued": 1, "cancelled": 5}
    for call, message in [
        (lambda: jobs.cancel_all(lable="x"), "Did you mean 'label'"),
        (lambda: jobs.cancel_all(search=""), "search: expected text"),
        (lambda: jobs.cancel_all(key=None), "leave that filter out"),
        (lambda: jobs.cancel_all("failed"), "queued, running or waiting"),
        (lambda: jobs.retry_all("queued"), "failed or cancelled"),
        (lambda: jobs.list(before="7"), "before: expected a whole number"),
    ]:
        with pytest.raises(UsageError, match=message):
            call()
    assert jobs.cancel_all(ids=[]) == 0


def test_a_child_process_that_enqueues_its_job_s_key_gets_a_successor(script):
    program = script("""
        from runner import Caller, Runner, process

        class Counter(Runner):
            @process
            def on_count(self, n):
                if n < 2:
                    Caller(store="state.db").using(key="k").enqueue("count", n=n + 1)

        if __name__ == "__main__":
            with Caller(Counter, store="state.db") as caller:
                caller.using(key="k").enqueue("count", n=1)
                print(caller.work(drain=True))
    """)
    assert program.wait() == 0, program.err
    assert "'succeeded': 2" in program.out
