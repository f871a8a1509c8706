"""`/healthz` and `/metrics`, for other programs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from flask import Blueprint, g, request
from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from werkzeug import Response

from runner import monitor
from runner.errors import StoreError
from runner.monitor import HandlerView
from runner.stores.protocol import Store
from runner.stores.records import took
from runner.web.context import store

blueprint = Blueprint("probes", __name__)

#: Name, meaning and value of each handler's gauges. None leaves the sample out.
_HANDLER_GAUGES: list[tuple[str, str, Callable[[HandlerView], float | None]]] = [
    ("paused", "Whether it is paused.", lambda each: each.paused),
    ("given_up", "Whether it has reached its @max_failures.", lambda each: each.given_up),
    (
        "running_seconds",
        "The age of its oldest run under way.",
        lambda each: each.running and each.running["age"],
    ),
    ("next_run_timestamp_seconds", "Its next slot.", lambda each: next(iter(each.upcoming), None)),
    (
        "last_run_timestamp_seconds",
        "When its last run began.",
        lambda each: each.last and each.last.started_at,
    ),
    ("last_run_duration_seconds", "How long its last run took.", lambda each: each.last and took(each.last)),
    (
        "last_run_success",
        "Whether its last run succeeded.",
        lambda each: each.last and each.failure is None,
    ),
]


@blueprint.get("/healthz")
def healthz() -> Response:
    try:
        found = monitor.problems(store())
    except StoreError as error:
        found = [str(error) if g.trusted else "The store does not answer."]
    if not found:
        return Response("ok\n", mimetype="text/plain")
    return Response("\n".join(found if g.welcome else ["unhealthy"]) + "\n", 503, mimetype="text/plain")


@blueprint.get("/metrics")
def metrics() -> Response:
    registry = CollectorRegistry()
    registry.register(_StoreCollector(store()))
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    return Response(encode(registry), content_type=content_type)


class _StoreCollector(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        seen, problems = monitor.overview(self._store), monitor.problems(self._store)
        yield GaugeMetricFamily("runner_healthy", "Whether /healthz passes.", not problems)

        kinds = Counter(process.profile["kind"] for process in seen.processes)
        processes = GaugeMetricFamily("runner_processes", "Live daemons and workers.", labels=["kind"])
        for kind in ("daemon", "worker"):
            processes.add_metric([kind], kinds[kind])
        yield processes

        runs = CounterMetricFamily("runner_runs", "Recorded runs.", labels=["handler", "outcome"])
        for each in seen.handlers:
            for outcome in ("succeeded", "failed", "skipped"):
                runs.add_metric([each.name, outcome], getattr(each, outcome))
        yield runs

        for name, meaning, read in _HANDLER_GAUGES:
            gauge = GaugeMetricFamily(f"runner_handler_{name}", meaning, labels=["handler"])
            for each in seen.handlers:
                if (value := read(each)) is not None:
                    gauge.add_metric([each.name], value)
            yield gauge

        jobs = GaugeMetricFamily("runner_jobs", "Stored jobs.", labels=["queue", "handler", "state"])
        for count in seen.jobs:
            jobs.add_metric([count.queue, count.handler, count.state], count.jobs)
        yield jobs
        yield from self._queues({count.queue for count in seen.jobs})
        stranded = sum(count.jobs for count in seen.stranded)
        yield GaugeMetricFamily("runner_stranded_jobs", "Queued jobs that no live process takes.", stranded)

    def _queues(self, queues: set[str]) -> Iterator[Metric]:
        totals, ages = self._store.jobs.activity(), self._store.jobs.oldest_due()
        counts = {(row.queue, row.outcome): row.attempts for row in totals}
        attempts = CounterMetricFamily(
            "runner_job_attempts", "Attempts that have ended.", labels=["queue", "outcome"]
        )
        waited = CounterMetricFamily(
            "runner_job_wait_seconds", "How long those attempts were due before they began.", labels=["queue"]
        )
        oldest = GaugeMetricFamily(
            "runner_oldest_due_job_seconds", "How long its oldest due job has been due.", labels=["queue"]
        )
        seconds = defaultdict[str, float](float)
        for row in totals:
            seconds[row.queue] += row.waited
        for queue in sorted({*queues, *seconds}):
            for outcome in ("succeeded", "failed", "retried", "interrupted"):
                attempts.add_metric([queue, outcome], counts.get((queue, outcome), 0))
            # Sums of floats vary with their order, and the least fall would be taken for a reset.
            waited.add_metric([queue], round(seconds[queue], 3))
            oldest.add_metric([queue], ages.get(queue, 0))
        yield from (attempts, waited, oldest)
