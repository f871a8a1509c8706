"""`catch_up="all"`."""

import pytest
from source_helpers import HandClock, second, tick_after

from runner import Runner, periodic, queued


def owing(is_queued, **options):
    class Report(Runner):
        seen = []  # noqa: RUF012

        @periodic("1h", catch_up="all", **options)
        def run(self, ctx):
            self.seen.append((second(ctx.since) / 3600, second(ctx.scheduled_at) / 3600))

    return queued(Report) if is_queued else Report


@pytest.mark.parametrize("is_queued", [False, True])
def test_catch_up_all_runs_each_missed_slot_once_and_in_order(periodic_caller, tmp_path, is_queued):
    clock, report = HandClock(), owing(is_queued)
    first = periodic_caller(report, store=tmp_path / "state.db", clock=clock)
    tick_after(first, 0, 3600)
    first.stop()
    clock.advance(4.5 * 3600)
    daemons = [periodic_caller(report, store=tmp_path / "state.db", clock=clock) for _ in range(2)]
    for seconds in [1] * 8 + [1800, 1]:
        for daemon in daemons:
            tick_after(daemon, seconds / 2)
    assert report.seen == [(hour, hour + 1) for hour in range(6)]
    assert [daemon.errors for daemon in daemons] == [[], []]


def test_catch_up_all_makes_up_a_suspend_with_no_store(periodic_caller):
    caller = periodic_caller(report := owing(False), clock=HandClock())
    tick_after(caller, 0, 3.5 * 3600, 1800)
    assert report.seen == [(0, 1), (1, 2), (2, 3), (3, 4)]
