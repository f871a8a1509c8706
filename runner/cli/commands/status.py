"""`runner status` and `runner health`. They read the store, and load no runners."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from typing import Any, get_args

import click

from runner import monitor
from runner.cli import flags, moments, records, schedule_lines, storage, text
from runner.errors import RunnerError, UsageError
from runner.jobs.schedules import StoredSchedule
from runner.monitor import HandlerView, Overview, Process, steering
from runner.monitor.queues import Waits
from runner.stores import Store
from runner.stores.records import JobState
from runner.wording import counted, headline, some

_STATES: tuple[JobState, ...] = get_args(JobState)
_MOST_LINES = 20
_WAITS = {
    "pause": "on a pause",
    "limit": "at its @limit",
    "key": "behind a running job with the same key",
    "delay": "on a delay",
    "backfill": "for earlier slots of a backfill",
}


@click.command("status", epilog="\b\nExamples:\n  runner status\n  runner status Backup.nightly --json")
@click.argument("which", required=False, type=flags.NAME)
@flags.zone
@flags.stored
@flags.as_json
def status_command(
    which: str | None, tz: tzinfo | None, dirs: Sequence[str], store: str | None, as_json: bool
) -> None:
    """Show what is alive, what ran, what failed and what is next.

    WHICH, a tag or the name of a handler or a stored schedule, narrows it to those handlers.
    """
    opened = storage.existing(store, dirs)
    view = monitor.overview(opened)
    verdict = monitor.judge(opened, view)
    problems = verdict.problems
    schedule = None
    if which is not None:
        names, schedule = _selected(opened, which)
        view = view._replace(
            handlers=[each for each in view.handlers if each.name in names],
            jobs=[each for each in view.jobs if each.handler in names],
            stranded=[each for each in view.stranded if each.handler in names],
            schedules=[each for each in view.schedules if each.handler in names],
        )
    waits = monitor.queues.waits(opened, view)
    if as_json:
        summary: dict[str, Any] = {
            "store": opened.location,
            "verdict": verdict.headline,
            "problems": problems,
        }
        summary |= {"schedule": schedule_lines.as_json(schedule)} if schedule else {}
        text.write_json({**summary, **_as_json(view, tz), "waiting": [each._asdict() for each in waits]})
        return
    text.say(
        f"Store {opened.location}, at {moments.local(view.at, tz):%Y-%m-%d %H:%M:%S %Z}: {verdict.headline}"
    )
    for process in view.processes:
        text.say(_process_line(process, view.at))
        if process.reload_error:
            text.say(f"Its last reload failed, so older code is running. {process.reload_error}", "yellow")
    for problem in problems:
        text.say(problem, "red")
    if view.handlers:
        text.say()
        headings = ["HANDLER", "LAST RUN", "STARTED", "TOOK", "NEXT", "OK", "FAILED", "SKIPPED", "NOW"]
        jobs = monitor.job_totals(view.jobs, "handler")
        rows = (row for each in view.handlers for row in _rows(each, view, jobs.get(each.name), tz))
        text.write_table(headings, rows)
    _write_jobs(view, waits)
    if schedule:
        text.say()
        schedule_lines.write(schedule)
    else:
        _write_schedules(view, tz)


def _selected(store: Store, which: str) -> tuple[set[str], StoredSchedule | None]:
    try:
        return set(steering.select(store, which)), None
    except UsageError:
        if (record := store.schedules.get(which)) is None:
            raise
        return {record.handler}, StoredSchedule(record)


def _process_line(process: Process, now: float) -> str:
    profile, heartbeat = process.profile, process.heartbeat
    parts = [f"code loaded {moments.roughly(now - profile['started_at'])} ago"]
    parts.append(counted(len(profile["handlers"]), "handler"))
    if heartbeat:
        parts.append(counted(heartbeat["workers"], "worker"))
    queues = profile["queues"]
    parts.append("all queues" if queues is None else f"queues {some(queues)}" if queues else "no jobs")
    if process.is_stopping:
        parts.append("stopping")
    state = "Silent" if process.is_silent else "Alive"
    return f"{state}: {process.name}: {', '.join(parts)}"


def _rows(
    handler: HandlerView, view: Overview, jobs: Counter[str] | None, zone: tzinfo | None
) -> Iterator[Sequence[str] | str]:
    last = handler.last
    if last is None:
        outcome = ["-", "-", "-"]
    else:
        at = last.scheduled_at if last.state == "missed" else last.started_at
        outcome = [
            f"chain {handler.failed_step.state}" if handler.failed_step else last.state,
            moments.shown(at, zone),
            records.took(last),
        ]
    coming = moments.shown(handler.upcoming[0], zone) if handler.upcoming and not handler.paused else "-"
    counts = [f"{count:,}" for count in (handler.succeeded, handler.failed, handler.skipped)]
    if jobs and not handler.has_runs:  # its jobs are counted on a line of their own
        counts = ["-"] * len(counts)
    yield [handler.name, *outcome, coming, *counts, ", ".join(_conditions(handler, view))]
    if handler.failure and handler.failure.error:
        yield headline(handler.failure.error)
    if step := handler.failed_step:
        yield f"Its chain ended at {step.handler}: {headline(step.error or step.state)}"
    for each in handler.progress[:3]:
        yield f"{'Progress' if each.job_id is None else f'Job {each.job_id}'}: {each.progress}"
    if handler.source_error:
        yield f"A source has ended: {headline(handler.source_error)}"
    if jobs:
        yield f"Jobs: {', '.join(f'{jobs[state]:,} {state}' for state in _STATES if jobs[state])}"


def _conditions(handler: HandlerView, view: Overview) -> Iterator[str]:
    if run := handler.running:
        yield f"running for {moments.roughly(run['age'])}{' (past its timeout)' if run['overdue'] else ''}"
    if handler.absence:
        yield f"{'a' if handler.running else 'was running, but its'} process is {handler.absence}"
    if handler.paused:
        yield "paused"
    if handler.given_up:
        yield "given up"
    if not handler.loaded:
        yield "not loaded" if view.processes else "no daemon"


def _write_jobs(view: Overview, waits: Sequence[Waits]) -> None:
    queues = _queues(view)
    if queues:
        text.say()
        rows = [[name, *(f"{counts[state]:,}" for state in _STATES)] for name, counts in queues.items()]
        text.write_table(["QUEUE", *(state.upper() for state in _STATES)], rows)
    for each in waits[:_MOST_LINES]:
        jobs = counted(each.jobs, "queued job")
        if each.reason == "no worker":
            text.say(f"No worker can take {jobs} of {each.handler} in the queue {each.queue!r}.", "yellow")
        else:
            verb = "waits" if each.jobs == 1 else "wait"
            text.say(f"{jobs} of {each.handler} in the queue {each.queue!r} {verb} {_WAITS[each.reason]}.")
    if len(waits) > _MOST_LINES:
        text.say(f"And {counted(sum(each.jobs for each in waits[_MOST_LINES:]), 'more job')}: see --json.")
    if failed := sorted({count.handler for count in view.jobs if count.state == "failed"}):
        text.say(f"Jobs of {some(failed)} have failed: see `runner jobs list --state failed`.", "red")


def _write_schedules(view: Overview, zone: tzinfo | None) -> None:
    if view.schedules:
        text.say()
        rows = [
            [each.handler, f"{each.schedules:,}", f"{each.paused:,}", moments.shown(each.due_at, zone)]
            for each in view.schedules
        ]
        text.write_table(["STORED SCHEDULES OF", "IN ALL", "PAUSED", "NEXT"], rows)


def _queues(view: Overview) -> dict[str, Counter[str]]:
    return monitor.job_totals(sorted(view.jobs), "queue")


def _as_json(view: Overview, zone: tzinfo | None) -> dict[str, Any]:
    processes = [
        {
            **{name: value for name, value in each.profile.items() if name != "handlers"},
            "started_at": moments.iso(each.profile["started_at"], zone),
            "workers": each.heartbeat and each.heartbeat["workers"],
            "stopping": each.is_stopping,
            "reload_error": each.reload_error,
            "silent_for": each.silent_for,
        }
        for each in view.processes
    ]
    jobs = monitor.job_totals(view.jobs, "handler")
    handlers = [
        {
            "name": each.name,
            "tags": each.listing["tags"] if each.listing else [],
            "when": each.listing["when"] if each.listing else [],
            "loaded": each.loaded,
            "paused": each.paused,
            "given_up": each.given_up,
            "running": each.running,
            **records.absence_as_json(each.absence),
            "last": each.last and records.run_as_json(each.last, zone),
            "failed_step": each.failed_step and each.failed_step.handler,
            "progress": [
                {"run_id": attempt.run_id, "job_id": attempt.job_id, **attempt.progress._asdict()}
                for attempt in each.progress
                if attempt.progress
            ],
            "source_error": each.source_error,
            "succeeded": each.succeeded,
            "failed": each.failed,
            "skipped": each.skipped,
            "jobs": {state: jobs.get(each.name, Counter())[state] for state in _STATES},
            "next_at": moments.iso(each.upcoming[0], zone) if each.upcoming and not each.paused else None,
        }
        for each in view.handlers
    ]
    return {
        "at": moments.iso(view.at, zone),
        "processes": processes,
        "handlers": handlers,
        "queues": {name: {state: each[state] for state in _STATES} for name, each in _queues(view).items()},
        "stored_schedules": [
            {
                "handler": each.handler,
                "schedules": each.schedules,
                "paused": each.paused,
                "next_at": moments.iso(each.due_at, zone),
            }
            for each in view.schedules
        ],
        "stranded": [
            {"queue": each.queue, "handler": each.handler, "jobs": each.jobs} for each in view.stranded
        ],
    }


@click.command("health", epilog="\b\nExample, in a Dockerfile:\n  HEALTHCHECK CMD runner health")
@flags.stored
@flags.as_json
def health_command(dirs: Sequence[str], store: str | None, as_json: bool) -> int:
    """Exit 1, with the reason, unless due work is being done.

    It is not if no daemon is alive, one has stalled or reports trouble, a run is past its timeout, a
    handler's sources have given up or have no daemon, or due jobs have no worker. A store that is missing
    or does not answer counts too.
    """
    try:
        problems = monitor.problems(storage.existing(store, dirs))
    except RunnerError as error:
        problems = [text.without_passwords(str(error))]
    if as_json:
        text.write_json({"healthy": not problems, "problems": problems})
    else:
        for line in problems or ["Healthy."]:
            text.say(line, "red" if problems else "green")
    return int(bool(problems))
