"""Whether a value agrees with its annotation, much as a type checker would judge it.

An annotation that says nothing which can be tested, such as a protocol, agrees with every value.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from runner.jobs import models

Test = Callable[[Any], bool]

#: A type that refers to itself is followed this far.
_DEEPEST = 6
_PROMOTED: dict[object, tuple[type, ...]] = {float: (float, int), bytes: (bytes, bytearray)}


def members(kind: Any, depth: int = _DEEPEST) -> list[Any]:
    """The alternatives of a union, seen through aliases and `NewType`."""
    inner = get_args(kind) if get_origin(kind) in (Union, UnionType) else models.aliased(kind)
    if not inner or not depth:
        return [NoneType if kind is None else kind]
    return [member for each in inner for member in members(each, depth - 1)]


def in_words(kind: Any) -> str:
    """As it would be written, without the names of modules."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return " | ".join(map(in_words, inner))
    if origin is Literal:
        return " | ".join(map(repr, inner))
    if origin is not None and inner:
        return f"{in_words(origin)}[{', '.join(map(in_words, inner))}]"
    return "None" if kind is NoneType else "..." if kind is ... else getattr(kind, "__name__", str(kind))


def test_for(kind: Any, depth: int = _DEEPEST) -> Test:
    tests = [_test_member(member, depth - 1) for member in members(kind)] if depth else [_anything]
    return tests[0] if len(tests) == 1 else lambda value: any(test(value) for test in tests)


def _anything(value: Any) -> bool:
    return True


def is_protocol(kind: type) -> bool:
    """By name, since typing_extensions has a `Protocol` of its own."""
    return any(
        base.__name__ == "Protocol" and base.__module__.startswith("typing") for base in kind.__bases__
    )


def _test_member(kind: Any, depth: int) -> Test:
    origin, inner = get_origin(kind) or kind, get_args(kind)
    if origin is Literal:
        return lambda value: any(isinstance(value, type(each)) and value == each for each in inner)
    if not isinstance(origin, type) or origin is Any or is_protocol(origin):
        return _anything
    if hasattr(origin, "__required_keys__"):
        return _test_typed_dict(origin, depth)
    classes = _PROMOTED.get(origin, origin)
    if not inner or origin.__module__ not in ("builtins", "collections.abc"):
        return lambda value: isinstance(value, classes)
    if origin is tuple and inner[-1] is not ...:
        places = [test_for(each, depth) for each in inner]
        return lambda value: (
            isinstance(value, tuple)
            and len(value) == len(places)
            and all(test(each) for test, each in zip(places, value, strict=True))
        )
    first, last = test_for(inner[0], depth), test_for(inner[-1], depth)
    if issubclass(origin, Mapping):
        return lambda value: (
            isinstance(value, origin) and all(map(first, value)) and all(map(last, value.values()))
        )
    # An iterator is left unread. It is refused later, as something that cannot be stored.
    return lambda value: (
        isinstance(value, origin) and (not isinstance(value, Collection) or all(map(first, value)))
    )


def _test_typed_dict(kind: Any, depth: int) -> Test:
    try:
        hints, marked = get_type_hints(kind), get_type_hints(kind, include_extras=True)
    except Exception:  # an annotation is any expression
        return lambda value: isinstance(value, dict)
    tests = {name: test_for(each, depth) for name, each in hints.items()}
    # `__required_keys__` overlooks `NotRequired` in an annotation that is written as text.
    required = {name for name in kind.__required_keys__ if "NotRequired[" not in str(marked[name])}
    return lambda value: (
        isinstance(value, dict)
        and value.keys() >= required
        and all(test(value[name]) for name, test in tests.items() if name in value)
    )
