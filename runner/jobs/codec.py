"""Arguments and results as JSON text, from which they come back equal or are refused.

Values that JSON keeps are stored as one object. If some need their annotation to be rebuilt, the text
is `[object, [their names]]`, so that a date and the string that spells it are never confused.
A result is stored as the value named "result"; one that is refused, as the reason, named "refused".

Encoding, comparing and rebuilding a value run the user's own code, which may raise anything.
"""

from __future__ import annotations

import re
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from enum import Enum, EnumType
from hashlib import blake2b
from pathlib import PurePath
from types import GenericAlias, UnionType
from typing import Any, Union, get_args, get_origin

import msgspec

from runner.declaring.annotations import Unreadable, unreadable
from runner.errors import UsageError, brief
from runner.jobs import models, nesting

LARGEST_BYTES = 1024 * 1024
_SHORT = 4000
_FLAT = (str, bool)
_MAPPINGS = (Counter, OrderedDict)
#: In msgspec's messages. Arguments stay out of logs.
_QUOTED_VALUE = r"(?s)(?:(?<=^Invalid enum value)|(?<=^Invalid value)) .*?(?= - at `[^`]*`$|$)"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

#: The type of the value of a name: None if it has no annotation, and perhaps `Unreadable`.
Types = Callable[[str], Any]


class BadValue(UsageError):
    """One argument is refused. The message names its type, but not its value: those stay out of logs."""

    def __init__(self, message: str, parameter: str = "") -> None:
        super().__init__(message)
        self.parameter = parameter


def _encode_other(value: object, by_alias: bool = False) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    if models.is_pydantic(type(value)):
        return models.to_json_value(value, by_alias)
    raise TypeError(type(value).__name__)


def _taken_apart(value: Any) -> Any:
    """A model's own JSON lists a set in an order that differs between processes."""
    return dict(value) if models.is_pydantic(type(value)) else _encode_other(value)


def _decode_other(kind: Any, value: object) -> Any:
    if models.is_pydantic(kind):
        return models.from_json(_encode(value), kind)
    if isinstance(kind, type) and issubclass(kind, PurePath) and isinstance(value, str):
        return kind(value)
    if (mapping := get_origin(kind) or kind) in _MAPPINGS:
        keys, values = (*get_args(kind), Any, Any)[:2]
        return mapping(convert(value, GenericAlias(dict, (keys, values))))
    raise TypeError(f"expected {getattr(kind, '__name__', kind)}")


_encode = msgspec.json.Encoder(enc_hook=_encode_other).encode
_encode_by_alias = msgspec.json.Encoder(enc_hook=lambda value: _encode_other(value, True)).encode
_encode_sorted = msgspec.json.Encoder(enc_hook=_taken_apart, order="deterministic").encode
_decode = msgspec.json.Decoder().decode
_Stored = dict[str, Any] | tuple[dict[str, Any], list[str]]
_decode_stored: Callable[[str], Any] = msgspec.json.Decoder(_Stored).decode


class _UnreadableField(ValueError):
    """The annotated class has a field whose own annotation cannot be read."""


def convert(value: Any, kind: Any) -> Any:
    """A JSON value as the annotated type. Raises `ValueError` if it is not one."""
    try:
        if models.holds(kind, models.is_pydantic):
            return models.from_json(_encode(value), kind)
        return msgspec.json.decode(_encode(value), type=kind, dec_hook=_decode_other)
    except NameError as error:
        raise _UnreadableField(f"an annotation inside {kind} {unreadable(error).reason}") from None
    except Exception as error:
        raise ValueError(re.sub(_QUOTED_VALUE, "", str(error))) from None


def convert_any(plain: Any, kind: Any) -> Any:
    """msgspec refuses a union such as `str | Path`. Its `str` values were stored as plain ones."""
    members = get_args(kind) if get_origin(kind) in (Union, UnionType) else ()
    failure = None
    for each in (kind, *(member for member in members if member is not str)):
        try:
            return convert(plain, each)
        except ValueError as error:
            failure = error if failure is None or isinstance(error, _UnreadableField) else failure
    raise failure or ValueError()


def as_json(value: Any) -> Any:
    """The JSON that spells a value, as a model's published schema has it. Raises `ValueError`."""
    try:
        return _decode(_encode_by_alias(value))
    except Exception as error:
        raise ValueError(type(error).__name__) from None


def equals_its_json(kind: Any) -> bool:
    """Whether it holds a type such as `StrEnum` or `Counter`, which only the annotation gives away."""
    is_one = isinstance(kind, Enum | EnumType) or (get_origin(kind) or kind) in _MAPPINGS
    return is_one or any(map(equals_its_json, get_args(kind)))


def dump(
    values: Mapping[str, Any],
    types: Types,
    where: str,
    enums: Collection[str] = (),
    spelled: Collection[str] = (),
) -> str:
    """`enums` names the values whose type `equals_its_json`; `spelled`, those given as their type's JSON."""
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
    if spelled or not is_plain:
        typed = sorted(
            name
            for name, value in values.items()
            if name in spelled or _needs_type(name, value, types, where, name in enums)
        )
        encoded = _encode([values, typed] if typed else values)
    if len(encoded) > LARGEST_BYTES:
        raise UsageError(
            f"{where}: expected at most 1 MiB to store, got {len(encoded):,} bytes. "
            "Put the data in a file or a table, and pass its name."
        )
    return encoded.decode()


def dump_simple(values: dict[str, Any]) -> str | None:
    """`dump` for short text and whole numbers, which need not be read back; or else None."""
    for value in values.values():
        kind = type(value)
        if kind is not int and (kind is not str or len(value) > _SHORT):
            return None
    try:
        encoded = _encode(values)
    except ValueError:  # a lone surrogate, or a number with too many digits
        return None
    return encoded.decode() if len(encoded) <= _SHORT else None


def _needs_type(name: str, value: Any, types: Types, where: str, is_enum: bool) -> bool:
    fix = f"{'Return' if name == 'result' else 'Pass'} JSON values, or annotate it with its exact type"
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
                if _in_utc(convert_any(plain, kind)) == _in_utc(value):
                    return True
            except ValueError as error:
                fix = f"To rebuild it, {error}" if isinstance(error, _UnreadableField) else fix
        if is_equal:
            return False
    article = "an" if type(value).__name__[0] in "aeioAEIO" else "a"
    raise BadValue(
        f"{where}: {brief(name)}, {article} {type(value).__name__}, "
        f"would not come back equal from the store. {fix}.",
        name,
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
    if (names := models.field_names(type(value))) is not None:
        return type(value), [_in_utc(getattr(value, name)) for name in names]
    if models.is_pydantic(type(value)):
        return type(value), _in_utc(dict(value)), value.__pydantic_private__
    return value


def spelling(values: tuple[Any, ...], named: Mapping[str, Any]) -> bytes:
    """A call's arguments, alike in every process. One that cannot be stored is only a placeholder."""
    try:
        return _encode_sorted((values, named))
    except Exception:
        parts = (*values, *({name: named[name]} for name in sorted(named, key=str)))
        return b",".join(map(_spelled, parts))


def _spelled(value: Any) -> bytes:
    try:  # msgspec sorts a mapping only if its keys are text
        return _encode_sorted(
            msgspec.to_builtins(value, enc_hook=_taken_apart, str_keys=True, order="deterministic")
        )
    except Exception:
        return b"?"


def fingerprint(values: tuple[Any, ...], named: Mapping[str, Any]) -> str:
    return blake2b(spelling(values, named), digest_size=8).hexdigest()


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
        return convert_any(plain, kind)
    except _UnreadableField as error:
        raise UsageError(f"The stored {name!r} cannot be rebuilt: {error}.") from None
    except ValueError as error:
        raise UsageError(
            f"The stored {name!r} does not fit its annotation, which is now {kind}: {error}."
        ) from None
