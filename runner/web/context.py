"""What a request works with."""

from __future__ import annotations

from flask import current_app, g, request

from runner.monitor import Absence, Absences
from runner.stores.protocol import Store
from runner.stores.records import JobRecord, RunRecord

EXTENSION = "runner.store"


def store() -> Store:
    found: Store = current_app.extensions[EXTENSION]
    return found


def absence_of(record: RunRecord | JobRecord) -> Absence | None:
    """The store is asked once for each page, and only if that shows something as running."""
    if record.state != "running":
        return None
    if "absences" not in g:
        g.absences = Absences(store())
    absences: Absences = g.absences
    return absences.of(record)


def wants_json() -> bool:
    return request.accept_mimetypes.best == "application/json"
