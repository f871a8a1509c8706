import gc
import os
import signal
import sys

import pytest
from postgres_server import postgres_server, postgres_url  # noqa: F401
from support import Program, write

# Container images often turn bytecode off. Each of a thousand child processes would then compile the package.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


def pytest_configure(config):
    config.addinivalue_line("markers", "long: takes ten seconds or more, so it must not be left until last")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("long"))


def pytest_collection_finish():
    """What is loaded by now lasts for the session, so spare every later garbage collection the walk."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def python(tmp_path):
    """Starts `python ARGUMENTS` in the test's folder. Whatever is left is killed afterwards."""
    started = []

    def start(*arguments, **options):
        started.append(Program(*arguments, **{"cwd": tmp_path, **options}))
        return started[-1]

    yield start
    for program in started:
        program.kill()


@pytest.fixture
def script(tmp_path, python):
    """Saves source as a script in the test's folder, and starts it."""

    def start(source, *arguments, name="main.py", **options):
        return python(write(tmp_path / name, source), *arguments, **options)

    return start


@pytest.fixture(autouse=True, scope="session")
def interruptible_children():
    """A shell starts background jobs with SIGINT ignored, and their children would inherit that."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
