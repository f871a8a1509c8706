import sqlite3
from contextlib import closing

from job_support import SetClock

from runner import Runner, periodic
from runner.stores.sqlite import opening


def test_slots_that_merge_while_the_store_is_away_are_counted(new_caller, tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "PATIENCE", 0.01)
    slots, clock = [], SetClock("09:00:30")

    class Ticker(Runner):
        @periodic("1m")
        def tick(self, ctx):
            slots.append(ctx.scheduled_at.minute)

    caller = new_caller(Ticker, clock=clock)
    caller.tick()
    with closing(sqlite3.connect(tmp_path / "state.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        for _ in range(4):
            clock.skip(minutes=1)
            caller.tick()
    caller.tick()
    reasons = [run.error for run in caller.store.history.find(state="skipped")]
    assert len(slots) == 1 and "2 slots after this one passed while the store was away." in reasons
