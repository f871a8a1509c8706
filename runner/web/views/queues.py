"""Each queue's charts, and the limits."""

from __future__ import annotations

from flask import Blueprint, g, render_template

from runner import monitor
from runner.web import addresses, paging
from runner.web.context import store

blueprint = Blueprint("queues", __name__)

_QUEUES_PER_PAGE = 10


@blueprint.get("/queues")
def index() -> str:
    last = addresses.choice("last", monitor.queues.SPANS) or "1h"
    totals = monitor.job_totals(store().jobs.counts(), "queue")
    periods = monitor.queues.periods(store(), last, g.now)
    return render_template(
        "queues.html",
        last=last,
        choices=monitor.queues.SPANS,
        page=paging.of_list(sorted({*totals, *periods}), _QUEUES_PER_PAGE),
        totals=totals,
        limits=store().jobs.at_limits(most=10),
        periods=periods,
        oldest=store().jobs.oldest_due(),
    )
