"""Starting fresh interpreters, none of which outlives this process.

A process that is killed cannot clean up, and a child that holds the GIL cannot notice that its parent has
gone. So a third, tiny process reads a pipe from this one. When that closes, it kills the children that it
was last told of, and removes the temporary folder.
"""

from __future__ import annotations

import os
import subprocess
import sys
from contextlib import suppress

from runner.supervisor import links
from runner.supervisor.channel import Channel

_CLEANER = """\
import os, sys
children = ""
for children in sys.stdin: pass
for child in children.split():
    try: os.kill(int(child), 9)
    except OSError: pass
for folder in sys.argv[1:]:
    import shutil
    for attempt in range(3): shutil.rmtree(folder, ignore_errors=True)
"""


class Launcher:
    def __init__(self, module: str, temporary_folder: str | None) -> None:
        """Each child calls `main()` in the module. The folder is removed when this closes or is killed."""
        # The working directory comes last, in case it holds this package. It may shadow nothing.
        program = f"import sys; sys.path.append(''); from {module} import main; sys.path.pop(); main()"
        self._arguments = [*_interpreter_flags(), "-P", "-c", program]
        self._interpreter = links.interpreter()
        self._directory = links.working_directory()
        self._children: set[int] = set()
        self._cleaner = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _CLEANER, *filter(None, [temporary_folder])],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # out of reach of a signal to the whole group
        )

    def start(self, channel: Channel) -> subprocess.Popen[bytes]:
        """The child stays in our process group, so that it can use the terminal, and Ctrl-Z stops it."""
        # With its folder resolved, a child keeps to the packages of its own release after the next deploy.
        folder, name = os.path.split(self._interpreter)
        command = [os.path.join(os.path.realpath(folder), name), *self._arguments, *channel.passed_on()]
        # A deploy may have renamed the directory that we are in, and then its name leads nowhere.
        directory = self._directory if os.path.isdir(self._directory) else None
        process = subprocess.Popen(command, cwd=directory, close_fds=False)
        self._children.add(process.pid)
        self._tell_cleaner()
        return process

    def forget(self, pid: int) -> None:
        self._children.discard(pid)
        self._tell_cleaner()

    def close(self) -> None:
        self._cleaner.communicate()

    def _tell_cleaner(self) -> None:
        assert self._cleaner.stdin is not None
        with suppress(OSError):  # if it was killed, the children still exit when their channels close
            self._cleaner.stdin.write(f"{' '.join(map(str, self._children))}\n".encode())


def _interpreter_flags() -> list[str]:
    """Those that this interpreter was given. A child reads the PYTHON* variables for itself."""
    flags = sys.flags
    letters = {
        "O": flags.optimize,
        "b": flags.bytes_warning,
        "B": flags.dont_write_bytecode,
        "E": flags.ignore_environment,
        "I": flags.isolated,
        "s": flags.no_user_site,
        "u": getattr(sys.__stdout__, "write_through", False),
    }
    return [
        *(f"-{letter * count}" for letter, count in letters.items() if count),
        *(f"-W{option}" for option in sys.warnoptions),
        *(f"-X{name}" if value is True else f"-X{name}={value}" for name, value in sys._xoptions.items()),
    ]
