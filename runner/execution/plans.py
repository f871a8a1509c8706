"""Finds the plan for a direct call, making it on first use."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from runner.declaring.handler import Handler
from runner.declaring.options import LONGEST_NAME
from runner.execution import shutdown
from runner.execution.dispatch import Dispatch, Plan

if TYPE_CHECKING:
    from runner.execution.engine import Engine

Made = TypeVar("Made")

#: Selections past this many, beyond two for each handler, are run one handler at a time.
_SPARE_PLANS = 1000


class Plans:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        #: The quickest way in, by the tags as given. Emptied whenever what they select may change.
        self.by_tag: dict[object, Dispatch] = {}
        self.by_tags: dict[tuple[object, ...], Dispatch] = {}
        self.by_name: dict[str, Dispatch] = {}
        self.awaited: dict[tuple[object, ...], Callable[[Mapping[str, Any]], Awaitable[list[Any]]]] = {}
        # Never dropped, since they hold the counts.
        self._plans: dict[tuple[tuple[Handler, ...], bool], Plan] = {}

    def all(self) -> list[Plan]:
        return list(self._plans.values())

    def forget(self) -> None:
        with self._engine.registry.lock:
            self.by_tag.clear()
            self.by_tags.clear()
            self.by_name.clear()
            self.awaited.clear()

    def after_fork(self) -> None:
        self.forget()
        for plan in self.all():
            plan.after_fork()

    def for_tags(
        self,
        tags: tuple[object, ...],
        known: dict[Any, Made],
        make: Callable[[tuple[Handler, ...]], Made],
    ) -> Made:
        """Make the plan for these tags, and keep it in `known`."""
        registry = self._engine.registry
        with registry.lock:
            plan = make(registry.tagged(tags))
            if len(known) >= _SPARE_PLANS + 2 * len(registry.by_tag):
                known.clear()
            if sum(len(str(tag)) for tag in tags) <= LONGEST_NAME:  # tags from outside must not fill memory
                known[tags[0] if known is self.by_tag else tags] = plan
            return plan

    def for_name(self, name: str) -> Dispatch:
        with self._engine.registry.lock:
            dispatch = self.for_handlers((self._engine.registry.named(name),))
            self.by_name[name] = dispatch
            return dispatch

    def for_handlers(self, handlers: tuple[Handler, ...]) -> Dispatch:
        if not handlers:
            return _nothing
        engine = self._engine
        key = handlers, bool(engine.middleware)
        with engine.registry.lock:
            engine.registry.reachable(handlers)  # each time: a runner added since may close a cycle
            shutdown.before_running(engine)
            if key not in self._plans:
                if len(handlers) > 1 and len(self._plans) >= _SPARE_PLANS + 2 * len(engine.registry.by_name):
                    return partial(_one_by_one, handlers, [self.for_handlers((each,)) for each in handlers])
                self._plans[key] = Plan(engine, handlers)
            return self._plans[key].dispatch


def _nothing(arguments: Mapping[str, Any]) -> list[Any]:
    return []


def _one_by_one(
    handlers: tuple[Handler, ...], each: list[Dispatch], arguments: Mapping[str, Any]
) -> list[Any]:
    for handler in handlers:
        handler.require(arguments)
    return [dispatch(arguments)[0] for dispatch in each]
