"""A form that is sent twice, as by a double click with no script, acts once and gets the same answer twice.

Each page marks its forms with a value of its own. Only this process remembers them, for a few seconds.
"""

from __future__ import annotations

import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from hashlib import sha256
from typing import Any

from flask import Flask, g, make_response, request
from werkzeug import Response

_REMEMBER_SECONDS = 10.0


@dataclass
class _Order:
    given_at: float
    lock: threading.Lock = field(default_factory=threading.Lock)
    answer: Response | None = None


class Once:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._orders: dict[bytes, _Order] = {}

    def guard(self, app: Flask) -> None:
        """Apply it to every view so far that takes a post."""
        app.jinja_env.globals["page_mark"] = _page_mark
        for endpoint in {
            rule.endpoint for rule in app.url_map.iter_rules() if "POST" in (rule.methods or ())
        }:
            app.view_functions[endpoint] = self._guarded(app.view_functions[endpoint])

    def _guarded(self, view: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(view)
        def guarded(**values: object) -> Any:
            if "once" not in request.form:
                return view(**values)
            order = self._order()
            with order.lock:
                if order.answer is None:
                    order.answer = make_response(view(**values))
                return Response(order.answer.data, order.answer.status, list(order.answer.headers))

        return guarded

    def _order(self) -> _Order:
        key = sha256(ascii((request.full_path, [*request.form.lists()])).encode()).digest()
        with self._lock:
            now = time.monotonic()
            recent = self._orders.items()
            self._orders = {key: each for key, each in recent if now - each.given_at < _REMEMBER_SECONDS}
            return self._orders.setdefault(key, _Order(now))


def _page_mark() -> str:
    mark: str = g.setdefault("page_mark", secrets.token_hex(8))
    return mark
