"""`runner jobs`: looking after the jobs in a store. It loads no runners."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import tzinfo
from typing import Any

import click

from runner import monitor
from runner.cli import flags, job_table, moments, records, storage, text, workflow_lines
from runner.cli.commands.enqueue import warn_if_stranded
from runner.cli.commands.transfer import export_command, import_command
from runner.cli.records import absence_as_json, job_as_json
from runner.errors import UsageError, expected, suggestion
from runner.jobs.filters import handler_names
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
    """List, count, show, retry, cancel, purge, export and import jobs, or send one a message."""


def _filters(command: flags.Command) -> flags.Command:
    """Never settings: nothing but the command line says which jobs are touched."""
    handler = click.option("--handler", type=flags.NAME, help="Only the jobs of this handler, or tag.")
    queue = click.option("--queue", type=flags.NAME, help="Only this queue's jobs.")
    return handler(queue(command))


def _searches(command: flags.Command) -> flags.Command:
    """`_filters`, and the rest of those that `Jobs.list` takes."""
    for option in (
        click.option("--before", type=_ID, metavar="ID", help="Only jobs older than this one."),
        click.option("--error", type=flags.NAME, metavar="TEXT", help="Only jobs with this in their error."),
        click.option(
            "--search", type=flags.NAME, metavar="TEXT", help="A piece of the arguments, key or label."
        ),
        click.option("--label", type=flags.NAME, help="Only jobs with this label."),
        click.option("--key", type=flags.NAME, help="Only jobs with this key."),
    ):
        command = option(command)
    return _filters(command)


def _state(*states: str) -> Callable[[flags.Command], flags.Command]:
    return click.option(
        "--state", type=click.Choice(states, case_sensitive=False), help="Only jobs in this state."
    )


def _narrows(filters: Mapping[str, object]) -> bool:
    return any(value is not None for value in filters.values())


@jobs_command.command(
    "list",
    epilog="\b\nExamples:\n  runner jobs list --state failed\n  runner jobs list --search A-1007",
)
@_state(*STATES)
@_searches
@flags.limit
@flags.zone
@flags.stored
@flags.as_json
def list_jobs(
    limit: int, tz: tzinfo | None, dirs: Sequence[str], store: str | None, as_json: bool, **filters: Any
) -> None:
    """List jobs, newest first."""
    jobs = Jobs(storage.existing(store, dirs))
    found = jobs.list(limit=limit + 1, **filters)
    page, absences = found[:limit], monitor.Absences(jobs.store)
    if as_json:
        text.write_json([job_as_json(job, tz) | absence_as_json(absences.of(job.record)) for job in page])
    elif found:
        job_table.write(page, absences, tz)
    else:
        text.say("No jobs match." if _narrows(filters) else "There are no jobs.")
    if page and len(found) > limit:
        text.note(f"These are the newest {limit:,}. For more, give --limit, or --before {page[-1].id}.")
    if not found:
        _point_out_unknown(jobs, filters["handler"], filters["queue"])


@jobs_command.command("count", epilog="\b\nExample:\n  runner jobs count --state failed --error Timeout")
@_state(*STATES)
@_searches
@flags.stored
def count_jobs(dirs: Sequence[str], store: str | None, **filters: Any) -> None:
    """Print how many jobs match."""
    jobs = Jobs(storage.existing(store, dirs))
    text.say(str(count := jobs.count(**filters)))
    if not count:
        _point_out_unknown(jobs, filters["handler"], filters["queue"])


def _point_out_unknown(jobs: Jobs, handler: str | None, queue: str | None) -> None:
    for field, name in (("handler", handler), ("queue", queue)):
        if name is not None:
            known = {getattr(count, field) for count in jobs.store.jobs.counts(most=1)}
            names = handler_names(name, jobs.store, None) if field == "handler" else [name]
            if known and known.isdisjoint(names):
                text.note(f"No job has the {field} {name!r}. {suggestion(name, known)}")


@jobs_command.command("show", epilog="\b\nExample:\n  runner jobs show 12 --json")
@click.argument("id", type=_ID)
@flags.zone
@flags.stored
@flags.as_json
def show_job(id: int, tz: tzinfo | None, dirs: Sequence[str], store: str | None, as_json: bool) -> None:
    """Show a job's arguments, result, traceback and earlier errors, its steps, and why it waits."""
    opened = storage.existing(store, dirs)
    job = Jobs(opened).get(id)
    absence, earlier = monitor.Absences(opened).of(job.record), monitor.earlier_attempts(opened, job.record)
    fields, waiting = job_as_json(job, tz) | {"meta": job.meta or None}, job.waiting_for
    progress = job.progress
    if as_json:
        errors = [records.run_as_json(run, tz) for run in earlier]
        text.write_json(
            fields
            | absence_as_json(absence)
            | {"earlier_errors": errors, "waiting_for": waiting and waiting._asdict()}
            | {"steps": workflow_lines.as_json(opened, job, tz), "progress": progress and progress._asdict()}
        )
        return
    del fields["error"], fields["attempts_given"], fields["behind"]
    del fields["group_id"], fields["joins"], fields["awaits"]
    fields["run_at"] = None if job.state == "waiting" else fields["run_at"]
    fields["cancelling"] = fields["cancelling"] or None
    fields["waiting_for"] = waiting and waiting.words
    fields["progress"] = progress and str(progress)
    fields["output"] = f"runner logs --job {id}" if job.output else None
    fields["state"] = records.state(job.record, absence)
    for name, value in fields.items():
        if value is not None:
            shown = (
                json.dumps(value, ensure_ascii=False) if name in ("arguments", "result", "meta") else value
            )
            text.say(f"{name.replace('_', ' '):13} {shown}")
    for line in workflow_lines.lines(opened, job, tz):
        text.say(line)
    if job.error:
        click.echo(f"error\n{text.indented(job.error)}")
    if earlier:
        text.say(f"earlier errors (for tracebacks: runner history --job {id} --verbose)")
    for run in earlier:
        when = moments.shown(run.started_at, tz)
        text.say(f"    attempt {run.attempts}, {when}, {run.state}: {headline(run.error or '')}")


@jobs_command.command(
    "retry",
    epilog="\b\nExamples:\n  runner jobs retry 12 13\n  runner jobs retry --failed --error Timeout",
)
@click.argument("ids", nargs=-1, type=_ID)
@click.option("--failed", is_flag=True, help="Every failed job, instead of IDS.")
@_state("failed", "cancelled")
@_searches
@flags.stored
def retry_jobs(
    ids: Sequence[int], failed: bool, dirs: Sequence[str], store: str | None, **filters: Any
) -> int:
    """Queue failed or cancelled jobs afresh: those with IDS, or the failed ones that match."""
    if bool(ids) == (failed or _narrows(filters)) or (failed and filters["state"] == "cancelled"):
        raise click.UsageError("Give the ids of jobs, or else --failed or filters such as --handler.")
    jobs = Jobs(storage.existing(store, dirs))
    if not ids:
        return _retry_all(jobs, filters | {"state": filters["state"] or "failed"})
    routes: set[tuple[str, str]] = set()

    def retry(id: int) -> str:
        job = jobs.retry(id)
        routes.add((job.handler, job.queue))
        return f"{_named(job)} is queued again."

    code = _each(ids, retry)
    warn_if_stranded(jobs.store, routes)
    return code


def _given(filters: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in filters.items() if value is not None}


def _retry_all(jobs: Jobs, filters: dict[str, Any]) -> int:
    if not (newest := jobs.list(**filters)):
        text.say(f"No {filters['state']} jobs match.")
        _point_out_unknown(jobs, filters["handler"], filters["queue"])
        return 0
    matches, retried = jobs.count(**filters), jobs.retry_all(**_given(filters))
    text.say(f"Queued {counted(retried, 'job')} again.")
    warn_if_stranded(jobs.store, {(job.handler, job.queue) for job in newest})
    if retried < matches:
        text.note(
            f"Error: {counted(matches - retried, 'job')} not retried, as an unfinished job has the same key."
        )
    return 2 if retried < matches else 0


@jobs_command.command(
    "cancel",
    epilog="\b\nExamples:\n  runner jobs cancel 12 13\n  runner jobs cancel --label import-7 --state queued",
)
@click.argument("ids", nargs=-1, type=_ID)
@click.option("--all", "everything", is_flag=True, help="Every unfinished job, instead of IDS.")
@_state("queued", "running", "waiting")
@_searches
@flags.stored
def cancel_jobs(
    ids: Sequence[int], everything: bool, dirs: Sequence[str], store: str | None, **filters: Any
) -> int:
    """Cancel queued and waiting jobs, and ask running ones to end: those with IDS, or those that match."""
    if bool(ids) == (everything or _narrows(filters)):
        raise click.UsageError("Give the ids of jobs, or else --all or filters such as --handler.")
    jobs = Jobs(storage.existing(store, dirs))
    if not ids:
        if count := jobs.cancel_all(**_given(filters)):
            text.say(f"Cancelled {counted(count, 'job')}. One that is running sees ctx.cancelled.")
        else:
            text.say("No queued or running jobs match.")
            _point_out_unknown(jobs, filters["handler"], filters["queue"])
        return 0

    def cancel(id: int) -> str:
        job = jobs.cancel(id)
        if job.state == "running":
            return f"{_named(job)} is running, and has been asked to end: it sees ctx.cancelled."
        return f"{_named(job)} is {job.state}."

    return _each(ids, cancel)


@jobs_command.command(
    "send",
    epilog="\b\nExamples:\n  runner jobs send 12 approved\n  runner jobs send 12 city Oslo --text",
)
@click.argument("id", type=_ID)
@click.argument("name", type=flags.NAME)
@click.argument("value", default="true")
@click.option("--text", "is_text", is_flag=True, help="VALUE is text as it stands, and not JSON.")
@flags.stored
def send_message(
    id: int, name: str, value: str, is_text: bool, dirs: Sequence[str], store: str | None
) -> None:
    """Give a job a message for its ctx.wait_for(NAME). VALUE is JSON, and true if it is left out."""
    try:
        parsed = value if is_text else json.loads(value)
    except (ValueError, RecursionError):
        raise expected("VALUE", "JSON", value, "To send it as text, give --text.") from None
    jobs = Jobs(storage.existing(store, dirs))
    job = jobs.get(id)
    jobs.send(id, name, parsed)
    text.say(f"{_named(job)} has the message {name!r}.")
    if (waiting := job.waiting_for) and waiting.kind == "message":
        text.note(waiting.words)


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
