"""The arguments that a command was given, and fitting them to handlers."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import click
from click.core import ParameterSource

from runner.cli import settings
from runner.declaring.annotations import Unreadable, unreadable
from runner.declaring.handler import Handler
from runner.declaring.registry import Registry
from runner.declaring.signatures import REQUIRED, annotation_of
from runner.errors import UsageError, expected

if TYPE_CHECKING:
    from runner.jobs.published import PublishedHandler
    from runner.jobs.target import Target


class Given(NamedTuple):
    value: Any  # a list of the texts given for the name, or a value from a file
    is_text: bool
    origin: str
    #: A setting serves every command, so only some handler need take it, and not those that run now.
    is_standing: bool


class Declared(NamedTuple):
    handler: Handler | PublishedHandler
    annotation: Any
    default: Any
    #: As in `limit: int = None`.
    allows_none: bool = False


def gather(pairs: Sequence[str], file: str | None) -> dict[str, Given]:
    """Name by name: --arg, then --args-file, then RUNNER_ARG, then pyproject.toml."""
    standing = settings.table().values.get("arg", {})
    if isinstance(standing, dict):
        given = _data(standing, "arg in [tool.runner]", True)
    else:
        given = _texts([standing] if isinstance(standing, str) else standing, "arg in [tool.runner]", True)
    if words := os.environ.get("RUNNER_ARG"):
        given |= _texts(_split(words), "RUNNER_ARG", True)
    if file is not None:
        from runner.cli import json_input

        source = click.get_current_context().get_parameter_source("args_file")
        is_flag = source is ParameterSource.COMMANDLINE
        filed = _data(json_input.read_object(file), json_input.name_of(file), not is_flag)
        given = given | filed if is_flag else filed | given
    return given | _texts(pairs, "--arg", False)


def _split(words: str) -> list[str]:
    import shlex

    try:
        return shlex.split(words)
    except ValueError as error:
        raise UsageError(f"RUNNER_ARG: {error}. Quote its NAME=VALUE words as a shell would.") from None


def _data(values: Mapping[str, Any], origin: str, is_standing: bool) -> dict[str, Given]:
    return {name: Given(value, False, origin, is_standing) for name, value in values.items()}


def _texts(pairs: Iterable[str], origin: str, is_standing: bool) -> dict[str, Given]:
    given: dict[str, Given] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or not name.strip():
            raise expected(origin, "NAME=VALUE", pair)
        given.setdefault(name.strip(), Given([], True, origin, is_standing)).value.append(text)
    return given


def taken_by(registry: Registry, heads: Sequence[Handler], given: Mapping[str, Given]) -> dict[str, Given]:
    """Those that the handlers or their chains take. Refuses any other, but a setting meant for others."""
    steps = registry.reachable(heads)
    taken = {}
    for name, each in given.items():
        if name == "ctx":
            raise UsageError(f"{each.origin}: `ctx` is supplied to handlers, and cannot be given.")
        if any(step.signature.takes(name) for step in steps):
            taken[name] = each
        else:
            registry.refuse_untaken([name], registry.handlers if each.is_standing else heads, each.origin)
    return taken


class Converter:
    """Converts arguments that some handlers share, by what each one's chain declares first."""

    def __init__(self, registry: Registry, heads: Sequence[Handler]) -> None:
        self._registry = registry
        self._heads = heads
        self._declared: dict[str, list[Declared]] = {}

    def values(self, given: Mapping[str, Given]) -> dict[str, Any]:
        try:
            return {name: self._value(name, each.value, each.is_text) for name, each in given.items()}
        except _Misfit as misfit:
            raise UsageError(f"{given[misfit.name].origin}: {misfit}") from None

    def data(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self._value(name, value, False) for name, value in values.items()}

    def _value(self, name: str, value: Any, is_text: bool) -> Any:
        if name not in self._declared:
            self._declared[name] = self._declarations(name)
        first: tuple[Handler | PublishedHandler, Any] | None = None
        for declared in self._declared[name]:
            if is_text or declared.annotation is not None:
                reading = _convert(name, value, is_text, declared)
                first = first or (declared.handler, reading)
                if reading is not first[1] and reading != first[1]:
                    raise _Misfit(
                        name,
                        f"{first[0].name} and {declared.handler.name} declare different types for {name!r}, "
                        "and would share one value. Rename one parameter.",
                    )
        return first[1] if first else value[-1] if is_text else value

    def _declarations(self, name: str) -> list[Declared]:
        return [each for head in self._heads if (each := self._declaration(head, name))]

    def _declaration(self, head: Handler, name: str) -> Declared | None:
        unread = None
        for step in self._registry.steps(head):
            for parameter in step.signature.parameters:
                if parameter.name == name:
                    annotation, default = annotation_of(parameter, step.signature), parameter.default
                    if default is REQUIRED:
                        default = False if name == "partial" else None
                    if isinstance(annotation, Unreadable):
                        unread = unread or Declared(step, annotation, default)
                    elif annotation is not None or default is not None:
                        return Declared(step, annotation, default, parameter.default is None)
        return unread


class _PublishedConverter(Converter):
    """Reads text as the published types. Data is left as it is, for `enqueue` to check."""

    def __init__(self, handlers: Sequence[PublishedHandler]) -> None:
        self._handlers = handlers
        self._declared = {}

    def _value(self, name: str, value: Any, is_text: bool) -> Any:
        return super()._value(name, value, is_text) if is_text else value

    def _declarations(self, name: str) -> list[Declared]:
        return [
            Declared(handler, each.outline, each.default)
            for handler in self._handlers
            for each in handler.parameters
            if each.name == name and (each.alternatives or each.default is not None)
        ]


def for_jobs(
    registry: Registry, targets: Sequence[Target], given: Mapping[str, Given]
) -> tuple[Converter, dict[str, Any]]:
    """The converter for `caller.jobs.targets(which)`, with or without their code, and the given values."""
    from runner.jobs.published import PublishedHandler
    from runner.jobs.target import refuse_untaken

    if not (published := [each for each in targets if isinstance(each, PublishedHandler)]):
        heads = [registry.named(each.name) for each in targets]
        converter = Converter(registry, heads)
        return converter, converter.values(taken_by(registry, heads, given))
    for name, each in given.items():
        if not each.is_standing:
            refuse_untaken(targets, [name], each.origin)
    converter = _PublishedConverter(published)
    taken = {name: each for name, each in given.items() if any(target.takes(name) for target in targets)}
    return converter, converter.values(taken)


class _Misfit(UsageError):
    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


def _convert(name: str, value: Any, is_text: bool, declared: Declared) -> Any:
    kind = declared.annotation
    if isinstance(kind, Unreadable):
        if value is None:
            return None
        # A default such as 5 or Path(".") tells the type too. None and () do not.
        if declared.default is None or type(declared.default) in (list, tuple, set, frozenset, dict):
            raise _unreadable(name, declared, kind)
        kind = None if is_text else type(declared.default)
    if (kind or type(declared.default)) is str and is_text:
        return value[-1]  # the commonest case, spared the imports of all the other types
    if not is_text and (type(value) is kind or (value is None and declared.allows_none)):
        return value
    from runner.cli import conversion

    try:
        if is_text:
            return conversion.from_texts(value, kind or conversion.type_of_default(declared.default))
        return conversion.from_data(value, kind)
    except NameError as error:  # a `type` statement's value is evaluated only now
        raise _unreadable(name, declared, unreadable(error)) from None
    except ValueError as error:
        raise _Misfit(name, f"{name!r} does not fit {declared.handler.name}: {error}.") from None


def _unreadable(name: str, declared: Declared, kind: Unreadable) -> _Misfit:
    return _Misfit(
        name, f"{name!r} cannot be converted, as its annotation in {declared.handler.name} {kind.reason}."
    )
