"""The manual's recipe for Sentry, as it stands there."""

import json
import re
import textwrap
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "observability.md"
BEFORE = """
    import asyncio, json
    import sentry_sdk
    from sentry_sdk.integrations.logging import LoggingIntegration
    from sentry_sdk.transport import Transport
    from runner import Caller, Runner, Stop, on, retry, timeout

    events = []

    class InMemory(Transport):
        def capture_envelope(self, envelope):
            events.extend(filter(None, [envelope.get_event()]))

    logs = LoggingIntegration(event_level=None)
    sentry_sdk.init(transport=InMemory(), integrations=[logs], auto_enabling_integrations=False)
    sentry_sdk.get_global_scope().set_tag("region", "eu")

    def mark(name):
        sentry_sdk.set_tag(name, "isolation")
        sentry_sdk.get_current_scope().set_extra(name, "current")
        sentry_sdk.set_user({"id": name})
        sentry_sdk.add_breadcrumb(category="job", message=name)

    @retry(0)
    class Shop(Runner):
        def on_fail(self, ctx):
            mark(f"job{ctx.job_id}")
            self.caller.run_handler("Shop.on_quiet")  # starts the loop's thread, in this job's scope
            raise KeyError(ctx.job_id)

        @on("fail")
        @timeout("1m")
        def timed(self, ctx):
            mark(f"job{ctx.job_id}")
            raise KeyError(ctx.job_id)

        async def on_fail_later(self, ctx):
            mark(f"job{ctx.job_id}")
            await asyncio.sleep(0.001)
            raise KeyError(ctx.job_id)

        async def on_quiet(self):
            mark("quiet")

        def on_stop(self):
            raise Stop

    caller = Caller(Shop, store=":memory:", workers=2, coroutines=10)
"""
AFTER = """
    for tag in ("fail", "quiet", "stop", "fail_later"):
        caller.enqueue_many(tag, [{}] * 10)
    caller.work(drain=True)
    print(json.dumps(events))
"""


def test_each_failure_is_one_event_with_nothing_of_another_job(script):
    pytest.importorskip("sentry_sdk")
    (recipe,) = re.findall(r"```python\n(import sentry_sdk.*?)```", PAGE.read_text(), re.S)
    program = script(textwrap.dedent(BEFORE) + recipe + textwrap.dedent(AFTER))
    assert program.wait() == 0, program.err
    events = json.loads(program.out)
    assert len({event["contexts"]["run"]["job"] for event in events}) == len(events) == 30
    for event in events:
        own = f"job{event['contexts']['run']['job']}"
        assert event["tags"].keys() == {"region", "handler", own}
        assert event["extra"].keys() - {"sys.argv"} == {own}
        assert event["user"] == {"id": own}
        assert [each["message"] for each in event["breadcrumbs"]["values"]] == [own]
