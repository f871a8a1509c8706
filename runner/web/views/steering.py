"""Poking, pausing, resuming and backfilling handlers."""

from __future__ import annotations

import time

from flask import Blueprint, abort, g, redirect, render_template, request, url_for
from werkzeug import Response

from runner import monitor
from runner.errors import UsageError
from runner.monitor import HandlerView, Process, steering
from runner.web import addresses
from runner.web.context import say, store
from runner.web.views import handlers
from runner.wording import counted, some

blueprint = Blueprint("steering", __name__)


@blueprint.post("/handler/poke")
def poke() -> Response:
    name, asked_at = addresses.handler_name(), time.monotonic()
    poked, daemons = steering.poke(store(), name)
    if not poked:
        raise UsageError(f"No running daemon has {name}, so nothing was poked.")
    if not steering.answering(store(), daemons, asked_at):
        silent = some([daemon.name for daemon in daemons])
        abort(
            504,
            f"The {silent} did not answer. If it comes back it may still run {name}; if it has died, not.",
        )
    return say(f"Poked {', '.join(poked)}.")


@blueprint.post("/handler/<any(pause, resume):order>")
def hold(order: str) -> Response:
    names = steering.select(store(), addresses.handler_name())
    views = [each for each in monitor.overview(store()).handlers if each.name in names]
    changed = [each.name for each in views if _changes(order, each) or (order == "resume" and each.given_up)]
    if not changed:
        abort(
            409,
            f"{some(names)} is {'already' if order == 'pause' else 'not'} paused, so nothing was changed.",
        )
    return say(f"{order.capitalize()}d {some(changed)}.{_unheard(_give(order, changed))}")


@blueprint.get("/handlers/<any(pause, resume):order>")
def ask(order: str) -> str:
    show, groups = handlers.chosen(monitor.overview(store()))
    names = [each.name for each in groups[show] if each.listing and _changes(order, each)]
    return render_template("ask_handlers.html", order=order, names=sorted(names))


@blueprint.post("/handlers/<any(pause, resume):order>")
def hold_many(order: str) -> str:
    """Only those that it changed go into the undo, so an earlier pause outlasts both."""
    wanted = set(request.form.getlist("name"))
    views = monitor.overview(store()).handlers
    changed = [each.name for each in views if each.name in wanted and _changes(order, each)]
    if not changed:
        abort(409, f"No handler was chosen that is {'not paused yet' if order == 'pause' else 'paused'}.")
    unheard = _unheard(_give(order, changed))
    left = f" {counted(len(wanted) - len(changed), 'other')} needed no change." if wanted - {*changed} else ""
    return render_template("held.html", order=order, names=changed, note=left + unheard)


@blueprint.route("/handler/backfill", methods=["GET", "POST"])
def backfill() -> Response | tuple[str, int]:
    """The form only counts. A post then queues the range that was counted."""
    if not g.trusted:
        abort(401, "A backfill needs the token.")
    name, errors, slots = addresses.handler_name(), dict[str, str](), None
    listing = monitor.listings(store()).get(name) or abort(404, f"No daemon has published {name}.")
    if "start" in request.args:
        start, end = request.args["start"], request.args.get("end", "")
        is_order = request.method == "POST"
        try:
            slots = steering.backfill(
                store(), name, start, end, "again" in request.args, dry_run=not is_order
            )
        except UsageError as error:
            field, _, reason = str(error).partition(": ")
            errors = {field: reason} if field in ("start", "end") else {"": str(error)}
        if is_order and slots:
            return redirect(url_for("handlers.handler", name=name), 303)
    page = render_template("backfill.html", name=name, zone=listing["zone"], errors=errors, slots=slots)
    return page, 400 if errors else 200


def _changes(order: str, handler: HandlerView) -> bool:
    return handler.paused != (order == "pause")


def _give(order: str, names: list[str]) -> list[Process]:
    return (steering.pause if order == "pause" else steering.resume)(store(), names)[1]


def _unheard(reached: list[Process]) -> str:
    if any(not process.is_silent for process in reached):
        return ""
    return " No daemon or worker is there to hear it; it holds for the next to start."
