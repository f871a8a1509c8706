"""One attempt: middleware, arguments, and the handler's body, wherever that has to run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextvars import copy_context
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from runner.durations import in_words
from runner.errors import CommandError, HandlerTimeout, ProcessError
from runner.execution import tracebacks
from runner.execution.body import Body
from runner.execution.context import Context
from runner.execution.environment import Environment, log_fields
from runner.execution.run import Request, Run
from runner.execution.waiting import running_loop

#: How long a body that was killed gets to be gone, so that it seldom counts as lingering.
DYING_SECONDS = 0.05
_GENERATORS = (GeneratorType, AsyncGeneratorType)


def attempt(env: Environment, run: Run) -> Any:
    """The handler's result, or a `Body` that will have it."""
    state = run.state
    if state.is_bare and not env.middleware:  # as most scheduled handlers are
        run.context = None
        result = run.handler.function()
        if result is None:
            return None
        if type(result) in _GENERATORS:
            result = run.request.digest(run, result)
        return on_loop(env, Body(run), result) if is_to_await(run, result) else result
    marks = state.marks
    if state.wants_context or env.middleware or marks.timeout or marks.process:
        is_called_here = not (state.handler.is_async or marks.timeout)
        renew_context(env, run, running_loop() if is_called_here else None)
    else:
        run.context = None
    if marks.timeout and not marks.process and not state.handler.is_async:
        body = timed(env, Body(run))
        return on_helper(env, body, partial(with_middleware, env, run, partial(call_in_time, env, body)))
    if env.middleware:
        return with_middleware(env, run, partial(_start_and_collect, env, run))
    return start(env, run)


def _start_and_collect(env: Environment, run: Run) -> Any:
    return collected(env, start(env, run))


def renew_context(env: Environment, run: Run, blocked_loop: Any) -> None:
    since = _cut_period_short(env, run) if run.state.period is not None else None
    run.context = None
    env.context(run, blocked_loop, since)


def collected(env: Environment, result: Any) -> Any:
    """Wait on this thread for a `Body`, but not past its timeout. Any other result is given back."""
    if type(result) is not Body:
        return result
    body = result
    try:
        while (left := time_left(env, body)) != 0 and not body.wait(env.clock, left):
            continue
        if not body.is_open:
            raise timeout_error(body.run)
    except BaseException:
        if give_up(env, body):
            body.wait(env.clock, DYING_SECONDS)
        note_lingering(env, body)
        raise
    return body.outcome()


def time_left(env: Environment, body: Body) -> float | None:
    """Until its clock has started, only how long it is safe to sleep."""
    if body.deadline is not None:
        return max(0, body.deadline - env.monotonic())
    marks = body.run.state.marks
    return marks.timeout if marks.process else None


def timeout_error(run: Run) -> HandlerTimeout:
    limit = in_words(run.state.marks.timeout or 0)
    return HandlerTimeout(
        f"{run.handler.name} took longer than its @timeout of {limit}. Make it quicker, or allow it more."
    )


def give_up(env: Environment, body: Body) -> bool:
    """Cancel it, and kill what can be killed. Say whether there was anything."""
    run = body.run
    body.on_late_error = partial(_log_late, env, run)
    killed = env.context(run).abort()
    return run.cancel_task() or killed


def note_lingering(env: Environment, body: Body) -> None:
    if not body.is_open:
        body.run.lingering = body
        if not body.run.state.is_coroutine:
            env.executors.give_up_thread(body)


def await_here(
    env: Environment, awaitable: Awaitable[Any], about: Run, context: Context | None = None
) -> Any:
    """Wait on this thread for a coroutine, which is awaited where the run's own would be."""
    request, loop = Request(), about.request.loop
    request.loop = loop if loop is not None and loop.is_running() else None
    run = Run(about.state, {}, request)
    run.outer, run.context = about, context
    body = on_loop(env, Body(run), awaitable)
    try:
        body.wait(env.clock)
    except BaseException:
        run.cancel_task()
        raise
    return body.outcome()


def _log_late(env: Environment, run: Run, error: BaseException) -> None:
    if isinstance(error, Exception) and not isinstance(error, ProcessError | CommandError | HandlerTimeout):
        tracebacks.trim(error)
        message = "%s raised after it had been given up"
        env.log.error(message, run.handler.name, exc_info=error, extra=log_fields(run))


def _cut_period_short(env: Environment, run: Run) -> float | None:
    """A call off schedule that gets `partial` covers the time so far, so the next slot's run does not."""
    state = run.state
    if run.request.partial is not None or "partial" not in state.supplied or not state.handler.scheduled:
        return None
    if run.context is not None:  # a later attempt covers what the first would have
        return run.context.facts.period_start
    return None if state.period is None else state.period.take(env.clock.now(), at_slot=False)[0]


def with_middleware(env: Environment, run: Run, inner: Callable[[], Any]) -> Any:
    context = run.context
    assert context is not None
    for layer in reversed(env.middleware):
        inner = partial(layer, context, inner)
    return inner()


def start(env: Environment, run: Run, resources: Mapping[str, Any] | None = None) -> Any:
    marks = run.state.marks
    if not marks.timeout:
        result = call(env, run, resources)
        return on_loop(env, Body(run), result) if result is not None and is_to_await(run, result) else result
    body = Body(run)
    if marks.process:  # whose wait for a child is not the handler's doing
        return on_helper(env, body, partial(call, env, run, None, partial(timed, env, body)))
    return on_loop(env, timed(env, body), call(env, run))


def timed(env: Environment, body: Body) -> Body:
    body.deadline = env.monotonic() + (body.run.state.marks.timeout or 0)
    return body


def call_in_time(env: Environment, body: Body, resources: Mapping[str, Any] | None = None) -> Any:
    """On a helper thread, inside the middleware, which must see a late return as the failure that it is."""
    run = body.run
    try:
        result = call(env, run, resources)
        if is_to_await(run, result):
            if not env.middleware and resources is None:
                return result
            inner = on_loop(env, Body(run), result)
            inner.wait(env.clock)
            result = inner.outcome()
    except BaseException as error:
        if body.on_late_error is None or isinstance(error, Exception):
            raise
    if body.on_late_error is not None:
        raise timeout_error(run)
    return result


def on_helper(env: Environment, body: Body, work: Callable[[], Any]) -> Body:
    def finish() -> None:
        try:
            result = work()
            if is_to_await(body.run, result):
                on_loop(env, body, result)
                return
        except BaseException as error:
            body.finish(error=error)
        else:
            body.finish(result)

    env.executors.helpers.submit(partial(copy_context().run, finish))
    return body


def is_to_await(run: Run, result: Any) -> bool:
    return type(result) is CoroutineType or (run.handler.may_await and isinstance(result, Awaitable))


def on_loop(env: Environment, body: Body, awaitable: Awaitable[Any]) -> Body:
    env.executors.coroutines.start(body, awaitable)
    if env.changes.subscribers:
        env.changes.notify()  # a `join` on that loop must give up
    return body


def call(
    env: Environment,
    run: Run,
    resources: Mapping[str, Any] | None = None,
    child_is_ready: Callable[[], object] | None = None,
    is_here: bool = False,
) -> Any:
    """Call the method. `is_here` keeps even a `@process` handler in this process."""
    state = run.state
    signature, arguments = state.signature, run.arguments
    for name in signature.required:
        if name not in arguments:
            state.handler.require(arguments, "Have it passed in, as a mapping's key, or give it a default.")
    if state.supplied:
        arguments = _with_supplied(run)
    if resources:
        arguments = {**arguments, **resources}
    if state.marks.process and not is_here:
        context = env.context(run)
        return env.executors.processes.call(run.handler, arguments, context, child_is_ready, state.needs)
    result = signature.call(state.handler.function, arguments)
    return run.request.digest(run, result) if type(result) in _GENERATORS else result


def _with_supplied(run: Run) -> Mapping[str, Any]:
    state, is_partial = run.state, run.request.partial
    arguments = dict(run.arguments)
    if "ctx" in state.supplied:
        arguments.setdefault("ctx", run.context)
    if "partial" in state.supplied and "partial" not in arguments:
        if is_partial is None:
            is_partial = state.handler.scheduled or state.signature.default_of("partial", False)
        arguments["partial"] = is_partial
    return arguments
