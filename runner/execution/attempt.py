"""One attempt: middleware, arguments, and the handler's body, wherever that has to run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextvars import copy_context
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from runner.durations import in_words
from runner.errors import CommandError, HandlerTimeout, ProcessError
from runner.execution.run import Run
from runner.execution.waiting import Latch

#: How long a body that was killed gets to be gone, so that it seldom counts as lingering.
_DYING_SECONDS = 0.05


class Body:
    """A handler's code that is running elsewhere: on the event loop, or on a helper thread."""

    __slots__ = ("_deadline", "_error", "_given_up", "_result", "_timeout", "done", "run")

    def __init__(self, run: Run, timed: bool = True) -> None:
        self._timeout = run.state.marks.timeout if timed else None
        self.run = run
        self.done = Latch()
        self._deadline: float | None = None
        if not run.state.marks.process:  # whose wait for a child is not the handler's doing
            self.start_clock()
        self._result: Any = None
        self._error: BaseException | None = None
        self._given_up = False

    def start_clock(self) -> None:
        if self._timeout is not None:
            self._deadline = self.run.chain.engine.monotonic() + self._timeout

    @property
    def time_left(self) -> float | None:
        """Until the clock has started, only how long it is safe to sleep."""
        return (
            self._timeout
            if self._deadline is None
            else max(0, self._deadline - self.run.chain.engine.monotonic())
        )

    @property
    def is_pending(self) -> bool:
        return not self.done.is_open and self.time_left != 0

    def finish(self, result: Any = None, error: BaseException | None = None) -> None:
        self._result, self._error = result, error
        killed = isinstance(error, ProcessError | CommandError)
        if self._given_up and isinstance(error, Exception) and not killed:
            self.run.chain.engine.errors.log_late(self.run, error)
        self.done.open()

    def collect(self) -> Any:
        """Wait for the body, but not past its timeout, and return or raise what it did."""
        run = self.run
        clock = run.chain.engine.clock
        try:
            while self.is_pending:
                self.done.wait(clock, self.time_left)
            if not self.done.is_open:
                limit = in_words(run.state.marks.timeout or 0)
                raise HandlerTimeout(
                    f"{run.handler.name} took longer than its @timeout of {limit}. "
                    "Make it quicker, or allow it more."
                )
        except BaseException:
            self._given_up = True
            killed = run.chain.engine.context(run).abort()
            if not self.done.wait(clock, _DYING_SECONDS if killed else 0):
                run.lingering = self.done
            raise
        if self._error is None:
            return self._result
        try:
            raise self._error
        finally:
            self._error = None


def attempt(run: Run) -> Any:
    """The handler's result, or a `Body` that will have it."""
    run.context = None
    state, middleware = run.state, run.chain.engine.middleware
    if state.is_bare and not middleware:  # as most scheduled handlers are
        result = run.handler.function()
        return result if result is None else _awaited_if_need_be(run, _digested(run, result))
    if state.supplied and run.chain.partial is None and run.attempt == 1:
        _cut_period_short(run)
    if not middleware:
        return _start(run)
    context = run.chain.engine.context(run)
    call: Callable[[], Any] = partial(_complete, run)
    for layer in reversed(middleware):
        call = partial(layer, context, call)
    return call()


def _cut_period_short(run: Run) -> None:
    """A call off schedule that gets `partial` covers the time so far, so the next slot's run does not."""
    state = run.state
    if state.since and "partial" in state.supplied and state.handler.scheduled:
        run.since, state.since, state.whole = state.since, run.chain.engine.clock.now(), False


def _complete(run: Run) -> Any:
    result = _start(run)
    return result.collect() if type(result) is Body else result


def _start(run: Run) -> Any:
    state = run.state
    if state.marks.timeout is None:
        result = _call(run)
        return result if result is None else _awaited_if_need_be(run, result)
    body, engine = Body(run), run.chain.engine
    engine.context(run)  # before another thread can ask for it
    if state.handler.is_async and not state.marks.process:
        return _on_loop(body, _call(run))
    engine.helpers.submit(partial(copy_context().run, _on_helper, body))
    return body


def _is_to_await(run: Run, result: Any) -> bool:
    return type(result) is CoroutineType or (run.handler.may_await and isinstance(result, Awaitable))


def _awaited_if_need_be(run: Run, result: Any) -> Any:
    return _on_loop(Body(run), result) if _is_to_await(run, result) else result


def _on_loop(body: Body, awaitable: Awaitable[Any]) -> Body:
    body.run.chain.engine.coroutines.start(body, awaitable)
    return body


def _on_helper(body: Body) -> None:
    try:
        result = _call(body.run, body.start_clock)
        if _is_to_await(body.run, result):
            _on_loop(body, result)
            return
    except BaseException as error:
        body.finish(error=error)
    else:
        body.finish(result)


def _call(run: Run, child_is_ready: Callable[[], None] | None = None) -> Any:
    state = run.state
    signature, arguments = state.signature, run.arguments
    for name in signature.required:
        if name not in arguments:
            state.handler.require(arguments, "Have it passed in, as a mapping's key, or give it a default.")
    if state.supplied:
        arguments = _with_supplied(run)
    if state.marks.process:
        return run.chain.engine.processes.call(run, arguments, child_is_ready)
    result = signature.call(state.handler.function, arguments)
    return result if result is None else _digested(run, result)


def _digested(run: Run, result: Any) -> Any:
    if type(result) is GeneratorType or type(result) is AsyncGeneratorType:
        return run.chain.digest(run, result)
    return result


def _with_supplied(run: Run) -> Mapping[str, Any]:
    state, chain = run.state, run.chain
    arguments = dict(run.arguments)
    if "ctx" in state.supplied and "ctx" not in arguments:
        arguments["ctx"] = chain.engine.context(run)
    if "partial" in state.supplied and "partial" not in arguments:
        if chain.partial is not None:
            arguments["partial"] = chain.partial
        elif state.handler.scheduled:
            arguments["partial"] = True
        else:
            arguments["partial"] = state.signature.default_of("partial", False)
    return arguments
