"""A marked method of a runner."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container
from types import FunctionType, MethodType
from typing import Any

from runner.declaring.base import Runner
from runner.declaring.marks import Marks
from runner.declaring.members import under_partials
from runner.declaring.signatures import SUPPLIED, Signature, read_signature
from runner.errors import MissingArgumentError, UsageError, unknown

#: A first parameter called one of these was meant to get that argument, not the runner.
_GIVEN_NAMES = frozenset({"ctx", "partial", "result", "results", "item", "event", "path", "error", "handler"})


#: Selects handlers: a tag, a handler's name, or a method such as `Shop.on_ship`.
Which = str | Callable[..., Any]


class Handler:
    """One marked method of one runner."""

    __slots__ = (
        "_resources",
        "_signature",
        "function",
        "is_async",
        "is_generator",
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
            if method not in vars(runner):
                raise UsageError(f"{self.name} cannot be called. Make it a method, or else rename it.")
            raise UsageError(f"{self.name} is hidden by the attribute `self.{method}`. Rename one of them.")
        inner = getattr(self.function, "__func__", self.function)
        is_function = type(inner) is FunctionType
        self.is_async = is_function and inspect.iscoroutinefunction(inner)
        #: Whether a decorator has replaced the method, which may then return something to await.
        self.wrapped = not is_function or inner.__code__.co_name != method or hasattr(inner, "__wrapped__")
        body = _body_of(inner) if self.wrapped else inner
        if type(body) is FunctionType:  # as `inspect` would answer, at a tenth of the cost
            yields_async = bool(body.__code__.co_flags & inspect.CO_ASYNC_GENERATOR)
            self.is_generator = yields_async or bool(body.__code__.co_flags & inspect.CO_GENERATOR)
        else:
            yields_async = inspect.isasyncgenfunction(body)
            self.is_generator = yields_async or inspect.isgeneratorfunction(body)
        self.may_await = self.wrapped or self.is_async or yields_async
        self._signature: Signature | None = None
        self._resources: Container[str] = ()
        if not self.wrapped and type(self.function) is MethodType:
            self._require_self(inner)
        if marks.sources or marks.on_failure or marks.first_run:
            self._refuse_clashes()
        if marks.limit:
            self.refuse_unknown_limit_key()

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
            signature = read_signature(self.function)
            self._signature = signature.with_resources(self._resources) if self._resources else signature
        return self._signature

    @property
    def awaits(self) -> bool:
        """Whether its body is an `async def`, perhaps a generator or under a plain decorator."""
        if self.is_async or not self.may_await:
            return self.is_async
        body = inspect.unwrap(_body_of(self.function))
        return inspect.iscoroutinefunction(body) or inspect.isasyncgenfunction(body)

    def know_resources(self, names: Container[str]) -> None:
        self._resources, self._signature = names, None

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

    def refuse_unknown_limit_key(self) -> None:
        per = self.marks.limit and self.marks.limit.per
        if per and (per in SUPPLIED or not self.signature.takes(per)):
            raise unknown("parameter", per, self.signature.names - SUPPLIED, f"{self.name}, @limit(per)")

    def is_named_by(self, method: object) -> bool:
        """Whether that is its method: bound to its runner, or taken from its class or a base."""
        if type(method) is MethodType and not isinstance(method.__self__, type):
            return method.__self__ is self.runner and method == self.function
        return any(getattr(owner, self.method, None) == method for owner in type(self.runner).__mro__)

    def _require_self(self, function: FunctionType) -> None:
        code = function.__code__
        if code.co_argcount:
            has_default = len(function.__defaults__ or ()) == code.co_argcount
            is_there = not has_default and code.co_varnames[0] not in _GIVEN_NAMES
        else:
            is_there = bool(code.co_flags & inspect.CO_VARARGS)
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


def _body_of(function: Any) -> Any:
    """What a call reaches through the standard wrappers, none of which would read a generator."""
    while True:
        function = under_partials(function)
        if type(function) is MethodType:
            function = function.__func__
        elif type(function) is FunctionType:
            # A user's own decorator may read it, so we look only under those of `contextlib`.
            if function.__globals__.get("__name__") != "contextlib" or not hasattr(function, "__wrapped__"):
                return function
            function = function.__wrapped__
        elif type(call := type(function).__call__) is FunctionType:
            function = call
        elif hasattr(function, "cache_info") and hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        else:
            return function
