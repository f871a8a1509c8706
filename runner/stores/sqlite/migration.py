"""Bringing a file up to this release's format, once no process of an older one uses it."""

from __future__ import annotations

import json
import sqlite3

from runner.errors import StoreError
from runner.stores.sqlite import faults, liveness, schema
from runner.stores.sqlite.connection import Connection
from runner.stores.sqlite.locks import patiently


def latest() -> int:
    return len(schema.MIGRATIONS)


def version_of(connection: sqlite3.Connection, path: str) -> int:
    """The format, which is 0 for an empty file. Refuses a newer one, and another program's file."""
    owner, version, tables = connection.execute(
        """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
           FROM pragma_application_id, pragma_user_version"""
    ).fetchall()[0]
    if owner != schema.APPLICATION_ID and (owner or version or tables):
        raise faults.foreign(path)
    if version > latest():
        raise StoreError(
            f"The store {path} was written by a newer runner (format {version}; this one reads up to "
            f"{latest()}), and was left untouched. Upgrade runner-framework."
        )
    return int(version)


def needed(path: str, version: int) -> StoreError:
    return StoreError(
        f"The store {path} has format {version}, and this runner reads format {latest()}. "
        "Stop the daemons and workers of the older runner, then run `runner migrate`."
    )


def migrate(connection: Connection, path: str, timeout: float) -> None:
    """All in one commit. After an error, close the connection."""
    if connection.files:
        patiently(timeout, connection.files.lock, True)
    # An older runner joins under this lock too, so none can arrive between the check and the commit.
    patiently(timeout, connection.execute, "BEGIN IMMEDIATE")
    version = version_of(connection, path)  # another process may have been quicker
    if version == 1:
        _refuse_if_in_use(connection, path)
    for step in schema.MIGRATIONS[version:]:
        statement = ""
        for piece in step.split(";"):  # `executescript` would commit first
            statement += f"{piece};"
            if sqlite3.complete_statement(statement):
                connection.execute(statement)
                statement = ""
    if version < latest():
        connection.execute(f"PRAGMA application_id = {schema.APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {latest()}")
    connection.execute("COMMIT")
    connection.has_migrated = version < latest()
    if connection.files:
        connection.files.unlock(True)


def _refuse_if_in_use(connection: sqlite3.Connection, path: str) -> None:
    alive = []
    for member, profile, seen_at in connection.execute("SELECT id, profile, seen_at FROM peers").fetchall():
        try:
            fields = json.loads(profile)
            name, pid = f"the {fields['kind']} with pid {fields['pid']}", int(fields["pid"])
        except (ValueError, TypeError, KeyError):  # a program joined by itself, with a profile of its own
            name, pid = f"the process that joined as {profile!r}", None
        if liveness.is_alive_in_format_1(path, member, seen_at, pid):
            alive.append(name)
    if alive:
        raise StoreError(
            f"The store {path} has format 1, and cannot be migrated while an older runner uses it. "
            f"Stop {', '.join(alive)}, then run `runner migrate`."
        )
