"""Creating the tables, or moving a store of format 1 into them. Either is one transaction."""

from __future__ import annotations

import json
from contextlib import suppress

from runner.errors import StoreError
from runner.stores.postgres.schema import FORMAT, INDEXES, LOCK_SPACE, SCHEMA, TABLES
from runner.stores.postgres.server import Connection
from runner.stores.sql import format_1

_MINUTES = 30
_BEGIN = f"""
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL search_path = {SCHEMA};
    SET LOCAL statement_timeout = '{_MINUTES}min';
    SET LOCAL idle_in_transaction_session_timeout = '10s';
    SELECT pg_advisory_xact_lock({LOCK_SPACE}, 0)"""
_CREATE = f"""
    CREATE TABLE version (runner integer NOT NULL);
    INSERT INTO version VALUES ({FORMAT});
    {TABLES};
    {INDEXES}"""

# Format 1 kept jobs and members in procrastinate's tables, behind the views `jobs` and `peers`.
_OLD_ALIVE = f"""
    SELECT profile FROM {SCHEMA}.peers WHERE seen_at > extract(epoch FROM clock_timestamp()) - 30
    ORDER BY id"""
_FOREIGN_VIEWS = f"""
    SELECT DISTINCT view.relname FROM pg_depend JOIN pg_rewrite ON pg_rewrite.oid = objid
        JOIN pg_class AS view ON view.oid = ev_class JOIN pg_class AS used ON used.oid = refobjid
    WHERE classid = 'pg_rewrite'::regclass AND used.relnamespace = '{SCHEMA}'::regnamespace
        AND view.oid NOT IN ('jobs'::regclass, 'peers'::regclass)"""
_OLD = "jobs, peers, slots, leases, notes, active_runs, runs, summaries"
_OLD_NAMES = ", ".join(f"'{name}'" for name in _OLD.split(", "))
# An old producer's insert commits before this lock, and is copied; or it comes after, and finds no
# column `waiting`. Everyone queues behind a waiting lock, so it must not wait long.
_LOCK_OLD = f"SET LOCAL lock_timeout = '5s'; LOCK TABLE {_OLD}"
_UPGRADE = f"""
    DO $$ DECLARE each record; BEGIN
        -- The new tables belong to whoever owned the old, even if an administrator migrates.
        EXECUTE format('SET LOCAL ROLE %s',
            (SELECT relowner::regrole FROM pg_class WHERE oid = 'jobs'::regclass));
        FOR each IN SELECT relname FROM pg_class LEFT JOIN pg_index ON indexrelid = oid
            WHERE relnamespace = '{SCHEMA}'::regnamespace AND coalesce(indrelid, oid)::regclass::text
                IN ({_OLD_NAMES}, 'procrastinate_jobs', 'runs_seq_seq') AND relname NOT LIKE 'procrastinate%'
        LOOP EXECUTE format('ALTER TABLE %I RENAME TO %I', each.relname, 'old_' || each.relname); END LOOP;
    END $$;
    ALTER FUNCTION digest RENAME TO old_digest;

    {TABLES};
    {format_1.COPY};
    INSERT INTO slots SELECT key, newest FROM old_slots;
    INSERT INTO notes SELECT topic, name, text FROM old_notes;
    INSERT INTO summaries
        SELECT handler, succeeded, failed, skipped, last_id, last_started_at FROM old_summaries;
    SELECT setval('jobs_id_seq', nextval(pg_get_serial_sequence('procrastinate_jobs', 'id')), false),
        setval('members_id_seq', nextval(pg_get_serial_sequence('procrastinate_workers', 'id')), false);
    {INDEXES};

    DO $$ DECLARE each record; BEGIN
        -- A table that format 1 lacked gets the rights that `jobs` had.
        FOR each IN SELECT tablename AS name, privilege_type, grantee
            FROM pg_tables, pg_class, aclexplode(relacl)
            WHERE schemaname = '{SCHEMA}' AND tablename !~ '^(old_|procrastinate|version$)'
            AND pg_class.oid = coalesce(
                to_regclass('old_' || replace(tablename, 'members', 'peers')), 'old_jobs'::regclass)
        LOOP EXECUTE format('GRANT %s ON %I TO %s', each.privilege_type, each.name,
            CASE each.grantee WHEN 0 THEN 'PUBLIC' ELSE each.grantee::regrole::text END); END LOOP;

        -- No CASCADE on views and tables: a view that the application built on them is not ours to drop.
        DROP VIEW old_jobs, old_peers;
        FOR each IN SELECT oid::regprocedure AS name FROM pg_proc
            WHERE pronamespace = '{SCHEMA}'::regnamespace AND proname LIKE 'procrastinate%'
        LOOP EXECUTE format('DROP FUNCTION %s CASCADE', each.name); END LOOP;
        EXECUTE 'DROP TABLE old_slots, old_leases, old_notes, old_active_runs, old_runs, old_summaries, '
            || (SELECT string_agg(quote_ident(tablename), ', ') FROM pg_tables
                WHERE schemaname = '{SCHEMA}' AND tablename LIKE 'procrastinate%');
        EXECUTE 'DROP TYPE ' || (SELECT string_agg(quote_ident(typname), ', ') FROM pg_type
            WHERE typnamespace = '{SCHEMA}'::regnamespace AND typname LIKE 'procrastinate%');
    END $$;
    DROP FUNCTION old_digest;
    ALTER TABLE version DROP procrastinate;
    UPDATE version SET runner = {FORMAT}"""


def require_current(connection: Connection, location: str) -> None:
    """For a reader, which creates a store where there is none, but never changes one."""
    found = format_of(connection, location)
    if not found:
        migrate(connection, location)
    elif found < FORMAT:
        raise StoreError(
            f"The store {location} has format {found}, and this runner reads format {FORMAT}. "
            "Stop the processes of the older runner, then run `runner migrate`."
        )


def migrate(connection: Connection, location: str) -> bool:
    """Create or upgrade the tables, and say whether that was needed. After an error, close the connection."""
    if format_of(connection, location) == FORMAT:
        return False
    connection.patience = 60 * _MINUTES + 5
    connection.execute(_BEGIN.encode())
    found = format_of(connection, location)
    # Each script is one message, so that a process frozen meanwhile is idle, and so is timed out.
    if not found:
        # Asked first, since IF NOT EXISTS needs a right that a user who was given the schema may lack.
        present = connection.execute("SELECT 1 FROM pg_namespace WHERE nspname = %s", [SCHEMA]).fetchall()
        connection.execute((_CREATE if present else f"CREATE SCHEMA {SCHEMA}; {_CREATE}").encode())
    elif found < FORMAT:
        _refuse_if_in_use(connection, location)  # before the lock too, which would hold them all up
        connection.execute(_LOCK_OLD.encode())
        _refuse_if_in_use(connection, location)
        _refuse_if_built_upon(connection, location)
        connection.execute(_UPGRADE.encode())
    connection.execute("COMMIT")
    del connection.patience
    return found < FORMAT


def format_of(connection: Connection, location: str) -> int:
    """0 if there is no store yet."""
    found = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = %s", [SCHEMA]).fetchall()
    if not found:
        return 0
    if not {("version",), ("slots",)} <= set(found):
        raise StoreError(
            f"The schema {SCHEMA} in {location} is not a runner store, and was left untouched. "
            "Choose another database with store= or --store."
        )
    version: int = connection.execute(f"SELECT runner FROM {SCHEMA}.version").fetchall()[0][0]
    if version > FORMAT:
        raise StoreError(
            f"The store {location} was written by a newer runner (format {version}; this one reads "
            f"{FORMAT}), and was left untouched. Run: pip install --upgrade 'runner-framework[postgres]'"
        )
    return version


def _refuse_if_in_use(connection: Connection, location: str) -> None:
    if alive := [_describe(profile) for (profile,) in connection.execute(_OLD_ALIVE.encode())]:
        raise StoreError(
            f"The store {location} has format 1, and cannot be migrated while an older runner uses it. "
            f"Stop {', '.join(alive)}, then run `runner migrate`. One that was killed counts for 30 s."
        )


def _refuse_if_built_upon(connection: Connection, location: str) -> None:
    if views := [f"the view {name}" for (name,) in connection.execute(_FOREIGN_VIEWS.encode())]:
        raise StoreError(
            f"The store {location} cannot be migrated while other views read its tables. "
            f"Drop {', '.join(views)}, run `runner migrate`, and make each again on the new tables."
        )


def _describe(profile: str) -> str:
    with suppress(ValueError, KeyError, TypeError):
        return "the {kind} with pid {pid} on {host}".format_map(json.loads(profile))
    return "a process that gave no name"
