"""Which arguments a function takes, and how to give them to it by name."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Mapping
from types import FunctionType, MethodType
from typing import Any, Literal, NamedTuple

from runner.declaring.annotations import Unreadable, evaluate, written_signature

#: The default of a parameter that has none.
REQUIRED: Any = object()
#: The names that the package supplies to handlers that declare them.
SUPPLIED = frozenset({"ctx", "partial"})


class _Injected:
    def __repr__(self) -> str:
        return "injected"


#: A default for a resource or `ctx`, which tells a type checker that `enqueue` need not be given it.
injected: Any = _Injected()

_STARRED_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS

Kind = Literal["positional", "either", "rest", "keyword"]


class Parameter(NamedTuple):
    name: str
    kind: Kind
    default: Any
    annotation: Any  # as written, so perhaps text; None if there is none


class Signature:
    """A function's parameters, read once."""

    __slots__ = (
        "_by_keyword",
        "by_position",
        "function",
        "instance_name",
        "names",
        "parameters",
        "required",
        "resources",
        "supplied",
        "takes_any",
    )

    def __init__(
        self,
        parameters: tuple[Parameter, ...] = (),
        takes_any: bool = False,
        function: object = None,
        keywords_pass: bool = True,
    ) -> None:
        self.parameters = parameters
        self.instance_name: str | None = None  # an argument that `**kwargs` cannot take
        #: The parameters that resources fill. `call` needs them, but they are no arguments.
        self.resources: tuple[str, ...] = ()
        self.takes_any = takes_any  # it has **kwargs
        self.function = function  # in whose scope annotations are evaluated
        self.names = frozenset(parameter.name for parameter in parameters)
        self.supplied = self.names & SUPPLIED
        self.required = tuple(
            name for name, _, default, _ in parameters if default is REQUIRED and name not in SUPPLIED
        )
        in_order = not keywords_pass or any(parameter.kind == "rest" for parameter in parameters)
        kinds = ("positional", "either", "rest") if in_order else ("positional",)
        self.by_position = [parameter for parameter in parameters if parameter.kind in kinds]
        self._by_keyword = [parameter.name for parameter in parameters if parameter.kind not in kinds]

    def takes(self, name: str) -> bool:
        return name in self.names or (self.takes_any and name not in self.resources)

    def with_resources(self, known: Container[str]) -> Signature:
        """The same, with those of its parameters that name a resource set apart."""
        resources = tuple(each.name for each in self.parameters if each.name in known)
        if not resources:
            return self
        from copy import copy

        rest = copy(self)
        rest.resources, rest.names = resources, self.names.difference(resources)
        rest.parameters = tuple(each for each in self.parameters if each.name in rest.names)
        rest.required = tuple(name for name in self.required if name in rest.names)
        return rest

    def default_of(self, name: str, otherwise: Any) -> Any:
        default = next((each.default for each in self.parameters if each.name == name), REQUIRED)
        return otherwise if default is REQUIRED else default

    def call(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
        """Call `function` with those of `arguments` that it takes. The required ones must be there."""
        if self.takes_any:
            if not self.by_position:
                return function(**arguments)
            keywords = dict(arguments)
        else:
            keywords = {}
            for name in self._by_keyword:
                if name in arguments:
                    keywords[name] = arguments[name]
        if not self.by_position:
            return function(**keywords)
        positional: list[Any] = []
        for name, kind, default, _ in self.by_position:
            value = arguments.get(name, default)
            keywords.pop(name, None)
            if kind == "rest" and isinstance(value, list | tuple):
                positional += value
            else:
                positional.append(value)
        return function(*positional, **keywords)


NO_PARAMETERS = Signature()


def read_signature(function: Callable[..., Any]) -> Signature:
    """The signature of a function or bound method, seen through wrappers that only forward."""
    bound = type(function) is MethodType
    inner = function.__func__ if bound else function  # type: ignore[attr-defined]
    if type(inner) is FunctionType and "__wrapped__" not in vars(inner):
        code = inner.__code__
        if code.co_argcount == bound and not code.co_kwonlyargcount and not code.co_flags & _STARRED_FLAGS:
            return NO_PARAMETERS
    return _inspect(function, inner, bound)


def _inspect(whole: object, function: Any, bound: bool) -> Signature:
    kinds: dict[object, Kind] = {
        inspect.Parameter.POSITIONAL_ONLY: "positional",
        inspect.Parameter.POSITIONAL_OR_KEYWORD: "either",
        inspect.Parameter.VAR_POSITIONAL: "rest",
        inspect.Parameter.KEYWORD_ONLY: "keyword",
    }
    keywords_pass = True
    while True:
        wrapped = getattr(function, "__wrapped__", None)
        if wrapped is not None and type(function) is not FunctionType:  # such as functools.cache
            function = wrapped
            continue
        declared = list(written_signature(function).parameters.values())
        instance = declared.pop(0) if bound and declared and kinds.get(declared[0].kind) != "rest" else None
        takes_any = any(each.kind is each.VAR_KEYWORD for each in declared)
        only_starred = all(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in declared)
        if wrapped is None or not declared or not only_starred:
            break
        keywords_pass = keywords_pass and takes_any
        function = wrapped
    parameters = tuple(
        Parameter(
            each.name,
            kinds[each.kind],
            ()
            if each.kind is each.VAR_POSITIONAL
            else REQUIRED
            if each.default is each.empty
            else each.default,
            None if each.annotation is each.empty else each.annotation,
        )
        for each in declared
        if each.kind in kinds
    )
    if takes_any and instance is not None and instance.kind is not instance.POSITIONAL_ONLY:
        return _WithoutInstanceName(instance.name, parameters, takes_any, whole, keywords_pass)
    return Signature(parameters, takes_any, whole, keywords_pass)


class _WithoutInstanceName(Signature):
    """For `def method(self, **kwargs)`: Python cannot put an argument called `self` in those kwargs."""

    __slots__ = ()

    def __init__(self, instance_name: str, *details: Any) -> None:
        super().__init__(*details)
        self.instance_name = instance_name

    def call(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
        if self.instance_name in arguments:
            arguments = {name: value for name, value in arguments.items() if name != self.instance_name}
        return super().call(function, arguments)


def is_plain_function_of(function: Any, count: int) -> bool:
    """Whether it can be called with that many arguments, and needs no awaiting."""
    try:
        written_signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # a built-in that has no signature
        return True
    return not inspect.iscoroutinefunction(function)


def annotation_of(parameter: Parameter, signature: Signature) -> Any:
    """The type of a parameter's value, or `Unreadable`. None if it has no annotation."""
    if parameter.annotation is None:
        return None
    kind = evaluate(parameter.annotation, signature.function)
    if parameter.kind != "rest" or isinstance(kind, Unreadable):
        return kind
    return list[kind]  # type: ignore[valid-type]
