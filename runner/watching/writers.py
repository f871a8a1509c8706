"""Who still has a file open for writing. Only Linux tells.

`/proc` shows the open files of this user's processes, whenever they were opened, and cannot be out of date.
For another user's process, or one in another container, there are only events: the file was opened and
written, and not yet closed. An event can be lost, so that is checked with a lease where we may take one.
"""

from __future__ import annotations

import os
import signal
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from runner.watching.folder import Folder


class Writer(NamedTuple):
    #: Its entry in /proc/PID/fd; None if only events tell of it.
    descriptor: str | None
    appends: bool = False

    def __str__(self) -> str:
        return f"process {self.descriptor.split('/')[2]}" if self.descriptor else "another process"


class Writers:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._opens = Counter[str]()
        self._written: set[str] = set()

    def hear(self, kind: str, name: str) -> None:
        if kind == "opened":
            self._opens[name] += 1
        elif kind in ("created", "modified"):
            self._written.add(name)
        elif kind == "closed_no_write" and self._opens[name] > 1:
            self._opens[name] -= 1
        elif kind in ("closed", "closed_no_write", "deleted", "moved"):
            self._opens.pop(name, None)
            self._written.discard(name)

    def forget(self, name: str) -> None:
        """What has been written so far is dealt with."""
        self._written.discard(name)

    def find(self, names: Collection[str]) -> dict[str, Writer]:
        """A writer for each of these that has one. It reads all of /proc, so ask for many at once."""
        if sys.platform != "linux" or not names:
            return {}
        # By a file's own name first: its path may differ in the writer's view, and `stat` on every
        # open file of the machine could hang on a dead mount.
        by_file_name: dict[str, list[str]] = {}
        for name in names:
            path = self._folder.path(name)
            real = os.path.realpath(path) if os.path.islink(path) else path
            by_file_name.setdefault(os.path.basename(real), []).append(name)
        found: dict[str, Writer] = {}
        for descriptor, target in _open_files():
            for name in by_file_name.get(target.rpartition("/")[2], ()):
                writer = _writer_at(descriptor, self._folder.path(name))
                if writer and (name not in found or found[name].appends):
                    found[name] = writer
        return found | {name: Writer(None) for name in names if name not in found and self._seems_open(name)}

    def still_writes(self, name: str, writer: Writer) -> bool:
        """Much cheaper than `find`. If False, some other process may yet have the file."""
        if writer.descriptor is None:
            return self._seems_open(name)
        return _writer_at(writer.descriptor, self._folder.path(name)) == writer

    def _seems_open(self, name: str) -> bool:
        return name in self._opens and name in self._written and not _can_lease(self._folder.path(name))


def _open_files() -> Iterator[tuple[str, str]]:
    for process in filter(str.isdigit, _listing("/proc")):
        for number in _listing(f"/proc/{process}/fd"):
            descriptor = f"/proc/{process}/fd/{number}"
            try:
                target = os.readlink(descriptor)
            except OSError:  # closed meanwhile
                continue
            yield descriptor, target


def _listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:  # it has ended, or is not ours to see
        return []


def _writer_at(descriptor: str, path: str) -> Writer | None:
    with suppress(OSError), open(descriptor.replace("/fd/", "/fdinfo/"), "rb") as details:
        flags = next((int(line.split()[1], 8) for line in details if line.startswith(b"flags:")), 0)
        if flags & (os.O_WRONLY | os.O_RDWR) and os.path.samefile(descriptor, path):
            return Writer(descriptor, bool(flags & os.O_APPEND))
    return None


def _can_lease(path: str) -> bool:
    """Linux gives a file's owner a read lease only if no one has it open for writing.

    A refusal proves nothing, since network mounts refuse too.
    """
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        number = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        # A writer that comes at this moment has us signalled. SIGIO would be fatal; SIGURG is ignored.
        fcntl.fcntl(number, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(number, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(number, fcntl.F_SETLEASE, fcntl.F_UNLCK)  # a fork could keep it past our close
    except OSError:
        return False
    finally:
        os.close(number)
    return True
