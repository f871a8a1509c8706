"""`runner history`."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from heapq import nlargest
from itertools import islice
from operator import attrgetter
from typing import get_args

import click

from runner.cli import flags, moments, records, slot_rows, storage, text
from runner.durations import seconds
from runner.errors import UsageError
from runner.monitor import Absence, Absences, chains, steering
from runner.monitor.outputs import record_of
from runner.stores import Store
from runner.stores.records import RunRecord, RunState
from runner.wording import headline


@click.command(
    "history",
    epilog="""\b
Examples:
  runner history Backup.nightly --since 2d
  runner history --state failed --verbose
  runner history Etl.nightly --slots
  runner history --job 12
""",
)
@click.argument("which", required=False, type=flags.NAME)
@click.option("--state", type=click.Choice(get_args(RunState), case_sensitive=False), help="Only such runs.")
@click.option("--since", metavar="TIME", help='A time, or an age such as "12h".')
@click.option("--run", "run_id", type=flags.NAME, metavar="ID", help="That run's chain, with tracebacks.")
@click.option("--job", "job_id", type=click.IntRange(0, 2**63 - 1), metavar="ID", help="Only its attempts.")
@click.option("--slots", "by_slot", is_flag=True, help="One line for each slot, with the steps of its chain.")
@click.option("-v", "--verbose", is_flag=True, help="Show whole tracebacks.")
@flags.limit
@flags.zone
@flags.stored
@flags.as_json
def history_command(
    which: str | None,
    state: str | None,
    since: str | None,
    run_id: str | None,
    job_id: int | None,
    by_slot: bool,
    verbose: bool,
    limit: int,
    tz: tzinfo | None,
    dirs: Sequence[str],
    store: str | None,
    as_json: bool,
) -> None:
    """Show past runs, newest first.

    WHICH is a tag or a handler's name. These are the runs that sources fired, and the attempts of jobs
    that went wrong; for the jobs themselves, see `runner jobs`.
    """
    is_narrowed = bool(which or state or since) or job_id is not None
    if run_id is not None and is_narrowed:
        raise click.UsageError(
            "--run names one chain, so it cannot go with WHICH, --state, --since or --job."
        )
    if by_slot and (run_id is not None or job_id is not None):
        raise click.UsageError("--slots cannot go with --run or --job.")
    start = None if since is None else _start(since, tz)
    opened = storage.existing(store, dirs)
    if by_slot:
        slots = chains.slots(opened, None if which is None else steering.select(opened, which), start)
        chosen = (slot for slot in slots if state in (None, slot.state))
        _write_slots(list(islice(chosen, limit + 1)), limit, tz, verbose, as_json)
        return
    if run_id is not None:
        if not (runs := opened.history.chain(run_id) or _attempt_of_job(opened, run_id)):
            raise UsageError(f"There is no run {run_id!r} in {opened.location}. It may have been pruned.")
    else:
        names: Sequence[str | None] = [None] if which is None else steering.select(opened, which)
        found = (run for name in names for run in opened.history.find(name, state, start, limit + 1, job_id))
        runs = nlargest(limit + 1, found, key=attrgetter("started_at"))
    has_more = run_id is None and len(runs) > limit
    runs = runs[:limit] if has_more else runs
    absences = Absences(opened)
    if as_json:
        text.write_json(
            [records.run_as_json(run, tz) | records.absence_as_json(absences.of(run)) for run in runs]
        )
    elif runs:
        headings = ["STARTED", "HANDLER", "OUTCOME", "TOOK", "SOURCE", "SLOT", "ATTEMPTS", "RUN"]
        rows = (row for run in runs for row in _rows(run, absences.of(run), tz, verbose or bool(run_id)))
        text.write_table(headings, rows)
    else:
        text.say("No runs match." if is_narrowed else "No runs are recorded.")
    if has_more:
        text.note(f"These are the newest {limit:,}. For more, give --limit.")


def _attempt_of_job(store: Store, run_id: str) -> list[RunRecord]:
    """Its record has another id than `ctx.run_id`."""
    outputs = store.history.outputs(run_id=run_id, limit=1)
    return [run for each in outputs if (run := record_of(store, each))]


def _write_slots(
    slots: Sequence[chains.SlotOutcome], limit: int, zone: tzinfo | None, verbose: bool, as_json: bool
) -> None:
    if as_json:
        text.write_json([slot_rows.as_json(slot, zone) for slot in slots[:limit]])
    elif slots:
        text.write_table(slot_rows.HEADINGS, slot_rows.rows(slots[:limit], zone, verbose))
    else:
        text.say("No slots match.")
    if len(slots) > limit:
        text.note(f"These are the newest {limit:,}. For more, give --limit.")


def _start(since: str, zone: tzinfo | None) -> float:
    """An age ends in its unit, as in "12h" or "2 days ago". Anything else is a time."""
    age = re.fullmatch(r"(?i)\s*([\d.]+\s*[a-z][^:/-]*?)(?<=[a-z])(?:\s+ago)?\s*", since[:200])
    if age:
        return time.time() - seconds(age[1], "--since")
    return moments.instant(since, zone, "--since").timestamp()


def _rows(
    run: RunRecord, absence: Absence | None, zone: tzinfo | None, verbose: bool
) -> Iterator[Sequence[str] | str]:
    started, slot = moments.shown(run.started_at, zone), moments.shown(run.scheduled_at, zone)
    outcome = records.state(run, absence)
    source = run.source if run.job_id is None else f"job {run.job_id}"
    yield [started, run.handler, outcome, records.took(run), source, slot, str(run.attempts), run.id]
    if run.count > 1:
        yield f"Stands for {run.count:,} {'slots' if run.scheduled_at else 'runs'}."
    if run.cause:
        yield f"For the {text.safe(run.cause)}"
    if run.result and verbose:
        yield f"Result: {text.safe(run.result)}"
    if run.error:
        yield run.error if verbose else headline(run.error)
