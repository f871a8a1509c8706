"""Spans for enqueues and attempts."""

import asyncio
import json

import pytest
from support import write

from runner import Caller, Runner, Stop, UsageError, on, retry, timeout

pytest.importorskip("opentelemetry.sdk")

from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from runner.contrib.otel import instrument

APP = """
    import os
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
    from runner import Caller, Runner, then
    from runner.contrib.otel import instrument

    provider = TracerProvider()
    exporter = ConsoleSpanExporter(out=open("spans", "a"), formatter=lambda span: span.to_json(None) + "\\n")
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    tracer = trace.get_tracer("shop")

    class Shop(Runner):
        @then("notify")
        def on_ship(self, order): ...

        async def on_notify(self):
            tracer.start_span("mail").end()

    caller = Caller(Shop, store="state.db")
    instrument(caller)

    if __name__ == "__main__":
        with tracer.start_as_current_span("request"):
            print(caller.using(queue="parcels").enqueue("ship", order=7)[0].id)
"""


def test_one_trace_runs_from_a_request_to_the_second_step_in_another_process(python, tmp_path):
    producer = python(write(tmp_path / "shop.py", APP))
    assert producer.wait() == 0, producer.err
    worker = python("-m", "runner", "worker", "--app", "shop:caller", "--drain")
    assert worker.wait() == 0, worker.err
    spans = [json.loads(line) for line in (tmp_path / "spans").read_text().splitlines()]
    send, request, ship, mail, notify = spans
    assert [each["name"] for each in (send, ship, notify)] == ["send parcels", *["process parcels"] * 2]
    assert (send["kind"], ship["kind"]) == ("SpanKind.PRODUCER", "SpanKind.CONSUMER")
    assert len({each["context"]["trace_id"] for each in spans}) == 1
    for child, parent in ((send, request), (ship, send), (notify, send), (mail, notify)):
        assert child["parent_id"] == parent["context"]["span_id"]
    assert ship["links"][0]["context"]["span_id"] == send["context"]["span_id"]
    assert send["attributes"]["messaging.message.id"] == producer.out.strip()
    assert ship["attributes"] == {
        "messaging.system": "runner",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "parcels",
        "messaging.message.id": producer.out.strip(),
        "runner.handler": "Shop.on_ship",
        "runner.attempt": 1,
    }


class Shop(Runner):
    @retry(1, delay=0)
    def on_flaky(self, ctx):
        if ctx.attempt == 1:
            raise KeyError("lost")
        raise Stop

    @timeout("1m")
    def on_span(self) -> str:
        return str(trace.get_current_span().get_span_context().span_id)

    @on("span")
    async def coroutine(self) -> str:
        await asyncio.sleep(0)
        return str(trace.get_current_span().get_span_context().span_id)

    def on_baggage(self):
        return baggage.get_baggage("user0")


@pytest.fixture
def traced():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    with Caller(Shop, store=":memory:") as caller:
        instrument(caller, provider)
        instrument(caller, provider)
        yield caller, exporter.get_finished_spans, provider.get_tracer("test")


def test_each_attempt_has_a_span_and_only_a_failure_is_an_error(traced):
    caller, spans, _ = traced
    caller.enqueue("flaky")
    caller.work(drain=True)
    caller.work(drain=True)
    _, failed, stopped = spans()
    assert (failed.status.is_ok, failed.attributes["error.type"], len(failed.events)) == (
        False,
        "KeyError",
        1,
    )
    assert (stopped.status.is_ok, stopped.attributes["runner.attempt"]) == (True, 2)


def test_a_handler_runs_inside_its_own_span(traced):
    caller, spans, _ = traced
    caller.enqueue_many("span", [{}] * 20)
    caller.work(drain=True)
    sends, attempts = spans()[:2], spans()[2:]
    assert [each.attributes["messaging.batch.message_count"] for each in sends] == [20, 20]
    by_job = {each.attributes["messaging.message.id"]: str(each.context.span_id) for each in attempts}
    assert by_job == {str(job.id): job.result for job in caller.jobs.list()}


def test_a_direct_call_joins_the_current_trace_and_an_untraced_job_does_not(traced):
    caller, spans, tracer = traced
    Caller(Shop, store=caller.store).enqueue("baggage")
    with tracer.start_as_current_span("outer") as outer:
        caller.run("baggage")
        caller.work(inline=True)
    call, job, _ = spans()
    assert (call.name, call.parent, job.parent) == ("Shop.on_baggage", outer.get_span_context(), None)


@pytest.mark.parametrize(("entries", "arrives"), [(1, "x" * 1000), (8, None)], ids=["small", "large"])
def test_baggage_travels_but_never_fails_an_enqueue(traced, entries, arrives):
    caller, _, _ = traced
    carried = None
    for number in range(entries):
        carried = baggage.set_baggage(f"user{number}", "x" * 1000, carried)
    token = context.attach(carried)
    (job,) = caller.using(meta={"own": "y" * 1000}).enqueue("baggage")
    context.detach(token)
    caller.work(drain=True)
    assert job.wait(0) == arrives


def test_only_a_caller_can_be_instrumented():
    with pytest.raises(UsageError, match="expected a Caller"):
        instrument(Shop)
