"""Phrases that the logs, the command and the page share."""

from __future__ import annotations

import re
from collections.abc import Sequence

_LONGEST_HEADLINE = 300
_TRACEBACK = "Traceback (most recent call last):"
_NEXT_IN_CHAIN = re.compile(r"\n\n(?:During handling of the above|The above exception was the direct).*:\n\n")
_NEXT_IN_GROUP = re.compile(r"(?m)^ +\+-[-+]* \d+ -+$")
_CARRIER = re.compile(r"[\w.]+Traceback: ")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def headline(error: str) -> str:
    """The line of a stored traceback that names the error, or a reason's first line."""
    lines = _last_error(error).splitlines()
    at = next((at for at, line in enumerate(lines) if line[:1].strip() and line != _TRACEBACK), None)
    line = error.strip().partition("\n")[0] if at is None else lines[at].rstrip()
    if at is not None and re.fullmatch(r"\S+:", line):  # its message starts with a line break
        line = " ".join([line, *[each.strip() for each in lines[at + 1 :] if each.strip()][:1]])
    return line if len(line) <= _LONGEST_HEADLINE else f"{line[: _LONGEST_HEADLINE - 3]}..."


def _last_error(text: str) -> str:
    """The last of a chain of errors, or of a group. What a message quotes is no part of the chain."""
    last, *later = _NEXT_IN_CHAIN.split(text)
    for part in later:
        quotes = _TRACEBACK in last.removeprefix(_TRACEBACK)
        # A quoted traceback leaves an empty line at its end, unless a child process's is being carried.
        is_closed = "\n\n" in last.rpartition(_TRACEBACK)[2] + "\n"
        has_ended = not quotes or is_closed or _CARRIER.match(last) or _is_group(last)
        last = part if has_ended else f"{last}\n{part}"
    if _is_group(last) and len(members := _NEXT_IN_GROUP.split(last)) > 1:
        return _last_error("\n".join(re.findall(r"(?m)^ +\| ?(.*)", members[-1])))
    return last


def _is_group(text: str) -> bool:
    return text.startswith(("  + Exception Group Traceback", "  | "))
