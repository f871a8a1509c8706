"""`runner enqueue`."""

from __future__ import annotations

import sys
from collections.abc import Collection, Sequence
from contextlib import redirect_stdout
from datetime import tzinfo
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from runner import monitor
from runner.caller import Caller
from runner.cli import arguments, flags, json_input, moments, progress, storage, text
from runner.cli.commands.run import select
from runner.cli.project import Project
from runner.cli.records import job_as_json
from runner.declaring import options
from runner.declaring.handler import Handler
from runner.declaring.registry import Registry
from runner.errors import UsageError
from runner.stores import Store
from runner.wording import counted, some

if TYPE_CHECKING:
    from runner.jobs.enqueuing import Enqueuer


@click.command(
    "enqueue",
    epilog="""\b
Examples:
  runner enqueue --tag invoice --arg number=7 --key invoice-7
  runner enqueue --tag remind --at "2027-03-01 09:00" --queue mail
  runner enqueue --tag resize --from-file images.jsonl
""",
)
@flags.setting("--tag", "tags", multiple=True, metavar="TAG", help="One job for each handler with it.")
@click.option("--handler", "names", multiple=True, metavar="NAME", help="One job for it, tagged or not.")
@flags.arguments
@click.option(
    "--from-file",
    type=click.Path(),
    metavar="FILE",
    help="Arguments as JSON Lines or one JSON array, or - for standard input: all are stored, or none.",
)
@flags.setting("--queue", "queues", multiple=True, type=flags.NAME, help='The queue; by default "default".')
@click.option("--priority", type=int, help="Higher goes first; by default the handler's own.")
@click.option("--delay", type=flags.DURATION, help="Not before this long has passed.")
@click.option("--at", metavar="TIME", help="Not before this time.")
@click.option("--key", type=flags.NAME, help="Add nothing while an unfinished job has this key.")
@flags.setting("--max-attempts", type=click.IntRange(1, options.LARGEST), help="By default @retry's, or 10.")
@click.option("--label", type=flags.NAME, help="A name for people.")
@flags.zone
@flags.folders
@flags.store
@flags.as_json
def enqueue_command(
    tags: Sequence[str],
    names: Sequence[str],
    pairs: Sequence[str],
    args_file: str | None,
    from_file: str | None,
    queues: Sequence[str],
    at: str | None,
    tz: tzinfo | None,
    dirs: Sequence[str],
    recursive: bool,
    store: str | None,
    as_json: bool,
    **using: Any,
) -> None:
    """Store jobs for a worker or a daemon to run."""
    if len(queues) > 1:
        raise UsageError(f"A job goes to one queue, not to {some(queues)}. Give --queue once.")
    if at is not None and using["delay"] is not None:
        raise UsageError("Give --delay or --at, not both.")
    if from_file is not None and using["key"] is not None:
        raise UsageError("--key cannot go with --from-file: all but the first job would be dropped.")
    if from_file == args_file == "-":
        raise UsageError("Standard input can serve --args-file or --from-file, not both.")
    using["queue"] = queues[0] if queues else "default"
    using["at"] = None if at is None else moments.instant(at, tz, "--at")
    given = arguments.gather(pairs, args_file)
    caller = Caller(graceful=False, store=partial(storage.for_others, store, dirs))
    with redirect_stdout(sys.stderr):
        Project(dirs, recursive).load_into(caller)
    which, handlers = _selected(caller.registry, tags, names)
    converter = arguments.Converter(caller.registry, handlers)
    values = converter.values(arguments.taken_by(caller.registry, handlers, given))
    if from_file is None:
        for handler in handlers:
            handler.require(values, "Give it with --arg NAME=VALUE.")
        _enqueue_one(caller.using(**using), which, values, tz, as_json)
    else:
        count = _enqueue_file(caller.using(**using), which, from_file, converter, values)
        text.write_json({"enqueued": count}) if as_json else text.say(f"Queued {counted(count, 'job')}.")
    warn_if_stranded(caller.store, {(handler.name, using["queue"]) for handler in handlers})


def _selected(registry: Registry, tags: Sequence[str], names: Sequence[str]) -> tuple[str, list[Handler]]:
    handlers = select(registry, tags, names)
    which = (names or tags)[0]
    if len(names or tags) > 1 or handlers != list(registry.select(which)):
        raise UsageError("Give one --tag or one --handler.")
    return which, handlers


def _enqueue_one(
    enqueuer: Enqueuer, which: str, values: dict[str, Any], zone: tzinfo | None, as_json: bool
) -> None:
    jobs = enqueuer.enqueue(which, **values)
    if as_json:
        text.write_json([job_as_json(job, zone) for job in jobs])
        return
    for job in jobs:
        due = f", due {moments.shown(job.record.run_at, zone)}" if job.run_at > job.enqueued_at else ""
        key = f" No other is added while it holds the key {job.key!r}." if job.key else ""
        text.say(f"Job {job.id} of {job.handler} is {job.state}{due}.{key}")


def _enqueue_file(
    enqueuer: Enqueuer, which: str, path: str, converter: arguments.Converter, shared: dict[str, Any]
) -> int:
    with json_input.opened(path) as stream:
        objects = json_input.Objects(stream)

        def read() -> progress.Reading:
            words = f"Read {objects.number:,} {objects.unit}s" if objects.number else "Storing"
            return objects.number, None, words

        try:
            with progress.showing(read, text.note):
                return enqueuer.enqueue_many(which, (shared | converter.data(each) for each in objects))
        except UsageError as error:
            where = json_input.name_of(path) + (
                f", {objects.unit} {objects.number}" if objects.number else ""
            )
            raise UsageError(f"{where}: {error} Nothing was stored.") from None


def warn_if_stranded(store: Store, wanted: Collection[tuple[str, str]]) -> None:
    """Say so if no live process could take a job of one of these handlers, in its queue."""
    live = monitor.processes(store)
    for handler, queue in sorted(wanted):
        if not any(handler in each.profile["handlers"] and each.takes(queue) for each in live):
            text.note(
                f"No worker is alive for {handler} in the queue {queue!r}, so its jobs will wait. "
                "Start `runner worker` or `runner periodic`."
            )
