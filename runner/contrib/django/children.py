"""Django inside a `@process` child, which is a fresh interpreter. Middleware stays in its parent."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import django
from django.apps import apps
from django.conf import settings
from django.db import connections

from runner.contrib.django.connections import on_the_shared_thread, on_this_thread
from runner.contrib.django.current_store import is_testing


def set_up() -> None:
    if not apps.ready:
        django.setup()


class AroundChild:
    """It is pickled for each run, and only then is it known whether tests are running."""

    def __call__(self) -> AbstractContextManager[None]:
        return _around(None)

    def __reduce__(self) -> tuple[Any, ...]:
        names = {each: connections.settings[each]["NAME"] for each in connections} if is_testing() else None
        return partial, (_around, names)


@contextmanager
def _around(test_databases: Mapping[str, Any] | None) -> Iterator[None]:
    if test_databases is not None and not is_testing():
        _join_tests(test_databases)
    set_up()
    with on_this_thread(), on_the_shared_thread():
        yield


def _join_tests(names: Mapping[str, Any]) -> None:
    from django.test.utils import setup_test_environment

    for alias, name in names.items():
        database: dict[str, Any] = settings.DATABASES[alias]
        # A connection that stayed open would keep the test database from being dropped.
        database.update(NAME=name, CONN_MAX_AGE=0)
        database.get("OPTIONS", {}).pop("pool", None)
    set_up()
    setup_test_environment()
