"""`runner poke`, `pause`, `resume`, `scale` and `forget`: orders given through the store."""

from __future__ import annotations

import time
from collections.abc import Sequence

import click

from runner.cli import flags, storage, text
from runner.declaring.options import MOST_WORKERS
from runner.errors import UsageError
from runner.monitor import Process, steering
from runner.stores import Store
from runner.wording import counted, some


@click.command(
    "poke",
    epilog="""\b
Examples:
  runner poke Backup.nightly
  runner poke Backup.nightly --slot "2027-03-01 02:30" --arg full=true
""",
)
@click.argument("which", required=False, type=flags.NAME)
@click.option("--slot", metavar="TIME", help="Run it for this past slot, or for the only one of this day.")
@click.option("--arg", "pairs", multiple=True, metavar="NAME=VALUE", help="An argument. May repeat.")
@flags.folders
@flags.store
def poke_command(
    which: str | None,
    slot: str | None,
    pairs: Sequence[str],
    dirs: Sequence[str],
    recursive: bool,
    store: str | None,
) -> int:
    """Have a running daemon fire handlers now.

    WHICH is a tag or a handler's name; with none, every scheduled handler is fired. The next slot stays.
    With --slot or --arg the runners are loaded here, and the run is a job.
    """
    opened = storage.existing(store, dirs)
    if slot is not None or pairs:
        from runner.cli import project
        from runner.cli.commands.backfill import poke_with_a_job

        if which is None:
            raise UsageError("--slot and --arg need WHICH, a tag or a handler's name.")
        return poke_with_a_job(project.for_enqueuing(dirs, recursive, store), which, slot, pairs)
    asked_at = time.monotonic()
    names, daemons = steering.poke(opened, which)
    if not names:
        wanted = "a scheduled handler" if which is None else which
        text.note(f"No daemon with {wanted} is running on {opened.location}, so nothing was poked.")
        return 1
    return _confirm(opened, f"Poked {some(names)}.", daemons, asked_at)


@click.command("pause", epilog="\b\nExamples:\n  runner pause\n  runner pause Backup.nightly")
@click.argument("which", required=False, type=flags.NAME)
@flags.stored
def pause_command(which: str | None, dirs: Sequence[str], store: str | None) -> None:
    """Hold sources, items and jobs until `runner resume`.

    WHICH is a tag or a handler's name; with none, all are held. Running chains finish, paused slots are
    not made up, and the pause outlasts a restart.
    """
    _report("Paused", *steering.pause(storage.existing(store, dirs), which))


@click.command("resume", epilog="\b\nExamples:\n  runner resume\n  runner resume Backup.nightly")
@click.argument("which", required=False, type=flags.NAME)
@flags.stored
def resume_command(which: str | None, dirs: Sequence[str], store: str | None) -> None:
    """Undo a pause, or revive a handler that has given up.

    WHICH is a tag or a handler's name; with none, all are resumed.
    """
    _report("Resumed", *steering.resume(storage.existing(store, dirs), which))


@click.command("scale", epilog="\b\nExample:\n  runner scale 32")
@click.argument("workers", type=click.IntRange(1, MOST_WORKERS))
@flags.stored
def scale_command(workers: int, dirs: Sequence[str], store: str | None) -> int:
    """Set the threads for items and jobs in each running process.

    It outlasts a reload, but not a restart: for that, use --workers.
    """
    opened = storage.existing(store, dirs)
    asked_at = time.monotonic()
    if not (reached := steering.scale(opened, workers)):
        text.note(f"No daemon or worker is running on {opened.location}, so nothing was scaled.")
        return 1
    return _confirm(opened, f"Scaled to {counted(workers, 'worker')}.", reached, asked_at)


@click.command("forget", epilog="\b\nExample:\n  runner forget Backup.nightly")
@click.argument("names", nargs=-1, required=True, type=flags.NAME, metavar="NAME...")
@flags.stored
def forget_command(names: Sequence[str], dirs: Sequence[str], store: str | None) -> None:
    """Stop expecting handlers that are gone for good.

    `runner health` no longer fails for their schedules, and their pauses are dropped. Their history and
    jobs stay. A handler that a live process has is refused.
    """
    forgotten = steering.forget(storage.existing(store, dirs), names)
    text.say(f"Forgot {some(forgotten)}. History and jobs are kept.")


def _report(done: str, names: list[str] | None, reached: list[Process]) -> None:
    effect = _reached(reached) if reached else "No daemon is running; it holds for the next that starts."
    text.say(f"{done} {'everything' if names is None else some(names)}. {effect}")


def _confirm(store: Store, done: str, processes: list[Process], asked_at: float) -> int:
    """For an order that is not kept for later, and so is worth nothing unless someone hears it."""
    if heard := steering.answering(store, processes, asked_at):
        text.say(f"{done} {_reached(heard)}")
        return 0
    silent = some([process.name for process in processes])
    text.note(f"The {silent} did not answer. If it has died, the order is lost: give it again.")
    return 1


def _reached(processes: list[Process]) -> str:
    return f"Sent to the {some(list(dict.fromkeys(process.name for process in processes)))}."
