"""`enqueue` with a method: what type checkers see, and what happens."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import runner
from runner import Job, Runner, injected, queued, resource
from runner.errors import UsageError

ROOT = Path(runner.__file__).parent.parent


@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_checkers_know_a_job_s_arguments_and_result(checker, tmp_path):
    pytest.importorskip(checker)
    shutil.copy(Path(__file__).with_name("typed_jobs_sample.py"), tmp_path / "sample.py")
    settings = {"extraPaths": [str(ROOT)], "reportUnnecessaryTypeIgnoreComment": "error"}
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(settings))
    flags = ["--strict", "--follow-imports=silent"] if checker == "mypy" else ["--pythonpath", sys.executable]
    checked = subprocess.run(
        [sys.executable, "-m", checker, *flags, "sample.py"],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(ROOT), "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"},
        capture_output=True,
        text=True,
    )
    assert checked.returncode == 0, checked.stdout + checked.stderr


class Shop(Runner):
    @resource
    def http(self):
        yield "the client"

    @queued(queue="post")
    def on_ship(self, ctx, order: int, http=injected, fast=False):
        return [order, http, fast]

    def on_any(self, http, **rest):
        return http


def test_a_method_gives_one_job_in_its_own_queue(new_caller):
    caller = new_caller(shop := Shop())
    jobs = [
        caller.enqueue(Shop.on_ship, order=1),
        caller.enqueue(shop.on_ship, 2, True),
        asyncio.run(caller.aenqueue(Shop.on_ship, 3)),
        caller.using(queue="default").enqueue(Shop.on_ship, order=4),
    ]
    assert caller.enqueue_many(Shop.on_ship, [{"order": 5}]) == 1
    assert asyncio.run(caller.aenqueue_many(Shop.on_ship, [{"order": 6}])) == 1
    assert [type(job) for job in jobs] == [Job] * 4
    assert [job.queue for job in caller.jobs.list()] == ["post", "post", "default", "post", "post", "post"]
    caller.work(drain=True)
    assert [job.wait() for job in jobs] == [[n, "the client", n == 2] for n in (1, 2, 3, 4)]


@pytest.mark.parametrize(
    ("which", "values", "named", "message"),
    [
        (Shop.on_ship, (1,), {"order": 1}, "both by position and by name"),
        (Shop.on_ship, (1, 2, 3), {}, "3 arguments by position"),
        ("ship", (1,), {}, "by name"),
        (Shop.on_ship, (), {"order": 1, "http": "mine"}, "`http` is supplied"),
        (Shop.on_any, (), {"http": "mine"}, "`http` is supplied"),
        (Shop.on_any, (), {"ctx": 1}, "`ctx` is supplied"),
        (Shop.on_ship, (), {"ordr": 1}, "Did you mean 'order'"),
        (print, (), {}, "no handler of this caller"),
        (7, (), {}, "a tag or a handler's name or method"),
    ],
)
def test_bad_calls_are_refused(new_caller, which, values, named, message):
    caller = new_caller(Shop)
    with pytest.raises(UsageError, match=message):
        caller.enqueue(which, *values, **named)
    assert caller.jobs.count() == 0
