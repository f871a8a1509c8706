"""`@resource` methods, and which of them a handler needs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from runner.declaring.base import Runner
from runner.declaring.marks import UNMARKED, Marks
from runner.declaring.signatures import REQUIRED, SUPPLIED, Signature, injected, read_signature
from runner.errors import UsageError, unknown


class Resource:
    """One `@resource` method of one runner."""

    def __init__(self, runner: Runner, runner_name: str, method: str, marks: Marks) -> None:
        self.runner, self.method = runner, method
        self.name = f"{runner_name}.{method}"
        self.per_run = marks.resource == "run"
        self.function: Callable[..., Any] = getattr(runner, method)
        if marks._replace(resource=None, given=frozenset()) != UNMARKED:
            raise UsageError(f"{self.name} is a @resource, so it can have no other mark and no `on_` name.")
        if method in SUPPLIED:
            raise UsageError(f"{self.name}: handlers get their own `{method}`. Rename the resource.")
        if method in vars(runner):
            raise UsageError(f"{self.name} is hidden by the attribute `self.{method}`. Rename one of them.")
        if getattr(self.function, "__globals__", {}).get("__name__") == "contextlib":
            raise UsageError(f"{self.name} needs no @contextmanager, since it is a @resource. Remove that.")
        body = inspect.unwrap(self.function)
        self.is_async = inspect.isasyncgenfunction(body) or inspect.iscoroutinefunction(body)
        self.signature = read_signature(self.function)


class Step(NamedTuple):
    """A resource to open, after those that it takes."""

    resource: Resource
    takes: Mapping[str, Resource]
    #: The async resource that binds it to an event loop: itself, or one that it rests on.
    bound_by: Resource | None


class Needs(NamedTuple):
    """A handler's resources by parameter, and all that has to be opened for them, in order."""

    takes: Mapping[str, Resource]
    steps: tuple[Step, ...]

    @property
    def has_async(self) -> bool:
        return any(step.bound_by for step in self.steps)


class Resources(dict[str, list[Resource]]):
    """Those of one caller, by the name under which handlers ask for them."""

    count = 0

    def add(self, resource: Resource) -> None:
        self.count += 1
        self.setdefault(resource.method, []).append(resource)

    def needs(self, user: str, runner: Runner, names: Iterable[str]) -> Needs:
        takes = {name: self._find(user, runner, name) for name in names}
        steps: dict[Resource, Step] = {}
        for resource in takes.values():
            self._plan(resource, steps, ())
        return Needs(takes, tuple(steps.values()))

    def refuse_faults(self) -> None:
        """Of every resource, used or not."""
        steps: dict[Resource, Step] = {}
        for resources in self.values():
            for resource in resources:
                self._plan(resource, steps, ())

    def refuse_unknown(self, user: str, signature: Signature) -> None:
        for parameter in signature.parameters:
            if parameter.default is injected and parameter.name not in SUPPLIED:
                raise unknown("resource", parameter.name, self, user)

    def _find(self, user: str, runner: Runner, name: str) -> Resource:
        found = [each for each in self[name] if each.runner is runner] or self[name]
        if len(found) > 1:
            raise UsageError(
                f"{user} takes the resource {name!r}, which is both {found[0].name} and {found[1].name}. "
                "Rename one, or give this runner its own."
            )
        return found[0]

    def _plan(self, resource: Resource, steps: dict[Resource, Step], path: tuple[Resource, ...]) -> Step:
        if resource in path:
            cycle = " -> ".join(each.name for each in (*path[path.index(resource) :], resource))
            raise UsageError(f"Resources make a cycle: {cycle}.")
        if resource not in steps:
            takes = self._taken_by(resource)
            below = [self._plan(each, steps, (*path, resource)).bound_by for each in takes.values()]
            bound_by = resource if resource.is_async else next(filter(None, below), None)
            steps[resource] = Step(resource, takes, bound_by)
        return steps[resource]

    def _taken_by(self, resource: Resource) -> dict[str, Resource]:
        takes = {}
        for name, _, default, _ in resource.signature.parameters:
            if name in self:
                takes[name] = self._find(resource.name, resource.runner, name)
            elif name != "ctx" and (default is REQUIRED or default is injected):
                raise unknown("resource", name, self, resource.name)
            if not resource.per_run and (name == "ctx" or (name in takes and takes[name].per_run)):
                raise UsageError(
                    f"{resource.name} outlives {takes[name].name if name in takes else '`ctx`'}, which lasts "
                    'for one attempt. Give it @resource(scope="run") too.'
                )
        return takes
