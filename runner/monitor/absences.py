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
        silent = [each.id for each in live if each.is_silent]
        self._unanswered = store.members.orphans(also=silent) if silent else self._orphans

    def of(self, record: RunRecord | JobRecord) -> Absence | None:
        if record.state != "running":
            return None
        if record.id in self._orphans.jobs or record.id in self._orphans.runs:
            return "gone"
        if record.id in self._unanswered.jobs or record.id in self._unanswered.runs:
            return "not answering"
        return None

    def by_handler(self) -> dict[str, Absence]:
        """For each handler with such a run or job. "gone" wins."""
        found: dict[str, Absence] = {}
        if any(self._unanswered):
            running: list[RunRecord | JobRecord] = [
                *self._store.history.find(state="running", limit=options.LARGEST),
                *self._store.jobs.find("running", limit=options.LARGEST),
            ]
            for record in running:
                if (absence := self.of(record)) and found.get(record.handler) != "gone":
                    found[record.handler] = absence
        return found
