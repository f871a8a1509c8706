"""`runner init`."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click
from click.core import ParameterSource

from runner.cli import flags, text
from runner.cli.project import distinct_folders
from runner.errors import UsageError
from runner.wording import counted, some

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


@click.command(
    "init",
    epilog="""\b
Examples:
  runner init
  runner init --dir jobs
  crontab -l | runner init --from-crontab -
  runner init --from-crontab backups.cron --system
""",
)
@click.option(
    "--from-crontab",
    "crontab_path",
    type=click.Path(),
    metavar="FILE",
    help="Write what this crontab does, instead of a starter; - for standard input.",
)
@click.option("--system", is_flag=True, help="The crontab has a user column, as /etc/crontab has.")
@flags.dirs
def init_command(crontab_path: str | None, system: bool, dirs: Sequence[str]) -> int:
    """Write a starter folder of runners, or one that replaces a crontab.

    It overwrites nothing. Exits 1 if a line of the crontab was left out.
    """
    folder = distinct_folders(dirs)[0]
    is_flag = click.get_current_context().get_parameter_source("dirs") is ParameterSource.COMMANDLINE
    option = f" --dir {shlex.quote(folder)}" if is_flag else ""
    if crontab_path is not None:
        return _from_crontab(crontab_path, system, folder, option)
    if system:
        raise UsageError("--system describes a crontab. Give --from-crontab too.")
    file = _create(folder, "hello.py", _STARTER, 0o666)
    text.say(f"Wrote {file}. Try:")
    text.say(f"  runner run{option} --tag greet")
    text.say(f"  runner periodic{option} --reload")
    return 0


def _from_crontab(path: str, system: bool, folder: str, option: str) -> int:
    from runner.cli import crontab_import
    from runner.crontab import runner_source

    crontab = crontab_import.load(path, system)
    file_name, class_name = crontab_import.file_and_class_names(path)
    # Private, as cron keeps a crontab: its commands and variables often hold passwords.
    file = _create(folder, file_name, runner_source(crontab, class_name), 0o600)
    for note in crontab.notes:
        text.note(f"Line {note.line}: {note.text}")
    for source, names in crontab_import.system_variables(crontab).items():
        text.note(f"cron may also give commands {some(names)}, from {source}. Add what they need to ENV.")
    left_out = sum(note.left_out for note in crontab.notes)
    rest = f", and left out {counted(left_out, 'line')}" if left_out else ""
    text.say(f"Wrote {file}, with {counted(len(crontab.entries), 'handler')}{rest}. Check the times:")
    text.say(f"  runner next{option}")
    text.say("Then take their lines out of cron, so that none runs twice, and start the daemon:")
    text.say(f"  runner periodic{option}")
    text.say("It mails no output. To be told of failures, give it --notify mailtos://...")
    return int(bool(left_out))


def _create(folder: str, name: str, source: str, mode: int) -> Path:
    file = Path(folder).expanduser() / name
    if file.exists():
        raise UsageError(f"{file} exists already, and was left as it is. For another folder, give --dir.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with open(file, "x", encoding="utf-8", opener=partial(os.open, mode=mode)) as stream:
            stream.write(source)
    except OSError as error:
        reason = "its folder is a file" if file.parent.is_file() else error.strerror
        raise UsageError(f"{file} cannot be written: {reason}.") from None
    return file
