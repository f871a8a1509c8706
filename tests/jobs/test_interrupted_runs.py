"""What a daemon makes of the runs that another left unfinished."""

import pytest
from job_support import SetClock

from runner import Runner, periodic, repeat, retry, then, trigger, watch
from runner.monitor import steering
from runner.stores.records import RunRecord


def cut_off(caller, handler, source, origin=None):
    store, now = caller.store, caller.clock.now()
    peer = store.members.join("{}")
    store.history.record(
        peer, [RunRecord("r", handler, origin or handler, source, "running", now, attempts=1)]
    )
    store.members.leave(peer)


@pytest.mark.parametrize("everywhere", [True, False])
def test_a_paused_handler_is_recovered_only_once_resumed(store, new_caller, everywhere):
    class Job(Runner):
        @periodic("1d")
        @retry(3)
        def work(self): ...

    caller = new_caller(Job, clock=SetClock("09:00"))
    caller.tick()
    caller.stop()
    steering.pause(caller.store, "Job.work") if everywhere else caller.pause("Job.work")
    cut_off(caller, "Job.work", "schedule")
    for _ in range(3):
        caller.tick()
    assert caller.status()["Job.work"].executed == 0
    caller.resume("Job.work")
    for _ in range(3):
        caller.tick()
    assert (caller.status()["Job.work"].executed, len(caller.errors)) == (1, 1)


@pytest.mark.parametrize(
    ("mark", "source", "words"),
    [
        (watch("nowhere"), "watch", "Its file is delivered again"),
        (repeat(0), "repeat", "Its loop starts afresh"),
        (trigger([]), "trigger", "if its trigger gives that value again"),
        (periodic("1d"), "schedule", "It is not run again"),
    ],
)
@pytest.mark.parametrize("in_chain", [True, False])
def test_the_report_says_what_the_source_will_do(new_caller, mark, source, words, in_chain):
    class Job(Runner):
        @mark
        @then("next")
        def work(self): ...

        def on_next(self): ...

    caller = new_caller(Job, clock=SetClock("09:00"))
    cut_off(caller, *(("Job.on_next", "chain", "Job.work") if in_chain else ("Job.work", source)))
    caller.tick()
    (error,) = caller.errors
    assert words in str(error)
