"""`runner backfill`, and the job that `runner poke --slot` or `--arg` stores."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from datetime import UTC, date, datetime, tzinfo
from typing import Any

import click

from runner import monitor
from runner.caller import Caller
from runner.cli import arguments, flags, moments, progress, project, text
from runner.cli.commands.enqueue import warn_if_stranded
from runner.declaring.handler import Handler
from runner.errors import UsageError
from runner.periodic_caller import PeriodicCaller
from runner.sources.backfill import MOST_SLOTS, PastSlots, past_slots
from runner.sources.queued import job_for
from runner.sources.schedule import ScheduleMark
from runner.stores import Store
from runner.stores.records import NewJob
from runner.stores.stored_schedules import Backfill
from runner.wording import counted, some

_LOOK_SECONDS = 0.1


@click.command(
    "backfill",
    epilog="""\b
Examples:
  runner backfill Etl.nightly --from 2027-03-01 --to 2027-03-31 --dry-run
  runner backfill Etl.nightly --from "2027-03-01 02:00" --to now --concurrency 4
""",
)
@click.argument("which", type=flags.NAME)
@click.option("--from", "start", required=True, metavar="TIME", help="The first slot, or its day.")
@click.option("--to", "end", required=True, metavar="TIME", help="The last slot, or its day.")
@click.option(
    "--concurrency",
    type=click.IntRange(1, MOST_SLOTS),
    help='Slots at a time; by default 1, or with overlap="allow" any number.',
)
@click.option("--again", is_flag=True, help="Run the slots that have succeeded too.")
@click.option("--dry-run", is_flag=True, help="List the slots, and store nothing.")
@click.option("--wait/--no-wait", default=True, help="Follow the jobs to their end, if a worker is alive.")
@flags.zone
@flags.folders
@flags.store
def backfill_command(
    which: str,
    start: str,
    end: str,
    concurrency: int | None,
    again: bool,
    dry_run: bool,
    wait: bool,
    tz: tzinfo | None,
    dirs: Sequence[str],
    recursive: bool,
    store: str | None,
) -> int:
    """Store a job for each past slot of a schedule.

    WHICH is a scheduled handler, its tag, or a stored schedule. Times are read in the schedule's zone.
    Slots that are unfinished or have succeeded are left out, so it is safe to give the command again.
    """
    caller = project.for_enqueuing(dirs, recursive, store)
    slots = past_slots(caller.jobs, which, _zone(caller, which, tz), time.time())
    backfill = slots.backfill(_moment(start, "--from"), _moment(end, "--to"), concurrency, again)
    table, total = caller.store.schedules, len(backfill.jobs)
    if dry_run:
        for slot in (wanted := table.still_to_run(backfill)):
            text.say(slots.shown(slot))
        text.note(f"Would queue {len(wanted):,} of {counted(total, 'slot')} of {slots.name}.")
        return 0
    added = len(slots.add(backfill))
    rest = f" The other {total - added:,} are unfinished{'' if again else ' or have succeeded'}."
    text.say(f"Queued {added:,} of {counted(total, 'slot')} of {slots.name}.{rest * (added < total)}")
    if not _unfinished(caller.store, backfill):
        return _conclude(caller.store, slots, backfill) if added else 0
    if not wait or not _has_worker(caller.store, slots.job):
        warn_if_stranded(caller.store, {(slots.job.handler, slots.job.queue)})
        return 0
    _follow(caller.store, backfill)
    return _conclude(caller.store, slots, backfill)


def _unfinished(store: Store, backfill: Backfill) -> int:
    return len(backfill.jobs) - len(store.schedules.still_to_run(backfill._replace(again=True)))


def _has_worker(store: Store, job: NewJob) -> bool:
    live = monitor.processes(store)
    return any(job.handler in each.profile["handlers"] and each.takes(job.queue) for each in live)


def _follow(store: Store, backfill: Backfill) -> None:
    total, left, had_worker = len(backfill.jobs), len(backfill.jobs), True
    with progress.showing(lambda: (total - left, total, f"{total - left:,} of {total:,} slots"), text.note):
        while True:
            asked_at = time.monotonic()
            if not (left := _unfinished(store, backfill)):
                return
            if not (has_worker := _has_worker(store, backfill.jobs[0])) and had_worker:
                text.note("No worker is alive now. The jobs wait for one, even if you end this command.")
            had_worker = has_worker
            time.sleep(max(_LOOK_SECONDS, 10 * (time.monotonic() - asked_at)))


def _conclude(store: Store, slots: PastSlots, backfill: Backfill) -> int:
    if failed := store.schedules.still_to_run(backfill._replace(again=False)):
        shown = some([slots.shown(slot) for slot in failed])
        text.note(f"{counted(len(failed), 'slot')} did not succeed: {shown}. See `runner jobs list`.")
        return 1
    text.say("Every slot has succeeded.")
    return 0


def _moment(given: str, where: str) -> date:
    if given.strip().lower() == "now":
        return datetime.now(UTC)
    moment = moments.parse(given, where)
    has_time = moment.time() != datetime.min.time() or re.search(r"(?i):|\dT\d|[ap]m", given)
    return moment if has_time else moment.date()


def _zone(caller: Caller, which: str, tz: tzinfo | None) -> tzinfo:
    """That of the schedules which name none: as given, or else as the daemon last had it."""
    from runner.monitor.view import listings
    from runner.schedules import resolve_zone

    known = {} if tz is not None else listings(caller.store)
    for name, listing in known.items():
        if listing["zone"] and (name == which or which in listing["tags"]):
            return resolve_zone(listing["zone"], "The daemon's zone")
    return PeriodicCaller.over(caller, tz).zone


def poke_with_a_job(caller: Caller, which: str, slot: str | None, pairs: Sequence[str]) -> int:
    """Slots and arguments travel in a job, so that no order has to hold them."""
    registry, table = caller.registry, caller.store.schedules
    handlers = [each for each in registry.select(which) if slot is None or each.scheduled]
    if not handlers:
        raise UsageError(f"{which} has no schedule, and so no slots. Leave out --slot.")
    given = arguments.taken_by(registry, handlers, arguments.gather(pairs, None))
    values = arguments.Converter(registry, handlers).values(given)
    jobs = [_poke_job(caller, handler, slot, values) for handler in handlers]
    code = 0
    for handler, job in zip(handlers, jobs, strict=True):
        overlaps = [mark.overlap for mark in handler.marks.sources if isinstance(mark, ScheduleMark)]
        added = caller.store.jobs.add([job])[0] if overlaps[:1] == ["allow"] else table.add_alone(job)
        if added is None:
            text.note(f"{handler.name} was not poked: its last run has not ended. Try again when it has.")
            code = 1
        else:
            text.say(f"Poked {handler.name}, as job {added.id}.")
    warn_if_stranded(caller.store, {(job.handler, job.queue) for job in jobs})
    return code


def _poke_job(caller: Caller, handler: Handler, slot: str | None, values: dict[str, Any]) -> NewJob:
    if slot is None:
        job = job_for(caller.jobs, handler, values)._replace(series=handler.name)
    else:
        slots = past_slots(caller.jobs, handler.name, _zone(caller, handler.name, None), time.time(), values)
        job = slots.one(_moment(slot, "--slot"), "--slot")
    if handler.marks.queued or handler.marks.retry:
        return job
    return job._replace(max_attempts=1, attempts_given=True)  # as any other poke of it has
