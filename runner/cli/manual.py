"""`runner run` of a scheduled handler, where daemons share a store: it is recorded, and obeys `overlap`."""

from __future__ import annotations

from typing import Any

from runner.caller import Caller
from runner.declaring.handler import Handler
from runner.execution import capture
from runner.runtime.scheduler import Scheduler
from runner.runtime.source import FireRequest, Source
from runner.sources.schedule import ScheduleMark


def run(caller: Caller, handler: Handler, values: dict[str, Any]) -> bool:
    """Run it and its chain, and say whether it ran rather than being skipped. Errors go to `on_error`."""
    skipped = caller.status()[handler.name]["skipped"]
    capture.copy_prints()
    scheduler = caller.prepare_run(values)
    scheduler.sources.append(_Once(scheduler, handler))
    scheduler.run()
    return bool(caller.status()[handler.name]["skipped"] == skipped)


class _Once(Source):
    def __init__(self, scheduler: Scheduler, handler: Handler) -> None:
        super().__init__(scheduler.context, [handler])
        self._retire = scheduler.retire

    def start(self) -> None:
        context, handler = self.context, self.handlers[0]
        mark = next(each for each in handler.marks.sources if isinstance(each, ScheduleMark))
        shared = context.is_shared(handler, mark.per_process)
        context.guard(handler).request(FireRequest("manual", context.clock.now(), mark.overlap, shared, None))
        self._retire()  # which lets all that has been asked for come to its end
