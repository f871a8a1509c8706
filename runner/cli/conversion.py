"""Text and JSON values, turned into the types that parameters declare. Failures raise `ValueError`."""

from __future__ import annotations

from collections import abc
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from enum import Enum
from functools import lru_cache
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin
from uuid import UUID

import click

from runner.cli import json_input, moments
from runner.durations import seconds
from runner.errors import UsageError, brief
from runner.jobs import fitting, models

_SIMPLE = {bool: click.BOOL, int: click.INT, float: click.FLOAT, UUID: click.UUID}
_COLLECTIONS: dict[object, type] = {
    **{kind: kind for kind in (list, tuple, set, frozenset)},
    **dict.fromkeys((abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable), list),
    abc.Set: set,
}
_JSON = (Any, object, NoneType, str, int, float, bool, list, dict, Union, UnionType)
_NOTHING = ("", "none", "null")
_test_for = lru_cache(1000)(fitting.test_for)


def type_of_default(default: object) -> Any:
    """What a default says of its parameter's type; None if it says nothing."""
    if default is None or type(default) is object:
        return None
    if type(default) in _COLLECTIONS and isinstance(default, abc.Collection):
        members = {type(member) for member in default}
        if len(members) == 1:
            collection: Any = type(default)
            return collection[members.pop(), ...] if collection is tuple else collection[members.pop()]
    return type(default)


def from_texts(texts: abc.Sequence[str], kind: Any) -> Any:
    """The value of an argument given once or more. Each counts for a list, and otherwise the last."""
    if len(texts) > 1:
        for member in _members(kind):
            if (get_origin(member) or member) in _COLLECTIONS:
                return _collection(texts, member)
    return from_text(texts[-1], kind)


def from_text(text: str, kind: Any) -> Any:
    members = _members(kind)
    if str not in members and NoneType in members and text.strip().lower() in _NOTHING:
        return None
    # Narrow types first: "1" is an int rather than a bool or a float, and anything at all is text.
    members.sort(key=lambda each: (each is str, each is not int, each is not float))
    problems = []
    for member in members:
        if member is not NoneType:
            try:
                return _read(text, member)
            except click.BadParameter as error:
                problems.append(error.message.rstrip("."))
            except ValueError as error:
                problems.append(str(error).removeprefix(": ").rstrip("."))
    raise ValueError("; ".join(problems) or "it can only be None")


def from_data(value: Any, kind: Any) -> Any:
    """A value from a file, for a parameter with that annotation. JSON has numbers, so "7" is no int."""
    members = [member for member in _members(kind) if member is not NoneType]
    if _test_for(kind)(value):
        return value
    if type(value) is float and members == [int]:
        if not value.is_integer():  # 12.0 is how spreadsheets and data frames write 12
            raise ValueError(f"{value} is not a valid integer")
        return int(value)
    if value is None or _is_json(kind):
        raise ValueError(f"expected {fitting.in_words(kind)}, got {brief(value)}")
    from runner.jobs import codec

    try:
        return _whole(codec.convert_any(value, kind), value)
    except ValueError:
        if not isinstance(value, str | int | float):
            raise
        return from_text(str(value), kind)


def _whole(converted: Any, given: Any) -> Any:
    if extra := models.unknown_fields(converted, given):
        raise ValueError(f"{type(converted).__name__} has no field {brief(extra[0])}")
    return converted


def _members(kind: Any) -> list[Any]:
    """The alternatives of a union, seen through aliases and `NewType`."""
    for wrapped in ("__supertype__", "__value__"):
        if hasattr(kind, wrapped):
            return _members(getattr(kind, wrapped))
    if get_origin(kind) in (Union, UnionType):
        return [member for each in get_args(kind) for member in _members(each)]
    return [kind]


def _is_json(kind: Any) -> bool:
    return (get_origin(kind) or kind) in _JSON and all(map(_is_json, get_args(kind)))


def _read(text: str, kind: Any) -> Any:
    origin = get_origin(kind) or kind
    if origin is Literal:
        return _choose(text, [(str(choice), choice) for choice in get_args(kind)])
    if not isinstance(origin, type):
        return text
    if origin in _SIMPLE:
        return _SIMPLE[origin].convert(text.strip(), None, None)
    if issubclass(origin, Enum):
        values = [(str(member.value), member) for member in origin]
        return _choose(text, [*values, *origin.__members__.items()])
    if issubclass(origin, PurePath):
        if not text:
            raise ValueError("an empty path would mean the working directory")
        return origin(text)
    if origin in _COLLECTIONS and not text.lstrip().startswith("["):
        return _collection([part.strip() for part in text.split(",")] if text.strip() else [], kind)
    is_record = models.is_model(origin) or hasattr(origin, "_fields")
    if is_record or origin in _COLLECTIONS or issubclass(origin, abc.Mapping):
        from runner.jobs import codec

        given = json_input.decode(text)
        return _whole(codec.convert(given, kind), given)
    return _read_scalar(text, origin)


def _read_scalar(text: str, kind: type) -> Any:
    if kind is Decimal:
        with suppress(InvalidOperation):
            if not (number := Decimal(text)).is_snan():  # which raises when it is compared or hashed
                return number
        raise ValueError(f"{brief(text)} is not a decimal number")
    if kind is timedelta:
        return timedelta(seconds=seconds(text, "", allow_negative=True))
    if kind is datetime:
        return moments.parse(text, "")
    if kind is date:
        moment = moments.parse(text, "")
        if moment.time() != time():
            raise ValueError(f"{brief(text)} has a time of day, and a date has none")
        return moment.date()
    if kind is time:
        with suppress(UsageError):
            if ":" in text or text.lower().endswith(("am", "pm")):
                return moments.parse(f"2000-01-01 {text.strip()}", "").timetz()
        raise ValueError(f"{brief(text)} is not a time of day such as 09:30")
    return text.encode(errors="surrogateescape") if kind is bytes else text


def _collection(texts: abc.Sequence[str], kind: Any) -> Any:
    collection, kinds = _COLLECTIONS[get_origin(kind) or kind], get_args(kind) or (str, ...)
    if collection is not tuple or kinds[-1] is ...:
        kinds = (kinds[0],) * len(texts)
    if len(kinds) != len(texts):
        raise ValueError(f"expected {len(kinds)} values with commas between them, got {len(texts)}")
    return collection(map(from_text, texts, kinds))


def _choose(text: str, choices: list[tuple[str, Any]]) -> Any:
    for fold in (str, str.casefold):
        for name, choice in choices:
            if fold(name) == fold(text.strip()):
                return choice
    raise ValueError(f"{brief(text)} is not one of {', '.join(dict(choices))}")
