"""Telling a dead peer from a busy or stopped one: each holds a lock on a file of its own.

The kernel drops a `lockf` lock when its process dies, and a forked child does not inherit it. It
also drops it when the process closes any descriptor of that file, so a process never opens the
files that it holds; `_held` is shared by all its stores for that reason.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import Protocol

from runner.stores.sqlite.sidecars import make_folder, match_owner

if sys.platform != "win32":
    import fcntl

_held: dict[str, int] = {}


class Liveness(Protocol):
    def hold(self, peer: int) -> None: ...

    def release(self, peer: int) -> None: ...

    def alive(self, peer: int, silent_for: float) -> bool: ...


class LockFiles:
    def __init__(self, store: str) -> None:
        self._store = store
        self._folder = f"{store}-peers"

    def _path(self, peer: int) -> str:
        return os.path.join(self._folder, str(peer))

    def hold(self, peer: int) -> None:
        self.release(peer)  # a store that was deleted may have left this number behind
        make_folder(self._folder, self._store)
        path = self._path(peer)
        _held[path] = os.open(path, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
        match_owner(path, self._store)
        fcntl.lockf(_held[path], fcntl.LOCK_EX | fcntl.LOCK_NB)

    def release(self, peer: int) -> None:
        path = self._path(peer)
        with suppress(FileNotFoundError):
            os.unlink(path)
        if (descriptor := _held.pop(path, None)) is not None:
            os.close(descriptor)

    def alive(self, peer: int, silent_for: float) -> bool:
        path = self._path(peer)
        if _is_held(path):
            return True
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            # Shared, so that two processes that ask at once do not take each other for the peer.
            fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return True
        finally:
            os.close(descriptor)
        return False


def _is_held(path: str) -> bool:
    """By this process. After a join that failed to commit, another may have been given the number."""
    try:
        return os.fstat(_held[path]).st_nlink > 0 or not os.path.exists(path)
    except (KeyError, OSError):
        return False


class OwnPeers:
    """Peers that joined here are alive. Without file locks, others are until they fall silent."""

    SILENCE = 30.0

    def __init__(self, shared: bool) -> None:
        self._shared = shared
        self._own: set[int] = set()

    def hold(self, peer: int) -> None:
        self._own.add(peer)

    def release(self, peer: int) -> None:
        self._own.discard(peer)

    def alive(self, peer: int, silent_for: float) -> bool:
        return peer in self._own or (self._shared and silent_for < self.SILENCE)


def _after_fork() -> None:
    while _held:
        os.close(_held.popitem()[1])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
