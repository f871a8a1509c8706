"""Spans for enqueues and attempts, by OpenTelemetry's conventions for messaging."""

from __future__ import annotations

import weakref
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from runner.caller import Caller
from runner.errors import Later, Stop, UsageError, expected
from runner.version import __version__

try:
    from opentelemetry import context, propagate, trace
    from opentelemetry.trace import Link, Span, SpanKind, StatusCode, TracerProvider
except ModuleNotFoundError as error:
    raise UsageError("Tracing needs an extra. Run: pip install 'runner-framework[otel]'") from error

if TYPE_CHECKING:
    from runner.execution.context import Context
    from runner.jobs.job import Job

#: A client chooses the baggage, and must not be able to overfill a job's `meta` and so fail an enqueue.
_LONGEST_BAGGAGE = 4096

_instrumented: weakref.WeakSet[Caller] = weakref.WeakSet()


def instrument(caller: Caller, tracer_provider: TracerProvider | None = None) -> None:
    """Give a span for each enqueue and attempt. Call it in producers and in workers; again does nothing."""
    if not isinstance(caller, Caller):
        raise expected("instrument(caller)", "a Caller", caller)
    if caller not in _instrumented:
        spans = _Spans(trace.get_tracer("runner", __version__, tracer_provider))
        caller.on_enqueue(spans.around_enqueue)
        caller.use(spans.around_attempt)
        _instrumented.add(caller)


class _Spans:
    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer

    def around_enqueue(
        self, meta: dict[str, str], handler: str, queue: str
    ) -> Generator[None, Sequence[Job[Any]] | int, None]:
        with self._span(f"send {queue}", SpanKind.PRODUCER, _messaging("send", queue, handler)) as span:
            carrier: dict[str, str] = {}
            propagate.inject(carrier)
            if len(carrier.get("baggage", "")) > _LONGEST_BAGGAGE:
                del carrier["baggage"]
            if carrier.keys().isdisjoint(meta):  # a context that the user gave stays, as the conventions ask
                meta.update(carrier)
            stored = yield
            if isinstance(stored, int):
                span.set_attribute("messaging.batch.message_count", stored)
            elif stored:
                with suppress(UsageError):  # a job that waits for Django's commit has no id yet
                    span.set_attribute("messaging.message.id", str(stored[0].id))

    def around_attempt(self, ctx: Context) -> Generator[None, Any, None]:
        attributes: dict[str, Any] = {"runner.handler": ctx.handler, "runner.attempt": ctx.attempt}
        if ctx.job_id is None or ctx.queue is None:
            with self._span(ctx.handler, SpanKind.INTERNAL, attributes):
                yield
            return
        attributes |= _messaging("process", ctx.queue, ctx.handler)
        attributes["messaging.message.id"] = str(ctx.job_id)
        # From an empty context, so that a job is never part of whatever trace started its worker.
        origin = propagate.extract(dict(ctx.meta), context.Context())
        sender = trace.get_current_span(origin).get_span_context()
        links = [Link(sender)] if sender.is_valid else []
        token = context.attach(origin)
        try:
            with self._span(f"process {ctx.queue}", SpanKind.CONSUMER, attributes, links):
                yield
        finally:
            context.detach(token)

    @contextmanager
    def _span(
        self, name: str, kind: SpanKind, attributes: dict[str, Any], links: Sequence[Link] = ()
    ) -> Iterator[Span]:
        with self._tracer.start_as_current_span(
            name, None, kind, attributes, links, record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                yield span
            except (Stop, Later):
                raise
            except Exception as error:
                kind_of_error = f"{type(error).__module__}.{type(error).__qualname__}"
                span.set_attribute("error.type", kind_of_error.removeprefix("builtins."))
                span.set_status(StatusCode.ERROR, str(error))
                span.record_exception(error)
                raise


def _messaging(operation: str, queue: str, handler: str) -> dict[str, Any]:
    return {
        "messaging.system": "runner",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": queue,
        "runner.handler": handler,
    }
