"""Who may see what, and who may change anything. Every request passes `Gate.admit` first."""

from __future__ import annotations

import hmac
import re
from ipaddress import ip_address
from urllib.parse import unquote

from flask import abort, g, redirect, request, url_for
from werkzeug import Response

from runner.errors import UsageError
from runner.web import cookie
from runner.web.addresses import below_root, quoted

LARGEST_BODY = 1 << 20
_FEWEST_DIFFERENT = 8
_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-IP")
WRONG = "That token is not this server's. A new one is made at each start, unless one is given."


def checked_token(token: object) -> str:
    token = token.strip() if isinstance(token, str) else ""
    if not re.fullmatch(r"[!-~]{16,512}", token) or len(set(token)) < _FEWEST_DIFFERENT:
        # The value stays out of the message, which may be logged.
        raise UsageError(
            f"token: expected 16 to 512 ASCII characters with no space, {_FEWEST_DIFFERENT} or more of them "
            'different. Make one with: python -c "import secrets; print(secrets.token_urlsafe())"'
        )
    return token


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


class Gate:
    """Sets `g.trusted` (the request has the token) and `g.welcome` (it may see names and outcomes)."""

    def __init__(self, token: str, loopback: bool) -> None:
        self._token = checked_token(token)
        self._loopback = loopback

    def admit(self) -> Response | None:
        g.trusted = g.welcome = g.outdated = False
        if self._loopback and not _names_this_machine(request.host):
            abort(403, "This server answers only to localhost and to loopback addresses.")
        scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
        has_bearer = scheme.lower() == "bearer" and _same(bearer.strip(), self._token)
        g.trusted = has_bearer or _same(request.cookies.get(cookie.NAME, ""), cookie.value(self._token))
        g.outdated = not g.trusted and cookie.NAME in request.cookies
        g.welcome = g.trusted or (self._loopback and _is_local())
        if request.endpoint == "probes.healthz":
            return None
        if request.method not in ("GET", "HEAD"):
            if not _is_from_our_page(if_unknown=has_bearer):
                abort(403, "A change must come from this page, or carry the token in a bearer header.")
            if (request.endpoint, request.method) == ("sign_in", "POST"):
                return self._sign_in(_token_in(request.form.get("token", "")), onward())
            if not g.trusted:
                abort(401, "A change needs the token.")
        elif "token" in request.args:
            return self._sign_in(request.args["token"], onward())
        elif not g.welcome:
            abort(401, "This page needs the token.")
        return None

    def _sign_in(self, token: str, path: str) -> Response:
        if not _same(token.strip(), self._token):
            if request.method == "POST":
                abort(401, WRONG)
            # A wrong token leaves the address bar too: it may be right for another server.
            if g.trusted:
                return redirect(quoted(request.script_root) + path, 303)
            return redirect(url_for("sign_in", refused=1, next=None if path == "/" else path), 303)
        return cookie.grant(self._token, path)


def onward() -> str:
    """Where signing in leads: back to the page that was asked for, and never out of this application."""
    if request.endpoint == "sign_in":
        path = request.args.get("next", "/")
    else:
        path = below_root(token=None) if request.endpoint and request.method == "GET" else "/"
    is_plain = re.fullmatch(r"/(?!/)[\w/-]*(\?[!-~]*)?", path, re.ASCII)
    return path if is_plain and not path.startswith("/sign-") else "/"


def _token_in(pasted: str) -> str:
    """The whole link will do as well."""
    link = re.fullmatch(r"\s*https?://\S*[?&]token=([^&#\s]+)\S*\s*", pasted)
    return unquote(link[1]) if link else pasted


def _same(given: str, wanted: str) -> bool:
    return given.isascii() and hmac.compare_digest(given, wanted)


def _names_this_machine(host: str) -> bool:
    parts = re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9.]+))(?::[0-9]+)?", host.lower())
    return parts is not None and is_loopback(parts[1] or parts[2])


def _is_local() -> bool:
    return is_loopback(request.remote_addr) and not any(name in request.headers for name in _PROXY_HEADERS)


def _is_from_our_page(if_unknown: bool) -> bool:
    """Another port of this host is "same-site", so that is not enough."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site == "same-origin"
    if origin := request.headers.get("Origin"):
        return origin.lower() == f"{request.scheme}://{request.host}".lower()
    return if_unknown
