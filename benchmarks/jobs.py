"""Jobs on SQLite."""

import multiprocessing
import random
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from huey import SqliteHuey

from benchmarks.measure import against, check, timed
from runner import Caller, Runner

SPAWN = multiprocessing.get_context("spawn")


class Tasks(Runner):
    def __init__(self, action=None):
        self.seen = []
        self._action = action or self.seen.append

    def on_note(self, value):
        self._action(value)


def huey_task(path, action):
    huey = SqliteHuey(filename=str(path), fsync=True)  # as durable as ours

    @huey.task(name="note")
    def note(value):
        action(value)

    return huey, note


def huey_workers(huey, count):
    """The consumer's own workers with its default delays, less its signal handling and its scheduler."""
    consumer = huey.create_consumer(workers=count, periodic=False)
    for _, thread in consumer.worker_threads:
        thread.start()
    return consumer


@contextmanager
def new_file():
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as folder:  # a real disk: /tmp may be memory
        yield Path(folder, "state.db").absolute()


def drain_runner(workers, count=50_000, value=0):
    tasks = Tasks()
    with new_file() as path, Caller(tasks, store=path, workers=workers) as caller:
        caller.enqueue_many("note", ({"value": value or number} for number in range(count)))
        seconds = timed(partial(caller.work, drain=True), count)
        left = caller.jobs.counts()
        check(len(tasks.seen) == count and left.pop("succeeded") and not any(left.values()), "drained jobs")
    return seconds


def drain_huey(workers, count=3000, value=0):
    seen, all_in = [], threading.Event()
    with new_file() as path:
        huey, note = huey_task(path, lambda value: (seen.append(value), len(seen) == count and all_in.set()))
        for number in range(count):
            note(value or number)
        began = time.perf_counter()
        consumer = huey_workers(huey, workers)
        check(all_in.wait(300), "Huey's drained jobs")
        seconds = time.perf_counter() - began
        consumer.stop_flag.set()
        for _, thread in consumer.worker_threads:
            thread.join()
    return seconds / count


def from_threads(threads, count, enqueue):
    def share(_):
        for number in range(count // threads):
            enqueue(number)

    with ThreadPoolExecutor(threads) as pool:
        return timed(lambda: list(pool.map(share, range(threads))), count)


def enqueue_runner(threads=1, count=2000, value=0):
    with new_file() as path, Caller(Tasks, store=path) as caller:
        caller.store.migrate()
        seconds = from_threads(threads, count, lambda number: caller.enqueue("note", value=value or number))
        check(caller.jobs.counts()["queued"] == count, "enqueued jobs")
    return seconds


def enqueue_huey(threads=1, count=2000, value=0):
    with new_file() as path:
        huey, note = huey_task(path, print)
        seconds = from_threads(threads, count, lambda number: note(value or number))
        check(huey.pending_count() == count, "Huey's enqueued jobs")
    return seconds


def enqueue_many_runner(count=100_000):
    with new_file() as path, Caller(Tasks, store=path) as caller:
        caller.store.migrate()
        seconds = timed(lambda: caller.enqueue_many("note", ({"value": n} for n in range(count))), count)
        check(caller.jobs.counts()["queued"] == count, "enqueued jobs")
    return seconds


def serve_runner(path, pipe):
    Caller(Tasks(lambda _: pipe.send(time.time())), store=path).work()


def serve_huey(path, pipe):
    huey_workers(huey_task(path, lambda _: pipe.send(time.time()))[0], 1)
    threading.Event().wait()


def pickup(serve, enqueuer):
    """From just before `enqueue` to the handler's first line, in a worker that has been idle a moment."""
    pauses, delays = random.Random(1), []
    ours, theirs = SPAWN.Pipe()
    with new_file() as path:
        enqueue = enqueuer(path)
        enqueue(0)
        worker = SPAWN.Process(target=serve, args=(path, theirs))
        worker.start()
        try:
            check(ours.poll(60) and ours.recv(), "the worker's start")
            for number in range(25):
                time.sleep(pauses.uniform(0.1, 0.3))
                asked = time.time()
                enqueue(number)
                check(ours.poll(60), "a job's start")
                delays.append(ours.recv() - asked)
        finally:
            worker.kill()
            worker.join()
    return statistics.median(delays)


def runner_enqueuer(path):
    caller = Caller(Tasks, store=path)
    return lambda number: caller.enqueue("note", value=number)


def both(work, ours, theirs, *arguments, charted=True):
    return against(work, partial(ours, *arguments), {"Huey": partial(theirs, *arguments)}, charted=charted)


def rows():
    yield both("draining a no-op job, 1 worker", drain_runner, drain_huey, 1)
    yield both("draining a no-op job, 4 workers", drain_runner, drain_huey, 4)
    yield both("`enqueue_many`, for each job", enqueue_many_runner, enqueue_huey)
    # So many that both logs have stopped growing for most of them, as in a store that has been in use.
    yield both("one `enqueue`, synced to disk", enqueue_runner, enqueue_huey, 1, 10_000)
    yield both("one `enqueue`, from 8 threads", enqueue_runner, enqueue_huey, 8)
    ours = partial(pickup, serve_runner, runner_enqueuer)
    theirs = partial(pickup, serve_huey, lambda path: huey_task(path, print)[1])
    yield against("from `enqueue` to start, in an idle worker", ours, {"Huey": theirs}, 1, charted=True)
    for kilobytes in (100, 1000):
        size = 1, 20_000 // kilobytes, "x" * 1000 * kilobytes
        yield both(
            f"`enqueue` with a {kilobytes:,} kB argument", enqueue_runner, enqueue_huey, *size, charted=False
        )
        yield both(
            f"draining a job with a {kilobytes:,} kB argument", drain_runner, drain_huey, *size, charted=False
        )
