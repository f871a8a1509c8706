"""Writes the function for one selection of handlers, as `dataclasses` writes `__init__`.

For `Shop.on_greet(self, name="world")` it comes to this, inside the bookkeeping of `_TEMPLATE`:

    call.at = 0
    try:
        if type(r0 := entry_0(arguments.get(constant_0, constant_1))) is Coroutine:
            r0 = wait_for(r0, 0, None)
    except Stop:
        r0 = None

Users' values reach it only as variables. So do their names, but for keywords that are plain identifiers.
"""

from __future__ import annotations

from collections.abc import Sequence
from keyword import iskeyword
from textwrap import indent
from typing import Any

from runner.declaring.signatures import Parameter
from runner.execution.context import asks_for_current
from runner.execution.environment import Environment
from runner.execution.state import HandlerState

# A call notes only how far it has got: counting for each handler would halve the speed.
_TEMPLATE = """\
{define} dispatch(arguments):
    try:
        {fetch}
    except KeyError:
        raise missing(arguments) from None
{prelude}
    try:
        call = idle_records.pop()
    except IndexError:
        call = new_record()
    try:
        call.began = now()
{body}
    except BaseException as error:
        failed(error, call)
        raise
    else:
        call.at = None
        call.finished += 1
    finally:
        idle_records.append(call){forget}
        if signals:
            settle()
    return [{results}]
"""
_CONTEXT = """\
{ctx} = Context()
{ctx}.facts = facts_{index}
{ctx}.shutdown = shutdown
{ctx}.blocked_loop = loop
{ctx}.given = arguments
"""
_LATER = """\
except Later as later:
    r{index} = {wait}retry({index}, arguments, later, {ctx})
"""
_RETRY = """\
except BaseException as error:
    failure = error
if failure is not None:
    r{index} = {wait}retry({index}, arguments, failure, {ctx})
    failure = None
"""


def is_inline(state: HandlerState, env: Environment, awaited: bool) -> bool:
    """Whether a first attempt is only a call of the method, with nothing to wait for before or after."""
    marks = state.marks
    if marks.thread or marks.process or marks.then or marks.timeout or marks.limit:
        return False
    if "partial" in state.supplied or state.needs or asks_for_current(type(state.handler.runner)):
        return False
    if awaited:
        return state.handler.is_async and not (env.middleware or env.generators)
    return not state.is_coroutine and env.inline_middleware is not None


class DispatchSource:
    """`text` defines `dispatch`. `names` has the variables that are particular to these handlers.

    The code also expects `facts_N` for each inline handler, and `entry_N` for each other: a function of the
    arguments. `entry_N` is always the first thing that handler N calls.
    """

    def __init__(self, states: Sequence[HandlerState], env: Environment, awaited: bool) -> None:
        self._middleware = env.inline_middleware or ()
        self._wait = "await " * awaited
        self.names: dict[str, Any] = {}
        self.inline = [is_inline(state, env, awaited) for state in states]
        required = dict.fromkeys(name for state in states for name in state.signature.required)
        self._values = {name: f"value_{number}" for number, name in enumerate(required)}
        #: Arguments that would clash with the way in which a handler is called here.
        self._awkward: dict[str, None] = {}
        self._optional: dict[tuple[str, ...], str] = {}
        self._has_contexts = self._has_retries = False
        body = "".join(self._run(index, state) for index, state in enumerate(states))
        fetch = (f"{value} = arguments[{self._constant(name)}]" for name, value in self._values.items())
        self.text = _TEMPLATE.format(
            define="async def" if awaited else "def",
            fetch="; ".join(fetch) or "pass",
            prelude=indent(self._prelude(), " " * 4),
            body=indent(body, " " * 8),
            forget="; failure = None" * self._has_retries,
            results=", ".join(f"r{index}" for index in range(len(states))),
        )

    def _constant(self, value: Any) -> str:
        name = f"constant_{len(self.names)}"
        self.names[name] = value
        return name

    def _prelude(self) -> str:
        lines = [
            f"if {self._constant(name)} in arguments: return {self._wait}one_by_one(arguments)"
            for name in self._awkward
        ]
        for names, variable in self._optional.items():
            lines.append(f"{variable} = {{}}")
            for name in map(self._constant, names):
                lines.append(f"if {name} in arguments: {variable}[{name}] = arguments[{name}]")
        if self._has_contexts:
            lines += ["shutdown = env.shutdown", f"loop = {'None' if self._wait else 'running_loop()'}"]
        return "\n".join(lines + ["failure = None"] * self._has_retries)

    def _run(self, index: int, state: HandlerState) -> str:
        text = f"call.at = {index}\n"
        if not self.inline[index]:
            return f"{text}r{index} = entry_{index}(arguments)\n"
        ctx = "None"
        if state.supplied or self._middleware:
            ctx, self._has_contexts = f"ctx_{index}", True
            text += _CONTEXT.format(ctx=ctx, index=index)
        text += (
            f"try:\n{indent(self._attempt(index, state, ctx), ' ' * 4)}except Stop:\n    r{index} = None\n"
        )
        if state.marks.retry:
            self._has_retries = True
            text += "except Cancelled:\n    raise\n" if self._wait else ""
            text += _RETRY.format(index=index, wait=self._wait, ctx=ctx)
        else:
            text += _LATER.format(index=index, wait=self._wait, ctx=ctx)
        return text

    def _attempt(self, index: int, state: HandlerState, ctx: str) -> str:
        layers = [*self._middleware, state.handler.function]
        self.names[f"entry_{index}"] = layers[0]
        *outer, function = [f"entry_{index}", *map(self._constant, layers[1:])]
        call, result = self._call(state, function, ctx), f"r{index}"
        if self._wait:
            checked = f"if {ctx}.unawaited: await {ctx}.refuse_unawaited()\n" if state.supplied else ""
            return f"{result} = await {call}\n{checked}"
        kind = f"type({result} := {call})"
        is_to_await = f"{kind} is Coroutine"
        if state.handler.may_await:
            is_to_await = f"{kind} not in plain_types and is_awaitable({result})"
        wait = f"wait_for({result}, {index}, {ctx})"
        if not outer:
            return f"if {is_to_await}:\n    {result} = {wait}\n"
        call = f"({wait} if {is_to_await} else {result})"
        for layer in reversed(outer):
            call = f"{layer}({ctx}, lambda: {call})"
        return f"{result} = {call}\n"

    def _call(self, state: HandlerState, function: str, ctx: str) -> str:
        signature = state.signature
        if state.supplied:
            self._awkward["ctx"] = None
        if signature.takes_any and not signature.by_position:
            self._awkward.update(dict.fromkeys(filter(None, [signature.instance_name])))
            return f"{function}(**arguments{f', ctx={ctx}' if state.supplied else ''})"
        if signature.takes_any or not all(map(_can_be_written, signature.parameters)):
            given = f"{{**arguments, 'ctx': {ctx}}}" if state.supplied else "arguments"
            return f"{self._constant(signature.call)}({function}, {given})"
        # A decorator that looks at the arguments gets keywords, and only those that were given.
        is_seen = state.handler.wrapped and _may_look_at_arguments(state.handler.function)
        values, optional = [], []
        for each in signature.parameters:
            is_keyword = each not in signature.by_position if is_seen else each.kind == "keyword"
            value = ctx if each.name == "ctx" else self._values.get(each.name)
            if value is None and is_seen and is_keyword:
                optional.append(each.name)
                continue
            value = value or f"arguments.get({self._constant(each.name)}, {self._constant(each.default)})"
            values.append(f"{each.name}={value}" if is_keyword else value)
        if optional:
            values.append("**" + self._optional.setdefault(tuple(optional), f"given_{len(self._optional)}"))
        return f"{function}({', '.join(values)})"


def _may_look_at_arguments(method: object) -> bool:
    from runner.execution.wrappers import ignores_how_it_is_called

    return not ignores_how_it_is_called(method)


def _can_be_written(parameter: Parameter) -> bool:
    name = parameter.name
    return parameter.kind != "rest" and name.isascii() and name.isidentifier() and not iskeyword(name)
