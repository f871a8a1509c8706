"""History, and one run."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import get_args

from flask import Blueprint, abort, g, render_template, request

from runner import monitor
from runner.declaring import options
from runner.errors import expected
from runner.monitor import chains
from runner.stores.records import RunRecord, RunState
from runner.web import addresses, charts, paging
from runner.web.context import store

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
    return render_template(
        "run.html",
        run=found,
        retried=[step for step in near if step.parent == run_id and step.state == "retried"],
        steps=charts.waterfall(
            chains.chain_of(store(), found, monitor.listings(store())) if is_step else [], g.now
        ),
        later=chains.later_outcomes(store(), [found]),
    )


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
