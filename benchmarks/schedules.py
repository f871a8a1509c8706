"""Schedules."""

import math
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import schedule
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.cron import CronTrigger

from benchmarks.measure import Row, against, alternate, check, runner_class, timed
from runner import PeriodicCaller, cron, periodic

MANY = 10_000
#: Long enough for the slowest contender to register its handlers before they are due.
LEAD_SECONDS = 3


class Arrivals:
    """Notes when each run starts."""

    def __init__(self, expected):
        self.times = []
        self._expected = expected
        self._all_in = threading.Event()

    def note(self):
        self.times.append(time.time())
        if len(self.times) == self._expected:
            self._all_in.set()

    def wait(self):
        check(self._all_in.wait(120), f"{len(self.times)} of {self._expected} runs came")

    def p99_after(self, due):
        check(min(self.times) >= due - 0.001, "a run came early")
        return sorted(self.times)[int(len(self.times) * 0.99)] - due


def marked(decorator_for, count, action):
    def make(number):
        def method(self):
            action()

        return decorator_for(number)(method)

    return runner_class(count, make)


def burst_runner(stored=False, count=MANY):
    due, arrivals = math.ceil(time.time()) + LEAD_SECONDS * max(1, count // MANY), Arrivals(count)
    bench = marked(lambda _: periodic(3600, offset=due % 3600), count, arrivals.note)
    with tempfile.TemporaryDirectory() as folder:
        with PeriodicCaller(bench, tz="UTC", store=Path(folder, "state.db") if stored else None).start():
            check(time.time() < due, "start-up ran past the slot")
            arrivals.wait()
        return arrivals.p99_after(due)


def burst_apscheduler():
    due, arrivals = math.ceil(time.time()) + LEAD_SECONDS, Arrivals(MANY)
    moment = datetime.fromtimestamp(due, UTC)
    scheduler = BackgroundScheduler(timezone="UTC")
    trigger = CronTrigger(minute=moment.minute, second=moment.second, timezone="UTC")
    for _ in range(MANY):
        scheduler.add_job(arrivals.note, trigger, misfire_grace_time=None)  # by default it drops late runs
    scheduler.start()
    check(time.time() < due, "start-up ran past the slot")
    arrivals.wait()
    scheduler.shutdown()
    return arrivals.p99_after(due)


def burst_schedule():
    """It has no loop of its own, so it is asked at the very moment: its best case."""
    arrivals, scheduler = Arrivals(MANY), schedule.Scheduler()
    due = math.ceil(time.time()) + LEAD_SECONDS
    for _ in range(MANY):
        scheduler.every().hour.at(f"{datetime.fromtimestamp(due):%M:%S}").do(arrivals.note)
    time.sleep(due - time.time())
    scheduler.run_pending()
    arrivals.wait()
    return arrivals.p99_after(due)


def median_lateness(start):
    arrivals = Arrivals(7)
    stop = start(arrivals.note)
    arrivals.wait()
    stop()
    return statistics.median(moment % 1 for moment in arrivals.times)


def each_second_runner(action):
    return PeriodicCaller(marked(lambda _: periodic(1), 1, action), tz="UTC").start().stop


def each_second_apscheduler(action):
    scheduler = BackgroundScheduler(timezone="UTC")
    scheduler.add_job(action, CronTrigger(second="*", timezone="UTC"))
    scheduler.start()
    return scheduler.shutdown


def line(number):
    return f"{number % 60} {number // 60 % 24} * * *"


def register_runner(bench):
    for number, method in enumerate(methods(bench)):
        cron(line(number))(method)
    caller = PeriodicCaller(bench, tz="UTC")
    caller.tick()  # all of start-up, the first slots included
    return lambda: (check(len(caller.handlers) == len(methods(bench)), "handlers"), caller.stop())


def register_apscheduler(bench):
    scheduler, instance = BackgroundScheduler(timezone="UTC"), bench()
    scheduler.start(paused=True)
    for number, method in enumerate(methods(bench)):
        scheduler.add_job(method.__get__(instance), CronTrigger.from_crontab(line(number), "UTC"))
    return lambda: (check(len(scheduler.get_jobs()) == MANY, "jobs"), scheduler.shutdown())


def methods(bench):
    return [method for name, method in vars(bench).items() if name.startswith("handler_")]


def unmarked(count):
    return marked(lambda _: lambda method: method, count, int)


def afresh(call):
    """In a new process, so that no round inherits another's caches or garbage."""
    code = f"from benchmarks.schedules import *; print({call})"
    return float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)


def seconds_of(register, count=MANY):
    finish, bench = [], unmarked(count)
    seconds = timed(lambda: finish.append(register(bench)))
    finish[0]()
    return seconds


def bytes_of(register):
    bench = unmarked(MANY)
    tracemalloc.start()
    finish = register(bench)
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    finish()
    return size


def idle_share(stored, seconds=20):
    with tempfile.TemporaryDirectory() as folder:
        bench = marked(lambda _: cron("0 0 29 2 *"), 100, int)
        with PeriodicCaller(bench, store=Path(folder, "state.db") if stored else None).start():
            time.sleep(3)
            before = time.process_time()
            time.sleep(seconds)
            return 100 * (time.process_time() - before) / seconds


def rows():
    calls = {
        "plain": "burst_runner()",
        "stored": "burst_runner(stored=True)",
        "apscheduler": "burst_apscheduler()",
        "schedule": "burst_schedule()",
    }
    # The median, since a tail's best round says little.
    p99 = alternate({name: partial(afresh, call) for name, call in calls.items()}, 7, statistics.median)
    work = "p99 lateness, 10,000 handlers due together"
    yield Row(work, p99["plain"], "APScheduler", p99["apscheduler"], charted=True)
    yield Row(work, p99["plain"], "`schedule`", p99["schedule"], charted=True)
    yield Row(
        f"{work}, with a store", p99["stored"], "APScheduler, no store", p99["apscheduler"], charted=True
    )

    theirs = {"APScheduler": partial(median_lateness, each_second_apscheduler)}
    yield against(
        "median lateness, 1 handler", partial(median_lateness, each_second_runner), theirs, 2, charted=True
    )

    for label, measure, unit in (("time", "seconds_of", "s"), ("memory", "bytes_of", "bytes")):
        theirs = {"APScheduler": partial(afresh, f"{measure}(register_apscheduler)")}
        ours = partial(afresh, f"{measure}(register_runner)")
        work = f"registering 10,000 cron handlers: {label}"
        yield against(work, ours, theirs, 3 if unit == "s" else 1, unit=unit, charted=True)

    yield Row("an idle daemon's share of one core", idle_share(False), unit="%")
    yield Row("the same, with a store", idle_share(True), unit="%")
