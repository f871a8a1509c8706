"""Start-up."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.measure import against, check, timed

RUNNER = str(Path(sys.executable).with_name("runner"))
SOURCE = """\
from runner import Runner

class Greeter{number}(Runner):
    def on_greet(self, name="world"):
        print("hello,", name)
"""


def process(folder, *command, prints=""):
    def run():
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        check(done.returncode == 0 and prints in done.stdout, f"{command}: {done.stderr}")

    return partial(timed, run)


def make_runners(folder, count):
    Path(folder, "runners").mkdir()
    for number in range(count):
        Path(folder, "runners", f"greeter_{number}.py").write_text(SOURCE.format(number=number))


def rows():
    with tempfile.TemporaryDirectory() as folder:
        make_runners(folder, 1)
        python = partial(process, folder, sys.executable, "-c")
        huey, click = {"`import huey`": python("import huey")}, {"`import click`": python("import click")}
        yield against("`import runner`", python("import runner"), huey, 21)
        yield against(
            "`from runner import Runner, Caller`",
            python("from runner import Runner, Caller"),
            huey,
            21,
            charted=True,
        )
        greet = process(folder, RUNNER, "run", "--tag", "greet", prints="hello")
        yield against("`runner run`, one small runner", greet, click, 21)
        for command in (
            "list",
            "check",
            "enqueue --tag greet",
            "worker --drain",
            "jobs list",
            "status",
            "history",
        ):
            yield against(f"`runner {command}`", process(folder, RUNNER, *command.split()), click, 7)
