"""Makes a real store refuse writes with an error that waiting does not cure. It needs no table's columns."""

import re
import sqlite3
from contextlib import closing, contextmanager

MESSAGE = "planted store fault"


@contextmanager
def refusing_writes(store, tables=""):
    """For the block, writes fail in each table whose name matches the pattern `tables`."""
    plant = _in_postgres if "://" in str(store) else _in_sqlite
    with plant(store, re.compile(tables).search) as broken:
        assert broken, f"no table matches {tables!r}"
        yield


@contextmanager
def _in_sqlite(path, matches):
    def apply(statements):
        with closing(sqlite3.connect(path, timeout=30)) as file:
            file.executescript(f"BEGIN IMMEDIATE; {'; '.join(statements)}; COMMIT")

    with closing(sqlite3.connect(path, timeout=30)) as file:
        rows = file.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
        writes = [(name, verb) for (name,) in rows if matches(name) for verb in ("INSERT", "UPDATE")]
    # A bad JSON path is a plain error. RAISE would pass for a broken constraint, the writer's own fault.
    apply(
        f"CREATE TRIGGER fault_{name}_{verb} BEFORE {verb} ON {name} "
        f"BEGIN SELECT json_extract('{{}}', '{MESSAGE}'); END"
        for name, verb in writes
    )
    try:
        yield writes
    finally:
        apply(f"DROP TRIGGER fault_{name}_{verb}" for name, verb in writes)


@contextmanager
def _in_postgres(url, matches):
    import psycopg

    def define(body):
        connection.execute(
            "CREATE OR REPLACE FUNCTION public.fault() RETURNS trigger LANGUAGE plpgsql "
            f"AS $$ BEGIN {body}; END $$"
        )

    # One table at a time, so that this never holds one lock while it waits for another.
    with psycopg.connect(url, autocommit=True) as connection:
        rows = connection.execute("SELECT schemaname, relname FROM pg_stat_user_tables").fetchall()
        tables = [f"{schema}.{name}" for schema, name in rows if matches(name)]
        define(f"RAISE insufficient_privilege USING MESSAGE = '{MESSAGE}'")
        for table in tables:
            connection.execute(
                f"CREATE TRIGGER fault BEFORE INSERT OR UPDATE ON {table} "
                "FOR EACH ROW EXECUTE FUNCTION public.fault()"
            )
        try:
            yield tables
        finally:
            define("RETURN NEW")
            for table in tables:
                connection.execute(f"DROP TRIGGER fault ON {table}")
