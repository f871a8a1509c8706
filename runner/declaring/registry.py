"""A caller's runners and handlers: naming them, selecting them, and checking their chains."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from operator import attrgetter

from runner.declaring import options
from runner.declaring.base import Runner, declared_name
from runner.declaring.handler import Handler, Which
from runner.declaring.members import marked_methods
from runner.declaring.resources import Needs, Resource, Resources
from runner.errors import UsageError, expected, unknown

by_rank = attrgetter("rank")


class Registry:
    def __init__(self, owner: object, naming: Callable[[Runner], str] | None, unique_names: bool) -> None:
        self._owner = owner
        self._naming = naming or (lambda runner: type(runner).__name__)
        self._unique_names = unique_names
        self.lock = threading.RLock()
        self.runners: dict[str, Runner] = {}
        self._added: set[int] = set()
        self._last_number: dict[str, int] = {}
        self.uses_processes = False
        self.by_name: dict[str, Handler] = {}
        self.by_tag: dict[str, list[Handler]] = {}
        #: The `@after` handlers, by the tag that they wait for.
        self.by_after: dict[str, list[Handler]] = {}
        self.resources = Resources()
        self._needs: dict[Handler, Needs | None] = {}
        self.failure_handlers: tuple[Handler, ...] = ()
        self._by_method: dict[object, tuple[Handler, ...]] = {}
        self._followers: dict[Handler, tuple[Handler, ...]] = {}

    @property
    def handlers(self) -> tuple[Handler, ...]:
        return tuple(sorted(self.by_name.values(), key=by_rank))

    def add(self, given: Runner | type[Runner], name: str | None = None) -> None:
        runner = self._instance(given)
        with self.lock:
            if id(runner) in self._added:
                return
            name = self._free_name(runner, name)
            handlers: dict[str, Handler] = {}
            resources = []
            for method, marks in marked_methods(type(runner)):
                if marks.resource:
                    resources.append(Resource(runner, name, method, marks))
                    continue
                handler = Handler(runner, name, method, marks, len(self.by_name) + len(handlers))
                if handler.name in handlers or handler.name in self.by_name:
                    raise UsageError(f"Two handlers are named {handler.name}. Change one's @named.")
                handlers[handler.name] = handler
            vars(runner)["caller"] = self._owner
            self.runners[name] = runner
            self._added.add(id(runner))
            self.by_name.update(handlers)
            for handler in handlers.values():
                for tag in handler.tags:
                    self.by_tag.setdefault(tag, []).append(handler)
                if handler.marks.after is not None:
                    self.by_after.setdefault(handler.marks.after, []).append(handler)
                self.uses_processes |= handler.marks.process
                if handler.marks.on_failure:
                    self.failure_handlers = tuple(sorted((*self.failure_handlers, handler), key=by_rank))
            for resource in resources:
                self.resources.add(resource)
            if self.resources:
                for handler in (self.by_name if resources else handlers).values():
                    handler.know_resources(self.resources)
            self._followers, self._by_method, self._needs = {}, {}, {}

    def _instance(self, given: Runner | type[Runner]) -> Runner:
        if isinstance(given, Runner):
            return given
        if not (isinstance(given, type) and issubclass(given, Runner)):
            fix = "Unpack the list: Caller(*runners)." if isinstance(given, list | tuple) else ""
            raise expected("Caller(runner)", "a Runner subclass or an instance of one", given, fix)
        runner = given.__new__(given)
        vars(runner)["caller"] = self._owner
        try:
            given.__init__(runner)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:  # raised inside, not by the call
                raise
            raise UsageError(
                f"{error}. Add an instance instead of the class: {given.__name__}(...)."
            ) from None
        return runner

    def _free_name(self, runner: Runner, given: str | None) -> str:
        chosen = given if given is not None else declared_name(runner) or self._naming(runner)
        name = options.text(chosen, f"the name of a {type(runner).__name__}")
        if name not in self.runners:
            return name
        if self._unique_names:
            raise UsageError(
                f"Two runners are named {name!r}, and stored jobs go by name. "
                'Give each its own: caller.add(runner, name="...").'
            )
        number = self._last_number.get(name, 2)
        while f"{name}#{number}" in self.runners:
            number += 1
        self._last_number[name] = number
        return f"{name}#{number}"

    def tagged(self, tags: Iterable[object]) -> tuple[Handler, ...]:
        """Each handler with any of the tags or methods, once, in the order in which they run."""
        found: set[Handler] = set()
        for tag in tags:
            if isinstance(tag, str):
                found.update(self.by_tag.get(tag, ()))
            elif _is_method(tag):
                found.update(self.of_method(tag))
            else:
                raise expected(
                    "run(tag)", "text or a method", tag, "Give several tags as separate arguments."
                )
        return tuple(sorted(found, key=by_rank))

    def of_method(self, method: object) -> tuple[Handler, ...]:
        """Its handler in each runner that has it, or if it is bound, in that runner alone."""
        known = self._by_method
        if method not in known:
            found = tuple(handler for handler in self.handlers if handler.is_named_by(method))
            if not found:
                raise UsageError(
                    f"{getattr(method, '__qualname__', method)} is no handler of this caller. "
                    "Add its runner, and name the method `on_...` or mark it."
                )
            known[method] = found
        return known[method]

    def named(self, name: Which) -> Handler:
        """The one handler with that name or method."""
        if _is_method(name):
            first, *others = self.of_method(name)
            if others:
                raise UsageError(
                    f"That method is both {first.name} and {others[0].name}. "
                    "Give the handler's name, or take the method from the runner's instance."
                )
            return first
        if not isinstance(name, str):
            raise expected("a handler's name", "text or a method", name)
        if name not in self.by_name:
            raise unknown("handler", name, list(self.by_name))
        return self.by_name[name]

    def select(self, which: Which) -> tuple[Handler, ...]:
        """The handler of that name, or else those with that tag or method."""
        if not isinstance(which, str):
            if _is_method(which):
                return self.of_method(which)
            raise expected("which", "a tag or a handler's name or method", which)
        if which in self.by_name:
            return (self.by_name[which],)
        if which not in self.by_tag:
            raise unknown("tag or handler", which, [*self.by_tag, *self.by_name])
        return self.tagged([which])

    def needs(self, handler: Handler) -> Needs | None:
        """Its resources, if it takes any. Refuses one that it cannot have."""
        known = self._needs
        if handler not in known:
            if not known:
                self.resources.refuse_faults()
            signature = handler.signature
            self.resources.refuse_unknown(handler.name, signature)
            known[handler] = self._find_needs(handler) if signature.resources else None
        return known[handler]

    def _find_needs(self, handler: Handler) -> Needs:
        handler.refuse_unknown_limit_key()
        needs = self.resources.needs(handler.name, handler.runner, handler.signature.resources)
        for step in needs.steps:
            if step.bound_by is not None and not handler.awaits:
                raise UsageError(
                    f"{handler.name} is a plain method, and cannot use the async resource "
                    f"{step.bound_by.name}. Make the handler `async def`, or the resource plain."
                )
            if step.resource.per_run and handler.is_generator and not handler.process:
                raise UsageError(
                    f"{handler.name} yields, so its body would outlive {step.resource.name}, which lasts for "
                    "one attempt. Return a list instead."
                )
        return needs

    def followers(self, handler: Handler) -> tuple[Handler, ...]:
        """The handlers that its `@then` runs."""
        known = self._followers
        if handler not in known:
            known[handler] = self.targets(handler, handler.marks.then, "@then")
        return known[handler]

    def joins(self, tags: Iterable[object]) -> tuple[Handler, ...]:
        """The handlers whose `@after` names one of the tags."""
        if not self.by_after:
            return ()
        found = {join for tag in tags if isinstance(tag, str) for join in self.by_after.get(tag, ())}
        return tuple(sorted(found, key=by_rank))

    def targets(self, handler: Handler, tags: Iterable[str], where: str) -> tuple[Handler, ...]:
        for tag in tags:
            if tag not in self.by_tag:
                raise unknown("tag", tag, list(self.by_tag), f"{handler.name}, {where}")
        targets = self.tagged(tags)
        for target in targets:
            if not target.marks.then:
                target.refuse_yielding()
        return targets

    def steps(self, head: Handler) -> list[Handler]:
        """The handler, and then the rest of its chain by priority."""
        return [head, *sorted(self.reachable([head]) - {head}, key=by_rank)]

    def reachable(self, heads: Iterable[Handler]) -> set[Handler]:
        """The handlers and all that their chains lead to. Refuses a bad target, cycle or resource."""
        for tag, joins in self.by_after.items():
            self.targets(joins[0], [tag], "@after")
            for join in joins:
                join.refuse_yielding()
        done: set[Handler] = set()
        path: dict[Handler, None] = {}
        unvisited: list[Iterator[Handler]] = [iter(heads)]
        while unvisited:
            handler = next(unvisited[-1], None)
            if handler is None:
                unvisited.pop()
                if path:
                    done.add(path.popitem()[0])
            elif handler in path:
                cycle = [*list(path)[list(path).index(handler) :], handler]
                mark = "@after" if any(step.marks.after for step in cycle) else "@then"
                raise UsageError(
                    f"{mark} makes a cycle: {' -> '.join(step.name for step in cycle)}. Use @repeat to loop."
                )
            elif not (handler.marks.then or (self.by_after and self.joins(handler.tags))):
                done.add(handler)
            elif handler not in done:
                path[handler] = None
                unvisited.append(iter((*self.followers(handler), *self.joins(handler.tags))))
        for handler in (*sorted(done, key=by_rank), *self.failure_handlers):
            self.needs(handler)
        return done

    def refuse_untaken(self, names: Iterable[str], heads: Iterable[Handler], where: str = "") -> None:
        """Refuse an argument that neither the handlers nor their chains take."""
        signatures = None
        for name in names:
            if signatures is None:
                signatures = [handler.signature for handler in self.reachable(heads)]
            if not any(signature.takes(name) for signature in signatures):
                known = {each for signature in signatures for each in signature.names} - {"ctx"}
                raise unknown("argument", name, known, where)


def _is_method(which: object) -> bool:
    return callable(which) and isinstance(which, Hashable) and not isinstance(which, type | str)
