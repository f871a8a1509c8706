"""A result, or what set a run off, in a few words. The cost does not grow with the value."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from typing import Any

_LONGEST = 200
_MOST_ITEMS, _DEEPEST = 8, 3
#: Modules whose values read well as text, and are cheap to write.
_PLAIN = ("datetime", "decimal", "fractions", "ipaddress", "pathlib", "uuid")
_BRACKETS: dict[type, str] = {list: "[]", tuple: "()", set: "{}", frozenset: "{}"}


def in_brief(value: object, may_ask: bool = False) -> str:
    """Unless `may_ask`, an unknown object is not asked for its `repr`, which may well run a query."""
    try:
        text = _brief(value, may_ask, _DEEPEST)
    except Exception:
        text = f"<{type(value).__name__}>"
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."


def cause_of(source: str, arguments: Mapping[str, Any]) -> str | None:
    """The file, item or event that a run of this source, or a later step of it, is about."""
    if source == "watch" and "path" in arguments:
        return f"file {str(arguments['path'])[-1000:]}"
    name = {"item": "item", "trigger": "event"}.get(source)
    return f"{name} {in_brief(arguments[name], may_ask=True)}" if name and name in arguments else None


def _brief(value: Any, may_ask: bool, depth: int) -> str:
    kind = type(value)
    if kind in (str, bytes, bytearray):
        return repr(value[:_LONGEST])
    if value is None or kind in (bool, int, float):
        return repr(value)
    if isinstance(value, Enum) or kind.__module__.partition(".")[0] in _PLAIN:
        return str(value)

    def joined(pairs: Iterable[tuple[str, object]]) -> str:
        return ", ".join(_parts(pairs, may_ask, depth - 1))

    if isinstance(value, dict):
        return f"{{{joined((f'{_brief(key, may_ask, 0)}: ', each) for key, each in value.items())}}}"
    if kind in _BRACKETS:
        return joined(("", each) for each in value).join(_BRACKETS[kind])
    if (fields := getattr(kind, "__dataclass_fields__", None)) is not None:
        shown = (name for name, field in fields.items() if field.repr)
        return f"{kind.__name__}({joined((f'{name}=', getattr(value, name)) for name in shown)})"
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return f"{kind.__name__}({joined((f'{name}=', getattr(value, name)) for name in kind._fields)})"
    if any(each.__name__ == "CompletedProcess" for each in kind.__mro__):
        return f"exit code {value.returncode}"  # its command may hold secrets
    return repr(value) if may_ask else f"<{kind.__name__}>"


def _parts(pairs: Iterable[tuple[str, object]], may_ask: bool, depth: int) -> Iterator[str]:
    for number, (label, value) in enumerate(pairs):
        if number == _MOST_ITEMS or depth < 0:
            yield "..."
            return
        yield label + _brief(value, may_ask, depth)
