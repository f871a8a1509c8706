"""Output. Users' text passes through `safe`, so that it can forge no line and no terminal escape."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import click

_COLOURS = {
    "succeeded": "green",
    "running": "cyan",
    **dict.fromkeys(("failed", "interrupted", "missed"), "red"),
    **dict.fromkeys(("skipped", "cancelled", "retried"), "yellow"),
}
#: One long cell must not push every other row's columns off the screen.
_WIDEST_COLUMN = 64


def safe(text: str) -> str:
    """The text on one line, with whatever is not printable spelled as an escape."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def indented(text: str) -> str:
    """Several lines, such as a traceback, none of which can pass for one of ours."""
    return "\n".join(f"    {safe(line.expandtabs(4))}" for line in text.rstrip().split("\n"))


def safe_lines(text: str) -> str:
    """Output as it was written, but that only a line break and a tab move the cursor."""
    lines = text.replace("\r\n", "\n").split("\n")
    return "\n".join("\t".join(map(safe, line.split("\t"))) for line in lines)


def without_passwords(text: str) -> str:
    """For a message that may quote a store's URL, given where something else was expected."""
    if "@" in text:
        text = re.sub(r"(:/{1,2}[^\s:/]*:).*@", r"\1***@", text)
    return re.sub(r"(?i)(password\s*=\s*)[^\s&]+", r"\1***", text)


def say(line: str = "", colour: str | None = None) -> None:
    click.echo(click.style(safe(line), fg=colour) if colour else safe(line))


def note(line: str) -> None:
    """Say it on standard error."""
    click.echo(safe(line), err=True)


def write_json(value: object) -> None:
    import json

    click.echo(json.dumps(value, indent=2))


def write_table(headings: Sequence[str], rows: Iterable[Sequence[str] | str]) -> None:
    """Aligned columns. A row that is a string is a remark on the row above."""
    table = [row if isinstance(row, str) else [*map(safe, row)] for row in (headings, *rows)]
    columns = zip(*(row for row in table if not isinstance(row, str)), strict=True)
    widths = [min(max(map(_width, column)), _WIDEST_COLUMN) for column in columns]
    lines = [f"  └ {indented(row)[4:]}" if isinstance(row, str) else _aligned(row, widths) for row in table]
    click.echo("\n".join([click.style(lines[0], bold=True), *lines[1:]]))


def _aligned(cells: Sequence[str], widths: Sequence[int]) -> str:
    padded = (
        (click.style(cell, fg=_COLOURS[cell]) if cell in _COLOURS else cell) + " " * (width - _width(cell))
        for cell, width in zip(cells, widths, strict=True)
    )
    return "  ".join(padded).rstrip()


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
