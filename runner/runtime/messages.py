"""What daemons and their operators tell each other through the store, all of it JSON or plain text.

With these, `runner status` and the page load none of the user's code.
"""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, NotRequired, TypedDict

if TYPE_CHECKING:
    from runner.stores.protocol import Store

#: Handler name to `Listing`.
HANDLERS = "handlers"
#: Handler name to its next few slots, as seconds since the epoch.
UPCOMING = "upcoming"
#: Operators' orders. A daemon acts on a value when it changes, so each ends with something unique.
CONTROL = "control"
#: The topics under which sources remember things, such as a watch's files. An export carries them.
TOPICS = "topics"

#: `hold:NAME`, or `hold:*` for all, is "pause ..." or "resume ...".
PAUSE, EVERYTHING = "hold:", "*"
#: `poke:NAME` is the time of asking.
POKE = "poke:"
#: "N ...", the number of workers.
SCALE = "scale"


class Listing(TypedDict):
    tags: list[str]
    when: list[str]
    sourced: bool  # whether a daemon fires it, so that workers alone are not enough
    then: list[str]  # the handlers that follow it
    zone: str | None  # of its first schedule
    needs: list[str]  # arguments without which it cannot be poked
    timeout: float | None
    #: Its schedules as `Timing` texts, for a backfill with no code. Empty unless all can be put so.
    timings: NotRequired[list[str]]
    priority: NotRequired[int]
    queued: NotRequired[str | None]  # the queue in which its sources store jobs
    shares_limit: NotRequired[bool]  # whether all its jobs, on all workers, count under one `@limit`
    #: The folder that it was loaded from, or else its runner's name. None once that has been loaded
    #: without it. Absent in a listing that an older version wrote.
    home: NotRequired[str | None]


class Profile(TypedDict):
    kind: str  # "daemon" or "worker"
    host: str
    pid: int
    version: str
    started_at: float
    handlers: list[str]
    queues: list[str] | None  # None: all; empty: it works no jobs
    replica_id: NotRequired[str | None]  # shared with the processes that it replaces, or that replace it


class Running(TypedDict):
    handler: str
    run_id: str
    job_id: int | None
    age: float
    overdue: bool  # it has outlived its timeout


class Heartbeat(TypedDict):
    workers: int
    stopping: bool
    timer_late: float  # seconds by which the timer has overslept
    running: list[Running]  # the oldest run of each handler
    paused: list[str]
    given_up: list[str]
    broken: dict[str, str]  # handlers with a source that raised and ended, and its traceback
    reload_error: str | None  # why the last reload failed, until one succeeds
    problems: NotRequired[list[str]]  # whatever else keeps due work from being done, in sentences
    #: If every worker thread is held by a job that has lasted far too long: their handlers.
    stuck_jobs: NotRequired[list[str]]


def listings(store: Store) -> dict[str, Listing]:
    """Every handler that a daemon or worker on this store has had."""
    return {name: json.loads(text) for name, text in store.notes.get(HANDLERS).items()}


def was_removed(listing: Listing) -> bool:
    """Whether the handler was taken out of its folder, so that no process is expected to have it."""
    return listing.get("home", "") is None


def pause_order(paused: bool) -> str:
    return f"{'pause' if paused else 'resume'} {time.time()!r}"


def pauses_in(orders: Mapping[str, str]) -> dict[str, bool]:
    """For each handler that an order pauses or resumes, or for `EVERYTHING`: whether it is paused."""
    return {
        key.removeprefix(PAUSE): order.startswith("pause")
        for key, order in orders.items()
        if key.startswith(PAUSE)
    }


def paused_by(orders: Mapping[str, str], handler: str) -> bool:
    """Whether the stored orders pause the handler."""
    return orders.get(PAUSE + handler, orders.get(PAUSE + EVERYTHING, "")).startswith("pause")
