"""One call of `ctx.sh`: check its options, start the command, wait for it, and judge how it ended."""

from __future__ import annotations

import math
import os
import selectors
import shutil
import subprocess
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from io import FileIO
from typing import TYPE_CHECKING, Any, Protocol

from runner.durations import in_words, seconds
from runner.errors import CommandError, HandlerTimeout, UsageError, expected
from runner.execution.commands import guardian, shells
from runner.execution.commands.groups import describe_exit
from runner.execution.commands.output import Completed, Stream, explain

if TYPE_CHECKING:
    from runner.durations import Duration
    from runner.execution.output import Output

Word = str | os.PathLike[str]

#: A coroutine asks whether the command has ended after a tenth of its time so far, within these bounds.
#: asyncio's own subprocesses would hold a thread each, on macOS and on Python 3.11.
_SHORTEST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.001, 0.1


class Owner(Protocol):
    """What a command needs of the attempt that runs it."""

    @property
    def handler(self) -> str:
        """The handler's name, for messages."""

    @property
    def find_output(self) -> Callable[[], Output | None]:
        """Gives the attempt's output, if that is kept."""

    def hooked(self, *, kill: Callable[[], object]) -> AbstractContextManager[object]:
        """For the block, call `kill` when the attempt is given up, or at once if it has been."""


class Command:
    def __init__(
        self,
        owner: Owner,
        command: str | Sequence[Word],
        *,
        timeout: Duration | None = None,
        cwd: Word | None = None,
        env: Mapping[str, str | None] | None = None,
        input: str | bytes | None = None,
        ok: int | Collection[int] = 0,
        text: bool = True,
        stdout: Word | None = None,
        shell: Word | None = None,
    ) -> None:
        if os.name != "posix":
            raise UsageError(f"{owner.handler}: ctx.sh needs a POSIX system. Use `subprocess.run` here.")
        self._owner, self._command = owner, command
        self._arguments = self._checked_arguments(command, shell)
        self._ok = [ok] if isinstance(ok, int) else ok
        if not isinstance(self._ok, Collection) or {type(code) for code in self._ok} != {int}:
            raise self._bad("ok", "the exit codes that mean success, such as (0, 24)", ok)
        if not isinstance(text, bool):
            raise self._bad("text", "True or False", text)
        if not isinstance(input, str | None) and (text or not isinstance(input, bytes | bytearray)):
            raise self._bad("input", "text, or bytes with text=False", type(input))
        for option, path in (("cwd", cwd), ("stdout", stdout)):
            if path is not None and not _is_word(path):
                raise self._bad(option, "a path", path)
        if not isinstance(env, Mapping | None):
            raise self._bad("env", "a mapping", type(env))
        for name, value in (env or {}).items():
            if not isinstance(name, str) or not (value is None or _is_word(value)):
                raise self._bad("env", f"text for {name!r}", type(value))
        self._timeout = math.inf if timeout is None else seconds(timeout, "ctx.sh(timeout)", allow_zero=False)
        self._cwd, self._text, self._stdout_path = cwd, text, stdout
        self._env = None if env is None else _environment(env)
        self._has_input = input is not None
        self._unsent = memoryview(guardian.GO + (input.encode() if isinstance(input, str) else input or b""))
        # Only the program is named: the rest may hold secrets, and errors reach logs.
        what = (
            shells.describe_line(command) if isinstance(command, str) else f"command {self._arguments[0]!r}"
        )
        self._name = f"{owner.handler}: the {what}"
        self._process: subprocess.Popen[bytes] | None = None
        self._abandoned = False

    def run(self) -> subprocess.CompletedProcess[Any]:
        with self._started() as (process, stdin):
            deadline = time.monotonic() + self._timeout
            if not self._send(stdin):
                with selectors.DefaultSelector() as selector:
                    selector.register(stdin, selectors.EVENT_WRITE)
                    while process.poll() is None and time.monotonic() < deadline and not self._send(stdin):
                        selector.select(_LONGEST_POLL_SECONDS)
            guardian.close(stdin)
            with suppress(subprocess.TimeoutExpired):
                process.wait(None if deadline == math.inf else deadline - time.monotonic())
            code = process.returncode
        return self._result(code)

    async def run_on_loop(self) -> subprocess.CompletedProcess[Any]:
        import asyncio

        loop = asyncio.get_running_loop()
        with self._started() as (process, stdin):

            def stop_sending() -> None:
                if not stdin.closed:
                    loop.remove_writer(stdin.fileno())
                    guardian.close(stdin)

            began = time.monotonic()
            try:
                loop.add_writer(stdin.fileno(), lambda: stop_sending() if self._send(stdin) else None)
                while (code := process.poll()) is None and (
                    spent := time.monotonic() - began
                ) < self._timeout:
                    pause = min(max(spent / 10, _SHORTEST_POLL_SECONDS), _LONGEST_POLL_SECONDS)
                    await asyncio.sleep(min(pause, self._timeout - spent))
            finally:
                stop_sending()
        return self._result(code)

    def _checked_arguments(self, command: str | Sequence[Word], shell: Word | None) -> list[str]:
        if shell is not None and not (_is_word(shell) and os.fspath(shell)):
            raise self._bad("shell", 'a program such as "/bin/sh"', shell, "A string always runs in a shell.")
        if isinstance(command, str):
            return shells.in_default_shell(command) if shell is None else [os.fspath(shell), "-c", command]
        if not isinstance(command, list | tuple) or not command or not all(map(_is_word, command)):
            raise self._bad("command", "a string or a list of strings", command)
        if shell is not None:
            raise self._bad("shell", "no shell for a list, which is run as it is", shell)
        return [os.fspath(word) for word in command]

    def _bad(self, option: str, wanted: str, got: object, fix: str = "") -> UsageError:
        return expected(f"{self._owner.handler}, ctx.sh({option})", wanted, got, fix)

    @contextmanager
    def _started(self) -> Iterator[tuple[subprocess.Popen[bytes], FileIO]]:
        with self._owner.hooked(kill=self._kill), ExitStack() as stack:
            self._refuse_if_abandoned()
            try:
                self._find_program()
                self._err = Stream(self._text)
                if self._stdout_path is None:
                    self._out: Stream | None = Stream(self._text)
                    out = self._out.file
                else:
                    self._out, out = None, stack.enter_context(FileIO(self._in_cwd(self._stdout_path), "w"))
                if output := self._owner.find_output():
                    streams = (self._out if self._text else None, self._err)  # bytes are data
                    stack.enter_context(output.following([each.copy_to for each in streams if each]))
                self._process, stdin = stack.enter_context(
                    guardian.guarded(
                        self._arguments, self._has_input, out, self._err.file, self._cwd, self._env
                    )
                )
            except (OSError, ValueError) as error:
                raise CommandError(f"{self._name} cannot start: {error}.") from None
            self._refuse_if_abandoned()  # a kill that came meanwhile found no process
            os.set_blocking(stdin.fileno(), False)
            yield self._process, stdin

    def _refuse_if_abandoned(self) -> None:
        if self._abandoned:
            raise CommandError(f"{self._name} was given up before it started.")

    def _find_program(self) -> None:
        """The shell that starts it would only exit with 127, as the program itself might."""
        program = self._arguments[0]
        if os.sep in program:
            if not shutil.which(path := self._in_cwd(program)):
                os.stat(path)
                raise OSError(f"{path!r} is not an executable file")
        elif not shutil.which(program, path=os.pathsep.join(map(self._in_cwd, os.get_exec_path(self._env)))):
            raise OSError(f"there is no program {program!r} on the PATH")

    def _in_cwd(self, path: Word) -> str:
        return os.path.join(self._cwd or "", path)

    def _send(self, stdin: FileIO) -> bool:
        """Write as much input as the pipe takes. Answer True when there is no more to send."""
        try:
            self._unsent = self._unsent[stdin.write(self._unsent) or 0 :]
        except BrokenPipeError:  # it does not want the rest
            return True
        return not self._unsent

    def _kill(self) -> None:
        """It takes no lock, since a signal handler may call it."""
        self._abandoned = True
        if self._process is not None:
            guardian.kill(self._process)

    def _result(self, code: int | None) -> subprocess.CompletedProcess[Any]:
        """`code` is None if the time ran out."""
        out, err = self._out, self._err
        del self._out, self._err  # their files close as soon as no result needs them
        if code is not None and code in self._ok:
            return Completed(self._command, code, out, err)
        stderr = err.tail()
        stdout = out.tail() if out else stderr[:0]
        for stream in filter(None, (out, err)):
            stream.close()
        error: CommandError | HandlerTimeout
        if code is None:
            ending = f"took longer than {in_words(self._timeout)}, and was killed"
            error = HandlerTimeout(explain(f"{self._name} {ending}", stdout, stderr))
        else:
            error = CommandError(explain(f"{self._name} {describe_exit(code)}", stdout, stderr))
            error.returncode = code
            if code == shells.SIGPIPE_CODE and isinstance(self._command, str):
                error.add_note(
                    "That is SIGPIPE: a stage such as `head` stopped reading. Before `&&` that counts as a "
                    'failure. Put the pipeline on a line of its own, or pass shell="/bin/sh".'
                )
        error.stdout, error.stderr = stdout, stderr
        raise error


def _environment(changes: Mapping[str, str | None]) -> dict[str, str]:
    """This process's variables with the changes, in which `None` leaves one out."""
    changed = {**os.environ, **changes}
    return {name: os.fspath(value) for name, value in changed.items() if value is not None}


def _is_word(word: object) -> bool:
    return isinstance(word, str | os.PathLike)
