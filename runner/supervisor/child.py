"""One child process, as its supervisor sees it.

Its threads only wait, and pass on what they hear, so a child that is stuck never holds the supervisor up.
"""

from __future__ import annotations

import logging
import math
import os
import signal
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, NamedTuple

from runner.supervisor import signals
from runner.supervisor.channel import Message, connected_pair
from runner.supervisor.launcher import Launcher

#: How long the store gets to hear of abandoned runs: after the grace time, and after a second signal.
ABANDON_SECONDS, HURRIED_ABANDON_SECONDS = 3.0, 0.5
#: How long a child gets to exit when it has no run to wait for.
_EXIT_SECONDS = 1.0
_GUARDIAN_SECONDS = 5.0
#: Even with no grace, an idle child gets the moment that it needs to leave the store.
_LEAST_GRACE = 0.1


class Failure(NamedTuple):
    reason: str
    exit_code: int
    traceback: str | None = None

    def log(self, heading: str) -> None:
        """The heading stands above a traceback. A failure without one says all in its reason."""
        if self.traceback is None:
            logging.getLogger("runner").error("%s", self.reason)
        else:
            logging.getLogger("runner").error("%s", heading, extra={"child_failure": self})


class Child:
    def __init__(self, launcher: Launcher, grace: float, hear: Callable[[Child, Message], object]) -> None:
        """`hear` is called on other threads with each message, and last of all with "exited"."""
        self._grace = grace
        self._hear = hear
        self._outbox: SimpleQueue[Message | None] = SimpleQueue()
        self.started_at = self.heard_at = time.monotonic()
        self.lateness = 0.0
        self.is_loaded = self.is_stopping = self.has_ended = self._is_abandoning = False
        #: What it said when it became ready.
        self.ready: dict[str, Any] = {}
        #: The size in bytes past which it is replaced.
        self.memory_limit = math.inf
        self.abandoned: set[str] = set()
        #: When `enforce_deadline` has something to do, on the monotonic clock.
        self.deadline = math.inf
        self._channel, theirs = connected_pair()
        with signals.blocked():
            try:
                self._process = launcher.start(theirs)
            except OSError:
                self._channel.close()
                raise
            finally:
                theirs.close()
            self.pid = self._process.pid
            self._reader = threading.Thread(target=self._read, daemon=True)
            self._reader.start()
            for task in (self._write, self._wait):
                threading.Thread(target=task, daemon=True).start()

    def send(self, kind: str, /, **details: Any) -> None:
        self._outbox.put((kind, details))

    def note_loaded(self) -> None:
        self.is_loaded = True
        if self.is_stopping:  # it may have begun a run before it heard
            self._allow(max(self._grace, _LEAST_GRACE))

    def note_ended(self) -> None:
        """Only the user's own threads and exit hooks are left, and they too get the grace time."""
        self.has_ended = True
        self._allow(max(min(self.deadline - time.monotonic(), self._grace), _EXIT_SECONDS))

    def stop(self) -> None:
        if not self.is_stopping and not self.has_ended:
            self.is_stopping = True
            self.send("stop")
            self._allow(max(self._grace, _LEAST_GRACE) if self.is_loaded else _EXIT_SECONDS)

    def abandon(self, timeout: float) -> None:
        self.is_stopping = self._is_abandoning = True
        self.send("abandon", timeout=timeout)
        self.deadline = time.monotonic() + (timeout if self.is_loaded else 0.0) + _EXIT_SECONDS

    def enforce_deadline(self) -> None:
        if time.monotonic() < self.deadline:
            return
        if not self._is_abandoning:
            self.abandon(ABANDON_SECONDS)
            return
        self.deadline = math.inf
        self._process.kill()
        if self.is_loaded and not self.has_ended and not self.abandoned:
            self.abandoned.add(f"process {self.pid} (it did not answer)")

    def cause_of_death(self) -> Failure | None:
        """For a child that exited without a word. None if that is what it was told to do."""
        code = self._process.returncode
        if self._is_abandoning or (self.is_stopping and not self.is_loaded):
            return None
        if code >= 0:
            return Failure(f"Process {self.pid} exited with code {code}", code or 1)
        name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
        return Failure(f"Process {self.pid} was killed by {name}", 128 - code)

    def _allow(self, seconds: float) -> None:
        if not self._is_abandoning:
            self.deadline = time.monotonic() + seconds

    def _write(self) -> None:
        while message := self._outbox.get():
            self._channel.send(message[0], **message[1])
        os.close(self._channel.writing)

    def _read(self) -> None:
        while message := self._channel.receive():
            self._hear(self, message)
        os.close(self._channel.reading)

    def _wait(self) -> None:
        self._process.wait()
        self._outbox.put(None)
        # The guardians of its commands hold the pipe until they have killed them, so nothing is started again
        # before that. Not for ever, though: a process that C code forked may hold it too.
        self._reader.join(_GUARDIAN_SECONDS)
        self._hear(self, ("exited", {}))
