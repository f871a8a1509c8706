"""Tells one lambda step from another. All have one name, and take their arguments from around them."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from runner.jobs import codec


def digest(function: FunctionType, values: tuple[Any, ...], named: dict[str, Any]) -> str:
    """A fingerprint of its names and arguments, and then one of its text, if its source can be read."""
    code = function.__code__
    names, text = _written(code, code.co_filename)
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    return codec.fingerprint((names, *_captured(function), *defaults, *values), named) + text


def _captured(function: FunctionType) -> Iterator[Any]:
    """Only values that cannot change: a list that steps have filled is empty in a replay."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(Exception):  # it is not set yet, or cannot be hashed
            value = cell.cell_contents
            if name != "self" and hash(value) != object.__hash__(value):  # it is hashed by its content
                yield {name: value}


@lru_cache(maxsize=1024)
def _written(code: CodeType, path: str) -> tuple[list[str], str]:
    """Neither depends on layout, on its place in the file, or on the version of Python."""
    names = _names(code)
    linecache.checkcache(path)
    around = [node for node in _lambdas("".join(linecache.getlines(path))) if _encloses(node, code)]
    # An outer lambda's own span of an inner one begins before that one's body, so the innermost is ours.
    parts = [*_parts(max(around, key=_start))] if around else []
    # The file may have been edited since it was imported.
    is_ours = parts and all(name in parts or "__" in name for name in names)
    return sorted(names), codec.fingerprint((parts,), {}) if is_ours else ""


def _encloses(node: ast.Lambda, code: CodeType) -> bool:
    if node.lineno != code.co_firstlineno:
        return False
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column and (line, column) < (end_line, end_column)
    ]
    if not spans:  # Python 3.12 gives none for a lone constant
        return isinstance(node.body, ast.Constant) and (node.body.value,) == code.co_consts[-1:]
    is_inside = all(_start(node) <= start and end <= _end(node) for start, end in spans)
    return is_inside and any(_start(node.body) <= start for start, _ in spans)


def _names(code: CodeType) -> set[str]:
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each))
    return {*code.co_names, *inner}


@lru_cache(maxsize=16)
def _lambdas(source: str) -> list[ast.Lambda]:
    try:
        return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Lambda)]
    except (SyntaxError, ValueError):
        return []


def _parts(tree: ast.AST) -> Iterator[str]:
    """`ast.dump` and `ast.unparse` write one tree in different ways in different versions of Python."""
    for node in ast.walk(tree):
        if not isinstance(node, ast.Constant):
            yield type(node).__name__
            yield from (value for _, value in ast.iter_fields(node) if isinstance(value, str))
        elif node.value != "":  # some versions pad f-strings with these
            yield ascii(node.value)


def _start(node: ast.expr) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _end(node: ast.expr) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0
