"""Telling a dead member from a busy or stopped one: each holds an `flock` on a file of its own.

The kernel drops the lock when the process dies. A forked child would keep it, so it closes its copy.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from runner.stores.sqlite import locks
from runner.stores.sqlite.sidecars import identify, make_folder, match_owner

if sys.platform != "win32":
    import fcntl

_HEARTBEAT_GAP = 10.0
#: The descriptors of the files that this process has locked, by path.
_held: dict[str, int] = {}
#: Each hears of a descriptor that has just been locked. A copy of it keeps the member alive until closed.
on_hold: list[Callable[[int], object]] = []


class Liveness(Protocol):
    def hold(self, member: int) -> None: ...

    def mend(self, member: int) -> None:
        """Hold it again, if this process holds it and its file has been removed."""

    def release(self, member: int) -> None: ...

    def alive(self, member: int, silent_for: float) -> bool: ...


class LockFiles:
    def __init__(self, store: str) -> None:
        self._store = store
        self._folder = f"{store}-peers"

    def path(self, member: int) -> str:
        return os.path.join(self._folder, str(member))

    def hold(self, member: int) -> None:
        path = self.path(member)
        self.release(member)
        make_folder(self._folder, self._store)
        _held[path] = os.open(path, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
        match_owner(path, self._store)
        locks.patiently(1.0, locks.lock, _held[path])  # someone may be testing it
        for callback in on_hold:
            callback(_held[path])

    def mend(self, member: int) -> None:
        path = self.path(member)
        if (descriptor := _held.get(path)) is not None and identify(path) != identify(descriptor):
            self.hold(member)

    def release(self, member: int) -> None:
        path = self.path(member)
        with suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(path)
        if (descriptor := _held.pop(path, None)) is not None:
            os.close(descriptor)

    def alive(self, member: int, silent_for: float) -> bool:
        path = self.path(member)
        return path in _held or _is_locked(path, fcntl.flock)


def is_alive_in_format_1(store: str, member: int, seen_at: float, pid: int | None) -> bool:
    """Its members hold `lockf` locks, which `flock` does not see."""
    silent_for = abs(time.time() - seen_at)
    if sys.platform == "win32":
        return silent_for < OwnPeers.SILENCE
    if _is_locked(LockFiles(store).path(member), fcntl.lockf):
        return True
    # One that has copied the store's folder has lost its lock, but goes on with its heartbeats.
    return silent_for < _HEARTBEAT_GAP and pid is not None and pid != os.getpid() and _exists(pid)


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def _is_locked(path: str, lock: Callable[[int, int], object]) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        # Shared, so that two processes that ask at once do not take each other for the member.
        lock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return True
    finally:
        os.close(descriptor)
    return False


class OwnPeers:
    """Members that joined here are alive. Without file locks, others are until they fall silent."""

    SILENCE = 30.0

    def __init__(self, shared: bool) -> None:
        self._shared = shared
        self._own: set[int] = set()

    def hold(self, member: int) -> None:
        self._own.add(member)

    def mend(self, member: int) -> None:
        """It has no files."""

    def release(self, member: int) -> None:
        self._own.discard(member)

    def alive(self, member: int, silent_for: float) -> bool:
        return member in self._own or (self._shared and silent_for < self.SILENCE)


def _after_fork() -> None:
    while _held:
        os.close(_held.popitem()[1])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
