"""An attempt that has generator middleware or resources, or must stay on the thread that works inline."""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import GeneratorType
from typing import Any

from runner.declaring.resources import Needs
from runner.execution import attempt as attempts
from runner.execution import middleware
from runner.execution.body import Body
from runner.execution.environment import Environment
from runner.execution.layering import Call, await_inside, call_inside
from runner.execution.layers import Ending, unwrap
from runner.execution.run import Run
from runner.execution.waiting import call_on_loop, running_loop

Values = dict[str, Any]


def attempt(env: Environment, run: Run) -> Any:
    """The handler's result, or a `Body` that will have it."""
    state, marks, needs = run.state, run.state.marks, run.state.needs
    if env.inline is not None and env.inline[0] == threading.get_ident() and not running_loop():
        return _inline(env, run, env.inline[1])
    if not (env.generators or (needs and not marks.process)):
        return attempts.attempt(env, run)
    in_task = not marks.process and (state.is_coroutine or (needs is not None and needs.has_async))
    attempts.renew_context(env, run, None if in_task or marks.timeout else running_loop())
    if marks.process:  # whose resources are opened in the child
        return _on_thread(env, run, None, lambda _: attempts.collected(env, attempts.start(env, run)))
    if in_task:
        if not env.middleware:
            return _start_task(env, run)
        return attempts.with_middleware(env, run, lambda: attempts.collected(env, _start_task(env, run)))
    if not marks.timeout:
        return _on_thread(env, run, needs, lambda own: attempts.collected(env, attempts.start(env, run, own)))
    body = attempts.timed(env, Body(run))
    in_time = partial(attempts.call_in_time, env, body)
    return attempts.on_helper(env, body, partial(_on_thread, env, run, needs, in_time))


def _on_thread(env: Environment, run: Run, needs: Needs | None, call: Call) -> Any:
    context, generators = env.context(run), env.generators

    def inside() -> Any:
        layers = (middleware.on_thread(env, each, context) for each in generators)
        return call_inside(layers, needs, env.resources, context, call)

    return attempts.with_middleware(env, run, inside) if env.middleware else inside()


def _start_task(env: Environment, run: Run) -> Body:
    body = attempts.timed(env, Body(run)) if run.state.marks.timeout else Body(run)

    async def call(own: Values) -> Any:
        if run.handler.is_async:
            return await attempts.call(env, run, own)
        result = await _off_the_loop(partial(attempts.call, env, run, own))
        return await result if attempts.is_to_await(run, result) else result

    return attempts.on_loop(env, body, _in_task(env, body, call))


async def _in_task(env: Environment, body: Body, call: Call) -> Any:
    run = body.run
    context = env.context(run)

    async def checked(own: Values) -> Any:
        """The layers must see the failures that would otherwise be found only after they had been left."""
        try:
            result = await call(own)
        except BaseException as error:
            if isinstance(error, Exception | GeneratorExit) or not _is_late(env, body):
                raise
        if _is_late(env, body):
            raise attempts.timeout_error(run)
        if context.unawaited:
            await context.refuse_unawaited()
        return result

    layers = (middleware.in_task(each, context) for each in env.generators)
    return await await_inside(layers, run.state.needs, env.resources, context, checked)


def _is_late(env: Environment, body: Body) -> bool:
    return body.deadline is not None and env.monotonic() >= body.deadline


async def _off_the_loop(work: Callable[[], Any]) -> Any:
    """A plain decorator may block."""
    import asyncio

    def ending() -> Ending:  # a Future cannot carry every error
        try:
            return work(), None
        except BaseException as error:
            return None, error

    return unwrap(await asyncio.to_thread(ending))


def _inline(env: Environment, run: Run, await_here: Callable[[Any], Any]) -> Any:
    state, body = run.state, Body(run)
    attempts.renew_context(env, run, None)

    async def finished(result: Any) -> Any:
        import asyncio

        task = asyncio.current_task()
        assert task is not None
        with env.context(run).hooked(kill=lambda: call_on_loop(task.get_loop(), task.cancel)):
            if isinstance(result, AsyncIterator) and state.marks.process:
                return [item async for item in result]
            return await result if attempts.is_to_await(run, result) else result

    def call(own: Values) -> Any:
        result = attempts.call(env, run, own, is_here=True)
        if attempts.is_to_await(run, result):
            result = await_here(finished(result))
        if _is_late(env, body):
            raise attempts.timeout_error(run)
        return list(result) if type(result) is GeneratorType and state.marks.process else result

    def in_task() -> Any:
        return await_here(
            _in_task(env, body, lambda own: finished(attempts.call(env, run, own, is_here=True)))
        )

    with _aborted_at_timeout(env, body):
        return (
            attempts.with_middleware(env, run, in_task)
            if run.handler.awaits
            else _on_thread(env, run, state.needs, call)
        )


@contextmanager
def _aborted_at_timeout(env: Environment, body: Body) -> Iterator[None]:
    if not (seconds := body.run.state.marks.timeout):
        yield
        return
    attempts.timed(env, body)
    timer = env.executors.timer
    ticket = timer.call_later(seconds, env.context(body.run).abort)
    try:
        yield
    finally:
        timer.cancel(ticket)
