"""A store of each kind, members that say what a test wants, and the command and the page to look with."""

import html
import json
import re
import time
from functools import lru_cache

import pytest
from click.testing import CliRunner

from runner.cli import main
from runner.runtime import messages
from runner.stores import open_store
from runner.web import create_app

TOKEN = "correct-horse-battery-staple"


@pytest.fixture(name="address", params=["sqlite", "postgres"])
def address_fixture(request, tmp_path):
    return (
        str(tmp_path / "state.db") if request.param == "sqlite" else request.getfixturevalue("postgres_url")
    )


@pytest.fixture(name="store")
def store_fixture(address):
    opened = open_store(address)
    yield opened
    opened.close()


def join(store, *handlers, kind="daemon", queues=None, **heartbeat):
    profile = {"kind": kind, "host": "here", "pid": 1, "version": "1", "started_at": time.time()}
    member = store.members.join(json.dumps({**profile, "handlers": handlers, "queues": queues}))
    calm = {"workers": 1, "stopping": False, "timer_late": 0, "reload_error": None}
    lists = {name: [] for name in ("running", "paused", "given_up", "broken")}
    store.members.heartbeat(member, json.dumps(calm | lists | heartbeat))
    return member


def publish(store, name, slots=(), **changes):
    """List a scheduled handler, as its daemon would."""
    listing = {"tags": [], "when": ["every 1 h"], "sourced": True, "then": [], "zone": "UTC", "needs": []}
    listing |= {"timeout": None, "home": "/srv/b", **changes}
    store.notes.set(messages.HANDLERS, {name: json.dumps(listing)})
    store.notes.set(messages.UPCOMING, {name: json.dumps(slots)})


def command(address, *arguments, code=0):
    result = CliRunner().invoke(main, [*map(str, arguments), "--store", address], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output


@lru_cache(maxsize=1)
def app_of(store):
    """One for all of a test's pages, since each app compiles its templates anew."""
    return create_app(store, TOKEN, loopback=True)


def page(store, path):
    client = app_of(store).test_client()
    response = client.get(path, headers={"Authorization": f"Bearer {TOKEN}"})
    assert response.status_code == 200, path
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", response.text)).split())
