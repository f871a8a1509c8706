"""Orders given through a store, and what real daemons in other processes do about them."""

import signal

import pytest
from support import wait_until

from runner import UsageError, monitor
from runner.monitor import steering
from runner.runtime import messages
from runner.stores import open_store

DAEMON = """
    import sys
    from runner import PeriodicCaller, Runner, cron, on, periodic

    class Shop(Runner):
        @on("nightly")
        @cron("0 3 1 1 *", overlap="allow")
        def backup(self):
            print("backup")

        @on("nightly")
        @cron("0 4 1 1 *")
        def report(self):
            pass

        @periodic("50ms")
        def pulse(self):
            pass

        @periodic("50ms")
        def witness(self):
            pass

        def on_send(self, to):
            pass

    PeriodicCaller(Shop, store=sys.argv[1]).run()
"""


@pytest.fixture
def store(tmp_path):
    opened = open_store(tmp_path / "state.db")
    yield opened
    opened.close()


@pytest.fixture
def daemons(store, script):
    def start(count):
        programs = [script(DAEMON, store.location, name=f"daemon{n}.py") for n in range(count)]
        pids = {program.pid for program in programs}
        wait_until(
            lambda: pids <= {each.profile["pid"] for each in monitor.processes(store) if each.heartbeat}
        )
        wait_until(lambda: store.history.find("Shop.witness", "succeeded"))
        return programs

    return start


def stop(*programs):
    for program in programs:
        program.signal(signal.SIGTERM)
    for program in programs:
        program.wait()


def runs(store, name):
    return len(store.history.find(name, "succeeded", limit=100_000))


def await_runs(store, name, more):
    wanted = runs(store, name) + more
    wait_until(lambda: runs(store, name) >= wanted, f"{more} more runs of {name}")


def await_heartbeat(store, field, value):
    wait_until(lambda: all(each.heartbeat[field] == value for each in monitor.processes(store)), field)


def test_each_poke_fires_once_between_the_daemons_and_is_not_kept(store, daemons):
    programs = daemons(3)
    for count in (1, 2, 3):
        names, reached = steering.poke(store, "Shop.backup")
        assert (names, len(reached)) == (["Shop.backup"], 3)
        wait_until(lambda count=count: runs(store, "Shop.backup") >= count)
    steering.scale(store, 7)  # whoever has heard this has heard the pokes
    await_heartbeat(store, "workers", 7)
    stop(*programs)
    assert steering.poke(store, "Shop.backup") == ([], [])
    programs += daemons(1)
    await_runs(store, "Shop.witness", 5)
    stop(programs[-1])
    assert "".join(program.out for program in programs) == "backup\n" * 3


def test_a_poke_takes_a_tag_or_everything_scheduled_whatever_the_clock_says(store, daemons, monkeypatch):
    daemons(1)
    assert steering.poke(store, "nightly")[0] == ["Shop.backup", "Shop.report"]
    wait_until(lambda: runs(store, "Shop.backup") == runs(store, "Shop.report") == 1)
    before = float(store.notes.get(messages.CONTROL)["poke:Shop.backup"])
    with monkeypatch.context() as patched:
        patched.setattr(steering.time, "time", lambda: before - 60)
        assert steering.poke(store)[0] == ["Shop.backup", "Shop.pulse", "Shop.report", "Shop.witness"]
    wait_until(lambda: runs(store, "Shop.backup") == 2)


def test_a_pause_reaches_every_daemon_and_outlasts_a_restart(store, daemons):
    programs = daemons(2)
    names, reached = steering.pause(store, "Shop.pulse")
    assert (names, {each.profile["pid"] for each in reached}) == (["Shop.pulse"], {p.pid for p in programs})
    await_heartbeat(store, "paused", ["Shop.pulse"])
    stop(*programs)
    before = runs(store, "Shop.pulse")
    assert [each.name for each in monitor.overview(store).handlers if each.paused] == ["Shop.pulse"]
    daemons(1)
    await_runs(store, "Shop.witness", 5)
    assert runs(store, "Shop.pulse") == before
    steering.resume(store, "Shop.pulse")
    await_runs(store, "Shop.pulse", 1)


def test_pausing_everything_allows_exceptions_and_wipes_them_out(store, daemons):
    assert steering.pause(store) == (None, [])
    steering.resume(store)
    daemons(2)
    everything = monitor.processes(store)[0].profile["handlers"]
    steering.pause(store)
    steering.resume(store, "Shop.witness")
    await_heartbeat(store, "paused", [name for name in everything if name != "Shop.witness"])
    steering.pause(store)
    await_heartbeat(store, "paused", everything)
    steering.pause(store, "nightly")
    steering.resume(store)
    await_heartbeat(store, "paused", [])
    assert not any(each.paused for each in monitor.overview(store).handlers)


def test_scale_reaches_those_running_and_no_later_one(store, daemons):
    programs = daemons(2)
    assert len(steering.scale(store, 3)) == 2
    await_heartbeat(store, "workers", 3)
    stop(*programs)
    daemons(1)
    assert [each.heartbeat["workers"] for each in monitor.processes(store)] == [10]


def test_a_bad_order_is_refused_and_nothing_is_stored(store, daemons):
    with pytest.raises(UsageError, match="No daemon has ever run"):
        steering.pause(store, "nightly")
    daemons(1)
    for order, argument, reason in (
        (steering.pause, "nigthly", "Did you mean 'nightly'"),
        (steering.poke, "send", "needs the argument 'to'"),
        (steering.poke, "", "unknown tag or handler ''"),
        (steering.resume, "", "unknown tag or handler ''"),
        (steering.scale, 0, "expected a whole number from 1"),
    ):
        with pytest.raises(UsageError, match=reason):
            order(store, argument)
    assert store.notes.get(messages.CONTROL) == {}
