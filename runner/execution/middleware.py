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
from runner.execution.layers import Layer
from runner.execution.run import Middleware, current


def add(env: Environment, middleware: Callable[..., Any]) -> None:
    if _yields(middleware) and is_plain_function_of(middleware, count=1):
        env.generators = (*env.generators, middleware)
    elif not _yields(middleware) and is_plain_function_of(middleware, count=2):
        # This form holds a thread, so the generators outside it have to run on that thread too.
        outside = (_as_call(env, each) for each in env.generators)
        env.middleware, env.generators = (*env.middleware, *outside, middleware), ()
    else:
        wanted = "a generator of (ctx), or a plain function of (ctx, call)"
        raise expected("use(middleware)", wanted, middleware, "To await, write `result = yield` in it.")


def in_task(middleware: Callable[..., Any], context: Context) -> Layer:
    return Layer(middleware(context), f"The middleware {getattr(middleware, '__name__', middleware)}")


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


def _yields(function: Any) -> bool:
    if not callable(function):
        return False
    bodies = (inspect.unwrap(function), type(function).__call__)
    return any(inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each) for each in bodies)
