"""`runner enqueue`."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from datetime import tzinfo
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from runner import monitor
from runner.caller import Caller
from runner.cli import app, arguments, flags, json_input, moments, progress, project, storage, text
from runner.cli.commands.run import select
from runner.cli.records import job_as_json
from runner.declaring import options
from runner.errors import KeyInUse, UsageError, expected
from runner.stores import Store
from runner.wording import counted, some

if TYPE_CHECKING:
    from runner.jobs.enqueuing import Enqueuer
    from runner.jobs.target import Target


@click.command(
    "enqueue",
    epilog="""\b
Examples:
  runner enqueue --tag invoice --arg number=7 --key invoice-7
  runner enqueue --tag remind --at "2027-03-01 09:00" --queue mail
  runner enqueue --tag index --arg page=7 --key page-7 --replace --delay 30s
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
@flags.setting(
    "--queue", "queues", multiple=True, type=flags.NAME, help='By default @queued\'s, or "default".'
)
@click.option("--priority", type=int, help="Higher goes first; by default the handler's own.")
@click.option("--delay", type=flags.DURATION, help="Not before this long has passed.")
@click.option("--at", metavar="TIME", help="Not before this time.")
@click.option("--key", type=flags.NAME, help="Add nothing while an unfinished job has this key.")
@click.option(
    "--replace/--no-replace",
    default=None,
    help="Whether these arguments or that job's win. With neither, different ones are an error.",
)
@click.option("--meta", multiple=True, metavar="NAME=TEXT", help="Text for ctx.meta. May repeat.")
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
    """Store jobs for a worker or a daemon to run.

    With --store and no runner folder, they are checked against what workers have published there.
    """
    if len(queues) > 1:
        raise UsageError(f"A job goes to one queue, not to {some(queues)}. Give --queue once.")
    if at is not None and using["delay"] is not None:
        raise UsageError("Give --delay or --at, not both.")
    if from_file is not None and using["key"] is not None:
        raise UsageError("--key cannot go with --from-file: all but the first job would be dropped.")
    if from_file == args_file == "-":
        raise UsageError("Standard input can serve --args-file or --from-file, not both.")
    if using["replace"] and using["key"] is None:
        raise UsageError("--replace needs --key, which says what to replace.")
    using["queue"] = queues[0] if queues else None
    using["at"] = None if at is None else moments.instant(at, tz, "--at")
    using["meta"] = dict(map(_meta_entry, using["meta"]))
    given = arguments.gather(pairs, args_file)
    caller = _caller(dirs, recursive, store)
    which, targets = _selected(caller, tags, names, may_ask_store=store is not None)
    converter, values = arguments.for_jobs(caller.registry, targets, given)
    if from_file is None:
        for target in targets:
            target.require(values, "Give it with --arg NAME=VALUE.")
        _enqueue_one(caller.using(**using), which, values, using["replace"], tz, as_json)
    else:
        count = _enqueue_file(caller.using(**using), which, from_file, converter, values)
        text.write_json({"enqueued": count}) if as_json else text.say(f"Queued {counted(count, 'job')}.")
    warn_if_stranded(caller.store, {(target.name, using["queue"] or target.queue) for target in targets})


def _meta_entry(pair: str) -> tuple[str, str]:
    name, equals, value = pair.partition("=")
    if not equals or not name.strip():
        raise expected("--meta", "NAME=TEXT", pair)
    return name.strip(), value


def _caller(dirs: Sequence[str], recursive: bool, store: str | None) -> Caller:
    """With a store and no code in sight, one that goes by what workers have published there."""
    is_named = click.get_current_context().get_parameter_source("dirs") is not ParameterSource.DEFAULT
    if store is None or is_named or app.chosen() or any(map(os.path.exists, dirs)):
        return project.for_enqueuing(dirs, recursive, store)
    return Caller(graceful=False, store=storage.existing(store, dirs))


def _selected(
    caller: Caller, tags: Sequence[str], names: Sequence[str], may_ask_store: bool
) -> tuple[str, Sequence[Target]]:
    registry = caller.registry
    if names and click.get_current_context().get_parameter_source("tags") is not ParameterSource.COMMANDLINE:
        tags = ()  # a tag that is only a setting yields to --handler
    wanted = [*names, *tags]
    is_here = not wanted or wanted[0] in registry.by_name or wanted[0] in registry.by_tag
    if registry.by_name and (is_here or not may_ask_store):
        handlers = select(registry, tags, names)
        if len(names or tags) > 1 or handlers != list(registry.select(wanted[0])):
            raise UsageError("Give one --tag or one --handler.")
    elif len(wanted) != 1:
        raise UsageError("Give one --tag or one --handler.")
    return wanted[0], caller.jobs.targets(wanted[0])


def _enqueue_one(
    enqueuer: Enqueuer,
    which: str,
    values: dict[str, Any],
    replace: bool | None,
    zone: tzinfo | None,
    as_json: bool,
) -> None:
    try:
        jobs = enqueuer.enqueue(which, **values)
    except KeyInUse as error:
        words = str(error).replace("replace=True", "--replace").replace("replace=False", "--no-replace")
        raise UsageError(words) from None
    if as_json:
        text.write_json([job_as_json(job, zone) | {"created": job.created} for job in jobs])
        return
    for job in jobs:
        due = f", due {moments.shown(job.record.run_at, zone)}" if job.run_at > job.enqueued_at else ""
        remark = ""
        if not job.created:
            outcome = "now has these arguments" if replace else "no other was added"
            remark = f" It already had the key {job.key!r}, and {outcome}."
        elif job.record.behind:
            remark = f" It waits for job {job.record.behind}, which is running with its key."
        text.say(f"Job {job.id} of {job.handler} is {job.state}{due}.{remark}")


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
