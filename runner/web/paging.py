"""Lists in pages.

A page of a store's list starts from a cursor, so the last costs no more than the first. The address
carries the cursors of the last few pages, for the way back.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from flask import request

from runner.web import addresses

Row = TypeVar("Row")

ROWS = 50
_WAY_BACK, _WAY_BACK_CHARACTERS = 10, 1000
_SEPARATOR = "\n"


class Page(NamedTuple, Generic[Row]):
    rows: Sequence[Row]
    total: int | None  # rows on all pages
    number: int
    pages: int | None
    previous: str | None  # addresses
    next: str | None


def of_list(rows: Sequence[Row], size: int) -> Page[Row]:
    pages = max(1, -(-len(rows) // size))
    number = min(_number(), pages)  # a list can shrink under its reader
    return Page(
        rows[(number - 1) * size : number * size],
        len(rows),
        number,
        pages,
        addresses.with_query(page=number - 1) if number > 1 else None,
        addresses.with_query(page=number + 1) if number < pages else None,
    )


def from_cursor(
    read: Callable[[str | None, int], Sequence[Row]],
    cursor_after: Callable[[Sequence[Row]], str],
    count: Callable[[], int | None],
) -> Page[Row]:
    """`read` gives so many rows from a cursor, and `cursor_after` the cursor that follows some rows."""
    trail = request.args["from"].split(_SEPARATOR) if request.args.get("from") else []
    rows, number = read(trail[-1] if trail else None, ROWS + 1), _number() if trail else 1
    has_next, rows = len(rows) > ROWS, rows[:ROWS]
    total = count() if trail or has_next else len(rows)
    pages = None if total is None else max(-(-total // ROWS), number + 1)
    return Page(
        rows,
        total,
        number,
        pages if has_next else number,
        _link(number - 1, trail[:-1]) if len(trail) > 1 or number == 2 else None,
        _link(number + 1, [*trail, cursor_after(rows)][-_WAY_BACK:]) if has_next else None,
    )


def _link(number: int, trail: list[str]) -> str:
    while len(trail) > 2 and len("".join(trail)) > _WAY_BACK_CHARACTERS:
        del trail[0]
    return addresses.with_query(page=number if trail else None, **{"from": _SEPARATOR.join(trail)})


def _number() -> int:
    return addresses.whole_number(request.args.get("page", "1"), "page", 1)
