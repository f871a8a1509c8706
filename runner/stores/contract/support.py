"""Short ways to make records and to put a store through its transitions."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from runner.stores.protocol import Store
from runner.stores.records import Claim, Demand, JobRecord, NewJob, Outcome, RunRecord, Slot, Topic

Kill = Callable[[int], None]
T = TypeVar("T")

#: Text that databases and drivers are apt to change or refuse.
AWKWARD = ['{"b": 1.0,  "a": 1e400}', "", "é漢🙂", "a\0b", "caf\udce9", "\ufdd0\\n", "'; -- %s ? $1", "007"]


def job(handler: str = "a", arguments: str = "{}", max_attempts: int = 3, **options: Any) -> NewJob:
    return NewJob(handler, arguments, max_attempts, **options)


def add(store: Store, *arguments: Any, **options: Any) -> int:
    return store.jobs.add([job(*arguments, **options)])[0].id


def get(store: Store, job_id: int) -> JobRecord:
    record = store.jobs.get(job_id)
    assert record is not None, f"job {job_id} is gone"
    return record


def demand(limit: int = 100, **changes: Any) -> Demand:
    return Demand(frozenset("abc"), None, limit, limit)._replace(**changes)


def claim(store: Store, member: int, limit: int = 100, **changes: Any) -> list[Claim]:
    return store.jobs.exchange(member, [], demand(limit, **changes)).claims


def finish(store: Store, member: int, held: Claim, state: Any = "succeeded", **details: Any) -> None:
    store.jobs.exchange(member, [Outcome(held.id, held.attempt, state, **details)], None)


def finished(store: Store, state: str, *arguments: Any, **options: Any) -> int:
    """Add a job and take it to this final state. No other job of its handler may be due."""
    job_id = add(store, *arguments, **options)
    if state == "cancelled":
        store.jobs.cancel(job_id)
    else:
        member = store.members.join("")
        (held,) = claim(store, member, handlers=frozenset([get(store, job_id).handler]))
        finish(store, member, held, state, error="boom" if state == "failed" else None)
        store.members.leave(member)
    return job_id


def run(run_id: str, state: Any = "running", at: float = 100.0, handler: str = "a", **more: Any) -> RunRecord:
    return RunRecord(run_id, handler, handler, "schedule", state, at, at)._replace(**more)


def slot(run_id: str, at: float, overlap: Any = "skip", key: str | None = "a", **more: Any) -> Slot:
    return Slot(run(run_id, at=at, **more), key, overlap)


def ids(records: Any) -> list[Any]:
    return [record.id for record in records]


def together(count: int, action: Callable[[int], T]) -> list[T]:
    """Call `action` with each number below `count`, on threads that start at the same moment."""
    barrier = threading.Barrier(count)

    def start(number: int) -> T:
        barrier.wait()
        return action(number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(start, range(count)))


def eventually(attempt: Callable[[], T], seconds: float = 30.0) -> T:
    """The first true result. For what depends on a store's own clock, which a test cannot move."""
    deadline = time.monotonic() + seconds
    while not (result := attempt()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


@contextmanager
def expect_wake(store: Store, topic: Topic, seconds: float = 5.0) -> Iterator[None]:
    heard = threading.Event()
    stop = store.listen(lambda woken: heard.set() if woken == topic else None)
    try:
        yield
        assert heard.wait(seconds), f"no {topic!r} wake-up came"
    finally:
        stop()


def dumped_jobs(store: Store) -> list[JobRecord]:
    return [each for each in store.jobs.dump() if isinstance(each, JobRecord)]
