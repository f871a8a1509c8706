"""What workers say of their handlers in the store, so that a producer needs none of their code.

It stays there when they stop. The worker that started last has the last word.
"""

from __future__ import annotations

import json
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache, reduce
from operator import or_
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import msgspec

from runner.declaring import folder_imports
from runner.declaring.annotations import Unreadable
from runner.declaring.signatures import REQUIRED
from runner.errors import brief, expected, unknown
from runner.jobs import codec, fitting, json_schemas
from runner.jobs.schemas import JobSchema, JobSchemas
from runner.jobs.target import Target
from runner.stores.protocol import Store

#: The topic of the notes: a handler's name, to its `_Note`.
TOPIC = "signatures"
_LONGEST_DEFAULT = 200
_JSON = (Any, object, NoneType, str, int, float, bool, list, dict, Literal)


class Alternative(msgspec.Struct, frozen=True, dict=True):
    """A parameter's type, or one member of its union."""

    schema: dict[str, Any]
    #: Whether the worker makes its value from the JSON, as for a date or a model.
    is_rebuilt: bool

    @cached_property
    def kind(self) -> Any:
        return json_schemas.type_for(self.schema)


class PublishedParameter(msgspec.Struct, frozen=True):
    name: str
    #: Its type as it was written. Empty if it has none.
    words: str
    required: bool
    #: As JSON. None too if it is long, or has no JSON.
    default: Any
    alternatives: list[Alternative]

    @property
    def choices(self) -> list[Any] | None:
        """All that it may be, if it is an enum or a `Literal`."""
        kinds = [each.kind for each in self.alternatives if each.kind is not NoneType]
        if not kinds or any(get_origin(kind) is not Literal for kind in kinds):
            return None
        return [choice for kind in kinds for choice in get_args(kind)]

    @property
    def outline(self) -> Any:
        """Its type, for reading text: a model is any `dict`. None if it has no annotation."""
        kinds = [json_schemas.type_for(each.schema, with_fields=False) for each in self.alternatives]
        return reduce(or_, kinds) if kinds else None

    def from_text(self, text: str) -> Any:
        """The value for a form's field: its JSON if that fits, and else the text itself."""
        readings: list[Any] = [text]
        with suppress(ValueError, RecursionError):
            parsed = msgspec.json.decode(text)
            takes_text = any(each.kind is str for each in self.alternatives)
            if not (takes_text and isinstance(parsed, str | None)):
                readings.insert(0, parsed)
        if not self.alternatives and (self.default is None or isinstance(self.default, str)):
            return text
        for reading in readings:
            with suppress(ValueError):
                self.is_rebuilt(reading)
                return reading
        raise codec.BadValue(f"{self.name}: expected {self.words}, got {brief(text)}.", self.name)

    def is_rebuilt(self, value: Any) -> bool:
        """Whether the worker must make the value from its JSON. Raises `ValueError` if it does not fit."""
        if not self.alternatives:
            return False
        plain, problems = codec.as_json(value), []
        for each in sorted(self.alternatives, key=lambda each: each.is_rebuilt):
            try:
                codec.convert(plain, each.kind)
            except ValueError as error:
                problems.append(str(error))
            else:
                if each.is_rebuilt or plain == value:
                    return each.is_rebuilt
        raise ValueError(next((problem for problem in problems if "`$" in problem or "field" in problem), ""))


class _Note(msgspec.Struct):
    tags: list[str]
    queue: str
    priority: int
    max_attempts: int
    parameters: list[PublishedParameter]
    takes_any: bool
    supplied: list[str]
    #: The folder that it was loaded from, if any.
    folder: str | None
    #: The tag of its `@after`.
    after: str | None = None


class PublishedHandler(Target):
    """Its `parameters` are those of its whole chain, without `ctx` and resources."""

    def __init__(self, name: str, note: _Note) -> None:
        self.name, self.tags, self.parameters, self.folder = name, note.tags, note.parameters, note.folder
        self.queue, self.priority, self.max_attempts = note.queue, note.priority, note.max_attempts
        self.names = frozenset(each.name for each in note.parameters)
        self.required = frozenset(each.name for each in note.parameters if each.required)
        self.takes_any, self.supplied = note.takes_any, frozenset(note.supplied)
        self.after = note.after

    def encode(self, arguments: dict[str, Any]) -> str:
        values, spelled = self._taken(arguments), []
        for parameter in self.parameters:
            if (name := parameter.name) in values:
                try:
                    if parameter.is_rebuilt(values[name]):
                        values[name] = codec.as_json(values[name])
                        spelled.append(name)
                except ValueError as error:
                    raise self._misfit(name, parameter.words, values[name], str(error)) from None
        return codec.dump(values, lambda name: None, self.name, spelled=spelled)


class Published:
    """The handlers that workers have published in a store, as of now."""

    def __init__(self, store: Store, except_runners: Container[str] = ()) -> None:
        notes = sorted(store.notes.get(TOPIC).items())
        found = (_read(name, text) for name, text in notes if name.rpartition(".")[0] not in except_runners)
        self.handlers: dict[str, PublishedHandler] = {each.name: each for each in found if each}

    @cached_property
    def tags(self) -> set[str]:
        return {tag for handler in self.handlers.values() for tag in handler.tags}

    def select(self, which: str) -> list[PublishedHandler]:
        """The handler of that name, or else those with that tag, by priority."""
        if not isinstance(which, str):
            raise expected("which", "a tag or a handler's name", which)
        if which in self.handlers:
            return [self.handlers[which]]
        if tagged := [each for each in self.handlers.values() if which in each.tags]:
            return sorted(tagged, key=lambda each: -each.priority)
        raise unknown("tag or handler", which, [*self.tags, *self.handlers])


@lru_cache(10_000)
def _read(name: str, text: str) -> PublishedHandler | None:
    try:
        return PublishedHandler(name, msgspec.json.decode(text, type=_Note))
    except msgspec.DecodeError:  # one bad note must stop no other handler's jobs
        return None


def publish(store: Store, schemas: JobSchemas) -> None:
    """Describe a worker's handlers, and withdraw those that its code no longer has."""
    ours = {name: _note(schemas[name]) for name in schemas.registry.by_name}
    before = store.notes.get(TOPIC)
    texts = {name: msgspec.json.encode(note).decode() for name, note in ours.items()}
    changes: dict[str, str | None] = {name: text for name, text in texts.items() if before.get(name) != text}
    if others := [each for name in before.keys() - ours.keys() if (each := _read(name, before[name]))]:
        changes |= dict.fromkeys(_replaced(store, others, ours))
    if changes:
        store.notes.set(TOPIC, changes)


def _replaced(store: Store, others: list[PublishedHandler], ours: Mapping[str, _Note]) -> Iterator[str]:
    """Two programs may have their folders at one path, so a folder alone does not tell."""
    runners = {name.rpartition(".")[0] for name in ours}
    tags = {(note.folder, tag) for note in ours.values() if note.folder for tag in note.tags}
    profiles = [json.loads(member.profile)["handlers"] for member in store.members.alive()]
    for other in others:
        is_renamed = any((other.folder, tag) in tags for tag in other.tags)
        if other.name.rpartition(".")[0] in runners or (
            is_renamed and not any(other.name in handlers for handlers in profiles)
        ):
            yield other.name


def _note(schema: JobSchema) -> _Note:
    handler = schema.handler
    package = folder_imports.packages.get(folder_imports.package_of(type(handler.runner).__module__))
    return _Note(
        list(handler.tags),
        schema.queue,
        schema.priority,
        schema.max_attempts,
        [_parameter(schema, name) for name in schema.parameters],
        schema.takes_any,
        sorted(schema.supplied),
        None if package is None else package.folder,
        handler.marks.after,
    )


def _parameter(schema: JobSchema, name: str) -> PublishedParameter:
    default, declared = None, schema.declared_type(name)
    if (written := schema.parameters[name].default) is not REQUIRED:
        with suppress(ValueError):
            default = codec.as_json(written)
    kind = declared or schema.type_of(name)
    kinds = [] if kind is None or isinstance(kind, Unreadable) else fitting.members(kind)
    alternatives = [_alternative(each) for each in kinds]
    if kinds and declared is None:  # another step's annotation can rebuild a value, but rules out none
        alternatives.append(Alternative({}, False))
    return PublishedParameter(
        name,
        fitting.in_words(kind) if kinds else "",
        name in schema.required,
        default if len(repr(default)) <= _LONGEST_DEFAULT else None,
        alternatives,
    )


def _alternative(kind: Any) -> Alternative:
    """The worker can rebuild no type that has no schema, such as `Iterable[int]`. Those get plain JSON."""
    schema = json_schemas.describe(kind)
    return Alternative(schema, bool(schema.keys() - {"title"}) and not _is_json(kind))


def _is_json(kind: Any, depth: int = 6) -> bool:
    """Whether the type's values come back from JSON as they went."""
    origin, inner = get_origin(kind) or kind, get_args(kind)
    if origin is Literal:
        return not codec.equals_its_json(kind)
    if origin not in _JSON:
        return not isinstance(origin, type) or fitting.is_protocol(origin)
    if origin is dict and inner and inner[0] not in (str, Any):
        return False
    return not depth or all(_is_json(each, depth - 1) for part in inner for each in fitting.members(part))
