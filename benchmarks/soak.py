"""Runs `runner periodic` with every kind of source and job, and checks that what it holds levels off.

Two commands share the store. One is reloaded 60 times. The other never is, since a reload hides a leak.
"""

import argparse
import os
import shutil
import signal
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil

from runner import monitor
from runner.stores import open_store
from runner.stores.records import Retention

SAMPLES = 60
#: How much a later median may exceed an earlier one: a factor, and an amount.
ALLOWED = {"MiB": (1.05, 2), "threads": (1.1, 5), "descriptors": (1.1, 5), "file MiB": (1.1, 2)}
#: SQLite's log grows by a step whenever a long read holds up a checkpoint, and is cut back to 16 MiB.
ALLOWED["log MiB"] = (0, 16)
#: Once all that can be pruned is gone, a table holds only unfinished work, and rows for each handler.
MOST_ROWS_LEFT = 300
_PATIENCE_SECONDS = 120


class Command:
    def __init__(self, name):
        self._log = Path(f"{name}.log")
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RUNNER_")}
        with self._log.open("wb") as log:
            self.process = psutil.Popen(
                [sys.executable, "-m", "runner", "periodic", "--store", "state.db"],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._read = 0

    def expect(self, word):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        with self._log.open("rb") as log:
            log.seek(self._read)
            while word.encode() not in (line := log.readline()):
                if self.process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{self._log.resolve()} never said {word!r}")
                time.sleep(0 if line else 0.05)
            self._read = log.tell()

    def reload(self):
        self.process.send_signal(signal.SIGHUP)
        self.expect("Reloaded")

    def family(self):
        return [self.process, *self.process.children(recursive=True)]

    def close(self):
        with suppress(psutil.NoSuchProcess):
            self.process.terminate()
        return self.process.wait(_PATIENCE_SECONDS)


def held_by(processes):
    held = dict.fromkeys(("MiB", "threads", "descriptors"), 0)
    for process in processes:
        with suppress(psutil.Error):  # it has just ended
            held["MiB"] += process.memory_info().rss / 2**20
            held["threads"] += process.num_threads()
            held["descriptors"] += process.num_fds()
    return held


def rows():
    with closing(sqlite3.connect("state.db", timeout=_PATIENCE_SECONDS)) as file:
        tables = file.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return {name: file.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for (name,) in tables}


def sample(kept, reloaded):
    file, log = (os.path.getsize(name) / 2**20 for name in ("state.db", "state.db-wal"))
    return {
        "kept command": held_by(kept.family()),
        "reloaded command": held_by(reloaded.family()),
        "its supervisor": held_by([reloaded.process]),
        "store": {"file MiB": file, "log MiB": log, "jobs": rows()["jobs"]},
    }


def watch(kept, reloaded, seconds):
    samples, began = [], time.monotonic()
    for number in range(1, SAMPLES + 1):
        reloaded.reload()
        time.sleep(max(0, began + number * seconds / SAMPLES - time.monotonic()))
        samples.append(sample(kept, reloaded))
        if number % 5 == 0:
            parts = (
                f"{whose}: {', '.join(f'{value:,.0f} {name}' for name, value in held.items())}"
                for whose, held in samples[-1].items()
            )
            print(f"{time.monotonic() - began:4.0f} s", *parts, sep=" | ", flush=True)
    return samples


def growth(samples):
    """The first third is for warming up. The store and its caches rightly grow until it is full."""
    warm = samples[SAMPLES // 3 :]
    full = [each for each in warm if each["store"]["jobs"] >= 0.95 * Retention().finished_jobs]
    if is_short := len(full) < SAMPLES // 3:
        yield "the run was too short for the store to fill, so its size is not judged"
    judged = warm if is_short else full
    halves = judged[: len(judged) // 2], judged[len(judged) // 2 :]
    for whose, held in samples[0].items():
        for name in filter(ALLOWED.__contains__, held):
            earlier, later = (statistics.median(each[whose][name] for each in half) for half in halves)
            print(f"{whose}: {earlier:.1f} {name}, then {later:.1f}")
            factor, amount = ALLOWED[name]
            if later > earlier * factor + amount and not (is_short and whose == "store"):
                yield f"{whose}: {name} keeps growing"


def leftovers():
    """A slow leak hides in the size of the file, but not among the rows that outlast all pruning."""
    with closing(open_store("state.db")) as store:
        overview = monitor.overview(store)
        runs = {each.name: each.succeeded + each.failed for each in overview.handlers}
        failed, (newest,) = sum(each.failed for each in overview.handlers), store.jobs.find(limit=1)
        print(f"{sum(runs.values()):,} runs, of which {failed:,} failed, and {newest.id:,} jobs")
        as_jobs = {count.handler for count in overview.jobs if count.state == "succeeded"}
        yield from (f"{name} never ran" for name, count in runs.items() if not count and name not in as_jobs)
        before = rows()
        for _ in range(2):  # a workflow's children may go only after it
            store.prune(Retention(run_age=0, job_age=0))
    for table, left in rows().items():
        print(f"{table}: {before[table]:,} rows, of which {left:,} outlast pruning")
        if left > MOST_ROWS_LEFT and table != "activity":  # its rows are merged only after two hours
            yield f"{table} is not pruned"


def soak(seconds):
    os.mkdir("inbox")
    os.mkdir("runners")
    shutil.copy(Path(__file__).with_name("soak_runners.py"), "runners")
    with ExitStack() as stack:
        commands = {}
        for name in ("kept", "reloaded"):  # the first takes the loops and the watch
            commands[name] = stack.enter_context(closing(Command(name)))
            commands[name].expect("Started")
        first = commands["kept"].process.children()
        samples = watch(*commands.values(), seconds)
        if not all(child.is_running() for child in first):
            yield "a child of the kept command died"
        for name, command in commands.items():
            if code := command.close():
                yield f"the {name} command exited with {code}"
    yield from growth(samples)
    yield from leftovers()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="at least 10 (default: 20)")
    seconds = parser.parse_args().minutes * 60
    os.chdir(folder := tempfile.mkdtemp(prefix="runner-soak-"))
    if faults := list(soak(seconds)):
        sys.exit(f"{'; '.join(faults)}. The store and the logs are in {folder}")
    shutil.rmtree(folder)
    print("All has levelled off.")


if __name__ == "__main__":
    main()
