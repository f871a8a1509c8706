"""Random workflows, with the worker lost after each of its commits in turn."""

import random
from collections import Counter
from contextlib import closing
from itertools import count

import pytest

from runner import Fail, JobFailed, PeriodicCaller, Runner, after, retry
from runner.clock import Clock
from runner.jobs.codec import fingerprint
from runner.stores import open_store


def program(chance, depth):
    """A list of instructions. That of a gather holds its children's programs."""
    kinds = ["step", "step", "flaky", "wait", "message", "timeout", *["gather", "gather"] * bool(depth)]
    made = []
    for kind in chance.choices(kinds, k=chance.randint(1 + bool(depth), 3)):
        children = range(chance.randrange(3) if kind == "gather" else 0)
        made.append([kind, [program(chance, depth - 1) for _ in children]])
    return made + [["fail", []]] * (depth < 2 and chance.random() < 0.3)


class Days(Clock):
    time = 1.9e9

    def now(self):
        return self.time

    monotonic = now


class Interpreter(Runner):
    def __init__(self, pause):
        self.pause = pause
        self.calls, self.stored, self.repeated = Counter(), set(), []

    def work(self, path, is_flaky=False):
        self.calls[path] += 1
        if fingerprint((path, is_flaky), {}) in self.stored:
            self.repeated.append(path)
        if is_flaky and self.calls[path] == 1:
            raise OSError("as planned")
        return path

    def follow(self, ctx, path, kind, children):
        if kind == "fail":
            raise Fail("as planned")
        if kind == "gather":
            mappings = ({"path": f"{path}/{at}", "code": code} for at, code in enumerate(children))
            return ctx.gather("coroutine" if len(path) % 8 < 4 else "plain", mappings, return_errors=True)
        if kind in ("message", "timeout"):
            return ctx.wait_for(f"{kind} {path}", self.pause if kind == "timeout" else None)
        return ctx.wait(self.pause) if kind == "wait" else ctx.step(self.work, path, kind == "flaky")

    @retry(20, delay=0.001, backoff=1)
    def on_plain(self, path, code, ctx):
        return told([self.follow(ctx, f"{path}.{at}", *each) for at, each in enumerate(code)])

    @retry(20, delay=0.001, backoff=1)
    async def on_coroutine(self, path, code, ctx):
        return told([await self.follow(ctx, f"{path}.{at}", *each) for at, each in enumerate(code)])

    @after("plain")
    def join(self, results, ctx):
        return [ctx.step(self.work, "join", False), results]


def told(value):
    if isinstance(value, list):
        return [*map(told, value)]
    return "failed" if isinstance(value, JobFailed) else value


def outcome(programs, last_commit, location=":memory:"):
    """The joins' results, and how many commits were made."""
    pause = 0.001 if location.startswith("postgres") else "1h"  # a server keeps its own time
    clock, interpreter, commits = Days(), Interpreter(pause), count(1)
    store = open_store(location, clock)
    lost = []

    def counted(commit):
        def call(*arguments):
            answer = commit(*arguments)
            if commit.__name__ == "save":
                interpreter.stored.update(
                    step.digest for (_, step), ok in zip(*arguments, answer, strict=True) if ok
                )
            if next(commits) == last_commit:
                lost.extend(store.members.leave(member.id) for member in store.members.alive())
            return answer

        return call

    store.jobs.exchange = counted(store.jobs.exchange)
    store.workflows.save, store.workflows.wait = counted(store.workflows.save), counted(store.workflows.wait)
    caller = PeriodicCaller(interpreter, store=store, clock=clock, graceful=False, tz="UTC")
    with closing(store), caller:
        caller.on_error(lambda error: None)
        store.jobs.purge(["succeeded", "failed"])  # the last run's
        caller.enqueue_many("plain", [{"path": str(at), "code": code} for at, code in enumerate(programs)])
        for _ in range(200):
            caller.tick()
            if lost:
                lost.clear()
                caller.stop()
            joins = caller.jobs.list(handler="Interpreter.join")
            if joins[0].state == "succeeded":
                assert not interpreter.repeated
                return [join.result for join in joins], len(caller.jobs.list()), next(commits) - 1
            for job in caller.jobs.list("waiting"):
                for step in store.workflows.steps(job.id):
                    if step.name.startswith("message") and step.finished_at is None:
                        caller.jobs.send(job.id, step.name, step.name)
            clock.time += 3600
    raise AssertionError(f"stuck after losing the worker at commit {last_commit}")


@pytest.mark.parametrize("seed", range(10))
def test_losing_the_worker_at_any_commit_changes_nothing(seed):
    chance = random.Random(seed)
    programs = [program(chance, 2) for _ in range(2)]
    results, jobs, commits = outcome(programs, None)
    assert len(results) == 1 and commits > 10
    for last_commit in range(1, commits + 1):
        assert outcome(programs, last_commit)[:2] == (results, jobs), last_commit


@pytest.mark.parametrize("seed", range(10, 13))
def test_nor_does_it_in_a_file_or_on_a_server(store, seed):
    """At every third commit, since these are slower."""
    programs = [program(random.Random(seed), 2)]
    results, jobs, commits = outcome(programs, None)
    for last_commit in range(1 + seed % 3, commits + 1, 3):
        assert outcome(programs, last_commit, store)[:2] == (results, jobs), last_commit
