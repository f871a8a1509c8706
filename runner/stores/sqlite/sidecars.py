"""The small files beside a store belong to whoever owns the store, and are as private as it is."""

from __future__ import annotations

import os
import stat
import struct
import sys
from contextlib import suppress

#: A device and an inode. No other file can take them while this one is open.
Identity = tuple[int, int]
MISSING: Identity = (0, 0)

# From statx(2), and the same on every architecture.
_AT_FDCWD, _STATX_BTIME = -100, 0x800
_STATX = struct.Struct("=I76xqI164x")  # the mask, and the birth time's seconds and nanoseconds


def make_folder(folder: str, store: str) -> None:
    with suppress(FileExistsError):
        os.mkdir(folder, 0o700)
        match_owner(folder, store)


def match_owner(path: str, store: str) -> None:
    """So that a command run as root locks no service out, and a store shared by a group stays so."""
    if sys.platform == "win32":  # there, a file takes its rights from its folder
        return
    model = os.stat(store)
    mode = stat.S_IMODE(model.st_mode) & 0o666
    with suppress(PermissionError):
        os.chown(path, model.st_uid if os.geteuid() == 0 else -1, model.st_gid, follow_symlinks=False)
    with suppress(PermissionError):  # some file systems have no modes
        os.chmod(path, mode | (mode & 0o444) >> 2 if os.path.isdir(path) else mode)


def identify(file: str | int) -> Identity:
    """Which file a name or a descriptor leads to, or `MISSING`."""
    try:
        found = os.stat(file)
    except (FileNotFoundError, NotADirectoryError):
        return MISSING
    return found.st_dev, found.st_ino


def born_at(path: str) -> int:
    """When the file was made, in nanoseconds, or 0. It tells apart two files that have had one inode.

    Only on Linux is it a time that no program can set, and `os.stat` does not give it there.
    """
    if sys.platform != "linux":
        return 0
    import ctypes

    statx, found = getattr(ctypes.pythonapi, "statx", None), ctypes.create_string_buffer(_STATX.size)
    if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, found):
        return 0
    mask, seconds, nanoseconds = _STATX.unpack(found.raw)
    return int(seconds * 10**9 + nanoseconds) if mask & _STATX_BTIME else 0
