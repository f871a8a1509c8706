"""How a direct call runs a handler that needs more than a plain call."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from runner.execution.environment import Environment
from runner.execution.run import Listener, Request, Run, RunOutcome, current
from runner.execution.state import HandlerState
from runner.execution.steps import run_here, submit

if TYPE_CHECKING:
    from concurrent.futures import Future

Report = Callable[[BaseException, Run], object]


class Call(Request):
    """A direct call. It keeps the outcome of the runs that its asker waits for."""

    has_asker = True
    result: Any = None
    error: BaseException | None = None

    def __init__(self, listener: Listener) -> None:
        self.listener = listener

    def outcome(self) -> Any:
        if self.error is None:
            return self.result
        try:
            raise self.error
        finally:
            self.error = None


class DirectCalls:
    """Starts runs for whoever asks, and listens to them. An error that nobody waits for goes to `report`."""

    def __init__(self, env: Environment, report: Report) -> None:
        self._env = env
        self._report = report

    def call(self, state: HandlerState, arguments: Mapping[str, Any]) -> Any:
        """Run it and the plain steps of its chain on this thread, and give its result."""
        call = Call(self)
        run_here(self._env, Run(state, arguments, call))
        return call.outcome()

    def retry(self, state: HandlerState, arguments: Mapping[str, Any], error: BaseException, id: str) -> Any:
        """The same, after a first attempt that raised."""
        call = Call(self)
        run = Run(state, arguments, call)
        run.attempt, run.id = 1, id
        run_here(self._env, run, error)
        return call.outcome()

    def launcher(self, state: HandlerState, loop: Any = None) -> Callable[[Mapping[str, Any]], Future[Any]]:
        """A function of the arguments that starts a `@thread` handler, and gives its Future."""
        from runner.execution.future import LazyFuture

        shared = Call(self)
        shared.loop = loop

        def launch(arguments: Mapping[str, Any]) -> Future[Any]:
            run = Run(state, arguments, shared)
            run.asker = current.get()
            future = run.future = LazyFuture()
            self.start(run)
            return future

        return launch

    def start(self, run: Run, error: BaseException | None = None) -> None:
        """Begin a run in the background, with the context variables of this moment."""
        env = self._env
        env.place_in_background(run)
        env.background.add(run)
        submit(env, run, copy_context(), error)

    def begin(self, run: Run) -> bool:
        return run.future is None or bool(run.future.set_running_or_notify_cancel())

    def follow(self, run: Run, result: Any) -> None:
        plain = []
        for follower in self._env.followers(run, result):
            if follower.state.marks.thread:
                self.start(follower)
            else:
                plain.append(follower)
                if not run.blocking:
                    self._env.place_in_background(follower)
        run.in_line = [*(run.in_line or ()), *reversed(plain)]

    def ended(self, run: Run, outcome: RunOutcome, result: Any, error: BaseException | None) -> None:
        if outcome == "retried" or outcome == "skipped":
            return
        if run.blocking:
            call: Any = run.request
            if error is not None:  # it is the asker's, and ends the chain
                call.error, run.in_line = error, None
            elif run.parent is None:
                call.result = result
        elif error is not None:
            self._report(error, run)
            if run.future is not None:
                run.future.set_exception(error)
        elif run.future is not None:
            run.future.set_result(result)

    def released(self, run: Run) -> None:
        """Nobody waits for that."""
