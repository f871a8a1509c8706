"""`ctx.gather` outside a job: its children are direct calls."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from contextvars import copy_context
from typing import Any

from runner.errors import JobFailed, expected
from runner.execution import tracebacks
from runner.execution.direct import Call, DirectCalls, Report
from runner.execution.environment import Environment
from runner.execution.run import Run, RunOutcome, current
from runner.execution.state import HandlerState
from runner.execution.steps import submit
from runner.execution.waiting import Callback, Latch, running_loop
from runner.execution.workflow import Mappings, Wanted, Workflow

Ending = tuple[HandlerState, Any, BaseException | None]


class _Children(DirectCalls):
    """Their errors are the gather's, and so are not reported."""

    def __init__(self, env: Environment, report: Report) -> None:
        super().__init__(env, report)
        self._endings: dict[Run, tuple[Latch, list[Ending]]] = {}

    def in_background(self, state: HandlerState, arguments: Mapping[str, Any]) -> tuple[Latch, list[Ending]]:
        call = Call(self)
        call.loop = running_loop()
        run = Run(state, arguments, call)
        run.asker = current.get()
        ending = self._endings[run] = Latch(), []
        self._env.place_in_background(run)
        self._env.background.add(run)
        submit(self._env, run, copy_context())
        return ending

    def here(self, state: HandlerState, arguments: Mapping[str, Any]) -> tuple[Latch, list[Ending]]:
        try:
            return Latch(is_open=True), [(state, self.call(state, arguments), None)]
        except Exception as error:
            return Latch(is_open=True), [(state, None, error)]

    def ended(self, run: Run, outcome: RunOutcome, result: Any, error: BaseException | None) -> None:
        if outcome == "retried" or run not in self._endings:
            super().ended(run, outcome, result, error)
            return
        latch, ending = self._endings.pop(run)
        ending.append((run.state, result, error))
        latch.open()


class InMemory:
    """Plain handlers take turns, and those with `@thread` go side by side."""

    front = Workflow

    def __init__(self, env: Environment, report: Report) -> None:
        self._env, self._children = env, _Children(env, report)

    def gather(self, which: Any, mappings: Mappings, wanted: Wanted) -> list[Any]:
        children = self._children
        started = [
            (children.in_background if state.marks.thread else children.here)(state, arguments)
            for state, arguments in _calls(self._env, which, mappings)
        ]
        for latch, _ in started:
            latch.wait(self._env.clock)
        return _results([ending for _, (ending,) in started], wanted)

    async def gather_on_loop(self, which: Any, mappings: Mappings, wanted: Wanted) -> list[Any]:
        started = []
        for state, arguments in _calls(self._env, which, mappings):
            started.append(self._children.in_background(state, arguments))
            if not state.marks.thread:
                await _opened(self._env, started[-1][0])
        for latch, _ in started:
            await _opened(self._env, latch)
        return _results([ending for _, (ending,) in started], wanted)


async def _opened(env: Environment, latch: Latch) -> None:
    def subscribed(wake: Callback) -> nullcontext[None]:
        latch.then(wake)
        return nullcontext()

    while not latch.is_open:
        await env.clock.sleep_on_loop(86400.0, subscribed)


def _calls(env: Environment, which: Any, mappings: Mappings) -> Iterator[tuple[HandlerState, Any]]:
    handlers = env.registry.select(which)
    env.registry.reachable(handlers)
    for arguments in mappings:
        if not isinstance(arguments, Mapping):
            raise expected("ctx.gather", "a mapping of arguments", type(arguments).__name__)
        for handler in handlers:
            handler.require(arguments)
            yield env.states[handler], arguments


def _results(endings: list[Ending], wanted: Wanted) -> list[Any]:
    results = []
    for state, result, error in endings:
        if error is not None:
            result = JobFailed(f"{state.handler.name} failed: {tracebacks.summary(error)}")
            result.__cause__ = error
            if not wanted.errors:
                raise result
        if wanted.results or error is not None:
            results.append(result)
    return results
