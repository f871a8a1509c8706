import re

FLOWS = """
    from runner import after, on, then
    class Flows(Runner):
        def on_signup(self, ctx):
            ctx.step(len, "ab")
            try:
                ctx.step(int, "ab")
            except ValueError:
                pass
            ctx.gather("resize", [{"n": 1}, {"n": -1}], return_errors=True)
            return ctx.wait_for("approved\\x1b")
        def on_resize(self, n):
            if n < 0:
                raise Fail("negative")
        @on("extract")
        @then("load")
        def orders(self):
            return 1
        @on("extract")
        @then("load")
        def visits(self):
            return 2
        def on_load(self): ...
        @after("extract")
        def publish(self, results, day: int):
            print("published", repr(day), results)
"""


def test_a_workflow_is_drawn_and_sent_a_message(cli):
    cli.save(FLOWS)
    cli("enqueue", "--tag", "signup")
    cli("worker", "--drain", code=1)
    shown = cli("jobs", "show", "1").out
    assert "\x1b" not in shown and "It waits for the message 'approved" in shown
    assert re.search(
        r"├─  1  step len .* took .*\n  ├─  2  step int .* raised after .*\n  ├─  3  gather ", shown
    )
    assert "2 children: 1 succeeded, 1 failed\n  │      job 3 of Flows.on_resize failed" in shown
    assert [step["result"] for step in cli.json("jobs", "show", "1")["steps"]] == [2, None, None, None]
    assert "give --text" in cli("jobs", "send", "1", "approved", "yes", code=2).err
    assert "It waits for the message" in cli("jobs", "send", "1", "aproved").err
    cli("jobs", "send", "1", "approved\x1b", '{"by": 7}')
    cli("worker", "--drain")
    assert cli.json("jobs", "show", "1")["result"] == {"by": 7}
    assert "has ended" in cli("jobs", "send", "1", "approved", code=2).err


def test_joins_are_listed_run_enqueued_and_suggested(cli):
    cli.save(FLOWS)
    assert re.search(r"└─ Flows.publish .* once, after all of 'extract'", cli("list").out)
    checked = cli("check")
    assert "give it @after('extract')" in checked.out + checked.err
    assert cli("run", "--tag", "extract", "--arg", "day=3").out == "published 3 [1, 2]\n"
    cli("enqueue", "--tag", "extract", "--arg", "day=4")
    assert "progress      0 of 2 (0%): 2 queued\n" in cli("jobs", "show", "3").out
    assert cli("worker", "--drain").out.startswith("published 4 [1, 2]\n")
    assert "runner logs --job 3\nafter         2 succeeded" in cli("jobs", "show", "3").out
