from runner import Runner, on, periodic, repeat
from runner.testing import simulate


def test_a_call_by_tag_covers_the_period_so_far_and_the_next_slot_the_rest():
    class Metrics(Runner):
        @on("flush")
        @periodic("15s")
        def flush(self, partial, ctx):
            return f"{ctx.since:%S}", partial

        @repeat(2, delay=20)
        def ask(self, result=None):
            return self.caller.run("flush") if result else "not yet"

    runs = simulate(Metrics, start="2030-01-01 00:00", until="2030-01-01 00:00:31", tz="UTC")
    results = [run.result for run in runs if run.result != "not yet"]
    assert results == [("00", True), [("15", True)], ("20", True), ("30", True)]
