"""Lengths and offsets as a schedule's words give them."""

from __future__ import annotations

from runner.durations import in_words
from runner.schedules.schedule import SECOND


def with_offset(words: str, offset: int) -> str:
    """Add an offset, if there is one, to a schedule's words."""
    return f"{words}, offset {exact_words(offset)}" if offset else words


def exact_words(length: int) -> str:
    """A length in microseconds, with none of it rounded away."""
    whole, fraction = divmod(abs(length), SECOND)
    if whole < 60 or not fraction:
        return in_words(length / SECOND)
    return f"{'-' if length < 0 else ''}{in_words(whole)} {in_words(fraction / SECOND)}"
