"""The two forms of middleware that `use` takes."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from runner.declaring.signatures import is_plain_function_of
from runner.errors import expected
from runner.execution.context import Context
from runner.execution.environment import Environment
from runner.execution.layering import call_inside
from runner.execution.layers import Layer, at_once, unwrap, yielded_twice
from runner.execution.run import Middleware, current


def add(env: Environment, middleware: Callable[..., Any]) -> None:
    if _yields(middleware) and is_plain_function_of(middleware, count=1):
        env.generators = (*env.generators, middleware)
        outside = None if _is_async(middleware) else env.inline_middleware
        env.inline_middleware = None if outside is None else (*outside, _plain_as_call(middleware))
    elif not _yields(middleware) and is_plain_function_of(middleware, count=2):
        # This form holds a thread, so the generators outside it have to run on that thread too.
        held = (_as_call(env, each) if _is_async(each) else _plain_as_call(each) for each in env.generators)
        env.middleware, env.generators = (*env.middleware, *held, middleware), ()
        env.inline_middleware = env.middleware
    else:
        wanted = "a generator of (ctx), or a plain function of (ctx, call)"
        raise expected("use(middleware)", wanted, middleware, "To await, write `result = yield` in it.")


def in_task(middleware: Callable[..., Any], context: Context) -> Layer:
    return Layer(middleware(context), _name(middleware))


def on_thread(env: Environment, middleware: Callable[..., Any], context: Context) -> Layer:
    layer = in_task(middleware, context)
    if not layer.is_async:
        return layer
    from runner.execution.keepers import BlockingLayer

    run = current.get()
    loop = run and run.request.loop
    return BlockingLayer(
        layer, loop if loop and loop.is_running() else env.executors.coroutines.loop, env.clock
    )


def _as_call(env: Environment, middleware: Callable[..., Any]) -> Middleware:
    def around(context: Context, call: Callable[[], Any]) -> Any:
        layers = [on_thread(env, middleware, context)]
        return call_inside(layers, None, env.resources, context, lambda _: call())

    return around


def _plain_as_call(middleware: Callable[..., Any]) -> Middleware:
    """Only an error needs a `Layer`, which would cost five times the rest of a direct call."""

    def around(context: Context, call: Callable[[], Any]) -> Any:
        generator = middleware(context)
        try:
            next(generator)
        except StopIteration as end:
            return end.value
        try:
            result = call()
        except BaseException as error:
            return unwrap(at_once(Layer(generator, _name(middleware)).leave(None, error)))
        try:
            generator.send(result)
        except StopIteration as end:
            return result if end.value is None else end.value
        generator.close()
        raise yielded_twice(_name(middleware))

    return around


def _name(middleware: object) -> str:
    return f"The middleware {getattr(middleware, '__name__', middleware)}"


def _is_async(function: Any) -> bool:
    return any(map(inspect.isasyncgenfunction, _bodies(function)))


def _bodies(function: Any) -> tuple[Any, ...]:
    return function, inspect.unwrap(function), type(function).__call__


def _yields(function: Any) -> bool:
    return callable(function) and (
        _is_async(function) or any(map(inspect.isgeneratorfunction, _bodies(function)))
    )
