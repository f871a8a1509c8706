"""The cookie that stands for the token.

Browsers send a host's cookies to all its ports, but only under their path. So this one lives under a
folder that other servers cannot guess. The folder's name alone opens nothing.
"""

from __future__ import annotations

import hmac
import re
from collections.abc import Iterable
from hashlib import sha256
from typing import TYPE_CHECKING

from flask import redirect, request
from werkzeug import Response

from runner.web.addresses import quoted

if TYPE_CHECKING:
    from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

NAME = "runner-session"
_FOLDER = re.compile(r"/~[0-9a-f]{20}(?=/|$)")
_ARRIVED_IN = "runner.folder"


def in_any_folder(app: WSGIApplication) -> WSGIApplication:
    """Serve the same pages in every such folder, so that a bookmark outlasts its token."""

    def serve(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        root, path = environ.get("SCRIPT_NAME", "").rstrip("/"), environ.get("PATH_INFO", "")
        if folder := _FOLDER.match(path):
            environ[_ARRIVED_IN] = folder[0]
            environ.update(SCRIPT_NAME=root + folder[0], PATH_INFO=path[folder.end() :] or "/")
        return app(environ, start_response)

    return serve


def value(token: str) -> str:
    return _derived(token, "value")


def grant(token: str, onward: str) -> Response:
    """Set it, and lead to `onward` in its folder."""
    root = request.script_root.removesuffix(request.environ.get(_ARRIVED_IN, ""))
    folder = f"{quoted(root)}/~{_derived(token, 'folder')[:20]}"
    response = redirect(folder + onward, 303)
    secure = request.is_secure or request.headers.get("X-Forwarded-Proto") == "https"
    # Under "Strict", a link followed from another site would lose the cookie in the redirect.
    response.set_cookie(NAME, value(token), path=folder, secure=secure, httponly=True, samesite="Lax")
    return response


def revoke() -> Response:
    response = redirect(quoted(request.script_root) + "/", 303)
    response.delete_cookie(NAME, path=quoted(request.script_root) or "/", httponly=True, samesite="Lax")
    return response


def _derived(token: str, purpose: str) -> str:
    """Good for this host and port alone, and no clue to the token."""
    return hmac.new(token.encode(), f"{purpose} {request.host}".encode(), sha256).hexdigest()
