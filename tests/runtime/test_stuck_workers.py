"""`health` fails while jobs wait behind runs that have hung, whatever it is that those hold."""

import asyncio
import threading
import time
from pathlib import Path

import pytest
from support import wait_until

from runner import Caller, Runner, limit, monitor, process
from runner.clock import Clock


class Skipping(Clock):
    skipped = 0

    def monotonic(self):
        return time.monotonic() + self.skipped


def hold(folder):
    Path(folder, f"began-{time.monotonic_ns()}").touch()
    wait_until(Path(folder, "go").exists)


class Hangs(Runner):
    def on_plain(self, folder):
        hold(folder)

    async def on_coroutine(self, folder):
        await asyncio.to_thread(hold, folder)

    @limit(1)
    def on_limited(self, folder):
        hold(folder)

    @process
    def on_child(self, folder):
        hold(folder)


@pytest.mark.parametrize(
    ("tag", "places", "workers"), [("plain", 2, 2), ("coroutine", 2, 2), ("limited", 1, 5), ("child", 4, 5)]
)
def test_jobs_behind_hung_runs_fail_health(tmp_path, monkeypatch, tag, places, workers):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    monkeypatch.setattr("runner.monitor.unattended._JOB_SECONDS", 0)
    monkeypatch.setattr("runner.runtime.stalls._UNKNOWN_JOB_SECONDS", 1)
    clock = Skipping()
    with Caller(Hangs, store=tmp_path / "state.db", workers=workers, clock=clock, graceful=False) as caller:
        caller.enqueue_many(tag, [{"folder": str(tmp_path)}] * (places + 1))
        worker = threading.Thread(target=caller.work, kwargs={"drain": True})
        worker.start()
        try:
            wait_until(lambda: len(list(tmp_path.glob("began-*"))) == places)
            assert monitor.problems(caller.store) == []
            clock.skipped = 61
            wait_until(lambda: f"stuck in jobs of Hangs.on_{tag}" in str(monitor.problems(caller.store)))
        finally:
            (tmp_path / "go").touch()
            worker.join()
        assert caller.jobs.counts()["succeeded"] == places + 1


def test_a_hung_run_that_fills_a_shared_limit_fails_health_beside_an_idle_worker(tmp_path, monkeypatch):
    monkeypatch.setattr("runner.monitor.unattended._JOB_SECONDS", 0)
    monkeypatch.setattr("runner.runtime.stalls._UNKNOWN_JOB_SECONDS", 1)
    clock, store = Skipping(), tmp_path / "state.db"
    callers = [Caller(Hangs, store=store, clock=clock, graceful=False) for _ in range(2)]
    callers[0].enqueue_many("limited", [{"folder": str(tmp_path)}] * 2)
    workers = [threading.Thread(target=each.work, kwargs={"drain": True}) for each in callers]
    for worker in workers:
        worker.start()
    try:
        view = callers[0].store
        wait_until(lambda: any(tmp_path.glob("began-*")) and len(view.members.alive()) == 2)
        assert monitor.problems(view) == []
        clock.skipped = 61
        wait_until(lambda: "stuck in jobs of Hangs.on_limited" in str(monitor.problems(view)))
    finally:
        (tmp_path / "go").touch()
        for worker, caller in zip(workers, callers, strict=True):
            worker.join()
            caller.close()
