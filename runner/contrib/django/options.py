"""The RUNNER setting, and the store that a project's settings lead to."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections

from runner.errors import expected, unknown

_FOR_THE_CALLER = ("workers", "coroutines", "max_attempts", "queues", "tz")
_KEYS = ("store", "database", *_FOR_THE_CALLER)
_FILE = "runner.sqlite3"


def read() -> Mapping[str, Any]:
    given = getattr(settings, "RUNNER", {})
    if not isinstance(given, Mapping):  # its value stays out of the message, since it may hold a password
        raise ImproperlyConfigured(f"settings.RUNNER: expected a dict, got a {type(given).__name__}.")
    for key in given:
        if key not in _KEYS:
            raise ImproperlyConfigured(str(unknown("key", key, _KEYS, "settings.RUNNER")))
    if "database" in given:
        if given.get("store") is not None:
            raise ImproperlyConfigured('settings.RUNNER has both "store" and "database". Keep one.')
        if not isinstance(alias := given["database"], str):
            raise ImproperlyConfigured(str(expected('settings.RUNNER["database"]', "an alias", alias)))
        if alias not in settings.DATABASES:
            raise ImproperlyConfigured(str(unknown("database", alias, settings.DATABASES, "settings.RUNNER")))
    return given


def for_the_caller() -> dict[str, Any]:
    return {"tz": settings.TIME_ZONE} | {key: each for key, each in read().items() if key in _FOR_THE_CALLER}


def shared_database() -> str | None:
    """The alias of the database that holds the store, if one of Django's does."""
    given = read()
    alias: str = given.get("database", DEFAULT_DB_ALIAS)
    return alias if given.get("store") is None and connections[alias].vendor == "postgresql" else None


def store() -> Any:
    """What `open_store` takes."""
    given = read()
    if given.get("store") is not None:
        return given["store"]
    database: Any = connections[given.get("database", DEFAULT_DB_ALIAS)]
    if database.vendor == "postgresql":
        return _url(database)
    if database.vendor == "sqlite" and not database.is_in_memory_db():
        # Not Django's own file, whose one writer at a time would make views and workers wait for each other.
        return Path(os.fspath(database.settings_dict["NAME"]).removeprefix("file:")).with_name(_FILE)
    if folder := getattr(settings, "BASE_DIR", None):
        return Path(folder, _FILE)
    raise ImproperlyConfigured(
        'There is no place for the store of jobs. Set RUNNER = {"store": "/path/to/runner.sqlite3"}.'
    )


def _url(database: Any) -> str:
    parameters = {
        name: str(value)
        for name, value in database.get_connection_params().items()
        # The rest is for psycopg, not for libpq.
        if isinstance(value, str | int | os.PathLike) and name != "prepare_threshold"
    }
    if role := database.settings_dict["OPTIONS"].get("assume_role"):
        escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
        parameters["options"] = f"{parameters.get('options', '')} -c role={escaped}".lstrip()
    return f"postgresql://?{urlencode(parameters, quote_via=quote)}"
