"""Deeply nested JSON. Decoders, `==` and `pickle` all recurse, so whether they cope depends on the stack."""

from __future__ import annotations

import re
from typing import Any

import msgspec

#: How many lists and mappings may lie inside one another in one value.
DEEPEST = 100

_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_OTHER_BYTES = bytes(set(range(256)) - set(b'[]{}"'))
_TOKEN = r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]|[^"\[\]{}]+'


def is_deeper(encoded: bytes, levels: int) -> bool:
    """Whether valid JSON is nested more deeply. Only methods of `bytes` pass over it, for speed."""
    if len(encoded) <= 2 * levels or (b"[" not in encoded and encoded.find(b"{", 1) < 0):
        return False
    if b"\\" in encoded:
        encoded = encoded.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = encoded.translate(_AS_BRACKETS, _OTHER_BYTES).replace(b'""', b"")
    brackets = b"".join(marks.split(b'"')[::2])  # those outside strings
    while 0 < 2 * levels < len(brackets):
        brackets, levels = brackets.replace(b"[]", b""), levels - 1  # takes off the innermost level
    return len(brackets) > 2 * levels


def decode_flatly(text: str) -> Any:
    """Decode JSON of any depth, one list or object at a time. Raises `msgspec.DecodeError`."""
    finished: list[Any] = []
    unfinished: list[list[str]] = [[]]
    for token in re.findall(_TOKEN, text):
        if token in ("[", "{"):
            unfinished.append([])
        unfinished[-1].append(token)
        if token in ("]", "}") and len(unfinished) > 1:
            flat = msgspec.json.decode("".join(unfinished.pop()))
            for key, member in flat.items() if isinstance(flat, dict) else enumerate(flat):
                if isinstance(member, list):
                    flat[key] = finished[member[0]]
            unfinished[-1].append(f"[{len(finished)}]")  # stands for it in its parent's text
            finished.append(flat)
    if len(unfinished) > 1:
        raise msgspec.DecodeError("a bracket is not closed")
    whole = msgspec.json.decode("".join(unfinished[0]))
    return finished[-1] if isinstance(whole, list) else whole


def cut(value: Any, levels: int) -> Any:
    """A copy for showing, with a remark in place of whatever lies deeper."""
    if not isinstance(value, list | dict):
        return value
    if not levels:
        return "(nested too deeply to show)"
    if isinstance(value, list):
        return [cut(member, levels - 1) for member in value]
    return {key: cut(member, levels - 1) for key, member in value.items()}
