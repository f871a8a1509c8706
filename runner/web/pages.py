"""The pages. Their templates show arguments, results, errors, keys and labels only if `g.trusted`."""

from __future__ import annotations

from typing import cast, get_args

from flask import Blueprint, abort, g, render_template, request

from runner import monitor
from runner.declaring import options
from runner.jobs.job import STATES
from runner.stores.records import JobState, RunRecord, RunState
from runner.web import addresses, charts, conditions
from runner.web.addresses import Page
from runner.web.context import store

blueprint = Blueprint("pages", __name__)

HANDLERS_PER_PAGE, ROWS_PER_PAGE = 25, 50
_RUN_STATES = get_args(RunState)
_MOST_BARS, _MOST_STEPS = 60, 100


@blueprint.get("/")
def overview() -> str:
    seen, window = monitor.overview(store()), _window()
    show = addresses.choice("show", conditions.FILTERS) or "all"
    found = conditions.matching(seen.handlers, addresses.text("q") or "")
    groups = {name: list(filter(keeps, found)) for name, keeps in conditions.FILTERS.items()}
    page = addresses.page(lambda count: groups[show][:count], HANDLERS_PER_PAGE, options.LARGEST)
    jobs = monitor.job_totals(seen.jobs, "handler")
    return render_template(
        "overview.html",
        seen=seen,
        problems=monitor.problems(store()),
        troubled=list(filter(conditions.is_troubled, seen.handlers)),
        location=store().location,
        leaders=conditions.leaders(seen.handlers),
        show=show,
        groups=groups,
        page=page,
        window=window,
        timelines={
            each.name: charts.timeline(store(), each, window, each.name in jobs) for each in page.rows
        },
        jobs=jobs,
        queues=monitor.job_totals(seen.jobs, "queue"),
    )


@blueprint.get("/handler")
def handler() -> str:
    name, seen, window = addresses.handler_name(), monitor.overview(store()), _window()
    view = next((each for each in seen.handlers if each.name == name), None)
    if view is None:
        abort(404, f"No daemon or worker on this store has had a handler called {name}.")
    jobs = monitor.job_totals(seen.jobs, "handler").get(name)
    return render_template(
        "handler.html",
        handler=view,
        after=conditions.leaders(seen.handlers).get(name, []),
        window=window,
        timeline=charts.timeline(store(), view, window, jobs is not None),
        durations=charts.durations(store().history.find(name, limit=_MOST_BARS)),
        most_bars=_MOST_BARS,
        jobs=jobs,
        states=_RUN_STATES,
        page=_runs(name),
    )


@blueprint.get("/runs")
def runs() -> str:
    return render_template("runs.html", states=_RUN_STATES, page=_runs(None))


@blueprint.get("/run")
def run() -> str:
    run_id = options.text(request.args.get("id", ""), "id")
    chain = store().history.chain(run_id)
    found = next((step for step in chain if step.id == run_id), None)
    if found is None:
        abort(404, "There is no such run. It may have been pruned.")
    steps = charts.waterfall(chain[:_MOST_STEPS], g.now)
    return render_template("run.html", run=found, steps=steps, left_out=len(chain) - len(steps))


@blueprint.get("/jobs")
def jobs() -> str:
    state = cast(JobState | None, addresses.choice("state", STATES))
    name, queue, seen = addresses.text("handler"), addresses.text("queue"), monitor.overview(store())
    return render_template(
        "jobs.html",
        states=STATES,
        seen=seen,
        queues=monitor.job_totals(seen.jobs, "queue"),
        page=addresses.page(lambda count: store().jobs.find(state, name, queue, count), ROWS_PER_PAGE),
    )


@blueprint.get("/jobs/<int(max=9223372036854775807):number>")
def job(number: int) -> str:
    found = store().jobs.get(number)
    if found is None:
        abort(404, f"There is no job {number}. It may have been pruned or purged.")
    stranded = found.state == "queued" and not any(
        found.handler in each.profile["handlers"] and each.takes(found.queue)
        for each in monitor.processes(store())
    )
    return render_template(
        "job.html", job=found, stranded=stranded, earlier=monitor.earlier_attempts(store(), found)
    )


def _window() -> charts.Window:
    return charts.Window(g.now, addresses.choice("span", charts.SPANS) or "24h")


def _runs(name: str | None) -> Page[RunRecord]:
    state = addresses.choice("state", _RUN_STATES)
    return addresses.page(lambda count: store().history.find(name, state, limit=count), ROWS_PER_PAGE)
