"""Runs a piece of code on a store in another process."""

import subprocess
import sys
import textwrap
from contextlib import contextmanager

_PRELUDE = """
import os, sys
from runner.errors import *
from runner.stores import open_store
from runner.stores.records import *
store = open_store(sys.argv[1])
job = NewJob("a", "{}", 3)
everything = Demand(frozenset("a"), None, 10, 10)
"""


@contextmanager
def other_process(spec, code):
    """The code can use `store`, `job` and `everything`, and talk through `print` and `input`."""
    command = [sys.executable, "-u", "-c", _PRELUDE + textwrap.dedent(code), str(spec)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def output_of(spec, code):
    with other_process(spec, code) as child:
        output, _ = child.communicate()
        assert child.returncode == 0
        return output.strip()
