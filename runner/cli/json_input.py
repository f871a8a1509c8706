"""Files of arguments: one JSON object, one on each line, or an array of them."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import click

from runner.errors import UsageError, brief

#: A job's arguments may take 1 MiB, and escapes can spell them six times as long.
LONGEST_LINE = 8 << 20
LONGEST_FILE = 64 << 20

_KINDS = {list: "a list", str: "text", bool: "true or false", type(None): "null"}


class _Repeat(ValueError):
    pass


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise _Repeat(f"the name {brief(name)} stands twice in one object")
    return values


_decode = json.JSONDecoder(object_pairs_hook=_without_repeats).decode


def decode(text: str) -> Any:
    """Raises `ValueError`, with a message that quotes no value."""
    try:
        if not text.isascii():
            text.encode()  # bytes that were not UTF-8 are lone surrogates by now
        return _decode(text)
    except UnicodeError:
        raise ValueError("it is not UTF-8 text. Save it as UTF-8") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text else ""
        raise ValueError(f"it is not JSON ({error.msg}: {line}column {error.colno})") from None
    except _Repeat:
        raise
    except ValueError:  # Python's own message says to raise a limit of the interpreter
        raise ValueError("it has a number with too many digits") from None


def name_of(path: str) -> str:
    return "standard input" if path == "-" else path


@contextmanager
def opened(path: str, errors: str = "surrogateescape") -> Iterator[IO[str]]:
    """The file, or for "-" standard input, as text."""
    try:
        stream = click.open_file(path, encoding="utf-8-sig", errors=errors)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    with stream:
        yield stream


def read_object(path: str) -> dict[str, Any]:
    with opened(path) as stream:
        text = stream.read(LONGEST_FILE + 1)
    try:
        return _object(_value(text, LONGEST_FILE))
    except ValueError as error:
        raise UsageError(f"{name_of(path)}: {error}.") from None


class Objects:
    """The object on each line that is not blank, or those of the one array that the file holds."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream
        #: What `number` counts.
        self.unit = "line"
        #: The line or item that is being dealt with; 0 before the first and after the last.
        self.number = 0

    def __iter__(self) -> Iterator[dict[str, Any]]:
        is_first = True
        while line := self._stream.readline(LONGEST_LINE + 1):
            self.number += 1
            if is_first and line.lstrip().startswith("["):
                yield from self._items("\n" * (self.number - 1) + line)
                break
            if line.strip() or len(line) > LONGEST_LINE:
                is_first = False
                try:
                    values = _object(_value(line.removesuffix("\n"), LONGEST_LINE))
                except ValueError as error:
                    raise UsageError(f"{error}. Each line must hold one whole JSON object.") from None
                yield values
        self.number = 0

    def _items(self, start: str) -> Iterator[dict[str, Any]]:
        self.unit, self.number = "item", 0
        try:
            items = _value(start + self._stream.read(LONGEST_FILE + 1), LONGEST_FILE)
        except ValueError as error:
            raise UsageError(f"{error}. Give one array of objects, or one object on each line.") from None
        for item in items:
            self.number += 1
            try:
                values = _object(item)
            except ValueError as error:
                raise UsageError(f"{error}.") from None
            yield values


def _value(text: str, longest: int) -> Any:
    if len(text) > longest:
        raise ValueError(f"it is over the limit of {longest >> 20} MiB")
    return decode(text)


def _object(values: object) -> dict[str, Any]:
    if not isinstance(values, dict):
        got = _KINDS.get(type(values), "a number")
        raise ValueError(f'expected an object such as {{"name": "value"}}, got {got}')
    return values
