"""A daemon's account of itself, in the forms of `messages`."""

from __future__ import annotations

import os
import socket
from typing import TYPE_CHECKING

from runner.declaring.handler import Handler
from runner.runtime.messages import Heartbeat, Listing, Profile, Running
from runner.version import __version__

if TYPE_CHECKING:
    from runner.daemon.daemon import Daemon


def profile(daemon: Daemon) -> Profile:
    return Profile(
        kind=daemon.kind,
        host=socket.gethostname(),
        pid=os.getpid(),
        version=__version__,
        started_at=daemon.started_at,
        handlers=[handler.name for handler in daemon.handlers],
        queues=None if daemon.queues is None else sorted(daemon.queues),
    )


def vitals(daemon: Daemon) -> Heartbeat:
    engine, holds = daemon.engine, daemon.holds
    now = engine.monotonic()
    oldest: dict[str, Running] = {}
    for run, began in list(engine.running.items()):
        name = run.handler.name
        overdue = run.lingering is not None and not run.lingering.is_open
        if name not in oldest or (overdue and not oldest[name]["overdue"]):
            oldest[name] = Running(
                handler=name, run_id=run.id, job_id=run.chain.job_id, age=now - began, overdue=overdue
            )
    return Heartbeat(
        workers=engine.workers.size,
        stopping=daemon.stopping,
        timer_late=daemon.timer_late,
        running=list(oldest.values()),
        paused=holds.paused_among(handler.name for handler in daemon.handlers),
        given_up=sorted(holds.given_up),
        broken=sorted(daemon.broken),
        reload_error=None if daemon.retiring else daemon.reload_error,
    )


def listing(daemon: Daemon, handler: Handler) -> Listing:
    registry = daemon.engine.registry
    fed = [tag for source in handler.marks.sources for tag in source.feeds]
    then = (*registry.followers(handler), *registry.tagged(fed)) if fed or handler.marks.then else ()
    return Listing(
        tags=list(handler.tags),
        when=handler.when,
        sourced=bool(handler.marks.sources or handler.marks.first_run),
        then=[follower.name for follower in then],
        zone=daemon.zones.get(handler.name),
        needs=daemon.lacking(handler),
        timeout=handler.marks.timeout,
    )
