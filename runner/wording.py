"""Phrases that the logs, the command and the page share."""

from __future__ import annotations

from collections.abc import Sequence

_LONGEST_HEADLINE = 300


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def headline(error: str) -> str:
    """The line of a stored traceback that names the error, or a reason's first line."""
    # An exception group's lines stand behind a bar.
    lines = [line.lstrip()[2:] if line.lstrip().startswith("| ") else line for line in error.splitlines()]
    last_frame = max((at for at, line in enumerate(lines) if line.startswith('  File "')), default=0)
    line = next((line for line in lines[last_frame:] if line[:1].strip()), error.strip())
    return line if len(line) <= _LONGEST_HEADLINE else f"{line[: _LONGEST_HEADLINE - 3]}..."
