"""A slot that does not run leaves a record, and is counted."""

from source_helpers import Flag, HandClock, second, tick_after

from runner import Runner, periodic, thread


def skipped(caller):
    return sorted(run.scheduled_at % 3600 for run in caller.store.history.find(state="skipped"))


def test_a_queued_slot_that_a_later_one_displaces(periodic_caller):
    release, slots = Flag(), []

    class Slow(Runner):
        @periodic(60, overlap="queue")
        @thread
        def run(self, ctx):
            slots.append(second(ctx.scheduled_at))
            release.expect()

    caller = periodic_caller(Slow, store=":memory:", clock=HandClock())
    tick_after(caller, 0, 60, 60, 60, 60)
    release.set()
    for _ in range(2):
        caller.join()
        caller.tick()
    assert (slots, skipped(caller), caller.status()["Slow.run"]["skipped"]) == ([60, 240], [120, 180], 2)


def test_a_slot_whose_handler_is_paused_while_it_waits_for_its_turn(periodic_caller):
    class Two(Runner):
        @periodic(60)
        def first(self):
            self.caller.pause("Two.second")

        @periodic(60)
        def second(self):
            raise AssertionError("it ran after the pause")

    caller = periodic_caller(Two, store=":memory:", clock=HandClock())
    tick_after(caller, 0, 60)
    assert (caller.errors, skipped(caller)) == ([], [60])
    assert caller.store.history.find(state="skipped")[0].error == "It was paused."
