"""What a request works with."""

from __future__ import annotations

from flask import current_app, request

from runner.stores.protocol import Store

EXTENSION = "runner.store"


def store() -> Store:
    found: Store = current_app.extensions[EXTENSION]
    return found


def wants_json() -> bool:
    return request.accept_mimetypes.best == "application/json"
