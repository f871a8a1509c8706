"""Reading the query string, and making links that change a part of it."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from flask import request, url_for

from runner.declaring import options
from runner.errors import expected, unknown

#: What the reader has chosen on the overview goes along from link to link.
_KEPT = ("show", "span")


def quoted(path: str) -> str:
    """As a browser spells it, since a cookie's path must match to the letter."""
    return quote(path, safe="/!$&'()*+,:=@")


def with_query(**changes: object) -> str:
    """This page's address with these parameters changed; None removes one."""
    return quoted(request.script_root) + below_root(**changes)


def below_root(**changes: object) -> str:
    query = {name: value for name, value in {**request.args.to_dict(), **changes}.items() if value}
    return quoted(request.path) + (f"?{urlencode(query)}" if query else "")


def keep_choices(endpoint: str, values: dict[str, Any]) -> None:
    if "." in endpoint and not endpoint.startswith("probes."):
        for name in _KEPT:
            if name in request.args:
                values.setdefault(name, request.args[name])


def back() -> str:
    """The page from which this one was reached, if that is one of ours."""
    came_from = urlsplit(request.referrer or "")
    is_ours = came_from.path.startswith(quoted(request.script_root) + "/") and came_from.path[1:2] not in (
        "/",
        "\\",
    )
    if not is_ours or came_from.path == quoted(request.script_root + request.path):
        return url_for("handlers.overview")
    return came_from.path + (f"?{came_from.query}" if came_from.query else "")


def whole_number(given: str, name: str, least: int = 0) -> int:
    given = given.strip()
    is_number = given.isdecimal() and len(given) < 20
    return options.whole_number(int(given) if is_number else given, name, least, 2**63 - 1)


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
