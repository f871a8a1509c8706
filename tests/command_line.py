"""The `cli` fixture: runs the command in real processes, in the test's own folder."""

import json
import signal

import pytest
from support import write

HEADER = "from runner import *\n"


class CommandLine:
    def __init__(self, python, folder):
        self.python = python
        self.folder = folder

    def save(self, source, name="shop.py"):
        """Save a runner file in one step, as a daemon may be watching. Its line 1 imports all of runner."""
        draft = write(self.folder / "draft", source)
        draft.write_text(HEADER + draft.read_text())
        path = self.folder / "runners" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return draft.replace(path)

    def start(self, *arguments, **options):
        return self.python("-m", "runner", *arguments, **options)

    def __call__(self, *arguments, code=0, **options):
        program = self.start(*arguments, **options)
        assert program.wait() == code, program.out + program.err
        return program

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).out)

    def refusal(self, *arguments, **options):
        """The message of a command that is refused as bad usage."""
        program = self(*arguments, code=2, **options)
        assert "Traceback" not in program.err
        assert not program.out
        return program.err

    def daemon(self, *arguments, command="periodic", **options):
        program = self.start(command, *arguments, **options)
        program.expect("Started")
        return program

    @staticmethod
    def stop(program, code=0):
        program.signal(signal.SIGTERM)
        assert program.wait() == code, program.err


@pytest.fixture
def cli(python, tmp_path):
    return CommandLine(python, tmp_path)
