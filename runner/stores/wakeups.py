"""Calling a store's listeners, from one thread that runs while there are any."""

from __future__ import annotations

import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from typing import Protocol

from runner.stores.records import Topic

TOPICS: tuple[Topic, ...] = ("jobs", "control")
#: Seconds between spare wake-ups, which cover for a signal that was lost with its sender.
SPARE_WAKE = 10.0

_log = logging.getLogger("runner.store")


class Receiver(Protocol):
    """One process's end of a store's signals. It hears whatever is sent once it has been made."""

    def receive(self) -> Iterable[Topic]:
        """Wait for signals, for `SPARE_WAKE` at the most."""

    def interrupt(self) -> None:
        """Make `receive` return, from another thread."""

    def close(self) -> None: ...

    def abandon(self) -> None:
        """In a forked child: let go without disturbing the parent."""


class Listeners:
    def __init__(self, open_receiver: Callable[[], Receiver] | None) -> None:
        self._open_receiver = open_receiver
        self._reset()
        _everyone.add(self)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._callbacks: dict[object, Callable[[Topic], None]] = {}
        self._receiver: Receiver | None = None
        self._thread: threading.Thread | None = None

    def add(self, wake: Callable[[Topic], None]) -> Callable[[], None]:
        token = object()
        with self._lock:
            self._callbacks[token] = wake
            if self._open_receiver and not self._receiver:
                try:
                    self._receiver = self._open_receiver()
                except BaseException:
                    del self._callbacks[token]
                    raise
                self._thread = threading.Thread(
                    target=self._relay, args=(self._receiver,), name="runner-store-listener", daemon=True
                )
                self._thread.start()
        return lambda: self._remove([token])

    def clear(self) -> None:
        self._remove(list(self._callbacks))

    def _remove(self, tokens: list[object]) -> None:
        with self._lock:
            for token in tokens:
                self._callbacks.pop(token, None)
            if self._callbacks or not self._receiver:
                return
            self._receiver.interrupt()
            thread, self._receiver = self._thread, None
        if thread and thread is not threading.current_thread():
            thread.join(timeout=5)  # a callback may be waiting for the thread that stops it

    def call(self, topics: Iterable[Topic]) -> None:
        for topic in topics:
            for wake in list(self._callbacks.values()):
                try:
                    wake(topic)
                except Exception:
                    _log.exception("A listener of the store failed")

    def _relay(self, receiver: Receiver) -> None:
        while self._uses(receiver):
            try:
                topics = receiver.receive()
            except OSError:  # out of descriptors, say: poll until it passes
                time.sleep(0.5)
                topics = TOPICS
            self.call(topics)
        receiver.close()

    def _uses(self, receiver: Receiver) -> bool:
        with self._lock:  # or this thread could hear an interruption before the receiver is let go
            return self._receiver is receiver

    def _after_fork(self) -> None:
        if self._receiver:
            self._receiver.abandon()
        self._reset()


_everyone: weakref.WeakSet[Listeners] = weakref.WeakSet()


def _after_fork() -> None:
    for listeners in list(_everyone):
        listeners._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
