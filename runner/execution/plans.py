"""Finds the plan for a direct call, making it on first use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from runner.declaring.handler import Handler, Which
from runner.declaring.options import LONGEST_NAME
from runner.execution import shutdown
from runner.execution.direct import DirectCalls, Report
from runner.execution.dispatch import Arguments, AwaitedDispatch, Dispatch, Plan
from runner.execution.environment import Environment
from runner.execution.groups import grouped
from runner.execution.state import HandlerState

Made = TypeVar("Made")

#: Selections past this many, beyond two for each handler, are run one handler at a time.
_SPARE_PLANS = 1000


class Plans:
    def __init__(self, env: Environment, report: Report, before_running: Callable[[], object]) -> None:
        self._env = env
        self._report = report
        self._calls = DirectCalls(env, report)
        self._before_running = before_running
        #: The quickest way in, by the tags as given. Emptied whenever what they select may change.
        self.by_tag: dict[object, Dispatch] = {}
        self.by_tags: dict[tuple[object, ...], Dispatch] = {}
        self.by_name: dict[str, Dispatch] = {}
        self.awaited: dict[tuple[object, ...], AwaitedDispatch] = {}
        self._in_turns: dict[tuple[object, ...], list[tuple[Handler, Dispatch]]] = {}
        # Never dropped, since they hold the counts.
        self._plans: dict[tuple[object, ...], Plan] = {}

    def all(self) -> list[Plan]:
        return list(self._plans.copy().values())

    def forget(self) -> None:
        with self._env.registry.lock:
            for known in (self.by_tag, self.by_tags, self.by_name, self.awaited, self._in_turns):
                known.clear()

    def after_fork(self) -> None:
        self.forget()
        for plan in self.all():
            plan.after_fork()

    def for_tags(self, tags: tuple[object, ...]) -> Dispatch:
        make = partial(self._joined, tags) if self._env.registry.joins(tags) else self.for_handlers
        if len(tags) == 1:
            return self._kept(tags, self.by_tag, tags[0], make)
        return self._kept(tags, self.by_tags, tags, make)

    def awaited_for_tags(self, tags: tuple[object, ...]) -> AwaitedDispatch:
        return self._kept(tags, self.awaited, tags, partial(self._awaited, tags))

    def one_at_a_time(self, tags: tuple[object, ...]) -> list[tuple[Handler, Dispatch]]:
        """Each handler, and a plan that runs it alone on the asker's thread, even with `@thread`."""
        try:
            return self._in_turns[tags]
        except (KeyError, TypeError):
            return self._kept(
                tags, self._in_turns, tags, lambda found: [(each, self._alone(each)) for each in found]
            )

    def _alone(self, handler: Handler) -> Dispatch:
        if not handler.thread:
            return self.for_handlers((handler,))
        (state,) = self._checked((handler,))
        return lambda arguments: [self._calls.call(state, arguments)]

    def _kept(
        self,
        tags: tuple[object, ...],
        known: dict[Any, Made],
        key: object,
        make: Callable[[tuple[Handler, ...]], Made],
    ) -> Made:
        registry = self._env.registry
        with registry.lock:
            dispatch = make(registry.tagged(tags))
            if len(known) >= _SPARE_PLANS + 2 * len(registry.by_tag):
                known.clear()
            if sum(len(str(tag)) for tag in tags) <= LONGEST_NAME:  # tags from outside must not fill memory
                known[key] = dispatch
            return dispatch

    def for_name(self, name: Which) -> Dispatch:
        with self._env.registry.lock:
            handler = self._env.registry.named(name)
            dispatch = self.by_name.get(handler.name) or self.for_handlers((handler,))
            self.by_name[handler.name] = dispatch
            return dispatch

    def for_handlers(self, handlers: tuple[Handler, ...]) -> Dispatch:
        if not handlers:
            self._env.registry.reachable(())  # the tag may be one that only an `@after` knows
            return _nothing
        with self._env.registry.lock:
            dispatch: Dispatch = self._generated(self._checked(handlers))
            return dispatch

    def _joined(self, tags: tuple[object, ...], handlers: tuple[Handler, ...]) -> Dispatch:
        """For tags that have an `@after`, which has to hear of each run's end."""
        calls, states = self._calls, self._checked(handlers)
        starts = [calls.launcher(each) if each.marks.thread else partial(calls.call, each) for each in states]

        def dispatch(arguments: Arguments) -> list[Any]:
            arguments = self._grouped(tags, handlers, arguments)
            try:
                return [start(arguments) for start in starts]
            finally:
                shutdown.settle()

        return dispatch

    def _grouped(
        self, tags: tuple[object, ...], handlers: tuple[Handler, ...], given: Arguments
    ) -> Arguments:
        for handler in handlers:
            handler.require(given)
        for join in self._env.registry.joins(tags):
            join.require({*given, "results"})
        return grouped(self._env.registry, tags, given)

    def _awaited(self, tags: tuple[object, ...], handlers: tuple[Handler, ...]) -> AwaitedDispatch:
        from runner.execution.awaited import awaited_dispatch

        if self._env.registry.joins(tags):
            dispatch = awaited_dispatch(self._env, self._report, self._checked(handlers), None)
            return lambda arguments: dispatch(self._grouped(tags, handlers, arguments))
        return awaited_dispatch(self._env, self._report, self._checked(handlers), self._generated)

    def _checked(self, handlers: tuple[Handler, ...]) -> list[HandlerState]:
        self._env.registry.reachable(handlers)  # each time: a runner added since may close a cycle
        self._before_running()
        return [self._env.states[handler] for handler in handlers]

    def _generated(self, states: Sequence[HandlerState], in_turn: Any = None) -> Any:
        env = self._env
        key = *states, len(env.middleware), len(env.generators), env.registry.resources.count, in_turn is None
        if key not in self._plans:
            if len(states) > 1 and len(self._plans) >= _SPARE_PLANS + 2 * len(env.registry.by_name):
                each = [self._generated([state], in_turn) for state in states]
                return partial(_one_by_one if in_turn is None else _awaited_one_by_one, states, each)
            self._plans[key] = Plan(env, self._calls, states, in_turn)
        return self._plans[key].dispatch


def _nothing(arguments: Arguments) -> list[Any]:
    return []


def _one_by_one(states: Sequence[HandlerState], each: list[Dispatch], arguments: Arguments) -> list[Any]:
    for state in states:
        state.handler.require(arguments)
    return [dispatch(arguments)[0] for dispatch in each]


async def _awaited_one_by_one(
    states: Sequence[HandlerState], each: list[AwaitedDispatch], arguments: Arguments
) -> list[Any]:
    for state in states:
        state.handler.require(arguments)
    return [(await dispatch(arguments))[0] for dispatch in each]
