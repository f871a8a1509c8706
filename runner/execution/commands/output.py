"""What a command wrote. It stays on disk until someone reads it."""

from __future__ import annotations

import os
import tempfile
import weakref
from functools import cached_property
from subprocess import CompletedProcess
from typing import Any

from runner.execution.output import KEPT_BYTES, Output

#: Output up to this size is read at once, so that results which are kept hold no open files.
_SMALL_BYTES = 64 * 1024
#: One read gives at most 2 GiB.
_READ_BYTES = 1 << 30
_TAIL_BYTES = 4000
_QUOTED_LINES = 20
_QUOTED_CHARACTERS = 2000
_HEADLINE_CHARACTERS = 200


class Stream:
    """A file rather than a pipe: a background process that inherits a pipe would hold the wait open."""

    def __init__(self, text: bool) -> None:
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.close = weakref.finalize(self, self.file.close)
        self._text = text
        self._copied = 0

    @property
    def size(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    def read(self, start: int = 0) -> str | bytes:
        # Not seek and read: a background process that still writes shares the file's position.
        end, number = self.size, self.file.fileno()
        places = range(start, end, _READ_BYTES)
        data = b"".join(os.pread(number, min(_READ_BYTES, end - at), at) for at in places)
        return data.decode(errors="replace") if self._text else data

    def copy_to(self, output: Output) -> None:
        """Add what is new. Of a flood, only the two ends are read."""
        start, end, number = self._copied, self.size, self.file.fileno()
        self._copied = end
        if end - start > 2 * KEPT_BYTES:
            output.add(os.pread(number, KEPT_BYTES, start))
            output.add(os.pread(number, KEPT_BYTES, end - KEPT_BYTES), end - start - 2 * KEPT_BYTES)
        elif end > start:
            output.add(os.pread(number, end - start, start))

    def tail(self) -> str | bytes:
        tail = self.read(max(0, self.size - _TAIL_BYTES))
        return tail.strip() if self._text else tail


class Completed(CompletedProcess[Any]):
    """A `CompletedProcess` that reads a large stream on first use."""

    def __init__(self, args: Any, returncode: int, stdout: Stream | None, stderr: Stream) -> None:
        self.args, self.returncode = args, returncode
        self._unread: dict[str, Stream] = {}
        for name, stream in (("stdout", stdout), ("stderr", stderr)):
            if stream is None or stream.size <= _SMALL_BYTES:
                setattr(self, name, stream and stream.read())
            else:
                self._unread[name] = stream

    @cached_property
    def stdout(self) -> Any:
        return self._unread["stdout"].read()

    @cached_property
    def stderr(self) -> Any:
        return self._unread["stderr"].read()

    def __repr__(self) -> str:
        """It reads nothing, since a handler's result is shown in logs and records."""
        shown = [f"args={self.args!r}", f"returncode={self.returncode}"]
        for name in ("stdout", "stderr"):
            stream = self._unread.get(name)
            shown.append(f"{name}=<{stream.size:,} bytes>" if stream else f"{name}={getattr(self, name)!r}")
        return f"CompletedProcess({', '.join(shown)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return CompletedProcess, (self.args, self.returncode, self.stdout, self.stderr)


def explain(what_happened: str, stdout: str | bytes, stderr: str | bytes) -> str:
    """A message whose first line, which lists and alerts show alone, ends with the command's last line."""
    out, err = _last_lines(stdout), _last_lines(stderr)
    if not out and not err:
        return f"{what_happened}."
    last = (err or out)[-1].strip()
    headline = f"{what_happened}: {last[:_HEADLINE_CHARACTERS]}"
    if len(out) + len(err) == 1 and len(last) <= _HEADLINE_CHARACTERS:
        return headline
    # The prefixes also keep a traceback that the command printed from being taken for ours.
    quoted = [f"  stdout: {line}" for line in out] + [f"  stderr: {line}" for line in err]
    return "\n".join([headline, *quoted])


def _last_lines(tail: str | bytes) -> list[str]:
    text = tail if isinstance(tail, str) else tail.decode(errors="replace")
    if "\0" in text:  # data, not an explanation
        return []
    return [line for line in text[-_QUOTED_CHARACTERS:].splitlines() if line.strip()][-_QUOTED_LINES:]
