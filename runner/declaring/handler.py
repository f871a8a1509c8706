"""A marked method of a runner, and how they are found."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from functools import cached_property
from types import FunctionType, MethodType
from typing import Any

from runner.declaring.base import Runner
from runner.declaring.marks import UNMARKED, Marks, function_of, marks_of
from runner.declaring.signatures import Signature, read_signature
from runner.errors import MissingArgumentError, UsageError

# A code object's flags, as `inspect` names them.
_GENERATOR, _COROUTINE, _ASYNC_GENERATOR = 0x20, 0x80, 0x200
_STAR_ARGUMENTS = 0x04
#: A first parameter called one of these was meant to get that argument, not the runner.
_GIVEN_NAMES = frozenset({"ctx", "partial", "result", "item", "event", "path", "error", "handler"})


class Handler:
    """One marked method of one runner."""

    __slots__ = (
        "_flags",
        "_signature",
        "function",
        "marks",
        "may_await",
        "method",
        "name",
        "rank",
        "runner",
        "wrapped",
    )

    def __init__(self, runner: Runner, runner_name: str, method: str, marks: Marks, position: int) -> None:
        self.runner = runner
        self.method = method
        self.marks = marks
        self.name = f"{runner_name}.{marks.name or method}"
        #: Sorts by priority, then by the order of adding and definition.
        self.rank = position - (marks.priority << 32)
        self.function: Callable[..., Any] = getattr(runner, method)
        if not callable(self.function):
            raise UsageError(f"{self.name} is hidden by the attribute `self.{method}`. Rename one of them.")
        inner = getattr(self.function, "__func__", self.function)
        is_function = type(inner) is FunctionType
        self._flags: int = inner.__code__.co_flags if is_function else 0
        #: Whether a decorator has replaced the method, which may then return something to await.
        self.wrapped = not is_function or inner.__code__.co_name != method or hasattr(inner, "__wrapped__")
        self.may_await = self.wrapped or bool(self._flags & (_COROUTINE | _ASYNC_GENERATOR))
        self._signature: Signature | None = None
        if not self.wrapped and type(self.function) is MethodType:
            self._require_self(inner)
        if marks.sources or marks.on_failure or marks.first_run:
            self._refuse_clashes()

    @property
    def tags(self) -> tuple[str, ...]:
        return self.marks.tags

    @property
    def priority(self) -> int:
        return self.marks.priority

    @property
    def thread(self) -> bool:
        return self.marks.thread

    @property
    def process(self) -> bool:
        return self.marks.process

    @property
    def is_async(self) -> bool:
        return bool(self._flags & _COROUTINE)

    @property
    def is_generator(self) -> bool:
        return bool(self._flags & (_GENERATOR | _ASYNC_GENERATOR))

    @property
    def scheduled(self) -> bool:
        return any(source.kind == "schedule" for source in self.marks.sources)

    @property
    def when(self) -> list[str]:
        """What fires it in a `PeriodicCaller`, in words."""
        marks = self.marks
        return [
            *(["at start-up"] if marks.first_run else []),
            *(source.words for source in marks.sources),
            *(["on any failure"] if marks.on_failure else []),
        ]

    @property
    def signature(self) -> Signature:
        if self._signature is None:
            self._signature = read_signature(self.function)
        return self._signature

    def require(self, given: Container[str], fix: str = "Pass it by name, or give it a default.") -> None:
        """Refuse a call that lacks an argument which the handler needs."""
        for name in self.signature.required:
            if name not in given:
                fix = "For the run's context, call it `ctx`." if name == "context" else fix
                raise MissingArgumentError(
                    f"{self.name} needs the argument {name!r}, which was not given. {fix}"
                )

    def refuse_yielding(self) -> None:
        """For where nothing would read a generator."""
        if self.is_generator and not self.process:
            raise UsageError(
                f"{self.name} yields, so nothing would run its body. Use `return`, or @populate."
            )

    def _require_self(self, function: FunctionType) -> None:
        code = function.__code__
        if code.co_argcount:
            has_default = len(function.__defaults__ or ()) == code.co_argcount
            is_there = not has_default and code.co_varnames[0] not in _GIVEN_NAMES
        else:
            is_there = bool(code.co_flags & _STAR_ARGUMENTS)
        if not is_there:
            raise UsageError(f"{self.name} lacks `self`. Make that its first parameter.")

    def _refuse_clashes(self) -> None:
        marks = self.marks
        kinds = [source.kind for source in marks.sources] + ["first_run"] * marks.first_run
        clash = None
        if marks.on_failure and (kinds or marks.process):
            clash = "@on_failure and " + (f"a source ({kinds[0]})" if kinds else "@process")
        elif len(kinds) > 1 and any(source.exclusive for source in marks.sources):
            clash = f"the sources {' and '.join(kinds)}"
        elif marks.then and "populate" in kinds:
            clash = "@populate and @then"
        if clash:
            raise UsageError(f"{self.name}: {clash} cannot go together. Give each a method of its own.")
        if "populate" not in kinds:
            self.refuse_yielding()

    def __repr__(self) -> str:
        return f"<Handler {self.name}>"


def _getter_of(member: Any) -> object:
    if issubclass(type(member), property):
        return member.fget
    return member.func if issubclass(type(member), cached_property) else None


def _hides_marks(wrapper: FunctionType, name: str) -> bool:
    for cell in wrapper.__closure__ or ():
        with suppress(ValueError):  # an empty cell
            inner = cell.cell_contents
            if type(inner) is FunctionType and inner.__name__ == name and marks_of(inner) is not None:
                return wrapper.__name__ != name  # else it is an override that calls the one before
    return False


def marked_methods(runner_class: type) -> Iterator[tuple[str, Marks]]:
    """The names and marks of a class's handlers, inherited ones first. Runs no property."""
    found: dict[str, Marks] = {}
    for owner in reversed(runner_class.__mro__[:-1]):
        for name, member in vars(owner).items():
            if issubclass(type(member), type):
                found.pop(name, None)
            elif (marks := marks_of(member)) is not None:
                found[name] = marks
            elif (getter := _getter_of(member)) is not None and marks_of(getter) is not None:
                raise UsageError(
                    f"{owner.__name__}.{name}: a property cannot be a handler. Remove @property."
                )
            elif type(member) is FunctionType and member.__closure__ and _hides_marks(member, name):
                raise UsageError(
                    f"{owner.__name__}.{name}: a decorator above its marks hides them. "
                    "Put the marks on top, or have that decorator use functools.wraps."
                )
            elif not callable(function_of(member)):
                found.pop(name, None)  # `method = None` takes an inherited handler away
            elif name.startswith("on_") and name != "on_":
                found.setdefault(name, UNMARKED)
    for name, marks in found.items():
        if name.startswith("on_") and name != "on_":
            marks = marks._replace(tags=(name[3:], *marks.tags))
        yield name, marks._replace(tags=tuple(dict.fromkeys(marks.tags))) if len(marks.tags) > 1 else marks
