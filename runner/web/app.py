"""The Flask application: its parts, its headers, and its answers to errors."""

from __future__ import annotations

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files

from flask import Flask, g, jsonify, make_response, render_template, request
from jinja2 import StrictUndefined
from markupsafe import Markup
from werkzeug import Response
from werkzeug.exceptions import HTTPException

from runner.errors import StoreError, UsageError
from runner.stores.protocol import Store
from runner.version import __version__
from runner.web import access, addresses, charts, context, cookie, probes, wording
from runner.web.access import LARGEST_BODY, Gate
from runner.web.once import Once
from runner.web.views import BLUEPRINTS

# Notices carry this inline, since whoever lacks the token may not be able to fetch a file.
_BASE_STYLE = (files("runner.web") / "static" / "base.css").read_text(encoding="utf-8")
_BASE_STYLE_HASH = b64encode(sha256(_BASE_STYLE.encode()).digest()).decode()
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' 'sha256-{_BASE_STYLE_HASH}'; "
        "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def build(store: Store, token: str, loopback: bool) -> Flask:
    app = Flask("runner.web")
    app.wsgi_app = cookie.in_any_folder(app.wsgi_app)  # type: ignore[method-assign, assignment]
    app.config.update(MAX_CONTENT_LENGTH=LARGEST_BODY, MAX_FORM_MEMORY_SIZE=LARGEST_BODY)
    app.extensions[context.EXTENSION] = store
    app.jinja_options = {"undefined": StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters.update(wording.FILTERS)
    app.jinja_env.globals.update(
        absence_of=context.absence_of,
        back=addresses.back,
        call_bars=charts.call_bars,
        onward=access.onward,
        spans=charts.SPANS,
        base_style=Markup(_BASE_STYLE),
        version=__version__,
        with_query=addresses.with_query,
    )
    app.before_request(Gate(token, loopback).admit)
    app.before_request(wording.set_time)
    app.after_request(_finish)
    app.url_defaults(addresses.keep_choices)
    for blueprint in (*BLUEPRINTS, probes.blueprint):
        app.register_blueprint(blueprint)
    Once().guard(app)
    app.add_url_rule("/sign-out", "sign_out", cookie.revoke, methods=["POST"])
    app.add_url_rule("/sign-in", "sign_in", _ask_for_token, methods=["GET", "POST"])
    app.register_error_handler(HTTPException, _refused)
    app.register_error_handler(UsageError, _bad_request)
    app.register_error_handler(StoreError, _store_away)
    return app


def _finish(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    if response.status_code == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _ask_for_token() -> Response:
    if "refused" in request.args:
        return _notice(401, "Sign in", access.WRONG)
    return _notice(401, "Sign in", "Changes, arguments, results and errors need this server's token.")


def _refused(error: HTTPException) -> Response:
    title = {401: "Sign in", 409: "Nothing was changed"}.get(error.code or 0, error.name)
    return _notice(error.code or 500, title, error.description or "")


def _bad_request(error: UsageError) -> Response:
    return _notice(400, "That cannot be done", str(error))


def _store_away(error: StoreError) -> Response:
    return _notice(503, "The store is away", str(error) if g.trusted else "The store does not answer.")


def _notice(status: int, title: str, message: str) -> Response:
    if context.wants_json():
        return make_response(jsonify(message=message), status)
    if request.blueprint == "probes":
        return Response(f"{message}\n", status, mimetype="text/plain")
    return make_response(render_template("notice.html", status=status, title=title, message=message), status)
