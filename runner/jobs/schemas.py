"""What the jobs of one handler hold: which arguments, of which types, and how many attempts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from typing import Any

from runner.declaring.handler import Handler
from runner.declaring.registry import Registry
from runner.declaring.signatures import Parameter, Signature, annotation_of
from runner.errors import UsageError
from runner.jobs import codec


class JobSchema:
    """A job carries the arguments of its whole chain, since each step passes its own on."""

    def __init__(self, registry: Registry, handler: Handler, default_attempts: int) -> None:
        self.handler = handler
        self._registry = registry
        self._steps = registry.steps(handler)
        self.takes_any = any(step.signature.takes_any for step in self._steps)
        self.names = frozenset(name for step in self._steps for name in step.signature.names) - {"ctx"}
        self.required = frozenset(handler.signature.required)
        retry = handler.marks.retry
        self.max_attempts = retry.times + 1 if retry else default_attempts
        self.type_of = lru_cache(1000)(self._type_of)
        self._enums = {name for name in self.names if codec.holds_enum(self.type_of(name))}

    def _type_of(self, name: str) -> Any:
        """As this step or a later one annotates it, or else the earlier one that passed it on."""
        if (kind := _first(_annotation(step, name) for step in self._steps)) is not None:
            return kind
        if name == "result":
            followers = self._registry.followers
            return _first(_returned(step) for step in self._earlier if self.handler in followers(step))
        return _first(_annotation(step, name) for step in self._earlier)

    @cached_property
    def _earlier(self) -> list[Handler]:
        registry = self._registry
        return [step for step in registry.handlers if step.marks.then and self._follows(step)]

    def _follows(self, step: Handler) -> bool:
        try:
            return step is not self.handler and self.handler in self._registry.reachable([step])
        except UsageError:  # a broken chain is refused when its own jobs are asked for
            return False

    @cached_property
    def _result_type(self) -> Any:
        return _returned(self.handler)

    @cached_property
    def _result_enums(self) -> tuple[str, ...]:
        return ("result",) if codec.holds_enum(self._result_type) else ()

    def result_type(self, name: str) -> Any:
        return self._result_type

    def dump_result(self, result: Any) -> str:
        return codec.dump({"result": result}, self.result_type, self.handler.name, self._result_enums)

    def dump(self, arguments: Mapping[str, Any]) -> str:
        """The text for a job of this handler, holding those of the arguments that its chain takes."""
        if not self.takes_any and not self.names.issuperset(arguments):
            arguments = {name: value for name, value in arguments.items() if name in self.names}
        return codec.dump(arguments, self.type_of, self.handler.name, self._enums)

    def load(self, text: str, inherited: Mapping[str, Any]) -> dict[str, Any]:
        """A stored job's own arguments. Refuses a job that the handler, as it is now, does not fit."""
        arguments = codec.load(text, self.type_of)
        if not self.takes_any and not self.names.issuperset(arguments):
            name = min(arguments.keys() - self.names)
            raise UsageError(f"{self.handler.name} no longer takes the stored argument {name!r}.")
        if not arguments.keys() >= self.required:
            self.handler.require({*arguments, *inherited}, "Give it a default.")
        return arguments


def _first(kinds: Iterable[Any]) -> Any:
    return next((kind for kind in kinds if kind is not None), None)


def _annotation(handler: Handler, name: str) -> Any:
    signature = handler.signature
    return _first(annotation_of(each, signature) for each in signature.parameters if each.name == name)


def _returned(handler: Handler) -> Any:
    from inspect import unwrap

    function = unwrap(handler.function)
    returns = Parameter("result", "either", None, getattr(function, "__annotations__", {}).get("return"))
    return annotation_of(returns, Signature(namespace=getattr(function, "__globals__", {})))


class JobSchemas(dict[str, JobSchema]):
    def __init__(self, registry: Registry, default_attempts: int) -> None:
        self.registry = registry
        self._default_attempts = default_attempts

    def __missing__(self, name: str) -> JobSchema:
        return self.setdefault(
            name, JobSchema(self.registry, self.registry.named(name), self._default_attempts)
        )
