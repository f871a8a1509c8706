"""The page that `runner ui` serves. It reads and steers through a store, and loads no user code."""

from __future__ import annotations

import os
import secrets
from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING

from runner.errors import UsageError
from runner.stores import Store, open_store

if TYPE_CHECKING:
    from flask import Flask

__all__ = ["DEFAULT_PORT", "create_app", "serve"]

DEFAULT_PORT = 8642


def create_app(store: str | os.PathLike[str] | Store, token: str, *, loopback: bool = False) -> Flask:
    """The page as a WSGI application. Everything but `/healthz` needs the token.

    With `loopback`, for a server that only this machine can reach, names, times and outcomes do not.
    """
    _require("flask", "prometheus_client")
    from runner.web.app import build

    return build(open_store(store), token, loopback)


def serve(
    store: str | os.PathLike[str] | Store,
    host: str = "127.0.0.1",
    port: int = DEFAULT_PORT,
    token: str | None = None,
    announce: Callable[[str], object] = print,
) -> None:
    """Serve until SIGINT or SIGTERM. Once it listens, `announce` gets a link that carries the token."""
    _require("flask", "prometheus_client", "waitress")
    from runner.web.server import run

    run(open_store(store), host, port, secrets.token_urlsafe(24) if token is None else token, announce)


def _require(*modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise UsageError("The page needs an extra. Run: pip install 'runner-framework[web]'")
