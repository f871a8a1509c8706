"""`arun`: a direct call from a coroutine, which never blocks its loop."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextvars import copy_context
from functools import partial
from itertools import groupby
from typing import Any

from runner.execution.codegen import is_inline
from runner.execution.direct import Call, DirectCalls, Report
from runner.execution.dispatch import Arguments, AwaitedDispatch
from runner.execution.environment import Environment
from runner.execution.run import Run, RunOutcome, current
from runner.execution.state import HandlerState
from runner.execution.steps import mark_ended, run_steps
from runner.execution.waiting import call_on_loop, running_loop

InTurn = Callable[..., Awaitable[list[Any]]]


def awaited_dispatch(
    env: Environment,
    report: Report,
    states: Sequence[HandlerState],
    generate: Callable[[Sequence[HandlerState], InTurn], AwaitedDispatch] | None,
) -> AwaitedDispatch:
    """Coroutines that need nothing else are awaited in the asker's own task, by a generated function."""

    async def in_turn(*details: Any) -> list[Any]:
        return await _Turns(env, report).run(*details)

    async def in_background(states: Sequence[HandlerState], arguments: Arguments) -> list[Any]:
        calls, loop = DirectCalls(env, report), asyncio.get_running_loop()
        return [calls.launcher(state, loop)(arguments) for state in states]

    def way_of(state: HandlerState) -> Any:
        if state.marks.thread:
            return in_background
        return generate if generate and is_inline(state, env, awaited=True) else in_turn

    # Neighbours that need a thread go to it together: the crossing costs far more than a run.
    stages: list[AwaitedDispatch] = [
        generate(list(group), in_turn) if generate and way is generate else partial(way, list(group))
        for way, group in groupby(states, way_of)
    ]
    if len(stages) == 1 and way_of(states[0]) is generate:
        return stages[0]
    required = [(name, state.handler) for state in states for name in state.signature.required]

    async def dispatch(arguments: Arguments) -> list[Any]:
        for name, handler in required:
            if name not in arguments:
                handler.require(arguments)
        return [result for stage in stages for result in await stage(arguments)]

    return dispatch


class _Turns(DirectCalls):
    """Runs that take turns in the background, for a coroutine that waits for them."""

    def __init__(self, env: Environment, report: Report) -> None:
        super().__init__(env, report)
        self._call = Call(self)
        self._call.loop = asyncio.get_running_loop()
        self._finished: asyncio.Future[None] = self._call.loop.create_future()
        self._results: list[Any] = []
        self._awaited: set[Run] = set()

    async def run(
        self,
        states: Sequence[HandlerState],
        arguments: Arguments,
        error: BaseException | None = None,
        run_id: str | None = None,
    ) -> list[Any]:
        """With `error`, the one handler has had its first attempt."""
        runs, outer = [Run(state, arguments, self._call) for state in states], current.get()
        for run in runs:
            run.outer = outer
            self._env.place_in_background(run)
        if run_id is not None:
            runs[0].attempt, runs[0].id = 1, run_id
        self._awaited.update(runs)
        runs[0].in_line = runs[:0:-1]
        self._start_first(runs[0], error)
        try:
            await self._finished
        except asyncio.CancelledError:
            self._env.abort(self._call)
            raise
        self._call.outcome()
        return self._results

    def _start_first(self, run: Run, error: BaseException | None) -> None:
        """A coroutine's steps never block, so until it has to wait it is spared the trip to a thread."""
        if error is not None or not self._env.is_pure_coroutine(run.state):
            self.start(run, error)
            return
        self._env.background.add(run)
        run.variables, run.steps = copy_context(), run_steps(self._env, run)
        run()

    def follow(self, run: Run, result: Any) -> None:
        if not self._call.cancel_called:
            super().follow(run, result)
            if run in self._awaited:
                self._awaited.update(run.in_line or ())

    def ended(self, run: Run, outcome: RunOutcome, result: Any, error: BaseException | None) -> None:
        if outcome == "retried" or run not in self._awaited:
            super().ended(run, outcome, result, error)
            return
        if self._call.cancel_called or outcome == "skipped":  # nobody is waiting any more
            run.in_line = None
            if isinstance(error, Exception):
                self._report(error, run)
            return
        if error is not None:
            self._call.error, run.in_line = error, None
        elif run.parent is None:
            self._results.append(result)
        if run.in_line:
            return
        if running_loop() is self._call.loop:
            self._finish(run)
        else:
            call_on_loop(self._call.loop, self._finish, run)

    def _finish(self, last: Run) -> None:
        # Its thread may be a few steps behind, but whoever awaited it must see it as over.
        mark_ended(self._env, last)
        if not self._finished.cancelled():
            self._finished.set_result(None)
        elif isinstance(error := self._call.error, Exception):
            self._env.executors.threads.submit(partial(self._report, error, last))
