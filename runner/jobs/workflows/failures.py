"""The error of a step that a handler has gone on from, as it is stored, and as a replay raises it again."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

_MOST_CHARACTERS = 10_000
_OS_FIELDS = ("filename", "filename2")  # these are in neither `args` nor `__dict__`


def dump(error: BaseException) -> str:
    fields = dict(vars(error))
    if isinstance(error, OSError):
        fields |= {name: value for name in _OS_FIELDS if (value := getattr(error, name)) is not None}
    raised = {
        "type": _name(type(error)),
        "args": [each if _is_plain(each) else _as_text(each) for each in error.args],
        "fields": {name: each for name, each in fields.items() if _is_plain(each)},
    }
    return json.dumps({"raised": raised})


def is_failure(text: str | None) -> bool:
    return text is not None and text.startswith('{"raised"')


def rebuilt(text: str) -> Exception | None:
    """None if it cannot be. Nothing is imported, and the class's own constructor is not called."""
    raised = json.loads(text)["raised"]
    found: set[type[Exception]] = set()
    kinds = [Exception]
    while kinds:
        kinds += (kind := kinds.pop()).__subclasses__()
        if _name(kind) == raised["type"]:
            found.add(kind)
    with suppress(Exception):
        (kind,) = found
        base: Any = next(each for each in kind.__mro__ if each.__module__ == "builtins")
        error: Exception = base.__new__(kind, *raised["args"])
        base.__init__(error, *raised["args"])
        for name, value in raised["fields"].items():
            object.__setattr__(error, name, value)
        error.add_note("This is a step's stored error. The job had gone on from it, so it stands.")
        return error
    return None


def _name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _is_plain(value: Any) -> bool:
    try:
        text = json.dumps(value, allow_nan=False)
        copy = json.loads(text)
        return len(text) <= _MOST_CHARACTERS and type(copy) is type(value) and bool(copy == value)
    except Exception:
        return False


def _as_text(value: Any) -> str:
    try:
        return str(value)[:_MOST_CHARACTERS]
    except Exception:
        return type(value).__name__
