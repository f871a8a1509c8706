"""Enqueuing a job from a form, built from the parameters that workers have published; and messages."""

from __future__ import annotations

import json
from typing import Any

from flask import Blueprint, abort, g, redirect, render_template, request, url_for
from werkzeug import Response

from runner.errors import UsageError
from runner.jobs import codec
from runner.jobs.enqueuing import Enqueuer
from runner.jobs.job import Jobs
from runner.jobs.published import Published, PublishedHandler
from runner.web import addresses
from runner.web.context import store

blueprint = Blueprint("enqueue", __name__)

_OPTIONS = ("queue", "delay", "key", "label")
#: Goes before a parameter's name in its field's, since it may be called "queue" too.
_ARGUMENT = "argument-"


@blueprint.before_request
def _needs_token() -> None:
    if not g.trusted:
        abort(401, "Enqueuing and sending need the token.")


@blueprint.route("/jobs/<int:number>/send", methods=["GET", "POST"])
def message(number: int) -> Response | tuple[str, int]:
    job, errors = Jobs(store()).get(number), dict[str, str]()
    if request.method == "POST":
        try:
            value = json.loads(request.form.get("value", "").strip() or "null")
            Jobs(store()).send(number, request.form.get("name", "").strip(), value)
            return redirect(url_for("jobs.job", number=number), 303)
        except UsageError as error:
            where, _, reason = str(error).partition(": ")
            field = {"send(name)": "name", "send(value)": "value"}.get(where, "")
            errors[field] = reason if field else str(error)
        except (ValueError, RecursionError):
            errors["value"] = 'This is not JSON. Put text in double quotes, as in "yes".'
    steps = store().workflows.steps(number)
    awaited = next((step.name for step in steps if step.kind == "wait_for" and not step.finished_at), "")
    return render_template("send.html", job=job, awaited=awaited, errors=errors), 400 if errors else 200


@blueprint.route("/enqueue", methods=["GET", "POST"])
def form() -> Response | tuple[str, int]:
    published, name = Published(store()).handlers, addresses.text("handler")
    handler = published.get(name or "")
    errors: dict[str, str] = {}
    if name and handler is None:
        errors["handler"] = f"No worker has published {name}. Start one that has it."
    if request.method == "POST" and handler and (job_id := _enqueue(handler, errors)) is not None:
        return redirect(url_for("jobs.job", number=job_id), 303)
    page = render_template("enqueue.html", names=list(published), handler=handler, errors=errors)
    return page, 400 if errors else 200


def _enqueue(handler: PublishedHandler, errors: dict[str, str]) -> int | None:
    """The new job's id; or None, with `errors` filled in for each field, and under "" for the whole."""
    arguments: dict[str, Any] = {}
    for parameter in handler.parameters:
        field = _ARGUMENT + parameter.name
        try:
            if text := request.form.get(field, "").replace("\r\n", "\n"):
                arguments[parameter.name] = parameter.from_text(text)
            elif parameter.required:
                errors[field] = "This is needed."
        except UsageError as error:
            errors[field] = str(error)
    options: dict[str, Any] = {
        name: text for name in _OPTIONS if (text := request.form.get(name, "").strip())
    }
    for name, text in options.items():
        try:
            Enqueuer(Jobs(store()), **{name: text})
        except UsageError as error:
            errors[name] = str(error).removeprefix(f"using({name}): ")
    if errors:
        return None
    try:
        (job,) = Enqueuer(Jobs(store()), **options, replace=False).enqueue(handler.name, **arguments)
    except UsageError as error:
        at_fault = error.parameter if isinstance(error, codec.BadValue) else None
        errors[f"{_ARGUMENT}{at_fault}" if at_fault in arguments else ""] = str(error)
        return None
    if not job.created:
        errors["key"] = f"Job {job.id} has this key and is still {job.state}, so nothing was enqueued."
        return None
    return job.id
