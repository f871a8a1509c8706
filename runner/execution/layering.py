"""One attempt inside its generator middleware and its resources, on a thread or in a task."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from runner.declaring.resources import Needs, Resource
from runner.execution.context import Context
from runner.execution.layers import Ending, Layer, at_once, unwrap
from runner.execution.resources import Generation, ResourcePool, layer_of, name_resource
from runner.execution.waiting import running_loop

#: Calls the handler, given its resources by parameter.
Call = Callable[[dict[str, Any]], Any]


def call_inside(
    middleware: Iterable[Layer], needs: Needs | None, pool: ResourcePool, context: Context, call: Call
) -> Any:
    return unwrap(at_once(_inside(middleware, needs, pool, context, call, None)))


async def await_inside(
    middleware: Iterable[Layer],
    needs: Needs | None,
    pool: ResourcePool,
    context: Context,
    call: Callable[[dict[str, Any]], Awaitable[Any]],
) -> Any:
    return unwrap(await _inside(middleware, needs, pool, context, call, running_loop()))


async def _inside(
    middleware: Iterable[Layer],
    needs: Needs | None,
    pool: ResourcePool,
    context: Context,
    call: Call,
    loop: Any,
) -> Ending:
    entered: list[Layer] = []
    generation = None if needs is None else pool.join(context)
    try:
        for layer in middleware:
            if not await layer.enter():
                ending: Ending = layer.value, None
                break
            entered.append(layer)
        else:
            values = await _open(needs, generation, context, loop, entered) if needs and generation else {}
            ending = call(values) if loop is None else await call(values), None
    except BaseException as error:
        ending = None, error
    try:
        while entered:
            ending = await entered.pop().leave(*ending)
        return ending
    finally:
        del ending  # else this frame and the traceback would keep each other alive
        if generation is not None:
            pool.leave(generation, context)


async def _open(
    needs: Needs, generation: Generation, context: Context, loop: Any, entered: list[Layer]
) -> dict[str, Any]:
    values: dict[Resource, Any] = {}
    for step in needs.steps:
        resource = step.resource
        arguments = {name: values[each] for name, each in step.takes.items()}
        if not resource.per_run:
            values[resource] = await generation.value(step, arguments, loop)
            continue
        try:
            layer = layer_of(resource, {**arguments, "ctx": context})
            await layer.enter()
        except Exception as error:
            name_resource(error, resource)
            raise
        entered.append(layer)
        values[resource] = layer.value
    return {name: values[resource] for name, resource in needs.takes.items()}
