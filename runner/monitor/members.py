"""The daemons and workers on a store, as they last described themselves."""

from __future__ import annotations

import json
from typing import NamedTuple

from runner.runtime.messages import Heartbeat, Profile
from runner.stores.protocol import Store

#: A timer that has overslept, or a process that has been silent, for this long has stalled.
STALLED_SECONDS = 15.0


class Process(NamedTuple):
    """A live daemon or worker."""

    id: int
    profile: Profile
    heartbeat: Heartbeat | None  # None until its first heartbeat
    silent_for: float

    @property
    def name(self) -> str:
        return f"{self.profile['kind']} {self.profile['pid']} on {self.profile['host']}"

    @property
    def reload_error(self) -> str | None:
        """Why it still runs older code. That is not ill health."""
        return self.heartbeat.get("reload_error") if self.heartbeat else None

    @property
    def is_silent(self) -> bool:
        """It is frozen or cut off, or has died where the store learns of that only from silence."""
        return self.silent_for > STALLED_SECONDS

    @property
    def is_stopping(self) -> bool:
        """It finishes what it has, and starts nothing new."""
        return bool(self.heartbeat and self.heartbeat["stopping"])

    @property
    def stuck_jobs(self) -> list[str]:
        """If jobs that have lasted far too long hold all of its threads: their handlers."""
        return self.heartbeat.get("stuck_jobs", []) if self.heartbeat else []

    @property
    def source_errors(self) -> dict[str, str]:
        """By handler, the error of a source that raised and ended."""
        return dict(self.heartbeat.get("broken", {})) if self.heartbeat else {}

    def takes(self, queue: str) -> bool:
        return self.profile["queues"] is None or queue in self.profile["queues"]


def processes(store: Store) -> list[Process]:
    return [
        Process(
            member.id,
            json.loads(member.profile),
            json.loads(member.heartbeat or "null") or None,
            member.silent_for,
        )
        for member in store.members.alive()
    ]
