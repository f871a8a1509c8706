"""Checks of the options that decorators and calls take."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from runner.durations import seconds
from runner.errors import expected

if TYPE_CHECKING:
    from runner.durations import Duration

#: Whole numbers must fit the 32-bit columns of every store.
LARGEST = 2**31 - 1
LONGEST_NAME = 1000
MOST_WORKERS, MOST_COROUTINES = 1000, 100_000
NEEDS_PARENTHESES = "The decorator needs parentheses and a value."


def whole_number(value: object, where: str, least: int = -LARGEST, most: int = LARGEST) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise expected(where, f"a whole number from {least:,} to {most:,}", value, _parentheses(value))
    return int(value)


def flag(value: object, where: str) -> bool:
    if not isinstance(value, bool):
        raise expected(where, "True or False", value)
    return value


def optional_flag(value: object, where: str) -> bool | None:
    return None if value is None else flag(value, where)


def text(value: object, where: str) -> str:
    """A tag, name, key or label: something that a store can keep and an index can hold."""
    if not isinstance(value, str) or not value.strip() or len(value) > LONGEST_NAME:
        raise expected(where, f"text of 1 to {LONGEST_NAME:,} characters", value, _parentheses(value))
    if not value.isprintable() and any(char == "\0" or "\ud800" <= char <= "\udfff" for char in value):
        raise expected(where, "text with no NUL or lone surrogate", value)
    return str.__str__(value)  # the value of a string enum, not its name


def tag_names(values: Iterable[object], where: str) -> tuple[str, ...]:
    names = tuple(text(value, where) for value in values)
    if not names:
        raise expected(where, "at least one tag", names)
    return names


def _parentheses(value: object) -> str:
    return NEEDS_PARENTHESES if callable(value) else ""


def queue_names(queues: str | Collection[str] | None) -> frozenset[str] | None:
    if queues is None:
        return None
    if not isinstance(queues, Iterable):
        raise expected("queues", "a list of names", queues)
    return frozenset(text(name, "queues") for name in ([queues] if isinstance(queues, str) else queues))


def optional_seconds(value: Duration | None, where: str) -> float | None:
    return None if value is None else seconds(value, where)
