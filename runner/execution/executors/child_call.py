"""Calling a handler in a child: on the child's own instances of the runners, with their resources."""

from __future__ import annotations

import atexit
import threading
from collections.abc import AsyncIterator, Awaitable, Coroutine
from contextvars import copy_context
from types import GeneratorType
from typing import Any, NamedTuple

from runner.clock import Clock
from runner.declaring.base import Runner
from runner.declaring.members import marked_methods
from runner.declaring.resources import Needs, Resource, Resources
from runner.declaring.signatures import read_signature
from runner.execution.context import Context, current_in_child
from runner.execution.layering import await_inside, call_inside
from runner.execution.resources import ResourcePool


class Blueprint(NamedTuple):
    """How to build a runner."""

    id: str
    name: str
    runner_class: type[Runner]
    built_with: tuple[tuple[Any, ...], dict[str, Any]]


class Request(NamedTuple):
    #: The handler's own, and then those whose resources it needs.
    runners: tuple[Blueprint, ...]
    method: str
    arguments: dict[str, Any]
    resources: tuple[str, ...]
    facts: dict[str, Any]
    is_cancelled: bool
    wants_context: bool
    log_level: int


resources = ResourcePool(Clock(), None)
atexit.register(resources.close)  # for a process of the user's own executor

_runners: dict[str, Runner] = {}
_needs: dict[object, Needs] = {}
_building = threading.RLock()
_this_thread = threading.local()


def call(request: Request, context: Context) -> Any:
    with _building:
        runners = [_built(each) for each in request.runners]
        needs = _needs_of(request, runners) if request.resources else None
    method = getattr(runners[0], request.method)
    context.given = request.arguments
    supplied = {"ctx": context} if request.wants_context else {}

    def start(own: dict[str, Any]) -> Any:
        return read_signature(method).call(method, request.arguments | supplied | own)

    def to_its_end(own: dict[str, Any]) -> Any:
        result = start(own)
        if isinstance(result, Awaitable | AsyncIterator):
            return _await(_awaited(result, context))
        return list(result) if isinstance(result, GeneratorType) else result

    token = current_in_child.set(context)
    try:
        if needs is not None and needs.has_async:
            return _await(
                await_inside((), needs, resources, context, lambda own: _awaited(start(own), context))
            )
        return call_inside((), needs, resources, context, to_its_end)
    finally:
        current_in_child.reset(token)


def _built(blueprint: Blueprint) -> Runner:
    if blueprint.id not in _runners:
        args, kwargs = blueprint.built_with
        _runners[blueprint.id] = blueprint.runner_class(*args, **kwargs)
    return _runners[blueprint.id]


def _needs_of(request: Request, runners: list[Runner]) -> Needs:
    key = request.resources, *(each.id for each in request.runners)
    if key not in _needs:
        known = Resources()
        for blueprint, runner in zip(request.runners, runners, strict=True):
            for method, marks in marked_methods(type(runner)):
                if marks.resource:
                    known.add(Resource(runner, blueprint.name, method, marks))
        _needs[key] = known.needs(request.facts["handler"], runners[0], request.resources)
    return _needs[key]


def _await(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """On this thread's loop, which lasts, so that async resources do."""
    import asyncio

    if not hasattr(_this_thread, "runner"):
        _this_thread.runner = asyncio.Runner()
    return _this_thread.runner.run(coroutine, context=copy_context())


async def _awaited(result: Any, context: Context) -> Any:
    if isinstance(result, Awaitable):
        result = await result
    elif isinstance(result, AsyncIterator):
        result = [item async for item in result]
    await context.refuse_unawaited()
    return result
