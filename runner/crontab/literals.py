"""Any text as a Python string or comment, laid out as ruff would. All of a crontab passes through here."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence

WIDTH = 88
_READ_BY_TOOLS = re.compile(r"(?i)noqa|(type|fmt|ruff|isort|yapf|flake8|mypy|pyright)\s*:")


def string(text: str) -> str:
    quote = "'" if text.count('"') > text.count("'") else '"'
    return quote + _printable(text.replace("\\", "\\\\").replace(quote, f"\\{quote}")) + quote


def comment(text: str, indent: str = "") -> list[str]:
    lines = textwrap.wrap(_printable(text.expandtabs()), WIDTH - len(indent) - 4, break_on_hyphens=False)
    return [f"{indent}# `{line}`" if _READ_BY_TOOLS.match(line) else f"{indent}# {line}" for line in lines]


def call(indent: str, function: str, arguments: Sequence[tuple[str, str]]) -> list[str]:
    """Each argument is code, such as `input=`, and then a text. With no text, the code stands alone."""
    line = f"{indent}{function}({', '.join(code + (text and string(text)) for code, text in arguments)})"
    if len(line) <= WIDTH and line.isascii():  # other characters may be twice as wide
        return [line]
    inner, lines = f"{indent}    ", list[str]()
    for code, text in arguments:
        lines += item(inner, code, text) if text else [f"{inner}{code},"]
    return [f"{indent}{function}(", *lines, f"{indent})"]


def item(indent: str, code: str, text: str) -> list[str]:
    """An argument or a dictionary's item. A long text is split after spaces, and Python joins it again."""
    room, pieces = WIDTH - len(indent + code) - 1, [""]
    for word in re.findall(r"[^ \n]*[ \n]+|[^ \n]+", text):
        if pieces[-1] and len(string(pieces[-1] + word)) > room:
            pieces.append("")
        pieces[-1] += word
    lines = [indent + (code if not index else "") + string(piece) for index, piece in enumerate(pieces)]
    return [*lines[:-1], f"{lines[-1]},"]


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
