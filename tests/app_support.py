"""The `app` fixture: a runner folder and a store, used as a user would, by the library or the command."""

import json
import re
import signal
import textwrap
import threading
import time
from datetime import datetime

import pytest
from support import PATIENCE, wait_until

from runner import PeriodicCaller, load_dir
from runner.clock import Clock

#: What `@place` stands for in a saved file.
PLACES = {
    "plain": "lambda method: method",
    "thread": "thread",
    "coroutine": "lambda method: method",
    "process": "process",
    "timeout": "timeout('10m')",
}
#: What `@source` stands for. Items need the runner `Feed`, and jobs an `enqueue`; `App.fire` sees to both.
SOURCES = {
    "slot": "periodic(0.05)",
    "loop": "repeat(1)",
    "item": "on('work')",
    "trigger": "trigger([1])",
    "watch": "watch(FOLDER / 'inbox', settle=0.05)",
    "job": "on('work')",
}

_HEADER = """\
import asyncio, os, signal, sys, threading, time
from pathlib import Path
from runner import *

FOLDER = Path(__file__).parent.parent
place, source = {place}, {source}

def note(*words):
    with open(FOLDER / "notes.txt", "a") as notes:
        notes.write(" ".join(map(str, words)) + "\\n")

def is_set(flag):
    return (FOLDER / flag).exists()

async def nap():
    await {sleep}(0.005)

async def wait_for(flag):
    while not is_set(flag):
        await nap()

"""
_FEED = """
class Feed(Runner):
    @populate("work", delay="1h")
    def feed(self):
        return [1]
"""

both_stores = pytest.mark.parametrize("app", ["sqlite", "postgres"], indirect=True)


def sources_and_places(*, every_place_under, without=()):
    """Each source with a plain handler, and each place under some of the sources."""
    pairs = [(source, "plain") for source in SOURCES if source not in without]
    pairs += [(source, place) for source in every_place_under for place in PLACES if place != "plain"]
    return pytest.mark.parametrize(("source", "place"), pairs)


class App:
    def __init__(self, folder, store, python):
        self.folder, self.store = folder, store
        self._python = python
        self._callers = []
        self._source = None
        #: What has reached `on_error`, in any of its callers.
        self.errors = []

    def save(self, code, place="plain", source="job", path="runners/shop.py"):
        """Write handlers with `async` and `await`: both are taken out unless the place is "coroutine"."""
        is_async = place == "coroutine"
        header = _HEADER.format(
            place=PLACES[place], source=SOURCES[source], sleep="asyncio.sleep" if is_async else "time.sleep"
        )
        code = header + textwrap.dedent(code) + (_FEED if source == "item" else "")
        file = self.folder / path
        file.parent.mkdir(exist_ok=True)
        file.write_text(code if is_async else re.sub(r"\b(async|await) ", "", code))
        self._source = source
        if source == "watch":
            (self.folder / "inbox").mkdir(exist_ok=True)
            (self.folder / "inbox" / "orders.csv").write_text("1")

    def caller(self, *runners, collect=True, **options):
        """A caller of these runners, or else of the saved ones. It is closed when the test ends."""
        options = {"store": self.store, "tz": "UTC", "graceful": False, **options}
        caller = PeriodicCaller(*(runners or load_dir(self.folder / "runners")), **options)
        if collect:
            caller.on_error(lambda error: self.errors.append(error))
        self._callers.append(caller)
        return caller

    def fire(self, caller=None):
        """Start a caller, so that the handler under `@source` runs."""
        caller = caller or self.caller()
        if self._source == "job":
            caller.enqueue("work")
        return caller.start()

    def reported(self, kind):
        return [error for error in self.errors if isinstance(error, kind)]

    def notes(self, first_word=None):
        file = self.folder / "notes.txt"
        lines = file.read_text().splitlines() if file.exists() else []
        return [line for line in lines if first_word in (None, line.partition(" ")[0])]

    def expect(self, first_word, count=1):
        wait_until(lambda: len(self.notes(first_word)) >= count, f"{count} of the note {first_word!r}")
        return self.notes(first_word)

    def set(self, flag="go"):
        (self.folder / flag).touch()

    def spawn(self, *arguments):
        return self._python("-m", "runner", *arguments, env={"RUNNER_STORE": self.store, "RUNNER_TZ": "UTC"})

    def command(self, *arguments, code=0):
        program = self.spawn(*arguments)
        assert code in (program.wait(), None), program.out + program.err
        return program

    def json(self, *arguments, code=0):
        return json.loads(self.command(*arguments, "--json", code=code).out)

    def daemon(self, *arguments):
        program = self.spawn(*arguments)
        program.expect("Started")
        return program

    def states(self, handler):
        """Of its recorded runs, oldest first."""
        return [run["state"] for run in reversed(self.json("history", handler, "--limit", "1000"))]

    def problems(self):
        """What `runner health` finds; empty if it passes."""
        program = self.command("health", "--json", code=None)
        found = " ".join(json.loads(program.out)["problems"])
        assert program.wait() == bool(found)
        return found

    def close(self):
        self.set("go")
        for caller in self._callers:
            assert caller.stop(PATIENCE)
            caller.close()


@pytest.fixture(name="app")
def app_fixture(request, tmp_path, python):
    on_postgres = getattr(request, "param", None) == "postgres"
    store = request.getfixturevalue("postgres_url") if on_postgres else str(tmp_path / "state.db")
    app = App(tmp_path, store, python)
    yield app
    app.close()


def terminate(program):
    """Send SIGTERM, and give the exit code."""
    program.signal(signal.SIGTERM)
    return program.wait()


def drained(caller):
    """`work(drain=True)`, but it fails the test rather than hang it."""
    summaries = []
    threading.Thread(target=lambda: summaries.append(caller.work(drain=True)), daemon=True).start()
    return wait_until(lambda: summaries, "the drain to end")[0]


class StillClock(Clock):
    """For `tick`: it moves only when told to."""

    def __init__(self, time_of_day):
        self._wall = datetime.fromisoformat(f"2031-03-01 {time_of_day}Z").timestamp()
        self._elapsed = 1000.0

    def now(self):
        return self._wall

    def monotonic(self):
        return self._elapsed

    def skip(self, seconds):
        self._wall += seconds
        self._elapsed += seconds

    def step(self, seconds):
        """As when the clock is set: no time passes."""
        self._wall += seconds


class HurriedClock(Clock):
    """For a running daemon: the real clock, which a test can hurry on."""

    def __init__(self):
        self._ahead = 0.0

    def now(self):
        return time.time() + self._ahead

    def monotonic(self):
        return time.monotonic() + self._ahead

    def wait(self, event, seconds):
        if seconds is None:
            return super().wait(event, None)
        deadline = self.monotonic() + seconds
        while (left := deadline - self.monotonic()) > 0 and not event.wait(min(left, 0.005)):
            pass
        return event.is_set()

    def hurry(self, seconds):
        """A second at a time, so that the daemon sees time pass and does not take it for a suspend."""
        for _ in range(seconds):
            self._ahead += 1
            time.sleep(0.006)
