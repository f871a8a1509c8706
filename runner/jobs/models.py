"""Classes with typed fields. msgspec reads its own, dataclasses and attrs; pydantic reads its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import lru_cache
from typing import Any, get_args, get_origin


def is_pydantic(kind: Any) -> bool:
    return isinstance(kind, type) and hasattr(kind, "__pydantic_validator__")


def field_names(kind: Any) -> list[str] | None:
    """None unless it is a dataclass, an attrs class or a msgspec struct."""
    if not isinstance(kind, type):
        return None
    if is_dataclass(kind):
        return [field.name for field in fields(kind)]
    if hasattr(kind, "__attrs_attrs__"):
        return [field.name for field in kind.__attrs_attrs__]
    return list(kind.__struct_fields__) if hasattr(kind, "__struct_fields__") else None


def unknown_fields(model: Any, given: Any) -> list[Any]:
    """The keys that making the model from a mapping dropped. A pydantic model has its own rule."""
    names = getattr(model, "__struct_encode_fields__", None) or field_names(type(model))
    if names is None or not isinstance(given, Mapping) or is_pydantic(type(model)):
        return []
    tag = model.__struct_config__.tag_field if hasattr(model, "__struct_config__") else None
    return [key for key in given if key not in names and key != tag]


def is_model(kind: Any) -> bool:
    return is_pydantic(kind) or field_names(kind) is not None


def holds(kind: Any, matches: Callable[[Any], bool], depth: int = 8) -> bool:
    """Whether the type matches, or one inside it, as in `list[Order] | None`."""
    if matches(get_origin(kind) or kind):
        return True
    return depth > 0 and any(holds(each, matches, depth - 1) for each in (*get_args(kind), *aliased(kind)))


def aliased(kind: Any) -> tuple[Any, ...]:
    """What a `NewType` or a `type` statement stands for, if it is one that can be read."""
    try:
        return tuple(getattr(kind, name) for name in ("__supertype__", "__value__") if hasattr(kind, name))
    except Exception:  # a `type` statement's value is any expression, evaluated only now
        return ()


@lru_cache(1000)
def adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def from_json(encoded: bytes, kind: Any) -> Any:
    """For a type that holds a pydantic model. Its error says where and why, but shows no value."""
    from pydantic import ValidationError

    try:
        return adapter(kind).validate_json(encoded, by_alias=True, by_name=True)
    except ValidationError as error:
        problems = [
            f"{each['msg']} - at `{'.'.join(map(str, ('$', *each['loc'])))}`" for each in error.errors()[:3]
        ]
        raise ValueError("; ".join(problems)) from None


def to_json_value(model: Any, by_alias: bool) -> Any:
    return model.model_dump(mode="json", round_trip=True, by_alias=by_alias, warnings=False)
