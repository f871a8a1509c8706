"""Reading the query string, and making links that change a part of it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

from flask import request

from runner.declaring import options
from runner.errors import expected, unknown

Row = TypeVar("Row")

#: A store gives its newest rows, with no offset, so a deep page costs all those before it.
MOST_PAGES = 40


class Page(NamedTuple, Generic[Row]):
    rows: Sequence[Row]
    number: int
    has_next: bool
    is_cut: bool  # there are more rows, past the last page


def quoted(path: str) -> str:
    """As a browser spells it, since a cookie's path must match to the letter."""
    return quote(path, safe="/!$&'()*+,:=@")


def with_query(**changes: object) -> str:
    """This page's address with these parameters changed; None removes one."""
    return quoted(request.script_root) + below_root(**changes)


def below_root(**changes: object) -> str:
    query = {name: value for name, value in {**request.args.to_dict(), **changes}.items() if value}
    return quoted(request.path) + (f"?{urlencode(query)}" if query else "")


def text(name: str) -> str | None:
    value = request.args.get(name, "")
    return options.text(value, name) if value.strip() else None


def handler_name() -> str:
    """In the query, since it may hold slashes and dots that a path would not keep."""
    name = request.args.get("name", "")
    if not name or "\0" in name:
        raise expected("name", "a handler's name", name)
    return name


def choice(name: str, among: Collection[str]) -> str | None:
    value = request.args.get(name, "").strip().lower()
    if value and value not in among:
        raise unknown(name, value, among)
    return value or None


def page(first_rows: Callable[[int], Sequence[Row]], size: int, most: int = MOST_PAGES) -> Page[Row]:
    """The page that was asked for, given a function that returns so many rows from the top."""
    given = request.args.get("page", "1").strip()
    is_number = given.isdecimal() and len(given) < 10
    number = options.whole_number(int(given) if is_number else given, "page", 1, most)
    rows = first_rows(number * size + 1)
    # A list can shrink under its reader.
    number = max(1, min(number, -(-len(rows) // size)))
    more = len(rows) > number * size
    return Page(
        rows[(number - 1) * size : number * size], number, more and number < most, more and number == most
    )
