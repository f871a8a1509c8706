"""Stored schedules. Their names are customers' text, so all of this needs the token."""

from __future__ import annotations

from flask import Blueprint, abort, g, render_template, request
from werkzeug import Response

from runner.jobs.schedules import Schedules, StoredSchedule
from runner.web import addresses, paging
from runner.web.context import say, store

blueprint = Blueprint("schedules", __name__)


@blueprint.before_request
def _needs_token() -> None:
    if not g.trusted:
        abort(401, "Stored schedules need the token.")


@blueprint.get("/schedules")
def index() -> str:
    handler, search, counts = addresses.text("handler"), addresses.text("q"), store().schedules.counts()
    total = sum(count.schedules for count in counts if handler in (None, count.handler))
    page = paging.from_cursor(
        lambda cursor, count: Schedules(store()).list(handler, search and search.strip(), cursor, count),
        lambda rows: rows[-1].name,
        lambda: None if search else total,
    )
    return render_template("schedules.html", page=page, counts=counts)


@blueprint.post("/schedule/<any(pause, resume):order>")
def hold(order: str) -> Response:
    schedule, schedules = _get(), Schedules(store())
    if schedule.paused == (order == "pause"):
        abort(
            409,
            f"{schedule.name} is {'already' if schedule.paused else 'not'} paused, so nothing was changed.",
        )
    if not (schedules.pause if order == "pause" else schedules.resume)(schedule.name):
        _get()
    return say(f"{order.capitalize()}d {schedule.name}.")


@blueprint.route("/schedule/delete", methods=["GET", "POST"])
def delete() -> str:
    schedule = _get()
    if request.method != "POST":
        return render_template("ask_delete.html", schedule=schedule)
    Schedules(store()).delete(schedule.name)
    return render_template("deleted.html", schedule=schedule)


def _get() -> StoredSchedule:
    name = request.args.get("name", "")
    return Schedules(store()).get(name) or abort(409, f"There is no schedule called {name} any more.")
