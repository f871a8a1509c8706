"""Which attributes of `self` a method sets and reads, as far as its source shows. For warnings only."""

from __future__ import annotations

import ast
import inspect
from functools import lru_cache
from textwrap import dedent
from types import FunctionType

from runner.declaring.handler import Handler
from runner.declaring.members import under_partials


def attributes_set_only_by(handler: Handler) -> set[str]:
    """Those to which `__init__` and the class give no value, or only None."""
    runner = handler.runner
    names = _used(type(runner), handler.method, ast.Store)
    return {name for name in names if inspect.getattr_static(runner, name, None) is None}


def attributes_read_by(handler: Handler) -> set[str]:
    """Less those that it sets itself."""
    owner = type(handler.runner)
    return _used(owner, handler.method, ast.Load) - _used(owner, handler.method, ast.Store)


def _used(owner: type, method: str, how: type[ast.expr_context]) -> set[str]:
    """In the method, and in the runner's other methods that it calls."""
    found, seen, unread = set(), {method}, [method]
    while unread:
        function = inspect.unwrap(under_partials(inspect.getattr_static(owner, unread.pop(), None)))
        for node in _attributes_of_self(function) if type(function) is FunctionType else ():
            if isinstance(node.ctx, how):
                found.add(node.attr)
            if node.attr not in seen:
                seen.add(node.attr)
                unread.append(node.attr)
    return found


@lru_cache(256)
def _attributes_of_self(function: FunctionType) -> list[ast.Attribute]:
    try:
        tree = ast.parse(dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):
        return []
    own = function.__code__.co_varnames[:1]
    nodes = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute))
    return [node for node in nodes if isinstance(node.value, ast.Name) and node.value.id in own]
