"""Arguments and results as JSON text, from which they come back equal or are refused.

Values that JSON keeps are stored as one object. If some need their annotation to be rebuilt, the text
is `[object, [their names]]`, so that a date and the string that spells it are never confused.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

import msgspec

from runner.errors import UsageError, brief

LARGEST_BYTES = 1024 * 1024

#: The type of the value of a name, or None.
Types = Callable[[str], Any]

_FAULTS = (msgspec.MsgspecError, TypeError, ValueError, ArithmeticError, RecursionError, NameError)


def _encode_other(value: object) -> str:
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(type(value).__name__)


def _decode_other(kind: Any, value: object) -> PurePath:
    if isinstance(kind, type) and issubclass(kind, PurePath) and isinstance(value, str):
        return kind(value)
    raise TypeError(f"expected {getattr(kind, '__name__', kind)}")


_encode = msgspec.json.Encoder(enc_hook=_encode_other).encode
_decode = msgspec.json.Decoder().decode


def convert(value: Any, kind: Any) -> Any:
    """A JSON value as the annotated type. Raises `ValueError` if it is not one."""
    try:
        return msgspec.json.decode(_encode(value), type=kind, dec_hook=_decode_other)
    except _FAULTS as error:
        raise ValueError(str(error)) from None


def dump(values: Mapping[str, Any], types: Types, where: str) -> str:
    try:
        encoded = _encode(values)
        is_plain = len(encoded) > LARGEST_BYTES or _decode(encoded) == values
    except _FAULTS:
        is_plain = False
    if not is_plain:
        typed = [name for name, value in values.items() if _needs_type(name, value, types, where)]
        encoded = _encode([values, typed])
    if len(encoded) > LARGEST_BYTES:
        raise UsageError(
            f"{where}: expected at most 1 MiB to store, got {len(encoded):,} bytes. "
            "Put the data in a file or a table, and pass its name."
        )
    return encoded.decode()


def _needs_type(name: str, value: Any, types: Types, where: str) -> bool:
    kind = None
    try:
        plain = _decode(_encode({name: value}))[name]
        kind = types(name)
        if plain == value:
            return False
        if kind is not None and convert(plain, kind) == value:
            return True
    except _FAULTS:
        pass
    fix = (
        "Pass JSON values, or annotate it with its exact type" if kind is None else f"It is annotated {kind}"
    )
    # Only the type is shown: arguments stay out of logs.
    raise UsageError(
        f"{where}: {brief(name)}, a {type(value).__name__}, would not come back equal from the store. {fix}."
    )


def load(text: str, types: Types | None = None) -> dict[str, Any]:
    """The stored values; with no `types`, as the JSON that they were stored as."""
    stored = _decode(text)
    if type(stored) is dict:
        return stored
    values: dict[str, Any] = stored[0]
    for name in stored[1] if types else ():
        kind = types and types(name)
        try:
            if kind is None:
                raise ValueError("it no longer has an annotation")
            values[name] = convert(values[name], kind)
        except ValueError as error:
            raise UsageError(f"The stored {name!r} does not fit its parameter any more: {error}.") from None
    return values
