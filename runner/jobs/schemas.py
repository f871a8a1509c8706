"""What the jobs of one handler hold: which arguments, of which types, and how many attempts."""

from __future__ import annotations

import threading
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from types import NoneType
from typing import TYPE_CHECKING, Any

from runner.declaring.annotations import Unreadable, return_type
from runner.declaring.handler import Handler, Which
from runner.declaring.registry import Registry
from runner.declaring.signatures import Parameter, annotation_of
from runner.errors import UsageError, brief
from runner.jobs import codec, fitting, models
from runner.jobs.target import Target

if TYPE_CHECKING:
    from logging import Logger

_SECONDS_BETWEEN_WARNINGS = 60


class JobSchema(Target):
    """A job carries the arguments of its whole chain, since each step passes its own on."""

    def __init__(
        self, registry: Registry, handler: Handler, default_attempts: int, logger: Logger | None
    ) -> None:
        self.handler = handler
        self._registry = registry
        self._logger = logger
        self._warning_lock = threading.Lock()
        self._next_warning = float("-inf")
        self._steps = registry.steps(handler)
        self.takes_any = any(step.signature.takes_any for step in self._steps)
        #: Each as the first step that takes it has it.
        self.parameters: dict[str, Parameter] = {}
        self._takers: dict[str, Handler] = {}
        supplied = {"ctx"}
        for step in self._steps:
            supplied.update(step.signature.resources)
            for parameter in step.signature.parameters:
                if parameter.name == "results" and step.marks.after and step is not handler:
                    continue  # they are read when that step runs
                if parameter.name not in supplied and parameter.name not in self.parameters:
                    self.parameters[parameter.name], self._takers[parameter.name] = parameter, step
        self.names = frozenset(self.parameters)
        self.supplied = frozenset(supplied) - self.names
        self.required = frozenset(handler.signature.required) - self.supplied
        if handler.marks.after is not None:
            self.required -= {"results"}
        self.name, self.priority = handler.name, handler.priority
        self.queue = handler.marks.queued or "default"
        retry = handler.marks.retry
        self.max_attempts = retry.times + 1 if retry else default_attempts
        self.type_of = lru_cache(1000)(self._type_of)
        self._enums = {name for name in self.names if codec.equals_its_json(self.type_of(name))}
        declared = {name: kind for name in self.names if (kind := self.declared_type(name)) is not None}
        self._tests = {name: fitting.test_for(kind) for name, kind in declared.items()}
        self._models = {name for name, kind in declared.items() if models.holds(kind, models.is_model)}

    def declared_type(self, name: str) -> Any:
        """What a new job's argument must be, or None for anything. Later steps may get another value."""
        parameter = self.parameters[name]
        kind = annotation_of(parameter, self._takers[name].signature)
        if kind is None or isinstance(kind, Unreadable) or parameter.kind == "rest":
            return None
        with suppress(TypeError):
            return kind | NoneType if parameter.default is None else kind
        return None

    def _type_of(self, name: str) -> Any:
        """As this step or a later one annotates it, or else the earlier one that passed it on."""
        return _first(self._annotations(name))

    def _annotations(self, name: str) -> Iterator[Any]:
        yield from (_annotation(step, name) for step in self._steps)
        for step in self._earlier:
            if name != "result":
                yield _annotation(step, name)
            elif self.handler in (*self._registry.followers(step), *self._registry.joins(step.marks.then)):
                yield return_type(step.function)
        sources = (source for step in (self.handler, *self._earlier) for source in step.marks.sources)
        if name == "path" and any(source.kind == "watch" for source in sources):
            yield Path

    @cached_property
    def _earlier(self) -> list[Handler]:
        registry = self._registry
        leading = (step for step in registry.handlers if step.marks.then or registry.joins(step.tags))
        return [step for step in leading if self._follows(step)]

    def _follows(self, step: Handler) -> bool:
        try:
            return step is not self.handler and self.handler in self._registry.reachable([step])
        except UsageError:  # a broken chain is refused when its own jobs are asked for
            return False

    @cached_property
    def _result_type(self) -> Any:
        return return_type(self.handler.function)

    @cached_property
    def _result_enums(self) -> tuple[str, ...]:
        return ("result",) if codec.equals_its_json(self._result_type) else ()

    def result_type(self, name: str) -> Any:
        return self._result_type

    def dump_result(self, result: Any) -> str:
        """The text for a result. If it cannot be stored, the job has still succeeded: the text says why."""
        try:
            return codec.dump({"result": result}, self.result_type, self.handler.name, self._result_enums)
        except UsageError as error:
            self._warn(error)
            return codec.dump_refusal(str(error))
        except BaseException as error:  # the result's own code may raise anything
            return codec.dump_refusal(f"{self.handler.name}: its result raised {type(error).__name__}.")

    def _warn(self, error: UsageError) -> None:
        import logging

        with self._warning_lock:
            if (now := time.monotonic()) < self._next_warning:
                return
            self._next_warning = now + _SECONDS_BETWEEN_WARNINGS
        logger = self._logger or logging.getLogger("runner")
        logger.warning("A job succeeded, but its result is not stored. %s", error)

    def require(self, given: Collection[str], fix: str = "Pass it by name, or give it a default.") -> None:
        self.handler.refuse_yielding()
        super().require(given, fix)

    def by_name(self, values: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        """All the arguments, of which `values` were given by position."""
        own = self.handler.signature.parameters
        names = [each.name for each in own if each.kind in ("positional", "either") and self.takes(each.name)]
        if len(values) > len(names):
            raise UsageError(f"{self.name} got {len(values)} arguments by position. Give them by name.")
        placed = dict(zip(names, values, strict=False))
        if twice := placed.keys() & named.keys():
            raise UsageError(f"{self.name} got {min(twice)!r} both by position and by name.")
        return placed | named

    def encode(self, arguments: dict[str, Any]) -> str:
        if not self.names.issuperset(arguments):
            arguments = self._taken(arguments)
        if self._tests:
            for name, fits in self._tests.items():
                if name in arguments and not fits(arguments[name]):
                    arguments = arguments | {name: self._as_model(name, arguments[name], is_new=True)}
        return codec.dump_simple(arguments) or codec.dump(arguments, self.type_of, self.name, self._enums)

    def _as_model(self, name: str, value: Any, is_new: bool) -> Any:
        """The model that a mapping spells. Any other value that does not fit is refused."""
        kind, detail = self.declared_type(name), ""
        if name in self._models and isinstance(value, Mapping | list | tuple):
            try:
                model = codec.convert_any(dict(value) if isinstance(value, Mapping) else value, kind)
            except ValueError as error:
                detail = str(error)
            else:
                # A stored job may come from newer code, but in a new one an unknown field is a slip.
                if not is_new or not (extra := models.unknown_fields(model, value)):
                    return model
                detail = f"It has no field {brief(extra[0])}"
        raise self._misfit(name, fitting.in_words(kind), value, detail)

    def dump(self, arguments: Mapping[str, Any]) -> str:
        """The text for a job of this handler, holding those of the arguments that its chain takes."""
        if not self.names.issuperset(arguments):
            arguments = self._taken(arguments)
        return codec.dump(arguments, self.type_of, self.handler.name, self._enums)

    def load(self, text: str, inherited: Mapping[str, Any]) -> dict[str, Any]:
        """A stored job's own arguments. Refuses a job that the handler, as it is now, does not fit."""
        arguments = codec.load(text, self.type_of)
        if not self.names.issuperset(arguments):
            for name in sorted(arguments):
                if not self.takes(name):
                    raise UsageError(f"{self.name} does not take the stored argument {name!r}.")
        if not arguments.keys() >= self.required:
            self.require({*arguments, *inherited}, "Give it a default.")
        for name in self._models:
            if isinstance(value := arguments.get(name), dict | list) and not self._tests[name](value):
                arguments[name] = self._as_model(name, value, is_new=False)
        return arguments


def _first(kinds: Iterable[Any]) -> Any:
    """The first type that can be read, or else the first that cannot."""
    unread = None
    for kind in kinds:
        if isinstance(kind, Unreadable):
            unread = unread or kind
        elif kind is not None:
            return kind
    return unread


def _annotation(handler: Handler, name: str) -> Any:
    signature = handler.signature
    return _first(annotation_of(each, signature) for each in signature.parameters if each.name == name)


class JobSchemas(dict[str, JobSchema]):
    def __init__(self, registry: Registry, default_attempts: int, logger: Logger | None = None) -> None:
        self.registry = registry
        self._default_attempts = default_attempts
        self._logger = logger
        self._selected: dict[str, Sequence[JobSchema]] = {}

    def clear(self) -> None:
        super().clear()
        self._selected = {}  # a new one, so that a `select` under way leaves nothing stale in it

    def knows(self, which: Which) -> bool:
        """Whether it is for this registry to answer. Only a tag or a name can stand for others' code."""
        return not isinstance(which, str) or which in self.registry.by_name or which in self.registry.by_tag

    def select(self, which: Which) -> Sequence[JobSchema]:
        known = self._selected
        if isinstance(which, str) and which in known:
            return known[which]
        selected = tuple(self[handler.name] for handler in self.registry.select(which))
        if isinstance(which, str):
            known[which] = selected
        return selected

    def __missing__(self, name: str) -> JobSchema:
        schema = JobSchema(self.registry, self.registry.named(name), self._default_attempts, self._logger)
        return self.setdefault(name, schema)
