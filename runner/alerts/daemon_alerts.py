"""Alerts about the daemon itself, from its supervisor: it cannot start or reload, or an error has stopped it.

Something that restarts a broken daemon every few seconds must not cause a message each time. So the time of
the last one is kept in the store and, since the store may be what has failed, in a file too.
"""

from __future__ import annotations

import hashlib
import logging
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

from runner.alerts import messages
from runner.alerts.announcer import topic_of
from runner.alerts.destinations import Destination, Message, notify_destinations
from runner.errors import RunnerError
from runner.stores.protocol import Store
from runner.wording import headline

_REMINDER_SECONDS = 3600.0


class DaemonAlerts:
    """Messages go out on threads of their own, in order for each destination."""

    def __init__(self, urls: Sequence[str], name: str, store: Callable[[], Store | None]) -> None:
        """`name` tells this daemon from the machine's others. `store` opens its store, if that exists."""
        self._name, self._store = name, store
        self._senders = {each: ThreadPoolExecutor(1, "runner-alerts") for each in notify_destinations(urls)}

    def report(self, what: str, details: str) -> None:
        """`what` follows the daemon's name, as "cannot start" does."""
        message = messages.about_daemon(f"{self._name} {what}: {headline(details)}", details)
        for destination, sender in self._senders.items():
            sender.submit(self._send_failure, destination, message)

    def report_running(self) -> None:
        for destination, sender in self._senders.items():
            sender.submit(self._send_recovery, destination)

    def close(self) -> None:
        for sender in self._senders.values():
            sender.shutdown()

    def _send_failure(self, destination: Destination, message: Message) -> None:
        sent_at, is_open, _ = self._read_state(destination)
        is_recent = abs(time.time() - sent_at) < _REMINDER_SECONDS
        if not (is_open and is_recent) and self._send(destination, message):
            self._write_state(destination, True, is_recent)

    def _send_recovery(self, destination: Destination) -> None:
        """Not soon after a second failure, so that starting and failing by turns stays one incident."""
        sent_at, is_open, is_relapse = self._read_state(destination)
        if is_open and not (is_relapse and abs(time.time() - sent_at) < _REMINDER_SECONDS):
            message = messages.about_daemon(f"{self._name} has recovered", "Its code is running.", "success")
            if self._send(destination, message):
                self._write_state(destination, False, False)

    @staticmethod
    def _send(destination: Destination, message: Message) -> bool:
        if problem := destination.send(message):
            logging.getLogger("runner").warning("An alert did not reach %s: %s", destination.name, problem)
        return problem is None

    def _read_state(self, destination: Destination) -> tuple[float, bool, bool]:
        """When the last message went, whether it told of a failure, and whether that followed a recovery."""
        notes = ["0 0 0"]
        with suppress(OSError, ValueError), open(self._file(destination)) as file:
            notes.append(file.read())
        with suppress(RunnerError):
            if store := self._store():
                with closing(store):
                    notes.append(store.notes.get(topic_of(destination)).get(self._name, ""))
        fields = max((tuple(map(int, note.split())) for note in notes if _is_whole(note)), key=lambda f: f[0])
        return fields[0] / 1000, bool(fields[1]), bool(fields[2])

    def _write_state(self, destination: Destination, is_open: bool, is_relapse: bool) -> None:
        note = f"{time.time() * 1000:.0f} {is_open:d} {is_relapse:d}"
        with suppress(OSError):
            os.makedirs(os.path.dirname(path := self._file(destination)), 0o700, exist_ok=True)
            with open(path, "w") as file:
                file.write(note)
        with suppress(RunnerError):
            if store := self._store():
                with closing(store):
                    store.notes.set(topic_of(destination), {self._name: note})

    def _file(self, destination: Destination) -> str:
        """systemd names a unit's own folder in STATE_DIRECTORY."""
        home = os.environ.get("STATE_DIRECTORY", "").split(":")[0] or os.environ.get("XDG_STATE_HOME")
        name = hashlib.sha256(os.fsencode(f"{destination.key} {self._name}")).hexdigest()[:16]
        return os.path.join(home or os.path.expanduser("~/.local/state"), "runner-alerts", name)


def _is_whole(note: str) -> bool:
    return len(fields := note.split()) == 3 and all(map(str.isdecimal, fields))
