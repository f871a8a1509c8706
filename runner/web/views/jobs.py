"""Finding jobs, and one job."""

from __future__ import annotations

from typing import Any

from flask import Blueprint, abort, g, render_template
from werkzeug import Response

from runner import monitor
from runner.jobs.job import STATES, Jobs
from runner.jobs.waiting import why_waiting
from runner.monitor import chains
from runner.stores.records import JobCount, JobRecord
from runner.web import addresses, charts, paging, wording
from runner.web.context import store

blueprint = Blueprint("jobs", __name__)

_ID = "<int(max=9223372036854775807):number>"
#: Failures are grouped among this many of the newest.
_MOST_GROUPED = 1000


@blueprint.get("/jobs")
def index() -> str:
    jobs, chosen, counts = Jobs(store()), filters(), store().jobs.counts()

    is_grouped = g.trusted and chosen.get("state") == "failed"
    failed = [job.record for job in jobs.list(**chosen, limit=_MOST_GROUPED)] if is_grouped else []

    def read(cursor: str | None, count: int) -> list[JobRecord]:
        if is_grouped and cursor is None:
            return failed[:count]
        before = None if cursor is None else addresses.whole_number(cursor, "from")
        return [job.record for job in jobs.list(**chosen, before=before, limit=count)]

    def total() -> int:
        if not chosen.keys() <= set(JobCount._fields):
            return jobs.count(**chosen)
        return sum(each.jobs for each in counts if chosen.items() <= each._asdict().items())

    page = paging.from_cursor(read, lambda rows: str(rows[-1].id), total)
    return render_template(
        "jobs.html",
        states=STATES,
        stranded=monitor.stranded(counts, monitor.processes(store())),
        names={field: sorted(monitor.job_totals(counts, field)) for field in ("queue", "handler")},
        page=page,
        waiting=why_waiting(store(), page.rows),
        later=chains.later_outcomes(store(), page.rows),
        groups=monitor.queues.error_groups(failed),
        grouped_among=len(failed),
    )


@blueprint.get(f"/jobs/{_ID}")
def job(number: int) -> str:
    found, live = _get(number), monitor.processes(store())
    return render_template(
        "job.html",
        job=found,
        waiting=why_waiting(store(), [found]).get(number),
        stranded=monitor.stranded([JobCount(found.queue, found.handler, found.state, 1)], live),
        output=next(iter(store().history.outputs(job_id=number, limit=1)), None),
        calls=store().workflows.steps(number),
        attempts=monitor.attempts(store(), found),
        steps=charts.waterfall(chains.chain_of(store(), found, monitor.listings(store())), g.now),
        later=chains.later_outcomes(store(), [found]),
    )


@blueprint.get(f"/jobs/{_ID}/<any(arguments, result):part>")
def whole(number: int, part: str) -> Response:
    """For a value that is too long for its page."""
    if not g.trusted:
        abort(401, "Arguments and results need the token.")
    found = _get(number)
    text = (
        wording.stored_json(found.arguments)
        if part == "arguments"
        else wording.stored_json(found.result or "{}", part)
    )
    return Response(text.encode(errors="backslashreplace"), mimetype="text/plain")


def filters() -> dict[str, Any]:
    """Those that the address gives, as `Jobs` takes them."""
    search, error = addresses.text("q"), addresses.text("error")
    chosen: dict[str, Any] = {name: addresses.text(name) for name in ("handler", "queue")}
    chosen |= {"state": addresses.choice("state", STATES), "error": error}
    number = (search or "").strip().removeprefix("#")
    # Even a count would give away what a search is for, so without the token only an id is looked up.
    if number.isdecimal() and len(number) < 19 and (not g.trusted or number != (search or "").strip()):
        chosen["ids"] = [int(number)]
    elif search:
        chosen["search"] = search.strip()
    if not g.trusted and (error or "search" in chosen):
        abort(401, "A search by key, label, argument or error needs the token. One by id does not.")
    return {name: value for name, value in chosen.items() if value is not None}


def _get(number: int) -> JobRecord:
    return store().jobs.get(number) or abort(
        404, f"There is no job {number}. It may have been pruned or purged."
    )
