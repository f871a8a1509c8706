"""The frozen record that decorators attach to a method."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partialmethod
from types import FunctionType
from typing import Any, NamedTuple, Protocol, TypeVar

from runner.errors import UsageError, expected

Method = TypeVar("Method")

_ATTRIBUTE, _CLASS_ATTRIBUTE = "__runner_marks__", "__runner_defaults__"
#: The settings that can stand on a class, as its handlers' defaults.
_DEFAULTS = ("thread", "process", "retry", "timeout", "priority", "queued")


class Decorator(Protocol):
    """Marks a method, and gives it back with its type unchanged."""

    def __call__(self, method: Method, /) -> Method: ...


class Retry(NamedTuple):
    times: int
    delay: float = 1.0
    backoff: float = 2.0
    max_delay: float = 3600.0
    on: tuple[type[BaseException], ...] = (Exception,)


class Limit(NamedTuple):
    concurrency: int | None
    rate: tuple[int, float] | None  # starts, and the seconds that they may fall in
    #: The parameter for each of whose values it counts apart.
    per: str | None = None
    #: Whether each worker counts its own jobs, rather than all of them together.
    per_process: bool = False


class MaxFailures(NamedTuple):
    failures: int
    stop: bool


class SourceMark:
    """What a source's decorator declares. Each kind of source subclasses it, in the source's own file."""

    __slots__ = ()

    kind: str
    #: Whether the handler can have no other source.
    exclusive = False

    @property
    def words(self) -> str:
        """When it fires, for people."""
        raise NotImplementedError

    @property
    def supplies(self) -> frozenset[str] | None:
        """The arguments that it gives each run; None if they are known only then."""
        return frozenset()

    @property
    def feeds(self) -> tuple[str, ...]:
        """The tags that it runs, besides its own handler."""
        return ()

    def check(self, runner: Any, handler: Any) -> None:
        """Refuse, before anything runs, what could not be judged at the decorator."""

    @staticmethod
    def open(context: Any, marked: Mapping[Any, Sequence[Any]]) -> Iterable[Any]:
        """Given a `SourceContext` and each handler's marks of this kind, make their `Source` objects."""
        raise NotImplementedError


class Marks(NamedTuple):
    tags: tuple[str, ...] = ()
    name: str | None = None
    priority: int = 0
    thread: bool = False
    process: bool = False
    first_run: bool = False
    on_failure: bool = False
    then: tuple[str, ...] = ()
    retry: Retry | None = None
    timeout: float | None = None
    limit: Limit | None = None
    max_failures: MaxFailures | None = None
    sources: tuple[SourceMark, ...] = ()
    #: The queue in which its sources store a job, instead of running it. Also its default for `enqueue`.
    queued: str | None = None
    #: The tag whose runs it joins.
    after: str | None = None
    #: Its scope, if it is a resource and no handler.
    resource: str | None = None
    #: The settings that were written out, and so stand against the class's.
    given: frozenset[str] = frozenset()


UNMARKED = Marks()


def function_of(member: object) -> object:
    """What a class member calls, under any `staticmethod` or `classmethod`."""
    while issubclass(type(member), (staticmethod, classmethod)):
        member = member.__func__  # type: ignore[attr-defined]
    return member


def marks_of(member: object) -> Marks | None:
    """The marks on a class member, read without running any of its code."""
    function = member if type(member) is FunctionType else function_of(member)
    try:
        marks: Marks | None = object.__getattribute__(function, "__dict__").get(_ATTRIBUTE)
    except AttributeError:
        return None
    return marks


def marker(where: str, change: Callable[[Marks], Marks]) -> Decorator:
    """A decorator that replaces a method's marks with `change(marks)`."""
    alone = change(UNMARKED)  # methods with no other mark share one record

    def decorate(method: Method, /) -> Method:
        function = function_of(method)
        if isinstance(function, type) and alone.given.intersection(_DEFAULTS):
            setattr(function, _CLASS_ATTRIBUTE, change(vars(function).get(_CLASS_ATTRIBUTE, UNMARKED)))
            return method
        can_be_called = callable(function) or isinstance(function, partialmethod)
        if isinstance(function, type) or not can_be_called or not hasattr(function, "__dict__"):
            raise expected(where, "a method", method, "Put it directly above a `def` in a Runner subclass.")
        marks = marks_of(function)
        setattr(function, _ATTRIBUTE, alone if marks is None else change(marks))
        return method

    return decorate


def setting(where: str, field: str, value: Any) -> Decorator:
    """A decorator for a mark that a method can have only once."""

    def change(marks: Marks) -> Marks:
        if getattr(marks, field) not in (getattr(UNMARKED, field), value):
            raise UsageError(f"{where} stands twice on one method, with different options. Keep one.")
        return marks._replace(**{field: value}, given=marks.given | {field})

    return marker(where, change)


def class_defaults(runner_class: type) -> dict[str, Any]:
    """The settings that stand on the class and its bases. The nearest wins."""
    each = (vars(owner).get(_CLASS_ATTRIBUTE, UNMARKED) for owner in reversed(runner_class.__mro__))
    return {field: getattr(marks, field) for marks in each for field in marks.given}


def with_defaults(marks: Marks, defaults: Mapping[str, Any]) -> Marks:
    # An alert is told of an error at once, in the process where it happened.
    own = marks.given | {"process", "queued"} if marks.on_failure else marks.given
    return marks._replace(**{field: value for field, value in defaults.items() if field not in own})


def source_decorator(*sources: SourceMark) -> Decorator:
    """A decorator that adds sources to a method."""
    return marker(f"@{sources[0].kind}", lambda marks: marks._replace(sources=(*sources, *marks.sources)))
