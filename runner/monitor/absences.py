"""Runs and jobs that the store has as running, though their process is gone or does not answer.

Only a live daemon or worker puts such rows right, so whoever looks meanwhile has to be told.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from runner.declaring import options
from runner.monitor import members
from runner.monitor.members import Process
from runner.stores.protocol import Store
from runner.stores.records import JobRecord, RunRecord

#: Each completes "its process is ...".
Absence = Literal["gone", "not answering"]


class Absences:
    def __init__(self, store: Store, live: Sequence[Process] | None = None) -> None:
        self._store = store
        live = members.processes(store) if live is None else live
        self._orphans = store.members.orphans()
        silent = [each for each in live if each.is_silent]
        # A heartbeat names only each handler's oldest run. Its other runs are surely in a silent process
        # if no other process has the handler.
        named = [run for each in silent if each.heartbeat for run in each.heartbeat["running"]]
        self._silent_ids = {run["job_id"] or run["run_id"] for run in named}
        self._silent_handlers = {name for each in silent for name in each.profile["handlers"]}.difference(
            *(each.profile["handlers"] for each in live if not each.is_silent)
        )

    def of(self, record: RunRecord | JobRecord) -> Absence | None:
        if record.state != "running":
            return None
        if record.id in self._orphans.jobs or record.id in self._orphans.runs:
            return "gone"
        if record.id in self._silent_ids or record.handler in self._silent_handlers:
            return "not answering"
        return None

    def by_handler(self) -> dict[str, Absence]:
        """For each handler with such a run or job. "gone" wins."""
        found: dict[str, Absence] = {}
        if any(self._orphans) or self._silent_ids or self._silent_handlers:
            running: list[RunRecord | JobRecord] = [
                *self._store.history.find(state="running", limit=options.LARGEST),
                *self._store.jobs.find("running", limit=options.LARGEST),
            ]
            for record in running:
                if (absence := self.of(record)) and found.get(record.handler) != "gone":
                    found[record.handler] = absence
        return found
