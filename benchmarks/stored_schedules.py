"""Stored schedules."""

import logging
import tempfile
import threading
import time
import tracemalloc
import zoneinfo
from datetime import UTC, datetime
from itertools import cycle
from pathlib import Path

from benchmarks.measure import Row, against, check
from runner import PeriodicCaller, Runner
from runner.jobs.schedules import aimed
from runner.stores.stored_schedules import ScheduleChange

ZONES = sorted(name for name in zoneinfo.available_timezones() if name.startswith(("Europe/", "America/")))


class Reports(Runner):
    def on_report(self, customer: int): ...


def lines(total, due):
    """Each customer's minute, hour and zone. The first `due` have a slot just past, the rest in 12 hours."""
    for customer, zone in zip(range(total), cycle(ZONES), strict=False):
        hour = datetime.now(zoneinfo.ZoneInfo(zone)).hour
        yield customer, customer % 60, (hour + (22 if customer < due else 12)) % 24, zone


def filled(path, total, due):
    """Written in bulk, as one commit for each `set` would be most of the benchmark's time."""
    caller = PeriodicCaller(Reports, store=path, queues=[], graceful=False)
    templates, changes, now = {}, [], time.time()
    with PeriodicCaller(Reports, store=":memory:") as scratch:
        for customer, *key in lines(total, due):
            if (key := tuple(key)) not in templates:
                options = {"cron": "{} {} * * *".format(*key), "tz": key[2], "args": {"customer": -1}}
                templates[key] = scratch.schedules.set("x", "report", catch_up=True, **options).record
            record = templates[key]
            record = record._replace(name=f"report-{customer}", job=record.job.replace("-1", str(customer)))
            changes.append(ScheduleChange(aimed(record, now - 4 * 3600), None))
    caller.store.schedules.change(changes)
    return caller


def burst_runner(total, due):
    with tempfile.TemporaryDirectory() as folder, filled(Path(folder, "state.db"), total, due) as caller:
        began = time.perf_counter()
        caller.start()
        while caller.store.schedules.next_due() < time.time():
            time.sleep(0.005)
        took = time.perf_counter() - began
        check(caller.jobs.counts()["queued"] == due, "one job for each slot")
        return took


_arrived = threading.Semaphore(0)


def report(customer):
    _arrived.release()


def burst_apscheduler(total, due):
    """It only calls a function, and stores no job. Its commits are as durable as ours."""
    import pickle

    from apscheduler.executors.debug import DebugExecutor
    from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
    from apscheduler.schedulers.background import BackgroundScheduler
    from apscheduler.triggers.cron import CronTrigger

    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        store = SQLAlchemyJobStore(f"sqlite:///{folder}/state.db")
        with store.engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        scheduler = BackgroundScheduler(jobstores={"default": store}, executors={"default": DebugExecutor()})
        scheduler.start(paused=True)
        state = scheduler.add_job(
            report, "cron", args=[0], misfire_grace_time=None, coalesce=True
        ).__getstate__()
        scheduler.remove_all_jobs()
        before, triggers, rows = datetime.fromtimestamp(time.time() - 4 * 3600, UTC), {}, []
        for customer, *key in lines(total, due):
            if (key := tuple(key)) not in triggers:
                trigger = CronTrigger(minute=key[0], hour=key[1], timezone=key[2])
                triggers[key] = trigger, trigger.get_next_fire_time(None, before)
            trigger, slot = triggers[key]
            own = state | {
                "id": str(customer),
                "args": (customer,),
                "trigger": trigger,
                "next_run_time": slot,
            }
            rows.append({"id": own["id"], "next_run_time": slot.timestamp(), "job_state": pickle.dumps(own)})
        with store.engine.begin() as connection:
            connection.execute(store.jobs_t.insert(), rows)
        began = time.perf_counter()
        scheduler.resume()
        check(all(_arrived.acquire(timeout=300) for _ in range(due)), "a run for each slot")
        took = time.perf_counter() - began
        scheduler.shutdown()
        store.engine.dispose()
        return took


def burst(small):
    total, due = (2000, 200) if small else (100_000, 10_000)
    return against(
        f"{total:,} stored schedules, {due:,} due together: until all are enqueued",
        lambda: burst_runner(total, due),
        {"APScheduler with SQLAlchemy": lambda: burst_apscheduler(total, due)},
        rounds=1 if small else 2,
        target=None if small else 10,
    )


def idle_cpu(small):
    total, seconds = (2000, 1) if small else (100_000, 10)
    with tempfile.TemporaryDirectory() as folder, filled(Path(folder, "state.db"), total, 0) as caller:
        caller.start()
        time.sleep(1)
        began = time.process_time()
        time.sleep(seconds)
        share = 100 * (time.process_time() - began) / seconds
    return Row(f"an idle daemon with {total:,} stored schedules: CPU", share, unit="%")


def idle_memory(small):
    total = 2000 if small else 100_000
    with tempfile.TemporaryDirectory() as folder, filled(Path(folder, "state.db"), total, 0) as caller:
        caller.start().stop()  # so that imports are not counted
        tracemalloc.start()
        caller.start()
        time.sleep(1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return Row(f"a daemon with {total:,} stored schedules: Python's memory", peak, unit="bytes")


ROWS = {"burst": burst, "idle_cpu": idle_cpu, "idle_memory": idle_memory}
