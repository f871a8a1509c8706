"""The commands that `ctx.sh` runs."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

from runner.durations import in_words
from runner.errors import CommandError, HandlerTimeout, expected
from runner.execution.context import Context

_STDERR_TAIL_BYTES = 4000
#: How long a kill waits to learn the id of a command that another thread is starting.
_STARTING_MILLISECONDS = 2000


def kill_group(pid: int) -> None:
    """Kill a process and the group that it leads."""
    if hasattr(os, "killpg"):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
    with suppress(OSError):
        os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))


def describe_exit(code: int) -> str:
    return f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}"


class Command:
    def __init__(
        self,
        context: Context,
        command: str | Sequence[str | os.PathLike[str]],
        timeout: float | None,
        cwd: str | os.PathLike[str] | None,
        env: Mapping[str, str] | None,
        stdin: str | None,
    ) -> None:
        words = [command] if isinstance(command, str) else command
        if not isinstance(words, list | tuple) or not words or not all(map(_is_word, words)):
            raise expected(f"{context.handler}, ctx.sh(command)", "a string or a list of strings", command)
        if not isinstance(stdin, str | None):
            raise expected(f"{context.handler}, ctx.sh(input)", "text", type(stdin))
        for name, value in (env or {}).items():
            if not _is_word(value):
                raise expected(f"{context.handler}, ctx.sh(env)", f"text for {name!r}", type(value))
        self._context = context
        self._command = command
        self._timeout = timeout
        self._cwd = cwd
        self._env = None if env is None else {**os.environ, **env}
        self._stdin = None if stdin is None else stdin.encode()
        # Only the program is named: the rest may hold secrets, and errors reach logs.
        self._name = f"{context.handler}: the {_describe(command)}"
        self._child: subprocess.Popen[bytes] | None = None
        self._abandoned = False
        self._starting_on: int | None = None

    def run(self) -> subprocess.CompletedProcess[str]:
        # Files rather than pipes: a background process that inherits a pipe would hold the wait open.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            with self._context.hooked(kill=self._kill):
                code = self._wait(self._spawn(out, err))
            if code == 0:
                return subprocess.CompletedProcess(self._command, code, _read(out), _read(err))
            tail = _read(err, _STDERR_TAIL_BYTES).strip()
        error = CommandError(f"{self._name} {describe_exit(code)}{': ' + tail if tail else '.'}")
        error.returncode, error.stderr = code, tail
        raise error

    async def run_off_loop(self) -> subprocess.CompletedProcess[str]:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        own_thread = ThreadPoolExecutor(1, "runner-command")  # the loop's own pool has too few
        try:
            return await asyncio.get_running_loop().run_in_executor(own_thread, self.run)
        except asyncio.CancelledError:
            self._kill()
            raise
        finally:
            own_thread.shutdown(wait=False)

    def _spawn(self, out: IO[bytes], err: IO[bytes]) -> subprocess.Popen[bytes]:
        self._starting_on = threading.get_ident()
        try:
            if self._abandoned:
                raise CommandError(f"{self._name} was given up before it started.")
            self._child = subprocess.Popen(
                self._command,
                shell=isinstance(self._command, str),
                stdin=subprocess.DEVNULL if self._stdin is None else subprocess.PIPE,
                stdout=out,
                stderr=err,
                cwd=self._cwd,
                env=self._env,
                start_new_session=self._context.groups_commands,
            )
        except (OSError, ValueError) as error:
            raise CommandError(f"{self._name} cannot start: {error}.") from None
        finally:
            self._starting_on = None
        if self._abandoned:
            self._kill()
        return self._child

    def _wait(self, child: subprocess.Popen[bytes]) -> int:
        with child:
            try:
                child.communicate(self._stdin, self._timeout)
            except subprocess.TimeoutExpired:
                limit = in_words(self._timeout or 0)
                raise HandlerTimeout(f"{self._name} took longer than {limit}, and was killed.") from None
            finally:
                self._kill()
        return child.returncode

    def _kill(self) -> None:
        """The process may end right after this. It takes no lock, since a signal handler may call it."""
        self._abandoned = True
        for _ in range(_STARTING_MILLISECONDS):
            if self._starting_on in (None, threading.get_ident()):
                break
            time.sleep(0.001)
        if self._child is not None and self._child.returncode is None:
            self._context.killed_command = True
            kill_group(self._child.pid)


def _describe(command: str | Sequence[str | os.PathLike[str]]) -> str:
    """By the first word that sets no variable."""
    if not isinstance(command, str):
        return f"command {os.fspath(command[0])!r}"
    reader = shlex.shlex(command, posix=True, punctuation_chars=True)
    reader.whitespace_split = True
    words = []
    with suppress(ValueError):  # an open quote, which the shell will report
        for word in reader:
            words.append(word)
    is_compound = "\n" in command.strip() or not {";", "&&", "||", "|", "&"}.isdisjoint(words)
    program = next((word for word in words if "=" not in word), "")
    return f"{'shell line that starts' if is_compound else 'command'} {program!r}"


def _is_word(word: object) -> bool:
    return isinstance(word, str | os.PathLike)


def _read(file: IO[bytes], last: int | None = None) -> str:
    file.seek(0 if last is None else max(0, file.seek(0, os.SEEK_END) - last))
    return file.read().decode(errors="replace")
