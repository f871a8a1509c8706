"""`runner periodic` and `runner worker`: they read the settings, and supervise children that do the work."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from runner.cli import app, arguments, flags, logs, secret_flags, text
from runner.cli.draining import Drain
from runner.cli.work import Work
from runner.declaring.options import MOST_COROUTINES, MOST_WORKERS
from runner.errors import RunnerError, StoreError
from runner.supervisor import links, memory, signals
from runner.supervisor.launcher import Launcher
from runner.supervisor.supervisor import Policy, Supervisor
from runner.supervisor.systemd import Notifier

if TYPE_CHECKING:
    from runner.alerts.daemon_alerts import DaemonAlerts

MOST_PROCESSES = 256


def _shared_options(command: flags.Command) -> flags.Command:
    queue_help = "Work only this queue's jobs. May repeat."
    options = [
        flags.setting("--queue", "queues", multiple=True, type=flags.NAME, help=queue_help),
        flags.setting(
            "--workers",
            type=click.IntRange(1, MOST_WORKERS),
            metavar="N",
            help="Threads for items and jobs, in each process; by default 10.",
        ),
        flags.setting(
            "--coroutines",
            type=click.IntRange(1, MOST_COROUTINES),
            metavar="N",
            help="Async items and jobs at once, in each process; by default --workers if given, or 100.",
        ),
        flags.setting(
            "--processes",
            type=click.IntRange(1, MOST_PROCESSES),
            default=1,
            show_default=True,
            metavar="N",
            help="Processes that run handlers. One that dies is started again.",
        ),
        flags.setting(
            "--max-memory",
            type=flags.Checked("size", memory.size),
            help="Replace a process that has grown past this, such as 512M.",
        ),
        flags.setting("--reload/--no-reload", default=False, help="Reload when a runner file changes."),
        flags.setting("--fail-fast/--no-fail-fast", default=False, help="Stop at the first failure."),
        flags.setting(
            "--keep-going/--no-keep-going", default=False, help="Start without runner files that are broken."
        ),
        flags.setting(
            "--grace",
            type=flags.DURATION,
            default="25s",
            show_default=True,
            help="How long running handlers get to end when it stops.",
        ),
        flags.setting(
            "--notify",
            multiple=True,
            metavar="URL",
            help="Tell of failures and recoveries there: an Apprise URL, such as mailtos://... May repeat.",
        ),
        flags.setting(
            "--heartbeat", metavar="URL", help="Fetch it each minute while `runner health` passes."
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
  runner periodic --notify 'mailtos://USER:PASSWORD@SERVER?to=ops@example.org'
  runner periodic --store /var/lib/shop/state.db --log-format json --grace 2m
""",
)
@flags.zone_as_written
@flags.arguments
@click.option("--no-jobs", is_flag=True, help="Leave all jobs to `runner worker`.")
@_shared_options
def periodic_command(
    tz: str | int | None,
    pairs: Sequence[str],
    args_file: str | None,
    no_jobs: bool,
    queues: Sequence[str],
    **shared: Any,
) -> int:
    """Fire schedules, loops, triggers and watches, and work jobs.

    Logs errors and carries on. SIGINT or SIGTERM lets running handlers end and then exits; a second
    acts at once. SIGHUP reloads: a new process takes over, with the code as it is now.
    """
    with _alerts(shared) as alerts:
        given = {name: tuple(each) for name, each in arguments.gather(pairs, args_file).items()}
        taken = () if no_jobs else queues or None
        return _supervise(None, alerts, arguments=given, tz=tz, queues=taken, **shared)


@click.command(
    "worker",
    epilog="""\b
Examples:
  runner worker --queue mail --workers 4
  runner worker --processes 4 --max-memory 1G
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
    if not drain:
        with _alerts(shared) as alerts:
            return _supervise(None, alerts, queues=queues or None, **shared)
    tally = Drain()
    has_bar = shared["log_format"] == "text" and sys.stderr.isatty()
    with _alerts(shared) as alerts, tally.shown(may_draw=has_bar):
        code = _supervise(tally, alerts, queues=queues or None, drain=True, has_bar=has_bar, **shared)
    return code or int(tally.had_failures)


@contextmanager
def _alerts(options: dict[str, Any]) -> Iterator[DaemonAlerts | None]:
    """Check the URLs among the options, and give what tells of the daemon's own failures."""
    secret_flags.remove_from_environment()
    if not options["notify"] and options["heartbeat"] is None:
        yield None
        return
    from runner.alerts.daemon_alerts import DaemonAlerts
    from runner.alerts.destinations import refuse_bad_urls, split_urls
    from runner.cli import storage

    options["notify"] = split_urls(options["notify"])
    refuse_bad_urls(options["notify"], options["heartbeat"])
    named, store = app.chosen(), options["store"]
    origin = f"{named.spec} in {named.home}" if named else ", ".join(map(links.absolute, options["dirs"]))
    name = f"runner {click.get_current_context().info_name} on {origin}"
    # Only the app knows its own store, and a supervisor runs none of its code.
    opener = (
        (lambda: None) if named and store is None else partial(storage.if_present, store, options["dirs"])
    )
    with closing(DaemonAlerts(options["notify"], name, opener)) as alerts:
        try:
            yield alerts
        except RunnerError as error:
            alerts.report("cannot start", text.without_passwords(str(error)))
            raise


def _supervise(
    tally: Drain | None,
    alerts: DaemonAlerts | None,
    *,
    store: str | None,
    processes: int,
    max_memory: int | None,
    grace: float,
    reload: bool,
    **options: Any,
) -> int:
    logs.configure(options["log_format"], options["log_level"])
    systemd, named = Notifier(), app.chosen()
    folders = app.source_folders(named) if named else options["dirs"]
    with ExitStack() as cleanup:
        with signals.blocked():  # until something is there to remove the folder
            folder = _temporary_folder() if store == ":memory:" or (named and store is None) else None
            launcher = cleanup.enter_context(closing(Launcher("runner.cli.child", folder)))
        temporary_store = folder and os.path.join(folder, "state.db")
        work = Work(
            argv=sys.argv,
            app=named and (named.spec, named.home),
            store=temporary_store if store == ":memory:" else store and _resolved(store),
            store_dirs=[_resolved(path) for path in folders],
            temporary_store=temporary_store,
            **options,
        )
        policy = Policy(
            processes,
            grace,
            max_memory,
            work.fail_fast,
            tally.hear if tally else None,
            alerts.report if alerts else _ignore,
            alerts.report_running if alerts else _ignore,
        )
        supervisor = Supervisor(launcher, systemd, policy, work._asdict())
        if reload:
            from runner.supervisor.edits import Edits

            cleanup.enter_context(closing(Edits(folders, supervisor.reload)))
        return supervisor.run()


def _ignore(*details: object) -> None:
    pass


def _resolved(path: str) -> str:
    """Where the path leads now. What is empty or may be a URL is left for the store to judge."""
    if not path.strip() or re.search(r":/|^[^/]*:.*@|(password|dbname)\s*=", path):
        return path
    return os.path.realpath(os.path.expanduser(path))


def _temporary_folder() -> str:
    """For `:memory:`, since the store must outlast each child."""
    import tempfile

    try:
        return tempfile.mkdtemp(prefix="runner-")
    except OSError as error:
        raise StoreError(
            f"--store :memory: needs a temporary folder: {error.strerror}. Set TMPDIR."
        ) from None
