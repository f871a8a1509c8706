import queue
from collections import Counter

from support import PATIENCE

from runner import PeriodicCaller, Runner, periodic


def test_a_crowd_runs_each_slot_once():
    runs, rounds = Counter(), queue.SimpleQueue()

    def make(number):
        @periodic(1)
        def method(self, ctx, word):
            runs[number, ctx.scheduled_at, word] += 1
            if number == 599:
                rounds.put(ctx.scheduled_at)

        return method

    crowd = type("Crowd", (Runner,), {f"handler_{number}": make(number) for number in range(600)})
    with PeriodicCaller(crowd).start(word="given"):
        slots = [rounds.get(timeout=PATIENCE) for _ in range(3)]
    assert slots == sorted(set(slots)) and set(runs.values()) == {1}
    assert {(number, word) for number, _, word in runs} == {(number, "given") for number in range(600)}
