"""`manage.py runner ...`: the `runner` command, on the project's caller."""

from __future__ import annotations

import argparse
import os
import site
import sys
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from runner.cli import main
from runner.cli.app import App
from runner.supervisor.links import through_links


class Command(BaseCommand):
    help = "Run handlers, work jobs and fire schedules. `runner --help` lists the commands."

    def run_from_argv(self, argv: list[str]) -> None:
        """Django's parser would take `--help` and `--version`, so it sees nothing."""
        # `manage.py` has acted on these two already.
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--settings")
        parser.add_argument("--pythonpath")
        _run(parser.parse_known_args(argv[2:])[1], f"{os.path.basename(argv[0])} runner")

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER)

    def handle(self, *args: str, **options: Any) -> None:
        """For `call_command`."""
        try:
            _run(list(args), "manage.py runner")
        except SystemExit as end:
            if end.code:
                raise CommandError(f"runner exited with {end.code}.", returncode=int(end.code)) from None


def _run(arguments: list[str], program: str) -> None:
    folder, script = os.path.split(os.path.abspath(sys.argv[0]))
    home = folder if script == "manage.py" else os.getcwd()
    # The children of `worker` and `periodic` are fresh interpreters, which have to find the project too.
    before = os.environ.get("PYTHONPATH", "")
    os.environ["PYTHONPATH"] = os.pathsep.join(_added_to_path(home))
    try:
        main(arguments, prog_name=program, obj=App("runner.contrib.django:application", through_links(home)))
    finally:
        os.environ["PYTHONPATH"] = before


def _added_to_path(home: str) -> list[str]:
    """By the user or the project. Not `home`, which a child finds afresh in case a deploy swaps a link."""
    own = (os.path.dirname(os.__file__), *site.getsitepackages(), site.getusersitepackages())
    entries = (os.path.abspath(each) for each in sys.path)
    return [
        each
        for each in entries
        if not each.startswith(own) and os.path.realpath(each) != os.path.realpath(home)
    ]
