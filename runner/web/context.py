"""What a request works with."""

from __future__ import annotations

from flask import current_app, g, jsonify, make_response, render_template, request
from werkzeug import Response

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


def say(message: str) -> Response:
    """The answer to an order that was carried out."""
    if wants_json():
        return jsonify(message=message)
    return make_response(render_template("notice.html", status=200, title="Done", message=message))
