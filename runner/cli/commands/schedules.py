"""`runner schedules`: the schedules that are kept in the store."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import tzinfo
from typing import Any

import click

from runner.cli import arguments, flags, project, schedule_lines, storage, text
from runner.errors import UsageError, brief
from runner.jobs.schedules import Schedules, StoredSchedule
from runner.periodic_caller import PeriodicCaller


@click.group(
    "schedules",
    epilog="""\b
Examples:
  runner schedules set report-7 Reports.send --cron "0 9 * * Mon" --tz Asia/Tokyo --arg customer=7
  runner schedules list --search report
  runner schedules pause report-7
""",
)
def schedules_command() -> None:
    """Make and change schedules at run time."""


@schedules_command.command(
    "set", epilog="\b\nExample:\n  runner schedules set sync-7 sync --every 15m --arg customer=7"
)
@click.argument("name")
@click.argument("which", type=flags.NAME)
@click.option("--cron", metavar="LINE", help="A cron line, or the text of a rule.")
@click.option("--every", metavar="DURATION", help="An interval, of at least a second.")
@click.option("--offset", default="0", metavar="DURATION", help="Shifts the slots of --every.")
@click.option("--jitter", default="0", metavar="DURATION", help="Store each job up to this much later.")
@click.option(
    "--overlap",
    type=click.Choice(["skip", "queue", "allow"]),
    default="skip",
    show_default=True,
    help="While the last slot's job has not ended.",
)
@click.option("--catch-up", metavar="AGE|true|false|all", help="Which missed slots run late.")
@click.option("--queue", type=flags.NAME, help="The queue; by default the handler's own.")
@click.option("--priority", type=int, help="Higher goes first; by default the handler's own.")
@flags.arguments
@flags.zone
@flags.folders
@flags.store
@flags.as_json
def set_command(
    name: str,
    which: str,
    catch_up: str | None,
    pairs: Sequence[str],
    args_file: str | None,
    tz: tzinfo | None,
    dirs: Sequence[str],
    recursive: bool,
    store: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Make the schedule NAME, or replace it. Each slot stores a job of WHICH."""
    if (options["cron"] is None) == (options["every"] is None):
        raise UsageError("Give one of --cron and --every.")
    caller = project.for_enqueuing(dirs, recursive, store)
    _, values = arguments.for_jobs(
        caller.registry, caller.jobs.targets(which), arguments.gather(pairs, args_file)
    )
    rule: Any = catch_up and {"true": True, "false": False}.get(catch_up.strip().lower(), catch_up)
    # A --tz from the settings is only a default, which a line's own zone overrides.
    schedules = Schedules(caller.store, caller.jobs, zone=lambda: PeriodicCaller.over(caller, tz).zone)
    is_flag = click.get_current_context().get_parameter_source("tz") is click.core.ParameterSource.COMMANDLINE
    _show(
        schedules.set(name, which, args=values, catch_up=rule, tz=tz if is_flag else None, **options), as_json
    )


@schedules_command.command("list", epilog="\b\nExample:\n  runner schedules list --search report --json")
@click.option("--handler", type=flags.NAME, help="Only those of this handler, or tag.")
@click.option("--search", type=flags.NAME, help="Only those with this in their name.")
@click.option("--after", type=flags.NAME, metavar="NAME", help="Go on behind this name.")
@flags.limit
@flags.stored
@flags.as_json
def list_command(dirs: Sequence[str], store: str | None, as_json: bool, limit: int, **filters: Any) -> None:
    """List stored schedules, by name."""
    found = Schedules(storage.existing(store, dirs)).list(**filters, limit=limit + 1)
    if as_json:
        text.write_json([schedule_lines.as_json(each) for each in found[:limit]])
    elif not found:
        text.say("No stored schedule matches." if any(filters.values()) else "There are no stored schedules.")
    else:
        rows = [
            [each.name, each.handler, each.when, schedule_lines.next_slot(each)] for each in found[:limit]
        ]
        text.write_table(["NAME", "HANDLER", "WHEN", "NEXT"], rows)
        if len(found) > limit:
            text.note(f"There are more. Go on with --after {found[limit - 1].name!r}.")


@schedules_command.command("show", epilog="\b\nExample:\n  runner schedules show report-7")
@click.argument("name")
@flags.stored
@flags.as_json
def show_command(name: str, dirs: Sequence[str], store: str | None, as_json: bool) -> None:
    """Show one, with its arguments."""
    if (schedule := Schedules(storage.existing(store, dirs)).get(name)) is None:
        raise _unknown(name)
    _show(schedule, as_json)


def _add_change(word: str, change: Callable[[Schedules, str], bool], done: str, summary: str) -> None:
    @schedules_command.command(word, help=summary, epilog=f"\b\nExample:\n  runner schedules {word} report-7")
    @click.argument("name")
    @flags.stored
    def command(name: str, dirs: Sequence[str], store: str | None) -> None:
        if not change(Schedules(storage.existing(store, dirs)), name):
            raise _unknown(name)
        text.say(f"{done} {name}.")


_add_change("pause", Schedules.pause, "Paused", "Store no jobs for it until it is resumed.")
_add_change("resume", Schedules.resume, "Resumed", "Go on from now. Paused slots are not made up.")
_add_change("delete", Schedules.delete, "Deleted", "Delete it. The jobs that it has stored stay.")


def _unknown(name: str) -> UsageError:
    return UsageError(f"There is no stored schedule {brief(name)}. See `runner schedules list`.")


def _show(schedule: StoredSchedule, as_json: bool) -> None:
    if as_json:
        text.write_json(schedule_lines.as_json(schedule))
    else:
        schedule_lines.write(schedule)
