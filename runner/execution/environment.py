"""What the runs of one caller share: a clock, executors, middleware, counts and a log."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from runner.clock import Clock
from runner.declaring.handler import Handler
from runner.declaring.registry import Registry
from runner.execution.cancellation import CancelScope
from runner.execution.context import Context, Facts, new_context
from runner.execution.executors.bundle import Executors
from runner.execution.groups import STOPPED, Grouped, grouped
from runner.execution.run import Middleware, Request, Run, current, passed_on
from runner.execution.state import HandlerState, States
from runner.execution.waiting import Changes

if TYPE_CHECKING:
    import logging
    from datetime import tzinfo
    from random import Random

    from runner.execution.resources import ResourcePool


class Environment:
    def __init__(
        self, registry: Registry, clock: Clock, executors: Executors, logger: logging.Logger | None
    ) -> None:
        self.registry = registry
        self.clock = clock
        self.monotonic: Callable[[], float] = time.monotonic if type(clock) is Clock else clock.monotonic
        self.executors = executors
        self.logger = logger
        self.states = States(registry)
        #: Middleware of the form `(ctx, call)`, which holds a thread, and inside that the generators.
        self.middleware: tuple[Middleware, ...] = ()
        self.generators: tuple[Callable[..., Any], ...] = ()
        #: All of both in the first form, for a plain direct call. None while a generator is async.
        self.inline_middleware: tuple[Middleware, ...] | None = ()
        #: Opens what `ctx.gather` uses outside a job. The engine sets it.
        self.backend: Callable[[], Any] | None = None
        self._start_afresh()

    def _start_afresh(self) -> None:
        #: Cancelled at shutdown, and replaced afterwards, so that a run which outlasts that stays cancelled.
        self.shutdown = CancelScope()
        #: The runs that have begun, but for the plain calls that `dispatch` tracks. Only `steps` writes it.
        self.running: set[Run] = set()
        #: The runs that `join` waits for, begun or not.
        self.background: set[Run] = set()
        #: Those that are themselves inside `join`, and those that are waiting for a place under `@limit`.
        self.joining: set[Run] = set()
        self.at_limit: set[Run] = set()
        #: Notified when `join` has to look again.
        self.changes = Changes(self.clock)
        #: During `work(inline=True)`: its thread, and how that awaits a coroutine.
        self.inline: tuple[int, Callable[[Any], Any]] | None = None
        self._pools: dict[None, ResourcePool] = {}  # `setdefault` makes the one pool safely on any thread

    def after_fork(self) -> None:
        """Only the forking thread came along, so nothing is running here and no lock can be trusted."""
        self._inherited = vars(self).copy()  # collecting a waiting run would set off those behind it
        self._start_afresh()
        self.executors.after_fork()
        self.states.after_fork()

    def carry_on(self) -> None:
        """A shutdown is over, and later runs are not cancelled."""
        self.shutdown = CancelScope()

    @property
    def resources(self) -> ResourcePool:
        if not self._pools:
            from runner.execution.resources import ResourcePool

            self._pools.setdefault(None, ResourcePool(self.clock, self.logger))
        return self._pools[None]

    @property
    def has_open_resources(self) -> bool:
        return bool(self._pools) and self.resources.is_open

    def let_go(self) -> None:
        """End the `@process` children and close the resources: each now, or when no run needs it."""
        self.executors.end_children()
        if self._pools:
            self.resources.close()

    @property
    def log(self) -> logging.Logger:
        from runner.execution import logs

        return logs.usable(self.logger)

    @cached_property
    def zone(self) -> tzinfo:
        """For schedules that name none. Finding the machine's is slow, so it is done only on need."""
        from runner.schedules import resolve_zone

        return resolve_zone(None, "tz")

    @cached_property
    def random(self) -> Random:
        from random import SystemRandom  # unlike a seeded one, it differs after a fork

        return SystemRandom()

    def shutdown_of(self, request: Request) -> CancelScope:
        return request.shutdown or self.shutdown

    def is_cancelled(self, request: Request) -> bool:
        return request.cancel_called or self.shutdown_of(request).cancel_called

    def context(self, run: Run, blocked_loop: Any = None, since: float | None = None) -> Context:
        """The `ctx` of the run's current attempt."""
        if run.context is None:
            request = run.request
            since = request.since if since is None else since
            zone = None if since is None else request.zone or self.zone
            facts = Facts(
                run.handler.name,
                self.clock,
                self.logger,
                run.note_cut_short,
                request,
                run.attempt,
                run.id,
                request.job_id,
                request.scheduled_at,
                since,
                zone,
                request.meta,
                request.queue,
                request.backend or self.backend,
            )
            run.context = new_context(facts, self.shutdown_of(request), blocked_loop)
            run.context.given, run.context.find_output = run.arguments, run.find_output
        return run.context

    def followers(self, run: Run, result: Any) -> list[Run]:
        """The `@then` steps of a run that has succeeded, and the joins that waited only for it."""
        steps: list[tuple[Handler, Mapping[str, Any]]] = []
        if (tags := run.handler.marks.then) and result is not STOPPED:
            arguments: Mapping[str, Any] = passed_on(run.arguments, "result", result)
            if self.registry.by_after:
                arguments = grouped(self.registry, tags, arguments)
            steps = [(handler, arguments) for handler in self.registry.followers(run.handler)]
        if type(run.arguments) is Grouped:
            steps += run.arguments.succeeded(run.handler, None if result is STOPPED else result)
        followers = []
        for handler, arguments in steps:
            follower = Run(self.states[handler], arguments, run.request)
            follower.parent = run.id
            followers.append(follower)
        return followers

    def is_pure_coroutine(self, state: HandlerState) -> bool:
        """Whether nothing of an attempt blocks, as middleware or a plain decorator may."""
        return state.is_coroutine and state.handler.is_async and not self.middleware

    def place_in_background(self, run: Run) -> None:
        """Choose the executor for a run that goes on beside its asker."""
        is_light = run.state.is_coroutine and self.is_pure_coroutine(run.state)
        run.executor = self.executors.steps if is_light else self.executors.threads
        run.keeps_thread, run.priority = False, run.state.marks.priority

    def own_runs(self) -> list[Run]:
        """The runs that this code is executing inside, innermost first."""
        run = current.get()
        return [] if run is None else [each for each in run.and_outer() if each in self.running]

    def kill(self) -> None:
        """Kill every run's commands and children. Safe in a signal handler."""
        self.shutdown.kill()
        for run in self.running.copy():  # those that began before the last shutdown have an older scope
            if run.context is not None:
                run.context.kill()

    def abort(self, request: Request | None = None) -> None:
        """Cancel one request, or all, and kill their coroutines, children and commands."""
        (request or self.shutdown).abort()
        for run in self.running.copy():
            if request in (None, run.request):
                run.cancel_task()


def log_fields(run: Run) -> dict[str, object]:
    return {"handler": run.handler.name, "run_id": run.id, "job_id": run.request.job_id}
