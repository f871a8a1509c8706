"""Finds the decorators that only hand their arguments on. Those may be called by position, which is quicker.

Any other could look a keyword up, so it gets keywords. So does one whose source cannot be read.
"""

from __future__ import annotations

import ast
import inspect
from functools import cache
from types import CodeType, FunctionType, MethodType

#: Names through which a wrapper could see its arguments without naming them.
_ALL_SEEING = frozenset({"locals", "vars", "eval", "exec", "currentframe", "_getframe"})


def ignores_how_it_is_called(method: object) -> bool:
    """Whether all that its decorators do with `*args, **kwargs` is to pass them on."""
    function = method.__func__ if type(method) is MethodType else None
    if type(function) is not FunctionType or "__wrapped__" not in vars(function):
        return False
    while "__wrapped__" in vars(function):
        inner, callee = vars(function)["__wrapped__"], _callee(function.__code__)
        if callee is None or type(inner) is not FunctionType or "__signature__" in vars(function):
            return False
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if callee not in cells or cells[callee].cell_contents is not inner:
            return False
        function = inner
    # The innermost may itself be a decorator's, made without `functools.wraps`.
    return not function.__code__.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)


@cache
def _callee(code: CodeType) -> str | None:
    """The name of the function that a wrapper hands everything to."""
    try:
        source = inspect.getsource(code)
        node = ast.parse(f"if True:\n{source}").body[0].body[0]  # type: ignore[attr-defined]  # it is indented
    except (OSError, SyntaxError):
        return None
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) or node.name != code.co_name:
        return None
    takes = node.args
    if not (takes.vararg and takes.kwarg) or takes.kwonlyargs or code.co_argcount > 1:
        return None
    rest, keywords = takes.vararg.arg, takes.kwarg.arg
    handed_on = ", ".join([*code.co_varnames[: code.co_argcount], f"*{rest}", f"**{keywords}"])
    parts = [part for statement in node.body for part in ast.walk(statement)]
    names = [part.id for part in parts if isinstance(part, ast.Name)]
    callees = [
        part.func.id
        for part in parts
        if isinstance(part, ast.Call)
        and isinstance(part.func, ast.Name)
        and ast.unparse(part) == f"{part.func.id}({handed_on})"
    ]
    is_all = names.count(rest) == names.count(keywords) == len(callees)
    return callees[0] if is_all and len(set(callees)) == 1 and _ALL_SEEING.isdisjoint(code.co_names) else None
