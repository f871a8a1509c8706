"""`runner periodic` and `runner worker`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from datetime import tzinfo
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import click

from runner.caller import MOST_WORKERS, Caller
from runner.cli import arguments, flags, logs, storage
from runner.cli.supervision.generation import Recipe
from runner.cli.supervision.supervisor import Supervisor
from runner.daemon.lifecycle import Lifecycle
from runner.periodic_caller import PeriodicCaller

if TYPE_CHECKING:
    from runner.stores import Store


def _shared_options(command: flags.Command) -> flags.Command:
    queue_help = "Work only this queue's jobs. May repeat."
    options = [
        flags.setting("--queue", "queues", multiple=True, type=flags.NAME, help=queue_help),
        flags.setting(
            "--workers",
            type=click.IntRange(1, MOST_WORKERS),
            default=10,
            show_default=True,
            metavar="N",
            help="Threads for items and jobs.",
        ),
        flags.setting("--reload/--no-reload", default=False, help="Load runner files again on a change."),
        flags.setting("--fail-fast/--no-fail-fast", default=False, help="Stop at the first failure."),
        flags.setting(
            "--grace",
            type=flags.DURATION,
            default="25s",
            show_default=True,
            help="How long running handlers get to end when it stops.",
        ),
        flags.folders,
        flags.store,
        flags.logging,
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command(
    "periodic",
    epilog="""\b
Examples:
  runner periodic --reload
  runner periodic --tz Europe/Paris --arg region=eu
  runner periodic --store /var/lib/shop/state.db --log-format json --grace 2m
""",
)
@flags.zone
@flags.arguments
@click.option("--no-jobs", is_flag=True, help="Leave all jobs to `runner worker`.")
@_shared_options
def periodic_command(
    tz: tzinfo | None,
    pairs: Sequence[str],
    args_file: str | None,
    no_jobs: bool,
    queues: Sequence[str],
    **shared: Any,
) -> int:
    """Fire schedules, loops, triggers and watches, and work jobs.

    Logs errors and carries on. SIGINT or SIGTERM lets running handlers end and then exits; a second
    acts at once. SIGHUP loads the runner files again.
    """
    given = arguments.gather(pairs, args_file)

    def build(**options: Any) -> Caller:
        return PeriodicCaller(tz=tz, queues=() if no_jobs else queues or None, **options)

    def prepare(caller: Caller, replacing: Lifecycle | None) -> Lifecycle:
        assert isinstance(caller, PeriodicCaller)
        registry, handlers = caller.registry, caller.handlers
        taken = arguments.taken_by(registry, handlers, given)
        return caller.prepare(arguments.Converter(registry, handlers).values(taken), replacing=replacing)

    return _supervisor(build, prepare, **shared).run()


@click.command(
    "worker",
    epilog="""\b
Examples:
  runner worker --queue mail --workers 4
  runner worker --drain
""",
)
@click.option(
    "--drain",
    is_flag=True,
    help="Stop when no job is due or running; exit 1 if any failed or awaits a retry.",
)
@_shared_options
def worker_command(drain: bool, queues: Sequence[str], **shared: Any) -> int:
    """Work stored jobs, and fire nothing else.

    It takes signals as `runner periodic` does.
    """
    from runner.cli.draining import Drain

    tally = Drain(queues) if drain else None

    def prepare(caller: Caller, replacing: Lifecycle | None) -> Lifecycle:
        lifecycle, worker = caller.prepare_work(queues or None, drain, replacing)
        if tally is not None:
            tally.follow(worker)
        return lifecycle

    with tally.shown(may_draw=shared["log_format"] == "text") if tally else nullcontext():
        code = _supervisor(Caller, prepare, **shared).run()
    return code or int(tally is not None and tally.had_failures)


def _supervisor(
    build: Callable[..., Caller],
    prepare: Callable[[Caller, Lifecycle | None], Lifecycle],
    *,
    dirs: Sequence[str],
    recursive: bool,
    store: str | None,
    workers: int,
    reload: bool,
    fail_fast: bool,
    grace: float,
    log_format: str,
    log_level: str,
) -> Supervisor:
    logs.configure(log_format, log_level)
    context = click.get_current_context()

    @cache  # on first use, so that runners which do not load leave no store behind
    def shared_store() -> Store:
        return context.with_resource(closing(storage.for_writing(store, dirs)))

    new_caller = partial(build, store=shared_store, workers=workers, graceful=False)
    return Supervisor(Recipe(dirs, recursive, new_caller, prepare), grace, fail_fast, reload)
