"""Which files a watched folder holds, and the version of each. A name is a path relative to the folder."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple


class Selection(NamedTuple):
    """Patterns are for one part of a path, and match in any letter case."""

    patterns: Sequence[str] = ("*",)
    #: Files and subfolders to leave out.
    ignore: Sequence[str] = ()
    recursive: bool = False
    #: Leave out a subfolder that holds a file of this name, as "pyvenv.cfg" marks a virtual environment.
    ignore_holding: str | None = None
    #: Whether a replacement with the same size and time is a new version. Such versions are not worth
    #: storing: they change on a remount or a restore, when the files have not.
    by_inode: bool = False


class Folder:
    def __init__(self, path: str, selection: Selection, warn: Callable[..., None]) -> None:
        self.root = os.path.abspath(os.path.expanduser(path))
        #: If the path turned out to be a file: its name, and `root` is its folder.
        self.only: str | None = None
        self._selection, self._warn = selection, warn
        self._patterns = [pattern.lower() for pattern in selection.patterns]
        self._ignore = [pattern.lower() for pattern in selection.ignore]

    @property
    def recursive(self) -> bool:
        return self._selection.recursive and self.only is None

    def path(self, name: str) -> str:
        return os.path.join(self.root, name)

    def identity(self) -> tuple[int, int] | None:
        """What tells this folder from one that replaces it, through a link too. None while it is away."""
        try:
            found = os.stat(self.root)
        except OSError as error:
            self._warn("Waiting for the watched folder %s: %s", self.root, error.strerror)
            return None
        if self.only is None and stat.S_ISREG(found.st_mode):
            self.root, self.only = os.path.split(self.root)
            return self.identity()
        return found.st_dev, found.st_ino

    def version(self, name: str, known: str | None = None) -> str | None:
        """What tells this content of the file from others; None if it is not there, `known` if unsure."""
        try:
            found = os.stat(self.path(name))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:  # a share that does not answer has not lost its files
            self._cannot_read(error)
            return known
        if not stat.S_ISREG(found.st_mode):
            return None
        version = f"{found.st_size}:{found.st_mtime_ns}"
        return f"{version}:{found.st_ino}:{found.st_ctime_ns}" if self._selection.by_inode else version

    def names(self) -> Iterator[str]:
        if self.only is not None:
            yield self.only
            return
        tops = [""]
        while tops:
            for folder, subfolders, files in os.walk(self.path(tops.pop()), onerror=self._cannot_read):
                inside = folder.removeprefix(self.path(""))
                if not self.recursive or (inside and self._selection.ignore_holding in files):
                    subfolders.clear()
                    if inside:
                        continue
                subfolders[:] = [name for name in subfolders if not self._ignores(name)]
                if not inside:
                    tops += filter(self._leads_into_ignored, subfolders)
                yield from (os.path.join(inside, file) for file in files if self._wants(file))

    def matches(self, name: str) -> bool:
        if self.only is not None:
            return name == self.only
        folder, file = os.path.split(name)
        return self._wants(file) and (not folder or self.includes_subfolder(folder))

    def includes_subfolder(self, name: str) -> bool:
        parts, marker = name.split(os.sep), self._selection.ignore_holding
        if not self.recursive or any(map(self._ignores, parts)):
            return False
        above = (os.path.join(self.root, *parts[: depth + 1]) for depth in range(len(parts)))
        return marker is None or not any(os.path.exists(os.path.join(each, marker)) for each in above)

    def _leads_into_ignored(self, name: str) -> bool:
        """Links to folders are not followed, but for these: a Kubernetes volume has `sub -> ..data/sub`."""
        if not os.path.islink(path := self.path(name)):
            return False
        parts = os.path.relpath(os.path.realpath(path), os.path.realpath(self.root)).split(os.sep)
        return parts[0] not in (os.curdir, os.pardir) and self._ignores(parts[0])

    def _wants(self, file: str) -> bool:
        return any(fnmatchcase(file.lower(), pattern) for pattern in self._patterns) and not self._ignores(
            file
        )

    def _ignores(self, part: str) -> bool:
        return any(fnmatchcase(part.lower(), pattern) for pattern in self._ignore)

    def _cannot_read(self, error: OSError) -> None:
        self._warn("The watched path %s cannot be read: %s", error.filename, error.strerror)
