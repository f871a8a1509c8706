"""Reading annotations, each by itself, since any may name a type that only a type checker imports."""

from __future__ import annotations

import inspect
import sys
from contextlib import suppress
from functools import partial
from types import MethodType, SimpleNamespace
from typing import Any, NamedTuple, get_type_hints


class Unreadable(NamedTuple):
    """Stands for the type of an annotation that cannot be evaluated."""

    #: Completes a sentence that starts "Its annotation ...".
    reason: str


def unreadable(error: Exception) -> Unreadable:
    fix = ""
    if isinstance(error, NameError | AttributeError):
        fix = ". Define or import the type at the top of its file, outside `if TYPE_CHECKING:`"
    return Unreadable(f"cannot be read ({type(error).__name__}: {error}){fix}")


def written_signature(function: Any, follow_wrapped: bool = False) -> inspect.Signature:
    """`inspect.signature`, which no annotation can make fail."""
    if sys.version_info >= (3, 14):  # annotations are evaluated on first use, which is here
        from annotationlib import Format

        read = partial(inspect.signature, function, follow_wrapped=follow_wrapped)
        with suppress(Exception):
            return read(annotation_format=Format.FORWARDREF)
        return read(annotation_format=Format.STRING)
    return inspect.signature(function, follow_wrapped=follow_wrapped)


def evaluate(annotation: Any, function: Any) -> Any:
    """The type that one of a function's annotations stands for, or else `Unreadable`."""
    holder = SimpleNamespace(__annotations__={"value": annotation})
    try:
        inner, owner = _place_of(function)
        names = getattr(inner, "__globals__", {})
        with suppress(NameError):
            return get_type_hints(holder, names, {})["value"]
        return get_type_hints(holder, names, _class_scope(inner, owner))["value"]
    except Exception as error:  # an annotation is any expression
        return unreadable(error)


def return_type(function: Any) -> Any:
    """None if it has no return annotation."""
    signature = written_signature(function, follow_wrapped=True)
    annotation = signature.return_annotation
    return None if annotation in (signature.empty, None) else evaluate(annotation, function)


def _place_of(function: Any) -> tuple[Any, type]:
    """The function that has the annotations, under any wrappers, and the class that it is a method of."""
    owner: type = object
    while not hasattr(function := inspect.unwrap(function), "__globals__") or type(function) is MethodType:
        if type(function) is MethodType:
            instance, function = function.__self__, function.__func__
            owner = instance if isinstance(instance, type) else type(instance)
        elif isinstance(function, partial):
            function = function.func
        elif hasattr(type(function).__call__, "__globals__"):
            function = function.__call__
        else:
            break
    return function, owner


def _class_scope(function: Any, owner: type) -> dict[str, Any]:
    """The types that an annotation can name besides globals: nested classes and type parameters."""
    scope = {
        name: member
        for each in reversed(owner.__mro__)
        for name, member in vars(each).items()
        if issubclass(type(member), type)
    }
    for each in (*owner.__mro__, function):
        scope.update({parameter.__name__: parameter for parameter in getattr(each, "__type_params__", ())})
    return scope
