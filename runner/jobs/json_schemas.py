"""Types as JSON Schema, so that a program without a handler's code can still check its arguments."""

from __future__ import annotations

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from operator import or_
from pathlib import Path, PurePath
from types import NoneType
from typing import Any, Literal, NotRequired, TypedDict
from uuid import UUID

import msgspec

from runner.jobs import models

Schema = dict[str, Any]

#: A model that refers to itself is checked this far down.
_DEEPEST = 6
_SCALARS = {"integer": int, "number": float, "boolean": bool, "null": NoneType}
_FORMATS = {
    "date": date,
    "date-time": datetime,
    "time": time,
    "duration": timedelta,
    "decimal": Decimal,
    "uuid": UUID,
    "path": Path,
}


def describe(kind: Any) -> Schema:
    """Empty, which allows anything, for a type that has no schema."""
    for format, known in _FORMATS.items():
        if kind is known:  # msgspec leaves out the format of a datetime that may lack a zone
            return {"type": "string", "format": format}
    try:
        if models.holds(kind, models.is_pydantic):
            return dict(models.adapter(kind).json_schema())
        return msgspec.json.schema(kind, schema_hook=_describe_other)
    except Exception:  # a class's annotations and hooks are the user's own code
        return {}


def _describe_other(kind: type) -> Schema:
    return {"type": "string", "format": "path"} if issubclass(kind, PurePath) else {"title": kind.__name__}


def type_for(schema: Schema, with_fields: bool = True) -> Any:
    """A type that msgspec can check, and that takes at least the JSON that the schema does."""
    return _type_for(schema, schema.get("$defs", {}), with_fields, _DEEPEST)


def _type_for(schema: Any, definitions: Schema, with_fields: bool, depth: int) -> Any:
    def inner(part: Any) -> Any:
        return _type_for(part, definitions, with_fields, depth - 1)

    if not depth or not isinstance(schema, dict):
        return Any
    if "$ref" in schema:
        return inner(definitions.get(schema["$ref"].rpartition("/")[2]))
    if "anyOf" in schema:
        return _checkable(reduce(or_, map(inner, schema["anyOf"])))
    if choices := schema.get("enum") or ("const" in schema and [schema["const"]]):
        is_simple = all(type(each) in (str, int, NoneType) for each in choices)
        return Literal[tuple(choices)] if is_simple else Any
    match schema.get("type"):
        case "string":
            return bytes if "contentEncoding" in schema else _FORMATS.get(schema.get("format", ""), str)
        case "array" if "prefixItems" in schema:
            is_fixed = schema.get("minItems") == len(schema["prefixItems"])
            return tuple.__class_getitem__(tuple(map(inner, schema["prefixItems"]))) if is_fixed else list
        case "array":
            return list.__class_getitem__(inner(schema.get("items")))
        case "object" if "properties" in schema:
            if not with_fields:
                return dict
            required, new_class = schema.get("required", ()), TypedDict
            fields = {
                name: inner(each) if name in required else NotRequired[inner(each)]
                for name, each in schema["properties"].items()
            }
            return new_class(schema.get("title", "Object"), fields)  # type: ignore[operator]
        case "object":
            return dict.__class_getitem__((str, inner(schema.get("additionalProperties"))))
        case other:
            return _SCALARS.get(str(other), Any)


def _checkable(union: Any) -> Any:
    try:
        msgspec.json.Decoder(union)
    except TypeError:  # it takes no union of two kinds of text, or of two kinds of object
        return Any
    return union
