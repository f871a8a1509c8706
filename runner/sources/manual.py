"""The source behind `runner run` of a scheduled handler: one run, under its schedule's `overlap`."""

from __future__ import annotations

from collections.abc import Callable

from runner.declaring.handler import Handler
from runner.runtime.source import FireRequest, Source, SourceContext
from runner.sources.schedule import ScheduleMark


class ManualRun(Source):
    def __init__(self, context: SourceContext, handler: Handler, retire: Callable[[], object]) -> None:
        """`retire` ends the scheduler once the run and its chain have ended, and cancels neither."""
        super().__init__(context, [handler])
        self._retire = retire

    def start(self) -> None:
        context, handler = self.context, self.handlers[0]
        mark = next(each for each in handler.marks.sources if isinstance(each, ScheduleMark))
        shared = context.is_shared(handler, mark.per_process)
        context.guard(handler).request(FireRequest("manual", context.clock.now(), mark.overlap, shared, None))
        self._retire()
