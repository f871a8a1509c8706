"""The one caller of a Django project."""

from __future__ import annotations

from collections.abc import Coroutine, Generator
from contextlib import ExitStack
from functools import cache, cached_property
from typing import Any, cast

from asgiref.sync import async_to_sync
from django.core.exceptions import ImproperlyConfigured

from runner.contrib.django import connections, options
from runner.contrib.django.children import AroundChild
from runner.contrib.django.current_store import CurrentStore
from runner.contrib.django.transactions import AtomicJobs, AtomicSchedules
from runner.errors import UsageError
from runner.execution.context import Context
from runner.execution.waiting import running_loop
from runner.periodic_caller import PeriodicCaller
from runner.stores import Store


@cache
def caller() -> PeriodicCaller:
    try:
        return DjangoCaller()
    except UsageError as error:
        raise ImproperlyConfigured(f"settings.RUNNER: {error}") from None


def _await_inline(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Its ORM calls then come back to this thread, and so into the test's transaction."""

    async def awaited() -> Any:
        return await coroutine

    return async_to_sync(awaited)()


class DjangoCaller(PeriodicCaller):
    _jobs_class = AtomicJobs

    def __init__(self) -> None:
        store = cast(Store, CurrentStore())
        super().__init__(store=lambda: store, **options.for_the_caller())
        self._env.executors.around_child, self._await_inline = AroundChild(), _await_inline
        self.use(self._with_connections)

    @cached_property
    def schedules(self) -> AtomicSchedules:
        return AtomicSchedules(self.store, self.jobs, self._env.clock, lambda: self._env.zone)

    def _with_connections(self, ctx: Context) -> Generator[None, Any, None]:
        handler = self.registry.by_name[ctx.handler]
        with ExitStack() as stack:
            if running_loop() is None:
                stack.enter_context(connections.on_this_thread())
            if handler.may_await and not handler.process:
                stack.enter_context(connections.on_the_shared_thread())
            yield
