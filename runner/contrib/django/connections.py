"""Django's connections around a handler: what Django itself does around a request.

A connection belongs to a thread. A plain handler uses that of its own thread. The ORM calls of all coroutine
handlers go to one thread, which asgiref keeps, and share its connection.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from asgiref.sync import SyncToAsync
from django.db import connections


class _Kept(threading.local):
    """The connections that earlier handlers on this thread opened, and that CONN_MAX_AGE kept open."""

    def __init__(self) -> None:
        self.by_alias: dict[str, object] = {}


_kept = _Kept()


@contextmanager
def on_this_thread() -> Iterator[None]:
    """A view, or another handler, may be calling the handler. A working connection of theirs stays open."""
    kept, _kept.by_alias = _kept.by_alias, {}
    theirs = {}
    for each in _open():
        if kept.get(each.alias) is each.connection:
            each.close_if_unusable_or_obsolete()
            _close_if_dead(each)
        else:
            if each.errors_occurred:
                _close_if_dead(each)
            theirs[each.alias] = each.connection
    try:
        yield
    finally:
        ours = [each for each in _open() if theirs.get(each.alias) is not each.connection]
        for each in ours:
            each.close_if_unusable_or_obsolete()
        _kept.by_alias = {each.alias: each.connection for each in ours}


class _SharedThread:
    """It takes its work in order, so a check that is queued first needs no waiting for."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._handlers = 0
        self._has_check_queued = False

    @contextmanager
    def used(self) -> Iterator[None]:
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        with self._lock:
            self._handlers += change
            if self._has_check_queued or (change < 0 and self._handlers):
                return
            with suppress(RuntimeError):  # the interpreter is exiting
                SyncToAsync.single_thread_executor.submit(self._check)
                self._has_check_queued = True

    def _check(self) -> None:
        with self._lock:
            self._has_check_queued = False
            is_idle = not self._handlers
        for each in _open():
            if is_idle:  # otherwise a handler may be in the middle of an `aiterator()`
                each.close_if_unusable_or_obsolete()
            else:
                _close_if_dead(each)


on_the_shared_thread = _SharedThread().used


def _open() -> list[Any]:
    """Those in a transaction are left out: it is a caller's, or a test's."""
    known = connections.all(initialized_only=True)
    return [each for each in known if each.connection is not None and not each.in_atomic_block]


def _close_if_dead(database: Any) -> None:
    """Django asks the server only under CONN_HEALTH_CHECKS, or after a query has failed."""
    if database.connection is not None and not database.is_usable():
        database.close()
