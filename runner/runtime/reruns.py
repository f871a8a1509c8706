"""Writes down, when a run fails, the job that would run it again. `jobs/reruns.py` reads that."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from runner.execution import tracebacks
from runner.execution.environment import Environment
from runner.execution.groups import Grouped
from runner.execution.run import Run
from runner.runtime.job_format import NewJobFor, arguments_to_store
from runner.runtime.requests import SourceRequest
from runner.schedules.zones import lasting_name
from runner.stores.records import NewJob

_MOST_CHARACTERS = 1 << 20
_NEVER = {
    "populate": "It is a fetch, and its loop makes the next one.",
    "first_run": "It is a process's own set-up, and runs again at each start.",
}


class Reruns:
    def __init__(self, env: Environment, arguments: Mapping[str, Any], new_job: NewJobFor | None) -> None:
        self._env, self._arguments = env, arguments
        self._new_job = new_job

    def of(self, run: Run, request: SourceRequest) -> str | None:
        """As JSON: a `NewJob`'s fields and whether it must run "alone"; or else a "refusal"."""
        if self._new_job is None or not request.begun:
            return None
        if run.parent is None and request.source in _NEVER:
            return _refusal(_NEVER[request.source])
        if run.handler.scheduled and "partial" in run.state.supplied:
            return _refusal("It takes `partial`, and so works on what its own process held.")
        if joins := _joins_after(run):
            return _refusal(
                f"{joins} waited for it in memory, and would not follow a retry. Make the whole call again. "
                "If that call runs as jobs, as under @queued, each of them can be retried."
            )
        own = arguments_to_store(run.arguments, {} if request.source == "manual" else self._arguments)
        try:
            job = self._new_job(run.handler, own)
        except Exception as error:  # encoding runs the user's own code
            return _refusal(f"Its arguments could not be stored. {tracebacks.summary(error)}")
        if len(job.arguments) > _MOST_CHARACTERS:
            return _refusal("Its arguments took more than 1 MiB, and were not kept.")
        retry = run.handler.marks.retry  # a run with none was never meant to be repeated unasked
        job = job._replace(max_attempts=retry.times + 1 if retry else 1, attempts_given=True)
        if (since := request.since) is not None:
            zone = lasting_name(request.zone or self._env.zone, request.scheduled_at or since)
            job = job._replace(since=since, zone=zone)
        if request.handler.scheduled:  # a poke has no slot, but overlap holds for it too
            job = job._replace(scheduled_at=request.scheduled_at, series=request.handler.name)
        defaults = NewJob._field_defaults
        fields = {name: each for name, each in job._asdict().items() if defaults.get(name) != each}
        overlaps = {getattr(mark, "overlap", "allow") for mark in run.handler.marks.sources}
        is_alone = job.series is not None and run.parent is None and bool(overlaps - {"allow"})
        return json.dumps(fields | {"alone": is_alone})


def _joins_after(run: Run) -> str:
    positions = run.arguments.positions if isinstance(run.arguments, Grouped) else ()
    return ", ".join(
        join.name for group, _ in positions if run.handler in group.handlers for join in group.joins
    )


def _refusal(reason: str) -> str:
    return json.dumps({"refusal": reason})
