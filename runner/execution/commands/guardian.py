"""Starting a command so that it cannot outlive this process, even if this process gets SIGKILL.

Each command has a guardian: a tiny shell that reads the command's process id from a pipe, and kills
that group when the pipe closes. Only this process holds the other end, so the pipe closes when it dies.
The guardian has a session of its own, out of reach of signals sent to our group or to the command's.

The command must not run before its guardian knows it. So it starts as a shell that waits for one line
on standard input, and then replaces itself with the program. If this process dies first, no line comes.
"""

from __future__ import annotations

import os
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from io import FileIO
from typing import IO

from runner.execution.commands.groups import kill_group
from runner.execution.commands.shells import shell_that_keeps

#: To be written to the command's standard input, ahead of its own input.
GO = b"\n"

_GUARD = 'trap "" HUP INT QUIT TERM; read -r group || exit; read -r _; kill -s KILL -- "-$group"'
_WAIT_FOR_GO = 'read -r _ && exec "$@"'

#: The ends of our pipes. A forked child closes them, or they would stay open after our death.
_pipe_ends: set[FileIO] = set()
#: Descriptors that each guardian keeps open, so whoever waits for one to close knows no command is left.
held_by_guardians: set[int] = set()
_no_fork = threading.RLock()


@contextmanager
def guarded(
    arguments: Sequence[str],
    has_input: bool,
    stdout: IO[bytes],
    stderr: IO[bytes],
    cwd: str | os.PathLike[str] | None,
    env: Mapping[str, str] | None,
) -> Iterator[tuple[subprocess.Popen[bytes], FileIO]]:
    """Give the process, which waits for `GO`, and its input. Kill its group if it outlasts the block."""
    script = _WAIT_FOR_GO if has_input else f"{_WAIT_FOR_GO} </dev/null"
    with ExitStack() as stack:
        guardian_reads, to_guardian = stack.enter_context(_pipe())
        command_reads, to_command = stack.enter_context(_pipe())
        guardian = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "runner-guardian"],
            stdin=guardian_reads,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={},
            pass_fds=tuple(held_by_guardians),
            start_new_session=True,
        )
        stack.callback(guardian.wait)
        stack.callback(close, to_guardian)
        process = subprocess.Popen(
            [*shell_that_keeps(os.environ if env is None else env), "-c", script, "sh", *arguments],
            stdin=command_reads,
            stdout=stdout,
            stderr=stderr,
            cwd=cwd,
            env=env,
            start_new_session=True,
        )
        try:
            to_guardian.write(b"%d\n" % process.pid)
            close(guardian_reads)
            close(command_reads)
            yield process, to_command
        finally:
            kill(process)
            process.wait()
            guardian.kill()  # last, so that it does the killing if a second signal cuts this short


def kill(process: subprocess.Popen[bytes]) -> None:
    """A command that has ended is left alone: it may have put something in the background on purpose."""
    if process.returncode is None:
        kill_group(process.pid)


def close(end: FileIO) -> None:
    with _no_fork:
        end.close()
        _pipe_ends.discard(end)


@contextmanager
def _pipe() -> Iterator[tuple[FileIO, FileIO]]:
    with _no_fork:
        reading, writing = os.pipe()
        ends = FileIO(reading, "r"), FileIO(writing, "w")
        _pipe_ends.update(ends)
    try:
        yield ends
    finally:
        for end in ends:
            close(end)


def _close_inherited() -> None:
    held_by_guardians.clear()
    while _pipe_ends:
        _pipe_ends.pop().close()
    _no_fork.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=_close_inherited
    )
