import asyncio
import os
import threading
import time
from collections import Counter, OrderedDict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

import pytest
from job_support import Hold
from support import wait_until

from runner import (
    Caller,
    Fail,
    ReplayMismatch,
    Runner,
    StoreUnavailable,
    UsageError,
    limit,
    process,
    retry,
    timeout,
)
from runner.jobs.codec import fingerprint
from runner.jobs.workflows import journal, replay
from runner.stores.sql import workflows
from runner.testing import simulate


@dataclass
class Receipt:
    day: date


class Flows(Runner):
    def __init__(self):
        self.done = []

    def note(self, what):
        self.done.append(what)
        return what

    def receipt(self) -> Receipt:
        return self.note(Receipt(date(2030, 1, 2)))

    async def slow_note(self, what):
        await asyncio.sleep(0)
        return self.note(what)

    def on_plain(self, ctx):
        receipt = ctx.step(self.receipt)
        try:
            answer = ctx.wait_for("answer")
        except Exception:
            answer = "caught"
        return [receipt.day.day, ctx.step(self.note, answer)]

    async def on_coroutine(self, ctx):
        receipt = await ctx.step(self.receipt)
        answer = await ctx.wait_for("answer")
        return [receipt.day.day, await ctx.step(self.slow_note, answer)]


@pytest.mark.parametrize("tag", ["plain", "coroutine"])
def test_a_job_waits_for_a_message_and_repeats_no_step(new_caller, store, tag):
    caller = new_caller(flows := Flows())
    (job,) = caller.using(max_attempts=1).enqueue(tag)
    caller.work(drain=True)
    assert (job.refresh().state, job.attempts) == ("waiting", 0)
    assert caller.jobs.counts() == dict.fromkeys(caller.jobs.counts(), 0) | {"waiting": 1}
    assert caller.jobs.list(state="waiting") == [job] and caller.jobs.list(state="queued") == []
    assert str(job.waiting_for) == "It waits for the message 'answer'."
    caller.jobs.send(job.id, "other")
    assert job.refresh().state == "waiting"
    caller.jobs.send(job.id, "answer", {"a\0": 1})
    caller.work(drain=True)
    assert job.wait(0) == [2, {"a\0": 1}]
    assert flows.done == [Receipt(date(2030, 1, 2)), {"a\0": 1}] and not caller.errors
    with pytest.raises(UsageError, match=r"has ended \(succeeded\)"):
        caller.jobs.send(job.id, "answer")


class Asks(Runner):
    def on_ask(self, ctx, seconds=None):
        return [ctx.wait_for("a", seconds), ctx.wait_for("a", seconds)]


def test_early_messages_are_kept_in_order_and_a_timeout_gives_none(new_caller, store):
    caller = new_caller(Asks)
    (early,), (late,) = caller.enqueue("ask"), caller.enqueue("ask", seconds=0.02)
    for value in (1, 2):
        caller.jobs.send(early.id, "a", value)
    caller.start()
    assert (early.wait(20), late.wait(20)) == ([1, 2], [None, None])


def test_a_message_that_comes_while_the_job_is_being_suspended_wakes_it(new_caller, store):
    class Racing(Runner):
        def on_go(self, ctx):
            try:
                return ctx.wait_for("a")
            except BaseException:
                self.caller.jobs.send(ctx.job_id, "a", 7)
                raise

    caller = new_caller(Racing)
    (job,) = caller.enqueue("go")
    caller.work(drain=True)
    assert job.wait(0) == 7


def test_bad_messages_are_refused(new_caller, monkeypatch):
    monkeypatch.setattr(workflows, "MOST_MESSAGES", 2)
    caller = new_caller(Asks)
    (job,) = caller.enqueue("ask")
    with pytest.raises(UsageError, match="no job 99"):
        caller.jobs.send(99, "a")
    with pytest.raises(UsageError, match="a JSON value"):
        caller.jobs.send(job.id, "a", object())
    with pytest.raises(UsageError, match="at most 1 MiB"):
        caller.jobs.send(job.id, "a", "x" * 2**20)
    caller.jobs.send(job.id, "a")
    caller.jobs.send(job.id, "a")
    with pytest.raises(UsageError, match="which is the limit"):
        caller.jobs.send(job.id, "a")


class InChild(Runner):
    @process
    def on_go(self, ctx):
        first = ctx.step(time.time_ns)
        ctx.wait(0.01)
        return [first == ctx.step(int, first), ctx.gather(self.on_twice, [{"n": ctx.wait_for("n")}])]

    @process
    async def on_twice(self, n, ctx):
        return [await ctx.step(os.getpid) != os.getppid(), 2 * n]


def test_process_handlers_have_all_of_it(new_caller):
    caller = new_caller(InChild)
    (job,) = caller.enqueue("go")
    caller.start()
    wait_until(lambda: job.refresh().state == "waiting")
    caller.jobs.send(job.id, "n", 4)
    assert job.wait(30) == [True, [[True, 8]]]


def run_once(caller, body):
    class Flow(Runner):
        @retry(3, delay=0)
        def on_go(self, ctx):
            return body(ctx)

    caller.add(Flow)
    (job,) = caller.enqueue("go")
    caller.work(drain=True)
    return job.refresh()


def test_a_step_that_raised_runs_again_and_those_before_it_do_not(new_caller):
    calls = []

    def step(name):
        calls.append(name)
        if calls.count("b") == 1:
            raise OSError

    job = run_once(new_caller(), lambda ctx: [ctx.step(step, "a"), ctx.step(step, "b")])
    assert (job.state, job.attempts, calls) == ("succeeded", 2, ["a", "b", "b"])


def test_a_loop_that_tries_a_step_again_and_steps_inside_steps_replay(new_caller):
    calls = []

    def flaky(ctx):
        calls.append(ctx.step(len, calls))
        if len(calls) < 3:
            raise OSError

    def body(ctx):
        for _ in range(5):
            try:
                ctx.step(flaky, ctx)
                break
            except OSError:
                continue
        return ctx.wait_for("a")

    caller = new_caller()
    job = run_once(caller, body)
    caller.jobs.send(job.id, "a", 1)
    caller.work(drain=True)
    assert (job.wait(0), calls) == (1, [0, 1, 2])


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        (lambda ctx: ctx.step(min, {1, 2}), r"was ctx.step(max), and is now ctx.step(min)"),
        (lambda ctx: ctx.step(max, {1, 3}), "(max) has other arguments"),
        (lambda ctx: ctx.wait(1), "and is now ctx.wait()"),
    ],
)
def test_changed_code_fails_the_job_even_if_it_catches_that(new_caller, changed, words):
    versions = [lambda ctx: ctx.step(max, {2, 1})]

    def body(ctx):
        try:
            versions[-1](ctx)
        except Exception:
            return "a wrong result"
        return ctx.wait_for("a")

    caller = new_caller()
    job = run_once(caller, body)
    versions.append(changed)
    caller.jobs.send(job.id, "a", 1)
    caller.work(drain=True)
    assert (job.refresh().state, job.attempts) == ("failed", 1) and words in job.error
    assert [type(error) for error in caller.errors] == [ReplayMismatch]
    versions.pop()
    caller.jobs.retry(job.id)
    caller.work(drain=True)
    assert job.wait(0) == 1


def swallow(ctx):
    try:  # noqa: SIM105
        ctx.wait("1d")
    except:  # noqa: E722
        pass


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (swallow, "swallowed a wait"),
        (lambda ctx: [swallow(ctx), ctx.step(print)], "swallowed a wait"),
        (lambda ctx: ctx.step(threading.Event), "cannot be stored. Flow.on_go, step 1 (Event)"),
        (lambda ctx: ctx.step(ctx.wait, 1), "ctx.wait() inside a step"),
        (lambda ctx: [ctx.step(int) for _ in range(6)], "limit of 5 steps"),
    ],
)
def test_mistakes_fail_the_job_once(new_caller, monkeypatch, body, words):
    monkeypatch.setattr(replay, "MOST_STEPS", 5)
    caller = new_caller()
    job = run_once(caller, body)
    assert (job.state, job.attempts) == ("failed", 1) and words in job.error
    assert [type(error) for error in caller.errors] == [Fail]


def test_a_step_in_a_finally_block_waits_for_the_end(new_caller):
    calls = []

    def body(ctx):
        try:
            ctx.wait_for("a")
        finally:
            ctx.step(calls.append, "tidy")

    caller = new_caller()
    job = run_once(caller, body)
    assert (job.state, calls) == ("waiting", [])
    caller.jobs.send(job.id, "a")
    caller.work(drain=True)
    assert (job.refresh().state, calls) == ("succeeded", ["tidy"])


def test_tasks_of_one_coroutine_may_wait_side_by_side(new_caller):
    class Both(Runner):
        async def on_go(self, ctx):
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(ctx.wait_for(name)) for name in "ab"]
            return [task.result() for task in tasks]

    caller = new_caller(Both)
    (job,) = caller.enqueue("go")
    for name in "ba":
        caller.work(drain=True)
        assert job.refresh().state == "waiting"
        caller.jobs.send(job.id, name, name)
    caller.work(drain=True)
    assert job.wait(0) == ["a", "b"]


def test_a_stop_hands_a_workflow_back_between_steps_and_keeps_no_step_that_was_cut_short(new_caller):
    calls, began = [], threading.Event()

    def long(ctx):
        calls.append("long")
        if not began.is_set():
            began.set()
            ctx.sleep("1h")

    class Flow(Runner):
        def on_go(self, ctx):
            ctx.step(calls.append, "first")
            ctx.step(long, ctx)

    caller = new_caller(Flow)
    (job,) = caller.using(max_attempts=1).enqueue("go")
    caller.start()
    assert began.wait(20) and caller.stop(20)
    assert (job.refresh().state, job.attempts) == ("queued", 0)
    caller.work(drain=True)
    assert (job.refresh().state, calls) == ("succeeded", ["first", "long", "long"])


@pytest.mark.parametrize("call", ["step", "gather"])
def test_a_worker_given_up_for_dead_stores_no_step_and_starts_no_child(new_caller, store, call):
    gate, ended = Hold(), threading.Event()

    class Flow(Runner):
        def on_child(self): ...

        def on_go(self, ctx):
            try:
                ctx.step(gate) if call == "step" else ctx.gather("child", (gate() or {} for _ in "x"))
            finally:
                ended.set()

    caller = new_caller(Flow)
    (job,) = caller.using(max_attempts=1).enqueue("go")
    with gate:
        caller.start()
        gate.reached()
        (member,) = caller.store.members.alive()
        caller.store.members.leave(member.id)
    assert ended.wait(20)
    assert caller.store.workflows.steps(job.id) == [] and job.children == []


@pytest.mark.parametrize("tag", ["plain", "coroutine"])
def test_an_outage_costs_no_step_and_no_attempt(new_caller, monkeypatch, tag):
    monkeypatch.setattr(journal, "_SECONDS_BETWEEN_TRIES", 0.001)
    caller = new_caller(flows := Flows())

    def refusing_once(method):
        refusals = [StoreUnavailable("as planned")]

        def call(*arguments):
            answer = method(*arguments)  # it is the reply that is lost
            if refusals:
                raise refusals.pop()
            return answer

        return call

    for name in ("steps", "save", "wait"):
        monkeypatch.setattr(
            caller.store.workflows, name, refusing_once(getattr(caller.store.workflows, name))
        )
    (job,) = caller.using(max_attempts=1).enqueue(tag)
    caller.jobs.send(job.id, "answer", 1)
    caller.work(drain=True)
    assert job.wait(0) == [2, 1] and len(flows.done) == 2


def test_arguments_are_compared_by_value_in_any_order():
    def digest(*values):
        return fingerprint(values, {"lock": threading.Lock()})

    assert digest({1: {8, 0}, 2: None}) == digest({2: None, 1: {0, 8}}) != digest({1: {0, 9}, 2: None})


class Outside(Runner):
    @process
    def on_go(self, ctx):
        return [ctx.step(abs, -1), ctx.gather("here", [{"n": 2}])]

    def on_here(self, n):
        return n


def test_a_process_handler_outside_a_job_and_on_an_executor(new_caller):
    assert new_caller(Outside).run("go") == [[1, [2]]]
    with ThreadPoolExecutor() as executor:
        caller = new_caller(Outside, executor=executor)
        (job,) = caller.enqueue("go")
        caller.work(drain=True)
    assert job.refresh().attempts == 1 and "cannot reach its worker" in job.error


def test_a_month_in_virtual_time_with_no_place_held_and_a_timeout_for_each_stretch():
    class Trial(Runner):
        @limit(1, per="plan")
        @timeout("1m")
        def on_trial(self, plan, ctx):
            ctx.wait("29d")
            ctx.wait(datetime(2030, 1, 30, 12, tzinfo=UTC))
            return ctx.wait_for("paid", timeout="12h")

        async def on_pay(self, ctx):
            await ctx.wait(timedelta(days=29, hours=18))
            await ctx.step(self.caller.jobs.send, 2, "paid", 9)

    jobs = [("trial", {"plan": "a"}), ("trial", {"plan": "a"}), (Trial.on_pay, {})]
    runs = simulate(Trial, start="2030-01-01", until="40d", tz="UTC", jobs=jobs)
    assert [(run.handler, run.result, f"{run.finished_at:%d %H}") for run in runs] == [
        ("Trial.on_pay", None, "30 18"),
        ("Trial.on_trial", 9, "30 18"),
        ("Trial.on_trial", None, "31 00"),
    ]


def test_tick_runs_a_workflow(new_caller):
    caller = new_caller(Flows)
    (job,) = caller.enqueue("coroutine")
    caller.tick()
    caller.jobs.send(job.id, "answer", 1)
    caller.tick()
    assert job.wait(0) == [2, 1]


def test_outside_a_job_steps_call_and_waits_sleep():
    class Plain(Runner):
        def on_go(self, ctx):
            ctx.wait(0.001)
            return ctx.step(object)

        async def on_go_async(self, ctx):
            await ctx.wait(datetime.now(UTC))
            return await ctx.step(asyncio.sleep, 0, 5)

        def on_ask(self, ctx):
            ctx.wait_for("a")

        def on_called(self, ctx):
            ctx.step(len("a"))

        async def on_forgot(self, ctx):
            ctx.step(int)

    with Caller(Plain) as caller:
        assert type(caller.run("go")[0]) is object and caller.run("go_async") == [5]
        for tag, words in {"ask": "needs a job", "called": "not ctx.step", "forgot": "never awaited"}.items():
            with pytest.raises(UsageError, match=words):
                caller.run(tag)


def replayed(caller, first, second):
    """A job that begins with one function of `ctx`, and after a wait goes on with another."""
    versions = [first]
    job = run_once(caller, lambda ctx: [versions[-1](ctx), ctx.wait_for("a")][0])
    assert job.state == "waiting", job.error
    versions.append(second)
    caller.jobs.send(job.id, "a")
    caller.work(drain=True)
    return job.refresh()


def each_of(users):
    return lambda ctx: [ctx.step(lambda: user.upper()) for user in users]  # noqa: B023


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (
            lambda ctx: [ctx.step(lambda: 1), ctx.step(lambda: 2)],
            lambda ctx: [ctx.step(lambda: 2), ctx.step(lambda: 1)],
        ),
        (lambda ctx: ctx.step(lambda n: n + n, 3), lambda ctx: ctx.step(lambda n: n * n, 3)),
        (lambda ctx: ctx.step(lambda n=1: n), lambda ctx: ctx.step(lambda n=2: n)),
        (each_of("ab"), each_of("ba")),
        (eval("lambda ctx: ctx.step(lambda: min(1, 2))"), eval("lambda ctx: ctx.step(lambda: max(1, 2))")),
    ],
    ids=["constants", "operators", "defaults", "captured values", "no source"],
)
def test_a_lambda_step_never_gets_another_s_result(new_caller, first, second):
    job = replayed(new_caller(), first, second)
    assert job.state == "failed" and "has other code or values" in job.error


def test_a_lambda_step_may_move_in_its_file_lose_its_source_and_fill_a_list(new_caller):
    seen = []

    def first(ctx):
        return ctx.step(lambda: seen.append(1) or [n for n in "ab"])  # noqa: C416

    def second(ctx):
        return ctx.step(
            lambda: (
                seen.append(1)  # laid out anew
                or [n for n in "ab"]  # noqa: C416
            )
        )

    compiled = eval("lambda seen: lambda ctx: ctx.step(lambda: seen.append(1) or [n for n in 'ab'])")(seen)
    assert replayed(new_caller(), first, second).result == ["a", "b"]
    assert replayed(new_caller(), first, compiled).result == ["a", "b"]
    assert seen == [1, 1]


def test_a_step_s_counter_is_one_in_a_replay_too(new_caller):
    def words() -> Counter[str]:
        return Counter("aab")

    def sizes() -> list[OrderedDict[int, date]] | None:
        return [OrderedDict({2: date(2030, 1, 2), 1: date(2030, 1, 1)})]

    def body(ctx):
        counted, bare, (ordered,) = ctx.step(words), ctx.step(Counter, "ccd"), ctx.step(sizes)
        return [counted.most_common()[0][0], bare["none"], ordered.popitem(last=False)[1].day]

    assert replayed(new_caller(), body, body).result == ["a", 0, 2]


def test_a_wait_lets_the_step_beside_it_end_and_be_stored(new_caller):
    calls = []

    class Flow(Runner):
        async def charge(self, job_id):
            calls.append("charge")
            while not self.caller.store.workflows.steps(job_id):  # until the wait has begun
                await asyncio.sleep(0.001)
            await asyncio.sleep(0.05)

        async def on_go(self, ctx):
            return await asyncio.gather(ctx.step(self.charge, ctx.job_id), ctx.wait_for("a"))

    caller = new_caller(Flow)
    (job,) = caller.enqueue("go")
    caller.work(drain=True)
    caller.jobs.send(job.id, "a", 1)
    caller.work(drain=True)
    assert (job.wait(0), calls) == ([None, 1], ["charge"])
