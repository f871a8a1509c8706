"""In a reload, old and new processes together stay within the workers, the coroutines and each `@limit`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from runner.declaring.handler import Handler
from runner.execution.environment import Environment
from runner.execution.run import Run

#: A handler's name and its `@limit`. One that an edit has changed starts afresh.
_LimitKey = tuple[str, object]


class Usage(NamedTuple):
    """What one process is using."""

    is_retired: bool
    threads: int
    coroutines: int
    #: For each `@limit`: the places taken, and the times of recent starts.
    limits: dict[_LimitKey, tuple[int, list[float]]]


def measure(env: Environment, runs: Iterable[Run], is_retired: bool) -> Usage:
    threads, coroutines, places = set[object](), set[object](), Counter[object]()
    for run in runs:
        request: Any = run.request
        if getattr(request, "pooled", False) and not run.lingering:
            (coroutines if run.state.is_coroutine and not env.middleware else threads).add(request)
        # A chain keeps a place for each step that it has yet to reach. A job's steps are other jobs.
        places.update([run.handler] if request.job_id else env.registry.reachable([run.handler]))
    limits = {
        _key(handler): (places[handler], state.limiter.recent_starts())
        for handler, state in env.states.copy().items()
        if state.limiter is not None
    }
    return Usage(is_retired, len(threads), len(coroutines), limits)


def reserve(env: Environment, usages: Collection[Usage], earlier: Collection[Usage]) -> None:
    """Keep free what older processes use. The starts in `earlier` have been counted already."""
    env.executors.workers.withhold("reload", sum(usage.threads for usage in usages))
    env.executors.coroutine_places.reserve(sum(usage.coroutines for usage in usages))
    for handler in env.registry.handlers:
        if limiter := env.states[handler].limiter:
            key = _key(handler)
            uses = [usage.limits[key] for usage in usages if key in usage.limits]
            counted = {at for usage in earlier if key in usage.limits for at in usage.limits[key][1]}
            starts = [at for _, recent in uses for at in recent if at not in counted]
            limiter.reserve(sum(places for places, _ in uses), starts)


def _key(handler: Handler) -> _LimitKey:
    return handler.name, tuple(handler.marks.limit or ())
