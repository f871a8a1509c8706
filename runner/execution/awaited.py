"""`arun`: a direct call from a coroutine, which never blocks its loop."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from runner.errors import Stop
from runner.execution import shutdown
from runner.execution.context import call_on_loop
from runner.execution.direct import Foreground, launcher
from runner.execution.dispatch import is_simple, note_failure
from runner.execution.run import Chain, Run, current
from runner.execution.state import HandlerState

if TYPE_CHECKING:
    from runner.declaring.handler import Handler
    from runner.execution.engine import Engine


class AwaitedPlan:
    """One selection of handlers, sorted once by how each is run."""

    def __init__(self, engine: Engine, handlers: tuple[Handler, ...]) -> None:
        engine.registry.reachable(handlers)
        shutdown.before_running(engine)
        self._engine = engine
        self._chain = Chain(engine)
        self._required = [(name, handler) for handler in handlers for name in handler.signature.required]
        # Neighbours that need a thread go to it together: the crossing costs far more than a run.
        self._stages: list[HandlerState | list[HandlerState]] = []
        for handler in handlers:
            state = engine.states[handler]
            if handler.thread or (not engine.middleware and is_simple(handler, awaited=True)):
                self._stages.append(state)
            elif self._stages and isinstance(self._stages[-1], list):
                self._stages[-1].append(state)
            else:
                self._stages.append([state])

    async def __call__(self, arguments: Mapping[str, Any]) -> list[Any]:
        for name, handler in self._required:
            if name not in arguments:
                handler.require(arguments)
        engine = self._engine
        results: list[Any] = []
        for stage in self._stages:
            if isinstance(stage, list):
                results += await _Awaited(engine).run_in_turn(stage, arguments)
            elif stage.marks.thread:
                results.append(launcher(engine, stage.handler, asyncio.get_running_loop())(arguments))
            else:
                run = Run(stage, arguments, self._chain)
                engine.running[run] = engine.monotonic()
                try:
                    results.append(await stage.signature.call(stage.handler.function, arguments))
                except Stop:
                    results.append(None)
                except BaseException as error:
                    note_failure(engine, stage.handler, error)
                    raise
                finally:
                    stage.executed += 1
                    engine.running.pop(run, None)
        return results


class _Awaited(Foreground):
    """Runs that take turns in the background, for a coroutine that waits for them."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.loop = asyncio.get_running_loop()
        self._finished: asyncio.Future[None] = self.loop.create_future()
        self._results: list[Any] = []
        self._awaited: set[Run] = set()

    async def run_in_turn(self, states: list[HandlerState], arguments: Mapping[str, Any]) -> list[Any]:
        runs = [Run(state, arguments, self) for state in states]
        outer = current.get()
        for run in runs:
            run.outer = outer
        self._awaited.update(runs)
        runs[0].waiting = runs[:0:-1]
        self.start(runs[0])
        try:
            await self._finished
        except asyncio.CancelledError:
            self.engine.abort(self)
            raise
        self.outcome()
        return self._results

    def is_awaited(self, run: Run) -> bool:
        return run in self._awaited

    def frees_thread(self, run: Run) -> bool:
        return True

    def expendable(self, run: Run) -> bool:
        return self.cancelled

    def follow(self, run: Run, result: Any) -> None:
        if not self.cancelled:
            super().follow(run, result)
            if run in self._awaited:
                self._awaited.update(run.waiting or ())

    def ended(self, run: Run, result: Any, error: BaseException | None) -> None:
        if run not in self._awaited:
            super().ended(run, result, error)
        elif self.cancelled:  # nobody is waiting any more
            run.waiting = None
            if isinstance(error, Exception):
                self.engine.errors.report(error, run)
        else:
            super().ended(run, result, error)
            if run.parent is None:
                self._results.append(result)
            if not run.waiting:
                call_on_loop(self.loop, self._finish, run)

    def dropped(self, run: Run) -> None:
        run.waiting = None

    def _finish(self, last: Run) -> None:
        # Its thread may be a few steps behind, but whoever awaited it must see it as over.
        self.engine.background.discard(last)
        if last.lingering is None:
            self.engine.running.pop(last, None)
        if not self._finished.cancelled():
            self._finished.set_result(None)
        elif isinstance(self.error, Exception):
            error = self.error
            self.engine.threads.submit(lambda: self.engine.errors.report(error, last))
