"""`runner jobs`: looking after the jobs in a store. It loads no runners."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from datetime import tzinfo

import click

from runner import monitor
from runner.cli import flags, moments, records, storage, text
from runner.cli.commands.enqueue import warn_if_stranded
from runner.cli.commands.transfer import export_command, import_command
from runner.cli.records import absence_as_json, job_as_json
from runner.declaring import options
from runner.errors import UsageError, suggestion
from runner.jobs.job import STATES, Job, Jobs
from runner.wording import counted, headline

_ID = click.IntRange(0, 2**63 - 1)


@click.group(
    "jobs",
    commands=[export_command, import_command],
    epilog="""\b
Examples:
  runner jobs list --state failed
  runner jobs show 12
  runner jobs retry 12 13
  runner jobs purge --older-than 1d
""",
)
def jobs_command() -> None:
    """List, show, retry, cancel, purge, export and import jobs."""


def _filters(command: flags.Command) -> flags.Command:
    """Never settings: nothing but the command line says which jobs are touched."""
    handler = click.option("--handler", type=flags.NAME, help="Only this handler's jobs.")
    queue = click.option("--queue", type=flags.NAME, help="Only this queue's jobs.")
    return handler(queue(command))


@jobs_command.command("list", epilog="\b\nExample:\n  runner jobs list --state failed --queue mail")
@click.option("--state", type=click.Choice(STATES, case_sensitive=False), help="Only jobs in this state.")
@_filters
@flags.limit
@flags.zone
@flags.stored
@flags.as_json
def list_jobs(
    state: str | None,
    handler: str | None,
    queue: str | None,
    limit: int,
    tz: tzinfo | None,
    dirs: Sequence[str],
    store: str | None,
    as_json: bool,
) -> None:
    """List jobs, newest first."""
    jobs = Jobs(storage.existing(store, dirs))
    found = jobs.list(state, handler, queue, limit + 1)
    absences = monitor.Absences(jobs.store)
    if as_json:
        text.write_json(
            [job_as_json(job, tz) | absence_as_json(absences.of(job.record)) for job in found[:limit]]
        )
    elif found:
        rows: list[Sequence[str] | str] = []
        for job in found[:limit]:
            record = job.record
            when = record.run_at if job.state == "queued" else record.finished_at or record.started_at
            attempts, shown = f"{job.attempts}/{job.max_attempts}", moments.shown(when, tz)
            outcome = records.state(record, absences.of(record))
            rows.append([str(job.id), job.handler, outcome, attempts, job.queue, shown, job.label or ""])
            rows += [headline(job.error)] if job.error else []
        text.write_table(["ID", "HANDLER", "STATE", "ATTEMPTS", "QUEUE", "WHEN", "LABEL"], rows)
    else:
        text.say("No jobs match." if state or handler or queue else "There are no jobs.")
    if len(found) > limit:
        text.note(f"These are the newest {limit:,}. For more, give --limit.")
    if not found:
        _point_out_unknown(jobs, handler, queue)


def _point_out_unknown(jobs: Jobs, handler: str | None, queue: str | None) -> None:
    for field, name in (("handler", handler), ("queue", queue)):
        if name is not None:
            known = {getattr(count, field) for count in jobs.store.jobs.counts()}
            if known and name not in known:
                text.note(f"No job has the {field} {name!r}. {suggestion(name, known)}")


@jobs_command.command("show", epilog="\b\nExample:\n  runner jobs show 12 --json")
@click.argument("id", type=_ID)
@flags.zone
@flags.stored
@flags.as_json
def show_job(id: int, tz: tzinfo | None, dirs: Sequence[str], store: str | None, as_json: bool) -> None:
    """Show a job's arguments, result, traceback and earlier errors."""
    opened = storage.existing(store, dirs)
    job = Jobs(opened).get(id)
    absence, earlier = monitor.Absences(opened).of(job.record), monitor.earlier_attempts(opened, job.record)
    fields = job_as_json(job, tz)
    if as_json:
        errors = [records.run_as_json(run, tz) for run in earlier]
        text.write_json(fields | absence_as_json(absence) | {"earlier_errors": errors})
        return
    del fields["error"]
    fields["state"] = records.state(job.record, absence)
    for name, value in fields.items():
        if value is not None:
            shown = json.dumps(value, ensure_ascii=False) if name in ("arguments", "result") else value
            text.say(f"{name.replace('_', ' '):13} {shown}")
    if job.error:
        click.echo(f"error\n{text.indented(job.error)}")
    if earlier:
        text.say(f"earlier errors (for tracebacks: runner history --job {id} --verbose)")
    for run in earlier:
        when = moments.shown(run.started_at, tz)
        text.say(f"    attempt {run.attempts}, {when}, {run.state}: {headline(run.error or '')}")


@jobs_command.command(
    "retry", epilog="\b\nExamples:\n  runner jobs retry 12 13\n  runner jobs retry --failed"
)
@click.argument("ids", nargs=-1, type=_ID)
@click.option("--failed", is_flag=True, help="Every failed job, instead of IDS.")
@_filters
@flags.stored
def retry_jobs(
    ids: Sequence[int],
    failed: bool,
    handler: str | None,
    queue: str | None,
    dirs: Sequence[str],
    store: str | None,
) -> int:
    """Queue failed or cancelled jobs afresh."""
    if bool(ids) == failed or (ids and (handler or queue)):
        raise click.UsageError("Give the ids of jobs, or else --failed, which --handler and --queue narrow.")
    jobs = Jobs(storage.existing(store, dirs))
    if failed:
        ids = [job.id for job in reversed(jobs.list("failed", handler, queue, options.LARGEST))]
        if not ids:
            text.say("No failed jobs match.")
            _point_out_unknown(jobs, handler, queue)
    lanes: set[tuple[str, str]] = set()

    def retry(id: int) -> str:
        job = jobs.retry(id)
        lanes.add((job.handler, job.queue))
        return f"{_named(job)} is queued again."

    code = _each(ids, retry)
    warn_if_stranded(jobs.store, lanes)
    return code


@jobs_command.command("cancel", epilog="\b\nExample:\n  runner jobs cancel 12 13")
@click.argument("ids", nargs=-1, required=True, type=_ID)
@flags.stored
def cancel_jobs(ids: Sequence[int], dirs: Sequence[str], store: str | None) -> int:
    """Cancel queued jobs, and ask running ones to end."""
    jobs = Jobs(storage.existing(store, dirs))

    def cancel(id: int) -> str:
        job = jobs.cancel(id)
        if job.state == "running":
            return f"{_named(job)} is running, and has been asked to end: it sees ctx.cancelled."
        return f"{_named(job)} is {job.state}."

    return _each(ids, cancel)


def _each(ids: Sequence[int], act: Callable[[int], str]) -> int:
    """One job that refuses does not keep the rest from being dealt with."""
    code = 0
    for id in dict.fromkeys(ids):
        try:
            text.say(act(id))
        except UsageError as error:
            text.note(f"Error: {error}")
            code = 2
    return code


def _named(job: Job) -> str:
    return f"Job {job.id} of {job.handler}"


@jobs_command.command(
    "purge", epilog="\b\nExamples:\n  runner jobs purge\n  runner jobs purge --state failed --older-than 30d"
)
@click.option(
    "--state",
    "states",
    multiple=True,
    default=["succeeded", "cancelled"],
    show_default=True,
    type=click.Choice(["succeeded", "failed", "cancelled"], case_sensitive=False),
    help="May repeat.",
)
@click.option("--older-than", type=flags.DURATION, default=0, help="Only jobs that ended this long ago.")
@_filters
@flags.stored
def purge_jobs(
    states: Sequence[str],
    older_than: float,
    handler: str | None,
    queue: str | None,
    dirs: Sequence[str],
    store: str | None,
) -> None:
    """Delete finished jobs.

    Failed ones go only with --state failed. Queued and running ones never do.
    """
    jobs = Jobs(storage.existing(store, dirs))
    count = jobs.purge(states, older_than, handler, queue)
    text.say(f"Deleted {counted(count, 'job')} ({', '.join(states)}) from {jobs.store.location}.")
    if not count:
        _point_out_unknown(jobs, handler, queue)
