"""`runner logs`."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from datetime import tzinfo
from functools import partial
from typing import Any

import click

from runner.cli import flags, moments, storage, text
from runner.errors import StoreUnavailable, UsageError
from runner.monitor import Absences, steering
from runner.monitor.outputs import is_running, output_of, record_of, records_of
from runner.stores import Store
from runner.stores.outputs import OutputRecord
from runner.wording import headline

_POLL_SECONDS = 0.25


@click.command(
    "logs",
    epilog="""\b
Examples:
  runner logs Backup.nightly
  runner logs Backup.nightly --follow
  runner logs --job 12
""",
)
@click.argument("which", required=False, type=flags.NAME)
@click.option("--run", "run_id", type=flags.NAME, metavar="ID", help="Each attempt of that run.")
@click.option(
    "--job", "job_id", type=click.IntRange(0, 2**63 - 1), metavar="ID", help="Each of its attempts."
)
@click.option("-f", "--follow", is_flag=True, help="Go on as more comes, until that run or job has ended.")
@click.option("-n", "--limit", type=click.IntRange(1, 1000), metavar="N", help="The last N attempts.")
@flags.zone
@flags.stored
@flags.as_json
def logs_command(
    which: str | None,
    run_id: str | None,
    job_id: int | None,
    follow: bool,
    limit: int | None,
    tz: tzinfo | None,
    dirs: Sequence[str],
    store: str | None,
    as_json: bool,
) -> None:
    """Show what a run logged and printed.

    WHICH is a tag or a handler's name: for each handler, its last attempt that wrote anything or failed.
    The output goes to standard output, and the line that names each attempt to standard error.
    """
    if [which, run_id, job_id].count(None) != 2:
        raise click.UsageError("Give one of WHICH, --run ID and --job ID.")
    if follow and as_json:
        raise click.UsageError("--follow cannot go with --json.")
    opened = storage.existing(store, dirs)
    if which is not None:
        filters: list[dict[str, Any]] = [{"handler": name} for name in steering.select(opened, which)]
    else:
        filters = [{"job_id": job_id} if run_id is None else {"run_id": _run_with_output(opened, run_id)}]
    most = limit or (1 if which else 100)
    found = [each for chosen in filters for each in opened.history.outputs(**chosen, limit=most)]
    found.sort(key=lambda each: each.number)
    if job_id is not None and not found and opened.jobs.get(job_id) is None:
        raise UsageError(f"There is no job {job_id} in {opened.location}. It may have been pruned or purged.")
    if as_json:
        text.write_json([_as_json(opened, each, tz) for each in found])
        return
    shown = _Shown(opened, tz)
    for output in found:
        shown.add(output)
    if follow:
        _follow(opened, filters, shown, partial(_has_ended, opened, **filters[0]))
    elif not found:
        text.note("No output is kept: nothing was written, or it has been pruned.")
    shown.end_line()


def _run_with_output(store: Store, run_id: str) -> str:
    """The record of an attempt that was retried, or was a job's, has an id of its own."""
    if store.history.outputs(run_id=run_id, limit=1):
        return run_id
    if not (records := records_of(store, run_id)):
        raise UsageError(f"There is no run {run_id!r} in {store.location}. It may have been pruned.")
    output = output_of(store, records[-1])
    return run_id if output is None else output.run_id


def _has_ended(
    store: Store, handler: str | None = None, run_id: str | None = None, job_id: int | None = None
) -> bool:
    if job_id is not None:
        job = store.jobs.get(job_id)
        return job is None or job.finished_at is not None
    if run_id is not None:
        is_open = any(each.is_open for each in store.history.outputs(run_id=run_id, limit=1))
        records = records_of(store, run_id)
        if records and Absences(store).of(records[-1]) == "gone":
            return True
        return not is_open and not (records and records[-1].state == "running")
    return False


def _follow(
    store: Store, filters: Sequence[dict[str, Any]], shown: _Shown, has_ended: Callable[[], bool]
) -> None:
    newest = [shown.newest] * len(filters)
    while True:
        try:
            is_last = has_ended()  # first, so that the last lines are read after it
            for before in list(shown.open.values()):
                again = store.history.outputs(run_id=before.run_id, after=before.number - 1, limit=1)
                shown.add(again[0] if again else before._replace(is_open=False))
            for at, chosen in enumerate(filters):
                for output in store.history.outputs(**chosen, after=newest[at], limit=1000):
                    shown.add(output)
                    newest[at] = output.number
            if is_last:
                return
        except StoreUnavailable:
            pass  # the run outlasts an outage, and so does this
        time.sleep(_POLL_SECONDS)


class _Shown:
    """Writes each attempt's text once, under a heading whenever it turns to another attempt."""

    def __init__(self, store: Store, zone: tzinfo | None) -> None:
        self._store, self._zone = store, zone
        #: By number, as far as they have been written.
        self.open: dict[int, OutputRecord] = {}
        self.newest = self._current = 0
        self._is_in_line = False

    def add(self, output: OutputRecord) -> None:
        before = self.open.pop(output.number, None)
        if output.is_open:
            self.open[output.number] = output
        self.newest = max(self.newest, output.number)
        news = output.text_from(before.size if before else 0)
        if self._current != output.number and (news or before is None):
            self.end_line()
            self._current = output.number
            text.note(self._heading(output))
        if news:
            click.echo(text.safe_lines(news), nl=False)
            self._is_in_line = not news.endswith("\n")
        if not output.is_open and (run := record_of(self._store, output)) and run.error:
            self.end_line()
            text.note(f"==> {run.handler} {run.state}: {headline(run.error)}")

    def end_line(self) -> None:
        if self._is_in_line:
            click.echo()
        self._is_in_line = False

    def _heading(self, output: OutputRecord) -> str:
        run = record_of(self._store, output)
        parts = [output.handler, moments.shown(output.started_at, self._zone)]
        parts.append(f"run {output.run_id}" if output.job_id is None else f"job {output.job_id}")
        parts += [
            f"attempt {output.attempt}",
            (run and run.cause) or "",
            "running" * is_running(self._store, output),
        ]
        return f"==> {', '.join(filter(None, (*parts, str(output.progress or ''))))}"


def _as_json(store: Store, output: OutputRecord, zone: tzinfo | None) -> dict[str, Any]:
    run = record_of(store, output)
    return {
        "handler": output.handler,
        "run_id": output.run_id,
        "job_id": output.job_id,
        "attempt": output.attempt,
        "started_at": moments.iso(output.started_at, zone),
        "running": is_running(store, output),
        "progress": output.progress and output.progress._asdict(),
        "bytes": output.size,
        "output": output.text,
        "error": run and run.error,
    }
