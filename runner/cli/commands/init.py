"""`runner init`."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path

import click
from click.core import ParameterSource

from runner.cli import flags, text
from runner.cli.project import distinct_folders
from runner.errors import UsageError

_STARTER = '''\
"""Every Runner subclass in this folder is loaded. `runner list` shows what they declare."""

from runner import Context, Runner, periodic, thread


class Hello(Runner):
    def on_greet(self, name: str = "world") -> None:
        """Its name gives it a tag: runner run --tag greet --arg name=Ada"""
        print(f"hello, {name}")

    @periodic("10s")  # at :00, :10, :20 and so on, under `runner periodic`
    @thread  # so that a slow run delays no other schedule
    def heartbeat(self, ctx: Context) -> None:
        ctx.log.info("still here")
'''


@click.command("init", epilog="\b\nExamples:\n  runner init\n  runner init --dir jobs")
@flags.dirs
def init_command(dirs: Sequence[str]) -> None:
    """Write a starter folder of runners.

    It overwrites nothing.
    """
    folder = distinct_folders(dirs)[0]
    file = Path(folder).expanduser() / "hello.py"
    if file.exists():
        raise UsageError(f"{file} exists already, and was left as it is. For another folder, give --dir.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as stream:
            stream.write(_STARTER)
    except OSError as error:
        reason = "its folder is a file" if file.parent.is_file() else error.strerror
        raise UsageError(f"{file} cannot be written: {reason}.") from None
    is_flag = click.get_current_context().get_parameter_source("dirs") is ParameterSource.COMMANDLINE
    option = f" --dir {shlex.quote(folder)}" if is_flag else ""
    text.say(f"Wrote {file}. Try:")
    text.say(f"  runner run{option} --tag greet")
    text.say(f"  runner periodic{option} --reload")
