"""The overview, and one handler."""

from __future__ import annotations

from flask import Blueprint, abort, g, render_template

from runner import monitor
from runner.monitor import HandlerView, Overview, chains, verdict
from runner.web import addresses, charts, paging
from runner.web.context import store
from runner.web.views import runs

blueprint = Blueprint("handlers", __name__)

_HANDLERS_PER_PAGE, _MOST_BARS, _MOST_SLOTS = 25, 60, 30


@blueprint.get("/")
def overview() -> str:
    seen, window = monitor.overview(store()), _window()
    show, groups = chosen(seen)
    page = paging.of_list(groups[show], _HANDLERS_PER_PAGE)
    jobs = monitor.job_totals(seen.jobs, "handler")
    return render_template(
        "overview.html",
        seen=seen,
        verdict=monitor.judge(store(), seen),
        location=store().location,
        leaders=monitor.leaders(seen.handlers),
        show=show,
        groups=groups,
        page=page,
        window=window,
        timelines=charts.timelines(store(), page.rows, window, jobs),
        jobs=jobs,
        queues=monitor.job_totals(seen.jobs, "queue"),
    )


@blueprint.get("/handler")
def handler() -> str:
    name, seen, window = addresses.handler_name(), monitor.overview(store()), _window()
    view = next((each for each in seen.handlers if each.name == name), None)
    if view is None:
        abort(404, f"No daemon or worker on this store has had a handler called {name}.")
    jobs, page = monitor.job_totals(seen.jobs, "handler"), runs.page_of(name)
    known = {each.name: each.listing for each in seen.handlers if each.listing}
    return render_template(
        "handler.html",
        handler=view,
        after=monitor.leaders(seen.handlers).get(name, []),
        window=window,
        timeline=charts.timelines(store(), [view], window, jobs)[name],
        durations=charts.durations(store().history.find(name, limit=_MOST_BARS)),
        most_bars=_MOST_BARS,
        grid=chains.grid(store(), name, known, _MOST_SLOTS),
        jobs=jobs.get(name),
        states=runs.STATES,
        page=page,
        later=chains.later_outcomes(store(), page.rows),
    )


def chosen(seen: Overview) -> tuple[str, dict[str, list[HandlerView]]]:
    """The filter that the address names, and the handlers that its search finds under each filter."""
    found = verdict.matching(seen.handlers, addresses.text("q") or "")
    groups = {name: list(filter(keeps, found)) for name, keeps in verdict.FILTERS.items()}
    return addresses.choice("show", groups) or "all", groups


def _window() -> charts.Window:
    return charts.Window(g.now, addresses.choice("span", charts.SPANS) or "24h")
