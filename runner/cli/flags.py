"""The options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import click

from runner.cli.app import checked as checked_app
from runner.cli.settings import Setting
from runner.declaring import options
from runner.durations import seconds
from runner.errors import UsageError

Command = TypeVar("Command", bound=Callable[..., Any])

_ZONE_HELP = "A zone such as Europe/Paris; by default the machine's."


class Checked(click.ParamType):  # type: ignore[type-arg]
    """A value that one of the library's own checks reads. Click then names the flag, variable or file."""

    def __init__(self, name: str, read: Callable[[Any, str], object]) -> None:
        self.name = name
        self._read = read

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._read(value, self.name)
        except UsageError as error:
            self.fail(str(error).removeprefix(f"{self.name}: "), param, ctx)


def _zone(value: object, where: str) -> object:
    from runner.schedules import resolve_zone

    return resolve_zone(value, where)


def _zone_as_written(value: object, where: str) -> object:
    _zone(value, where)
    return value


DURATION = Checked("duration", seconds)
NAME = Checked("name", options.text)


def setting(*declarations: str, **details: Any) -> Callable[[Command], Command]:
    return click.option(*declarations, cls=Setting, **details)


def folders(command: Command) -> Command:
    """`dirs` and `recursive`, and --app."""
    deeper = setting("--recursive/--no-recursive", default=False, help="Load subfolders too.")
    return app(dirs(deeper(command)))


def stored(command: Command) -> Command:
    """`dirs` and `store`, and --app, for a command that needs only the store."""
    return app(dirs(store(command)))


def arguments(command: Command) -> Command:
    """`pairs` and `args_file`."""
    pairs = click.option(
        "--arg",
        "pairs",
        multiple=True,
        metavar="NAME=VALUE",
        help="An argument, converted to its parameter's type. May repeat.  [env var: RUNNER_ARG]",
    )
    file = setting("--args-file", type=click.Path(), metavar="FILE", help="A JSON object of arguments.")
    return pairs(file(command))


def logging(command: Command) -> Command:
    """`log_format` and `log_level`."""
    formats = click.Choice(["text", "json"], case_sensitive=False)
    levels = click.Choice(["debug", "info", "warning", "error"], case_sensitive=False)
    log_format = setting("--log-format", type=formats, default="text", help="For people, or JSON Lines.")
    log_level = setting("--log-level", type=levels, default="info", help="The least level that is logged.")
    return log_format(log_level(command))


def app(command: Command) -> Command:
    """It is no parameter of the command: `project` and `storage` ask `runner.cli.app.chosen`."""
    return setting(
        "--app",
        type=Checked("app", checked_app),
        metavar="MODULE:NAME",
        expose_value=False,
        callback=lambda ctx, param, value: ctx.meta.update({"runner.app": value}),
        help="A caller, or a function that gives one, in place of --dir.",
    )(command)


def dirs(command: Command) -> Command:
    return setting(
        "--dir",
        "dirs",
        multiple=True,
        default=["runners"],
        show_default=True,
        type=click.Path(readable=False),
        metavar="FOLDER",
        help="A folder of runner files. May repeat.",
    )(command)


def store(command: Command) -> Command:
    return setting(
        "--store",
        type=click.Path(readable=False),
        metavar="PATH|URL",
        help="A SQLite file or a postgresql:// URL; by default the app's, or DIR/.runner/state.db.",
    )(command)


def zone(command: Command) -> Command:
    return setting("--tz", type=Checked("zone", _zone), help=_ZONE_HELP)(command)


def zone_as_written(command: Command) -> Command:
    """Checked, but left as text, which can be sent to another process."""
    return setting("--tz", type=Checked("zone", _zone_as_written), help=_ZONE_HELP)(command)


def as_json(command: Command) -> Command:
    return click.option("--json", "as_json", is_flag=True, help="Write JSON, and nothing else.")(command)


def limit(command: Command) -> Command:
    most = click.IntRange(1, 1_000_000)
    return click.option("--limit", type=most, default=50, show_default=True, help="Show at most this many.")(
        command
    )
