"""The `runner` command. A command's module is imported only when that command is wanted."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

import click

from runner.errors import RunnerError, StoreUnavailable, unknown
from runner.version import __version__

#: For each heading of the help: a command's name, and its module in `runner.cli.commands`.
_SECTIONS = {
    "Run handlers": {"run": "run", "periodic": "daemons", "worker": "daemons"},
    "Write runners": {"init": "init", "list": "listing", "check": "check", "next": "listing"},
    "Queue jobs": {name: name for name in ("enqueue", "jobs", "schedules")},
    "Look at daemons": {
        "status": "status",
        "history": "history",
        "logs": "logs",
        "health": "status",
        "ui": "ui",
    },
    "Steer daemons": dict.fromkeys(("poke", "pause", "resume", "scale", "forget"), "steer"),
    "Run again": {"retry": "retry", "backfill": "backfill"},
    "Upgrade": {"migrate": "migrate"},
}
_MODULES = {name: module for section in _SECTIONS.values() for name, module in section.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            if ctx.resilient_parsing or cmd_name.startswith("-"):
                return None
            raise unknown("command", cmd_name, _MODULES)
        module = import_module(f"runner.cli.commands.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, names in _SECTIONS.items():
            commands = {name: self.get_command(ctx, name) for name in names}
            rows = [(f"{name:9}", each.get_short_help_str(66)) for name, each in commands.items() if each]
            with formatter.section(heading):
                formatter.write_dl(rows)

    def main(  # type: ignore[override]
        self, args: Sequence[str] | None = None, prog_name: str | None = None, **extra: Any
    ) -> NoReturn:
        words = sys.argv[1:] if args is None else args
        if any(word.startswith(("--notify", "--heartbeat")) for word in words):
            from runner.cli.secret_flags import move_to_environment

            move_to_environment(words)
        if os.getpid() == 1:
            from runner.supervisor.process_one import leave_an_init_behind

            leave_an_init_behind()
        tolerate_any_text()
        try:
            code = super().main(args, prog_name, **extra, standalone_mode=False)
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            code = error.exit_code
        except click.ClickException as error:
            context = getattr(error, "ctx", None)
            _complain(
                _without_stray_urls(error.format_message()),
                context and f"Try '{context.command_path} --help'.",
            )
            code = error.exit_code
        except RunnerError as error:
            _complain(str(error))
            code = exit_code_of(error)
        except click.Abort:
            code = 130
        sys.exit(code or 0)


def tolerate_any_text() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")  # no handler is to fail over an accent


def exit_code_of(error: RunnerError) -> int:
    """2 if the user must change something, and 1 if trying again may work."""
    return 1 if isinstance(error, StoreUnavailable) else 2


def _without_stray_urls(message: str) -> str:
    """A URL that has lost its flag, or was not quoted, may hold a secret anywhere, unlike a store's."""
    start, slashes, _ = message.partition("://")
    is_stray = slashes and "unexpected extra argument" in start and not start.endswith("postgresql")
    return f"{start}://...)" if is_stray else message


def _complain(message: str, hint: str | None = None) -> None:
    from runner.cli.text import note, without_passwords

    note(f"Error: {without_passwords(message)}")
    if hint:
        note(hint)


@click.group(
    "runner",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="""\b
Examples:
  runner init                                 write a starter in runners/
  runner run --tag greet --arg name=Ada       run the handlers with a tag, once
  runner periodic --reload                    fire schedules, and follow edits
  runner status                               what ran, what failed, what is next

Options come from flags, then RUNNER_* variables, then [tool.runner] in pyproject.toml.

\b
Shell completion (for zsh or fish, put its name in place of bash):
  eval "$(_RUNNER_COMPLETE=bash_source runner)"
""",
)
@click.version_option(__version__, prog_name="runner", message="%(prog)s %(version)s")
def main() -> None:
    """Call my methods when...: by tag, on a schedule, in a chain, or from a queue."""
