"""History, and one run."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import get_args

from flask import Blueprint, abort, g, render_template, request
from werkzeug import Response

from runner import monitor
from runner.declaring import options
from runner.errors import expected
from runner.jobs.job import Jobs
from runner.jobs.reruns import job_to_retry
from runner.monitor import chains
from runner.monitor.outputs import output_of
from runner.stores.records import JobRecord, RunRecord, RunState
from runner.web import addresses, charts, paging
from runner.web.context import say, store

blueprint = Blueprint("runs", __name__)

STATES = get_args(RunState)


@blueprint.get("/runs")
def index() -> str:
    page = page_of(None)
    return render_template(
        "runs.html", states=STATES, page=page, later=chains.later_outcomes(store(), page.rows)
    )


@blueprint.get("/run")
def run() -> str:
    run_id = options.text(request.args.get("id", ""), "id")
    near = store().history.chain(run_id)
    found = next((step for step in near if step.id == run_id), None)
    if found is None:
        abort(404, "There is no such run. It may have been pruned.")
    is_step = found.job_id is None and found.state != "retried"
    retry_job = chains.retry_of(store(), found)
    return render_template(
        "run.html",
        run=found,
        output=output_of(store(), found),
        retry=retry_job,
        can_retry=is_step and found.state in ("failed", "interrupted") and retry_job is None,
        retried=[step for step in near if step.parent == run_id and step.state == "retried"],
        steps=charts.waterfall(
            chains.chain_of(store(), found, monitor.listings(store())) if is_step else [], g.now
        ),
        later=chains.later_outcomes(store(), [found]),
    )


@blueprint.post("/run/retry")
def retry() -> Response:
    run_id = options.text(request.args.get("id", ""), "id")
    if isinstance(job := job_to_retry(store(), run_id), JobRecord):
        abort(409, f"That run is job {job.id} now, which is {job.state}. Nothing was changed.")
    return say(f"The step is queued again, as job {Jobs(store()).retry_run(run_id).id}.")


def page_of(handler: str | None) -> paging.Page[RunRecord]:
    """Runs may start at the same instant, so a cursor is an instant and how many of its runs to skip."""
    state = addresses.choice("state", STATES)
    until, skipped = None, 0

    def read(cursor: str | None, count: int) -> list[RunRecord]:
        nonlocal until, skipped
        if cursor is not None:
            if not (parts := re.fullmatch(r"(\d{1,12}\.\d{1,20})_(\d{1,6})", cursor)):
                raise expected("from", "a place in the list", cursor)
            until, skipped = float(parts[1]), int(parts[2])
        return store().history.find(handler, state, limit=skipped + count, until=until)[skipped:]

    def cursor_after(rows: Sequence[RunRecord]) -> str:
        last = rows[-1].started_at
        return f"{last!r}_{sum(run.started_at == last for run in rows) + skipped * (last == until)}"

    return paging.from_cursor(read, cursor_after, lambda: store().history.count(handler, state))
