"""Which members of a class are handlers. None that is meant as one is passed over in silence."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial, partialmethod, singledispatchmethod
from types import FunctionType, MemberDescriptorType
from typing import Any

from runner.declaring.base import Runner
from runner.declaring.marks import UNMARKED, Marks, class_defaults, function_of, marks_of, with_defaults
from runner.errors import UsageError


def marked_methods(runner_class: type) -> Iterator[tuple[str, Marks]]:
    """The names and marks of a class's handlers, inherited ones first. Runs no property."""
    found: dict[str, Marks] = {}
    for owner in reversed(runner_class.__mro__[:-1]):
        for name, member in vars(owner).items():
            inner = member if type(member) is FunctionType else function_of(member)
            if type(inner) is not FunctionType and not _is_method(owner, name, inner):
                found.pop(name, None)  # `method = None` takes an inherited handler away
            elif (marks := marks_of(inner) or _marks_under_partial(inner, runner_class)) is not None:
                found[name] = marks
            elif _hides_marks(inner, name):
                raise UsageError(
                    f"{owner.__name__}.{name}: a decorator above its marks hides them. "
                    "Put the marks on top, or have that decorator use functools.wraps."
                )
            elif _names_a_tag(name):
                found.setdefault(name, UNMARKED)
    defaults = class_defaults(runner_class)
    for name, marks in found.items():
        if defaults and not marks.resource:
            marks = with_defaults(marks, defaults)
        if _names_a_tag(name):
            marks = marks._replace(tags=(name[3:], *marks.tags))
        yield name, marks._replace(tags=tuple(dict.fromkeys(marks.tags))) if len(marks.tags) > 1 else marks


def under_partials(member: Any) -> Any:
    """The function that a class member calls, under any `partial` or `partialmethod` too."""
    while issubclass(type(member := function_of(member)), partial | partialmethod):
        member = member.func
    return member


def _names_a_tag(name: str) -> bool:
    return name.startswith("on_") and name != "on_"


def _is_method(owner: type, name: str, member: Any) -> bool:
    """Whether an instance can call it. Refuses one that cannot be a handler, yet is named or marked so."""
    kind = type(member)
    if issubclass(kind, type | MemberDescriptorType):  # a nested class, or a field in `__slots__`
        return False
    if issubclass(kind, singledispatchmethod):
        function, is_named_so = member.func, _names_a_tag(name)
        why = "a singledispatchmethod cannot be a handler, which gets its arguments by name"
        fix = "Rename it, and call it from a plain method."
    elif issubclass(kind, cached_property) or hasattr(kind, "__set__"):
        function = member.fget if issubclass(kind, property) else _attributes(member).get("func")
        is_named_so = _names_a_tag(name) and issubclass(owner, Runner)  # a library's cannot be renamed
        why, fix = "a property cannot be a handler", "Make it a method, or else name it without `on_`."
    else:
        return callable(member) or hasattr(kind, "__get__")
    if is_named_so or marks_of(function) is not None or marks_of(member) is not None:
        raise UsageError(f"{owner.__name__}.{name}: {why}. {fix}")
    return False


def _marks_under_partial(member: object, runner_class: type) -> Marks | None:
    """The marks of a partial's function, unless they already make that a handler under its own name."""
    if type(member) is FunctionType or (marks := marks_of(function := under_partials(member))) is None:
        return None
    members = (each for owner in runner_class.__mro__ for each in vars(owner).values())
    return None if any(function_of(each) is function for each in members) else marks


def _hides_marks(wrapper: Any, name: str) -> bool:
    """Whether it holds a marked function of that name, as a decorator without `functools.wraps` does."""
    if type(wrapper) is not FunctionType:
        held = [] if under_partials(wrapper) is not wrapper else list(_attributes(wrapper).values())
    elif not wrapper.__closure__ or wrapper.__name__ == name:  # an override may call the one before
        return False
    else:
        held = []
        for cell in wrapper.__closure__:
            with suppress(ValueError):  # an empty cell
                held.append(cell.cell_contents)
    return any(type(each) is FunctionType and each.__name__ == name and marks_of(each) for each in held)


def _attributes(member: object) -> dict[str, Any]:
    """Read without running any of its code: it may be a lazy proxy."""
    try:
        return dict(object.__getattribute__(member, "__dict__"))
    except AttributeError:
        return {}
