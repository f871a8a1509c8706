"""The command and the page show what is so."""

import re

import pytest
from app_support import app_fixture, both_stores  # noqa: F401
from support import PATIENCE, is_running, wait_until

from runner import web

TOKEN = "correct-horse-battery-staple"


def test_whoever_looks_is_told_when_a_process_has_died(app):
    app.save("""
        class Shop(Runner):
            @periodic("1000d")  # skipped slots would push its run off the first page
            def export(self):
                note("started", os.getpid())
                wait_for("go")

            def on_ship(self):
                note("started", os.getpid())
                wait_for("go")
    """)
    (job,) = app.caller().enqueue("ship")
    daemon = app.daemon("periodic")
    app.command("poke", "Shop.export")
    pid = int(app.expect("started", 2)[0].split()[1])
    commands = [
        ("status",),
        ("history", "--state", "running"),
        ("jobs", "list"),
        ("jobs", "show", str(job.id)),
    ]

    def is_marked(command):
        return bool(re.search(r'"process_gone":\s*true', app.command(*command, "--json").out))

    (run,) = wait_until(lambda: app.json("history", "--state", "running"), "the run's record")
    assert list(filter(is_marked, commands)) == []
    daemon.kill()
    wait_until(lambda: not is_running(pid), "the daemon to die")

    assert list(filter(is_marked, commands)) == commands
    for command in commands:
        assert "gone" in app.command(*command).out, command
    client = web.create_app(app.store, TOKEN).test_client()
    for path in ("/", "/runs", f"/run?id={run['id']}", "/jobs", f"/jobs/{job.id}"):
        page = client.get(path, headers={"Authorization": f"Bearer {TOKEN}"})
        assert page.status_code == 200
        assert re.search(r">[^<]*\bgone\b", page.text), path


@both_stores
@pytest.mark.parametrize("turns", [[[0], [*range(1, 22)]], [[*range(22)], []]], ids=["two turns", "one turn"])
def test_one_failed_item_is_counted_once_and_later_successes_clear_it(app, turns):
    app.save(f"""
        class Shop(Runner):
            turns = iter({turns})

            @populate("send", delay=0)
            def unsent(self):
                if (items := next(self.turns, None)) is None:
                    note("finished")
                    raise Stop
                return items

            def on_send(self, item):
                if item == 0:
                    raise OSError("no such address")
    """)
    caller = app.caller(workers=1).start()
    app.expect("finished")
    assert caller.stop(PATIENCE)
    counts = caller.status()["Shop.on_send"]
    assert (counts.executed, counts.failed, len(app.errors)) == (22, 1, 1)
    shown = {each["name"]: each for each in app.json("status")["handlers"]}
    assert (shown["Shop.on_send"]["succeeded"], shown["Shop.on_send"]["failed"]) == (21, 1)
    assert [each["last"]["state"] for each in shown.values()] == ["succeeded", "succeeded"]
    assert "no such address" in app.json("history", "Shop.on_send", "--state", "failed")[0]["error"]
