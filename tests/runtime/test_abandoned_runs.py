"""What the end of the grace time cuts off has neither failed nor succeeded, and is reported once."""

import pytest
from app_support import app_fixture, drained, terminate  # noqa: F401
from support import PATIENCE

SHOP = """
    class Shop(Runner):
        @source
        @place
        @then("publish")
        {mark}
        async def export(self, ctx):
            if not is_set("go"):
                {body}

        def on_publish(self):
            note("published")

        @on_failure
        def alert(self, error):
            note("alert", type(error).__name__)
"""
COMMAND = "await ctx.sh('echo started >> notes.txt; exec sleep 1000')"
HANGS = "note('started'); await wait_for('go')"
WRAPS = f"""try: {COMMAND}
                except CommandError: raise OSError('the export failed')"""
KILLED = {
    "command": ("plain", COMMAND),
    "wrapped error": ("thread", WRAPS),
    "child": ("process", HANGS),
    "coroutine": ("coroutine", HANGS),
}
killed = pytest.mark.parametrize(("place", "body"), KILLED.values(), ids=KILLED)


def abandon(app):
    daemon = app.spawn("periodic", "--grace", "50ms")
    app.expect("started")
    assert terminate(daemon) == 1
    app.set("go")


@killed
def test_a_killed_run_is_interrupted_and_runs_again(app, place, body):
    source = SHOP.format(body=body, mark="@retry(1)").replace("@source", "@periodic('1000d')")
    app.save(source, place)
    daemon = app.daemon("periodic", "--grace", "50ms")
    app.command("poke", "Shop.export")
    app.expect("started")
    assert terminate(daemon) == 1
    assert (app.states("Shop.export"), app.notes()) == (["interrupted"], ["started"])
    app.set("go")
    caller = app.caller().start()
    app.expect("published")
    assert caller.stop(PATIENCE)
    assert app.notes() == ["started", "alert InterruptedRun", "published"]


@killed
def test_a_killed_job_with_one_attempt_fails_and_is_reported_once(app, place, body):
    app.save(SHOP.format(body=body, mark=""), place)
    (job,) = app.caller().using(max_attempts=1).enqueue("work")
    abandon(app)
    drained(app.caller())
    assert (job.refresh().state, app.notes()) == ("failed", ["started", "alert InterruptedRun"])
