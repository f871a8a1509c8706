"""Follows docs/tutorial.md as a reader would: saves each file, and types each command."""

import re
import shlex
import signal

from manual_pages import DOCS, assert_shown, is_shown
from support import wait_until, write

PROGRAMS = {"runner": ["-m", "runner"], "pytest": ["-m", "pytest"], "python": []}


def test_each_command_prints_what_the_tutorial_shows(cli, request):
    # Other packages' pytest plug-ins take seconds to load.
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    page = (DOCS / "tutorial.md").read_text(encoding="utf-8")
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```$", page, re.M | re.S):
        if language == "python":
            write(cli.folder / block.split()[1], block)
            continue
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.M):
            if command.startswith("export RUNNER_STORE=postgresql://"):
                env["RUNNER_STORE"] = request.getfixturevalue("postgres_url")
            else:
                type_in(cli, command, shown, env)


def type_in(cli, command, shown, env):
    name, *arguments = shlex.split(command)
    program = cli.python(*PROGRAMS[name], *arguments, env=env)
    shown, interrupted, _ = shown.partition("^C\n")
    if interrupted:
        wait_until(lambda: is_shown(shown, program.out + program.err), f"the output of {command}")
        program.signal(signal.SIGINT)
    assert program.wait() == (2 if shown.startswith("Error:") else 0), program.out + program.err
    assert_shown(shown, program.out + program.err)
