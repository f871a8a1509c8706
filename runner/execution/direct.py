"""How a direct call starts a handler that needs more than a plain call."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from runner.declaring.handler import Handler
from runner.execution.run import Chain, Run
from runner.execution.step import finish_here

if TYPE_CHECKING:
    from concurrent.futures import Future

    from runner.execution.engine import Engine


class Foreground(Chain):
    """A call that waits. The error of a run on the asking thread is the asker's, and ends the chain."""

    result: Any = None
    error: BaseException | None = None

    def is_awaited(self, run: Run) -> bool:
        return run.blocking

    def ended(self, run: Run, result: Any, error: BaseException | None) -> None:
        if not self.is_awaited(run):
            super().ended(run, result, error)
        elif error is not None:
            self.error, run.waiting = error, None
        elif run.parent is None:
            self.result = result

    def outcome(self) -> Any:
        if self.error is None:
            return self.result
        try:
            raise self.error
        finally:
            self.error = None


def launcher(engine: Engine, handler: Handler, loop: Any = None) -> Callable[[Mapping[str, Any]], Any]:
    """A function of the arguments that gives the handler's result, or a Future if it has `@thread`."""
    state = engine.states[handler]

    def in_foreground(arguments: Mapping[str, Any]) -> Any:
        chain = Foreground(engine)
        finish_here(Run(state, arguments, chain))
        return chain.outcome()

    if not handler.thread:
        return in_foreground

    from runner.execution.futures import RunFuture

    shared, priority = Chain(engine), handler.priority
    shared.loop = loop

    def in_background(arguments: Mapping[str, Any]) -> Future[Any]:
        run = Run(state, arguments, shared)
        future = run.future = RunFuture()
        run.variables = copy_context()
        engine.background.add(run)
        engine.threads.submit(run, priority)
        return future

    return in_background
