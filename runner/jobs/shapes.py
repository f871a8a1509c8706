"""What the jobs of one handler hold: which arguments, of which types, and how many attempts."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

from runner.errors import UsageError
from runner.handler import Handler
from runner.jobs import codec
from runner.registry import Registry, by_rank
from runner.signatures import Parameter, Signature, annotation_of


class Shape:
    """A job carries the arguments of its whole chain, since each step passes its own on."""

    def __init__(self, registry: Registry, handler: Handler, default_attempts: int) -> None:
        self.handler = handler
        steps = [handler, *sorted(registry.reachable([handler]) - {handler}, key=by_rank)]
        self._signatures = [step.signature for step in steps]
        self.takes_any = any(signature.takes_any for signature in self._signatures)
        self.names = frozenset(name for each in self._signatures for name in each.names) - {"ctx"}
        self.required = frozenset(handler.signature.required)
        retry = handler.marks.retry
        self.max_attempts = retry.times + 1 if retry else default_attempts
        self.type_of = cache(self._type_of)

    def _type_of(self, name: str) -> Any:
        for signature in self._signatures:
            for parameter in signature.parameters:
                if parameter.name == name and (kind := annotation_of(parameter, signature)) is not None:
                    return kind
        return None

    def result_type(self, name: str) -> Any:
        from inspect import unwrap

        function = unwrap(self.handler.function)
        returns = Parameter(name, "either", None, getattr(function, "__annotations__", {}).get("return"))
        return annotation_of(returns, Signature(namespace=getattr(function, "__globals__", {})))

    def dump(self, arguments: Mapping[str, Any]) -> str:
        """The text for a job of this handler, holding those of the arguments that its chain takes."""
        if not self.takes_any and not self.names.issuperset(arguments):
            arguments = {name: value for name, value in arguments.items() if name in self.names}
        return codec.dump(arguments, self.type_of, self.handler.name)

    def load(self, text: str, inherited: Mapping[str, Any]) -> dict[str, Any]:
        """A stored job's own arguments. Refuses a job that the handler, as it is now, does not fit."""
        arguments = codec.load(text, self.type_of)
        if not self.takes_any and not self.names.issuperset(arguments):
            name = min(arguments.keys() - self.names)
            raise UsageError(f"{self.handler.name} no longer takes the stored argument {name!r}.")
        if not arguments.keys() >= self.required:
            self.handler.require({*arguments, *inherited}, "Give it a default.")
        return arguments


class Shapes(dict[str, Shape]):
    def __init__(self, registry: Registry, default_attempts: int) -> None:
        self.registry = registry
        self._default_attempts = default_attempts

    def __missing__(self, name: str) -> Shape:
        return self.setdefault(name, Shape(self.registry, self.registry.named(name), self._default_attempts))
