"""Several daemons on one store."""

import queue
from collections import Counter

import pytest
from job_support import Hold, SetClock, history
from support import PATIENCE, wait_until

from runner import Runner, first_run, periodic, populate, repeat, then, thread, trigger, watch
from runner.monitor import steering


def test_each_slot_fires_once_though_clocks_differ(store, new_caller):
    slots = []

    class Ticker(Runner):
        @periodic("2s")
        def tick(self, ctx):
            slots.append(ctx.scheduled_at.second)

    clocks = [SetClock(time) for time in ("09:00:05", "09:00:01", "09:00:08")]
    daemons = [(new_caller(Ticker, clock=clock), clock) for clock in clocks]
    for second in range(40):
        if second == 20:
            daemons.pop()[0].stop()  # the one that was ahead
        for caller, clock in daemons:
            caller.tick()
            clock.skip(seconds=1)
    assert slots == [6, *range(10, 46, 2)]  # the one that was ahead ran 10 before any other clock read 8
    assert not any(caller.errors for caller, _ in daemons)


def test_what_works_on_a_process_s_own_memory_runs_in_each(store, new_caller):
    runs = Counter()

    class Local(Runner):
        @first_run
        def warm(self):
            runs["first_run"] += 1

        @trigger([1])
        def event(self):
            runs["trigger"] += 1

        @periodic("1h")
        def flush(self, partial, ctx):
            runs["partial"] += ctx.scheduled_at is not None

        @periodic("1h", per_process=False)
        def flush_once(self, partial, ctx):
            runs["partial, shared"] += ctx.scheduled_at is not None

        @periodic("1h", per_process=True)
        def each(self):
            runs["schedule, per process"] += 1

        @repeat(delay="9h", per_process=True)
        def loop_each(self):
            runs["loop, per process"] += 1

        @repeat(delay="9h")
        def loop(self):
            runs["loop"] += 1

        @periodic("30s", align=False)
        def elapsed(self):
            runs["elapsed"] += 1

    clock = SetClock("08:59:20")
    callers = [new_caller(Local, clock=clock) for _ in range(2)]
    for time in ("08:59:20", "09:00"):
        clock.set(time)
        for caller in callers:
            caller.tick()
    each = dict.fromkeys(["first_run", "trigger", "partial", "schedule, per process", "loop, per process"], 2)
    wait_until(lambda: [caller.tick() for caller in callers] and runs["trigger"] == 2)
    assert runs == each | {"partial, shared": 1, "loop": 1, "elapsed": 1}


@pytest.mark.parametrize(
    ("overlap", "at_once", "in_the_end"),
    [("skip", "skipped", "skipped"), ("allow", "succeeded", "succeeded"), ("queue", None, "succeeded")],
)
def test_overlap_holds_across_daemons_for_the_whole_chain(store, new_caller, overlap, at_once, in_the_end):
    hold = Hold()

    class Sync(Runner):
        @periodic("1m", overlap=overlap)
        @then("upload")
        def sync(self): ...

        @thread
        def on_upload(self, ctx):
            if ctx.scheduled_at.minute == 1:
                hold()

    clocks = SetClock("09:00:30"), SetClock("09:00:30")
    first, second = (new_caller(Sync, clock=clock) for clock in clocks)

    def second_slot():
        second.tick()
        return {slot: state for state, slot in history(first, handler="Sync.sync")}.get("09:02")

    first.tick()
    second.tick()
    with hold:
        clocks[0].set("09:01")
        first.tick()
        hold.reached()
        clocks[1].set("09:02")
        assert second_slot() == at_once
    wait_until(lambda: first.tick() or not history(first, state="running"))
    clocks[1].set("09:02:05")
    assert second_slot() == in_the_end


@pytest.mark.parametrize("kind", ["repeat", "populate", "watch"])
def test_one_daemon_holds_a_loop_or_watch_until_it_leaves(store, new_caller, tmp_path, kind):
    turns, folder = queue.SimpleQueue(), tmp_path / "in"
    folder.mkdir()
    marks = {
        "repeat": repeat(delay=0.01),
        "populate": populate("item", delay=0.01),
        "watch": watch(folder, settle=0),
    }

    class Holder(Runner):
        @marks[kind]
        def turn(self):
            turns.put(self.caller)
            return []

        def on_item(self): ...

    def next_turns(*names):
        for name in names:
            (folder / name).touch()
        return {turns.get(timeout=PATIENCE) for _ in names}

    first = new_caller(Holder).start()
    assert next_turns("a") == {first}
    second = new_caller(Holder).start()
    assert next_turns(*"bcdefghijk") == {first}
    first.stop()
    while kind != "watch" and turns.get(timeout=PATIENCE) is first:
        pass
    assert next_turns("l") == {second}
    second.stop()
    assert kind != "watch" or turns.empty()


def test_an_operator_s_poke_runs_once_and_other_orders_reach_all(store, new_caller):
    pokes = []

    class Poked(Runner):
        @periodic("1000d")
        def rare(self):
            pokes.append(1)

    callers = [new_caller(Poked) for _ in range(3)]
    for caller in callers:
        caller.tick()
    steering.poke(callers[0].store, "Poked.rare")
    steering.scale(callers[0].store, 3)
    for caller in callers:
        wait_until(lambda caller=caller: caller.tick() or caller.workers == 3)
    late = new_caller(Poked)
    late.tick()
    assert (pokes, late.workers) == ([1], 10)
