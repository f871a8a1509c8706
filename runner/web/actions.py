"""What the buttons do. Each answers with a sentence on what came of it."""

from __future__ import annotations

from flask import Blueprint, jsonify, make_response, render_template
from werkzeug import Response

from runner.errors import UsageError
from runner.jobs.job import Jobs
from runner.monitor import steering
from runner.web import addresses
from runner.web.context import store, wants_json

blueprint = Blueprint("actions", __name__)


@blueprint.post("/handler/poke")
def poke() -> Response:
    name = addresses.handler_name()
    poked, _ = steering.poke(store(), name)
    if not poked:
        raise UsageError(f"No running daemon has {name}, so nothing was poked.")
    return _say(f"Poked {', '.join(poked)}.")


@blueprint.post("/handler/<any(pause, resume):order>")
def hold(order: str) -> Response:
    return _hold(order, addresses.handler_name())


@blueprint.post("/all/<any(pause, resume):order>")
def hold_all(order: str) -> Response:
    return _hold(order, None)


@blueprint.post("/jobs/<int:number>/retry")
def retry(number: int) -> Response:
    Jobs(store()).retry(number)
    return _say(f"Job {number} is queued again.")


@blueprint.post("/jobs/<int:number>/cancel")
def cancel(number: int) -> Response:
    if Jobs(store()).cancel(number).state == "cancelled":
        return _say(f"Job {number} is cancelled.")
    return _say(f"Job {number} is running, and has been asked to stop.")


def _hold(order: str, which: str | None) -> Response:
    names, reached = (steering.pause if order == "pause" else steering.resume)(store(), which)
    later = "" if reached else " No daemon or worker is there to hear it; it holds for the next to start."
    return _say(f"{order.capitalize()}d {', '.join(names or ['everything'])}.{later}")


def _say(message: str) -> Response:
    if wants_json():
        return jsonify(message=message)
    return make_response(render_template("notice.html", status=200, title="Done", message=message))
