"""What holds across a reload: overlap, limits, pauses and the places of loops."""

import threading

import pytest
from source_helpers import Flag, HandClock, Seen, tick_after
from support import PATIENCE, wait_until

from runner import (
    Runner,
    RunnerError,
    Stop,
    first_run,
    limit,
    max_failures,
    periodic,
    populate,
    repeat,
    then,
    thread,
)


@pytest.fixture
def load(periodic_caller):
    """Each call starts a caller in place of the one before: ticked if it is given a clock."""
    lifecycles = [None]

    def load(*runners, **options):
        caller = periodic_caller(*runners, **options)
        caller.lifecycle = lifecycle = caller.prepare({}, "clock" in options, lifecycles[-1])
        if "clock" in options:
            caller.tick()
        else:
            lifecycle.run_in_background()
            assert lifecycle.ready.wait(HandClock(), PATIENCE)
        lifecycles.append(lifecycle)
        return caller

    return load


@pytest.fixture
def release(periodic_caller):
    yield (flag := Flag())
    flag.set()


def skipped(caller, count=2):
    wait_until(lambda: caller.status()["Job.work"].skipped >= count)


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("options", [{}, {"align": False}, {"per_process": True}])
def test_overlap_holds_over_two_reloads(load, release, tmp_path, stored, options):
    seen, store = Seen(), tmp_path / "state.db" if stored else None

    class Job(Runner):
        @periodic(0.05, **options)
        @thread
        def work(self):
            seen.put(self.caller)
            release.expect()

    first = load(Job, store=store)
    assert seen.take() is first
    load(Job, store=store)
    skipped(last := load(Job, store=store))
    assert seen.empty()
    release.set()
    assert seen.take() is last


def test_a_stopping_daemon_keeps_an_unaligned_schedule_until_its_run_ends(periodic_caller, release, tmp_path):
    seen = Seen()

    class Job(Runner):
        @periodic(0.05, align=False)
        @thread
        def work(self):
            seen.put(self.caller)
            release.expect()

    first = periodic_caller(Job, store=tmp_path / "state.db").start()
    seen.take()
    first.stop(0)
    members, peer = first.store.members, first.store.members.join("{}")
    for _ in range(2):  # the second beat comes after the first has looked at its leases
        first.store.notes.set("control", {"scale": f"{_ + 2} now"})
        wait_until(
            lambda count=_ + 2: any(f'"workers": {count}' in p.heartbeat for p in first.store.members.alive())
        )
    assert members.lease(peer, ["elapsed:Job.work"]) == set()
    release.set()
    wait_until(lambda: members.lease(peer, ["elapsed:Job.work"]))


def test_the_last_partial_call_takes_its_turn_between_the_new_runs(load, release):
    seen, alone, other_done = Seen(), threading.Lock(), Flag()

    class Job(Runner):
        @periodic(0.05)
        @thread
        def work(self, partial, ctx):
            assert alone.acquire(blocking=False)
            if self.caller.workers == 2 or ctx.scheduled_at is None:
                seen.put((self.caller.workers, ctx.scheduled_at is None))
                release.expect()
            alone.release()

    class Other(Runner):
        @first_run
        @thread
        def hold_up_the_last_call(self):
            other_done.expect()

    old = load(Job, Other, workers=1)
    new = load(Job, workers=2)
    assert seen.take() == (2, False)
    other_done.set()
    wait_until(lambda: not old.running)
    skipped(new, new.status()["Job.work"].skipped + 5)
    assert seen.empty()
    release.set()
    wait_until(lambda: seen.take() == (1, True))
    assert old.lifecycle.finished.wait(HandClock(), PATIENCE)
    assert old.errors == new.errors == []


@pytest.mark.parametrize(("places", "is_shared"), [(1, True), (2, False)])
def test_a_limit_is_shared_unless_it_has_changed(load, release, places, is_shared):
    seen = Seen()

    def job(places):
        class Job(Runner):
            @limit(places)
            @thread
            def on_work(self, wait):
                seen.put(release.is_set())
                if wait:
                    release.expect()

        return Job

    load(job(1)).run("work", wait=True)
    seen.take()
    new = load(job(places))
    new.run("work", wait=False)
    wait_until(lambda: not seen.empty() or any(run.at_gate for run in new.engine.background.copy()))
    release.set()
    assert seen.take() == is_shared


def test_a_set_up_that_fails_in_its_chain_leaves_the_old_caller_firing(load):
    clock = HandClock()

    class Good(Runner, name="Job"):
        @periodic(10)
        def work(self): ...

    class Bad(Good, name="Job"):
        @first_run
        @then("connect")
        def set_up(self): ...

        def on_connect(self):
            raise OSError("no route")

    old = load(Good, clock=clock)
    with pytest.raises(RunnerError, match=r"Job\.on_connect failed at start-up: OSError: no route"):
        load(Bad, clock=clock)
    tick_after(old, 10)
    assert old.status()["Job.work"].executed == 1


@pytest.mark.parametrize("which", ["Job.work", None])
def test_a_pause_stays_until_old_or_new_code_resumes(load, which):
    clock = HandClock()

    class Job(Runner):
        @periodic(10)
        def work(self): ...

    old = load(Job, clock=clock)
    old.pause(which)
    load(Job, clock=clock)
    new = load(Job, clock=clock)
    tick_after(new, 10)
    assert new.status()["Job.work"].executed == 0
    old.resume(which)
    tick_after(new, 1, 9)
    assert new.status()["Job.work"].executed == 1


def test_a_handler_that_gave_up_is_revived(load):
    clock = HandClock()

    class Job(Runner):
        @periodic(10)
        @max_failures(1)
        def work(self):
            raise OSError

    for _ in range(2):
        tick_after(caller := load(Job, clock=clock), 10, 10)
        assert len(caller.errors) == 1


def looping(seen, delay=100):
    class Job(Runner):
        @repeat(3, delay=delay, args={"page": 1})
        def pages(self, page):
            seen.append(page)
            return {"page": page + 1}

        @repeat()
        def once(self):
            seen.append("once")
            raise Stop

        @populate("item", delay=lambda end: 1000)
        def fetch(self):
            seen.append("fetch")

        def on_item(self): ...

    return Job


@pytest.mark.parametrize("stored", [True, False])
def test_an_unchanged_loop_keeps_its_place(load, tmp_path, stored):
    seen, options = [], {"clock": HandClock(), "store": tmp_path / "state.db" if stored else None}
    caller = load(looping(seen), **options)
    tick_after(caller, 0, 0)
    assert set(seen) == {1, "once", "fetch"}
    for wait, expected in ((99, []), (1, [2]), (100, [3]), (100, []), (700, ["fetch"])):
        seen.clear()
        old, caller = caller, load(looping(seen), **options)
        old.tick()
        tick_after(caller, 0, wait, 0)
        assert seen == expected


def test_a_changed_loop_starts_afresh(load):
    seen, clock = [], HandClock()
    load(looping(seen), clock=clock)
    seen.clear()
    load(looping(seen, delay=50), clock=clock)
    assert seen == [1]


def test_a_turn_under_way_counts_and_feeds_the_next(load, release):
    seen = Seen()

    class Job(Runner):
        @repeat(2, delay=0.01)
        def work(self, result=0):
            seen.put((self.caller, result))
            release.expect()
            return result + 1

    old = load(Job)
    assert seen.take() == (old, 0)
    new = load(Job)
    release.set()
    assert seen.take() == (new, 1)
    assert new.wait(PATIENCE) and seen.empty()


def test_items_that_a_reload_drops_are_fetched_again_at_once(load, release):
    seen = Seen()

    class Job(Runner):
        @populate("item", delay="1d")
        def fetch(self):
            return [1, 2]

        def on_item(self, item):
            seen.put(item)
            release.expect()

    load(Job, workers=1)
    seen.take()
    load(Job, workers=1)
    release.set()
    assert seen.take(2) == [1, 2]
