"""Arguments and results as JSON text, from which they come back equal or are refused.

Values that JSON keeps are stored as one object. If some need their annotation to be rebuilt, the text
is `[object, [their names]]`, so that a date and the string that spells it are never confused.
A result is stored as the value named "result"; one that is refused, as the reason, named "refused".

Encoding, comparing and rebuilding a value run the user's own code, which may raise anything.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime
from enum import Enum, EnumType
from pathlib import PurePath
from types import UnionType
from typing import Any, Union, get_args, get_origin

import msgspec

from runner.declaring.annotations import Unreadable, unreadable
from runner.errors import UsageError, brief
from runner.jobs import nesting

LARGEST_BYTES = 1024 * 1024
_FLAT = (str, bool)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

#: The type of the value of a name: None if it has no annotation, and perhaps `Unreadable`.
Types = Callable[[str], Any]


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
_Stored = dict[str, Any] | tuple[dict[str, Any], list[str]]
_decode_stored: Callable[[str], Any] = msgspec.json.Decoder(_Stored).decode


class _UnreadableField(ValueError):
    """The annotated class has a field whose own annotation cannot be read."""


def convert(value: Any, kind: Any) -> Any:
    """A JSON value as the annotated type. Raises `ValueError` if it is not one."""
    try:
        return msgspec.json.decode(_encode(value), type=kind, dec_hook=_decode_other)
    except NameError as error:
        raise _UnreadableField(f"an annotation inside {kind} {unreadable(error).reason}") from None
    except Exception as error:
        raise ValueError(str(error)) from None


def _convert_any(plain: Any, kind: Any) -> Any:
    """msgspec refuses a union such as `str | Path`. Its `str` values were stored as plain ones."""
    members = get_args(kind) if get_origin(kind) in (Union, UnionType) else ()
    failure = ValueError()
    for each in (kind, *(member for member in members if member is not str)):
        try:
            return convert(plain, each)
        except ValueError as error:
            failure = error if isinstance(error, _UnreadableField) else failure
    raise failure


def holds_enum(kind: Any) -> bool:
    """A member of a `StrEnum` or an `IntEnum` equals its JSON, so only the annotation gives it away."""
    return isinstance(kind, Enum | EnumType) or any(map(holds_enum, get_args(kind)))


def dump(values: Mapping[str, Any], types: Types, where: str, enums: Collection[str] = ()) -> str:
    """`enums` names the values whose type `holds_enum`."""
    try:
        encoded = _encode(values)
        is_text = len(encoded) > 2 * nesting.DEEPEST and all(type(each) in _FLAT for each in values.values())
        is_too_deep = not is_text and nesting.is_deeper(encoded, nesting.DEEPEST + 1)
        # Long text need not be read back.
        is_plain = len(encoded) > LARGEST_BYTES or (not enums and (is_text or _decode(encoded) == values))
    except Exception as error:
        is_plain, is_too_deep = False, isinstance(error, RecursionError)
    if is_too_deep:
        raise UsageError(
            f"{where}: expected values nested at most {nesting.DEEPEST} deep, got one that is deeper "
            "or contains itself. Flatten it, or pass it as text."
        )
    if not is_plain:
        typed = [name for name in values if _needs_type(name, values[name], types, where, name in enums)]
        encoded = _encode([values, typed] if typed else values)
    if len(encoded) > LARGEST_BYTES:
        raise UsageError(
            f"{where}: expected at most 1 MiB to store, got {len(encoded):,} bytes. "
            "Put the data in a file or a table, and pass its name."
        )
    return encoded.decode()


def _needs_type(name: str, value: Any, types: Types, where: str, is_enum: bool) -> bool:
    fix = "Pass JSON values, or annotate it with its exact type"
    with suppress(Exception):
        plain = _decode(_encode({name: value}))[name]
        is_equal = plain == value
        if is_equal and not is_enum:
            return False
        if isinstance(kind := types(name), Unreadable):
            fix = f"Its annotation {kind.reason}"
        elif kind is not None:
            fix = f"It is annotated {kind}"
            try:
                if _in_utc(_convert_any(plain, kind)) == _in_utc(value):
                    return True
            except ValueError as error:
                fix = f"To rebuild it, {error}" if isinstance(error, _UnreadableField) else fix
        if is_equal:
            return False
    # Only the type is shown: arguments stay out of logs.
    raise UsageError(
        f"{where}: {brief(name)}, a {type(value).__name__}, would not come back equal from the store. {fix}."
    )


def _in_utc(value: Any) -> Any:
    """For comparing: in an hour that the clocks repeat, Python finds no two zones' datetimes equal."""
    if isinstance(value, datetime):
        return value - _EPOCH if value.utcoffset() is not None else value
    if isinstance(value, list | tuple):
        return isinstance(value, list), [_in_utc(each) for each in value]
    if isinstance(value, dict):
        return {
            _in_utc(key) if isinstance(key, datetime) else key: _in_utc(each) for key, each in value.items()
        }
    if isinstance(value, set | frozenset):
        return {_in_utc(each) if isinstance(each, datetime) else each for each in value}
    if is_dataclass(value):
        return type(value), [_in_utc(getattr(value, field.name)) for field in fields(value)]
    return value


def dump_refusal(reason: str) -> str:
    """What is stored in place of a result that cannot be."""
    return _encode({"refused": reason.encode(errors="backslashreplace").decode()}).decode()


def load_result(text: str, types: Types | None = None) -> tuple[Any, str | None]:
    """The stored result; or None, and why it was not stored."""
    values = load(text, types)
    return values.get("result"), values.get("refused")


def shown(text: str) -> dict[str, Any] | str:
    """The stored values for a listing, which no row may stop: cut at the limit, or else as mere text."""
    try:
        values = load(text)
    except UsageError:
        return text
    is_deep = nesting.is_deeper(text.encode(errors="replace"), nesting.DEEPEST + 1)
    return nesting.cut(values, nesting.DEEPEST + 1) if is_deep else values


def shown_result(text: str | None) -> tuple[Any, str | None]:
    """`load_result`, for a listing."""
    values = None if text is None else shown(text)
    return (values.get("result"), values.get("refused")) if isinstance(values, dict) else (values, None)


def load(text: str, types: Types | None = None) -> dict[str, Any]:
    """The stored values; with no `types`, as the JSON that they were stored as."""
    try:
        try:
            stored = _decode_stored(text)
        except RecursionError:  # a row may have been stored with no limit on its depth
            stored = msgspec.convert(nesting.decode_flatly(text), _Stored)
    except msgspec.DecodeError:
        raise UsageError("The stored arguments are not a JSON object.") from None
    if isinstance(stored, dict):
        return stored
    values: dict[str, Any] = stored[0]
    if types is not None:
        for name in stored[1]:
            values[name] = _rebuilt(name, values.get(name), types(name))
    return values


def _rebuilt(name: str, plain: Any, kind: Any) -> Any:
    if kind is None:
        raise UsageError(f"The stored {name!r} needs the annotation that its parameter no longer has.")
    if isinstance(kind, Unreadable):
        raise UsageError(f"The stored {name!r} needs its annotation, which {kind.reason}.")
    try:
        return _convert_any(plain, kind)
    except _UnreadableField as error:
        raise UsageError(f"The stored {name!r} cannot be rebuilt: {error}.") from None
    except ValueError:
        raise UsageError(f"The stored {name!r} does not fit its annotation, which is now {kind}.") from None
