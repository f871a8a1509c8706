"""Retrying and cancelling one job, a selection, or all that match."""

from __future__ import annotations

from typing import Any

from flask import Blueprint, abort, render_template, request
from werkzeug import Response

from runner.jobs.job import STATES, Jobs
from runner.web import addresses
from runner.web.context import say, store
from runner.web.views.jobs import filters
from runner.wording import counted

blueprint = Blueprint("job_orders", __name__)

_APPLIES_TO = {
    "retry": ("failed", "cancelled"),
    "cancel": tuple(state for state in STATES if state not in ("succeeded", "failed", "cancelled")),
}


@blueprint.post("/jobs/<int:number>/<any(retry, cancel):order>")
def one(number: int, order: str) -> Response:
    jobs = Jobs(store())
    expected, job = addresses.choice("expect", _APPLIES_TO[order]), jobs.get(number)
    if not (expected and _give(order, ids=[number], state=expected)):
        if expected and job.refresh().state != expected:
            abort(409, f"Job {number} is no longer {expected}: it is {job.state}. Nothing was changed.")
        (jobs.retry if order == "retry" else jobs.cancel)(number)  # its refusal says why
    if order == "retry":
        return say(f"Job {number} is queued again.")
    if job.refresh().state == "cancelled":
        return say(f"Job {number} is cancelled.")
    return say(f"Job {number} was running, and has been asked to stop.")


@blueprint.get("/jobs/<any(retry, cancel):order>")
def ask(order: str) -> str:
    """The order will reach no job that is newer than this question."""
    jobs, chosen = Jobs(store()), _chosen()
    before = max((job.id for job in jobs.list(limit=1)), default=0) + 1
    states = [state for state in _APPLIES_TO[order] if chosen.get("state", state) == state]
    counts = {state: jobs.count(**_narrowed(chosen, state, before)) for state in states}
    counts = {state: count for state, count in counts.items() if count}
    return render_template("ask_jobs.html", order=order, chosen=chosen, counts=counts, before=before)


@blueprint.post("/jobs/<any(retry, cancel):order>")
def many(order: str) -> str:
    chosen, before = _chosen(), addresses.whole_number(request.form.get("before", ""), "before")
    states = [state for state in _APPLIES_TO[order] if state in request.form.getlist("expect")]
    if not states:
        abort(409, "No jobs were chosen.")
    done = {state: _give(order, **_narrowed(chosen, state, before)) for state in states}
    if not any(done.values()):
        keys = ", or unfinished jobs have their keys" if order == "retry" else ""
        abort(409, f"Those jobs are no longer {' or '.join(states)}{keys}.")
    asked = done.pop("running", 0)
    sentences = [
        f"{counted(sum(done.values()), 'job')} {'queued again' if order == 'retry' else 'cancelled'}."
    ]
    sentences += [f"{counted(asked, 'running job')} asked to stop."] * bool(asked)
    left = Jobs(store()).count(**_narrowed(chosen, "failed", before)) if "failed" in states else 0
    if left:
        sentences.append(
            f"{left:,} of them failed again, or were left because unfinished jobs have their keys."
        )
    return render_template("done_jobs.html", message=" ".join(sentences))


def _chosen() -> dict[str, Any]:
    if "selected" in request.args:
        return {"ids": [addresses.whole_number(each, "id") for each in request.args.getlist("id")]}
    return filters()


def _narrowed(chosen: dict[str, Any], state: str, before: int) -> dict[str, Any]:
    return {**chosen, "state": state, "before": before}


def _give(order: str, **chosen: Any) -> int:
    jobs = Jobs(store())
    return jobs.retry_all(**chosen) if order == "retry" else jobs.cancel_all(**chosen)
