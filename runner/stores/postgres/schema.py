"""Installs procrastinate's schema in a PostgreSQL schema of our own, and adds what it lacks."""

from __future__ import annotations

from functools import cache
from importlib.util import find_spec
from pathlib import Path

from runner.errors import StoreError
from runner.stores.postgres.server import SCHEMA, Connection

CHANNEL = SCHEMA
#: The first half of the key of each advisory lock.
LOCK_SPACE = int.from_bytes(b"rnnr")

_RUN = """handler text NOT NULL, origin text NOT NULL, source text NOT NULL, state text NOT NULL,
    started_at float8 NOT NULL, scheduled_at float8, finished_at float8, attempts integer NOT NULL,
    parent text, error text"""

#: Step n takes a database from version n to n + 1. A released step never changes.
MIGRATIONS = [
    f"""
    CREATE TABLE version (runner integer NOT NULL, procrastinate text NOT NULL);
    INSERT INTO version VALUES (0, '');

    -- An index entry has a size limit that keys and file names do not.
    CREATE FUNCTION digest(text) RETURNS bytea LANGUAGE sql IMMUTABLE STRICT
        AS $$ SELECT sha256(convert_to($1, 'UTF8')) $$;

    -- Arguments are text because jsonb would reorder keys and respell numbers.
    ALTER TABLE procrastinate_jobs
        ALTER queue_name TYPE text, ALTER task_name TYPE text, ALTER priority TYPE bigint,
        ADD waiting smallint NOT NULL, ADD max_attempts bigint NOT NULL,
        ADD crashes integer NOT NULL DEFAULT 0,
        ADD enqueued_at float8 NOT NULL, ADD run_at float8 NOT NULL,
        ADD started_at float8, ADD finished_at float8,
        ADD key text, ADD label text, ADD arguments text NOT NULL, ADD result text, ADD error text;
    CREATE INDEX jobs_due ON procrastinate_jobs (queue_name, task_name, priority DESC, id)
        WHERE status = 'todo' AND waiting = 0;
    CREATE INDEX jobs_waiting ON procrastinate_jobs (queue_name, task_name, run_at) WHERE waiting = 1;
    CREATE INDEX jobs_held ON procrastinate_jobs (worker_id) WHERE worker_id IS NOT NULL;
    CREATE INDEX jobs_ended ON procrastinate_jobs (status, queue_name, task_name, finished_at)
        WHERE finished_at IS NOT NULL;
    CREATE UNIQUE INDEX jobs_key ON procrastinate_jobs (task_name, digest(key))
        WHERE key IS NOT NULL AND finished_at IS NULL;

    ALTER TABLE procrastinate_workers
        ADD vitals text NOT NULL DEFAULT '', ADD profile text NOT NULL DEFAULT '';
    CREATE TABLE slots (key text PRIMARY KEY, newest float8 NOT NULL);
    CREATE TABLE leases (name text PRIMARY KEY, peer bigint NOT NULL);
    CREATE TABLE notes (topic text NOT NULL, name text NOT NULL, text text NOT NULL);
    CREATE UNIQUE INDEX notes_key ON notes (digest(topic), digest(name));
    ALTER TABLE notes REPLICA IDENTITY FULL;

    CREATE TABLE active_runs (id text PRIMARY KEY, peer bigint NOT NULL, {_RUN});
    CREATE TABLE runs (
        seq bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
        id text NOT NULL UNIQUE, untaken smallint NOT NULL, {_RUN});
    CREATE INDEX runs_by_state ON runs (state, started_at, seq);
    CREATE INDEX runs_by_handler ON runs (handler, state, started_at, seq);
    CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL;
    CREATE INDEX runs_untaken ON runs (handler) WHERE untaken = 1;
    CREATE TABLE summaries (
        handler text PRIMARY KEY, succeeded bigint NOT NULL, failed bigint NOT NULL,
        skipped bigint NOT NULL, last_id text, last_started_at float8)
    """,
]

# Made again after every migration. The views give procrastinate's tables the names that the shared SQL
# uses. Its triggers must notify a channel of our own: channels span the database, and an application's
# own procrastinate worker that heard of a cancelled job here would abort its job of the same id.
_ADAPTERS = f"""
    CREATE VIEW jobs AS
        SELECT id, status AS state, queue_name AS queue, task_name AS handler, worker_id AS peer, waiting,
            priority, abort_requested, attempts, max_attempts, crashes, enqueued_at, run_at, started_at,
            finished_at, key, label, arguments, result, error
        FROM procrastinate_jobs;
    CREATE VIEW peers AS
        SELECT id, profile, vitals, extract(epoch FROM last_heartbeat)::float8 AS seen_at
        FROM procrastinate_workers;
    CREATE OR REPLACE FUNCTION procrastinate_notify_queue_job_inserted_v1() RETURNS trigger
        LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_notify('{CHANNEL}', 'jobs'); RETURN NEW; END $$;
    CREATE OR REPLACE FUNCTION procrastinate_notify_queue_abort_job_v1() RETURNS trigger
        LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_notify('{CHANNEL}', 'control'); RETURN NEW; END $$"""


@cache
def procrastinate_migrations() -> list[Path]:
    """Found without importing procrastinate, which would double the start-up of every command."""
    spec = find_spec("procrastinate")
    assert spec and spec.origin
    return sorted(Path(spec.origin).parent.glob("sql/migrations/*.sql"))


def ensure(connection: Connection, location: str) -> None:
    """Create or upgrade the schema, unless it is up to date."""
    current = (len(MIGRATIONS), procrastinate_migrations()[-1].name)
    if _version(connection, location, current) == current:
        return
    connection.patience = 600
    connection.execute("BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = '10min'")
    connection.execute(f"SELECT pg_advisory_xact_lock({LOCK_SPACE}, 0)")
    ours, theirs = _version(connection, location, current)
    if (ours, theirs) != current:
        # One message, so that a process frozen meanwhile is idle, and so timed out, or has finished.
        steps = [*_procrastinate_steps(connection, theirs), *MIGRATIONS[ours:], _ADAPTERS]
        connection.execute(";\n".join(steps).encode())
        connection.execute("UPDATE version SET runner = %s, procrastinate = %s", current)
    connection.execute("COMMIT")
    del connection.patience


def _procrastinate_steps(connection: Connection, applied: str) -> list[str]:
    if applied:
        steps = ["DROP VIEW jobs, peers"]
        steps += [path.read_text("utf-8") for path in procrastinate_migrations() if path.name > applied]
    else:
        # Asked first, since IF NOT EXISTS needs a right that a user who was given the schema may lack.
        present = connection.execute("SELECT 1 FROM pg_namespace WHERE nspname = %s", [SCHEMA]).fetchall()
        steps = [] if present else [f"CREATE SCHEMA {SCHEMA}"]
        steps.append((procrastinate_migrations()[0].parents[1] / "schema.sql").read_text("utf-8"))
    return [f"{step}\n".replace("pg_notify('procrastinate_", f"pg_notify('{CHANNEL}_") for step in steps]


def _version(connection: Connection, location: str, current: tuple[int, str]) -> tuple[int, str]:
    found = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = %s", [SCHEMA]).fetchall()
    if not found:
        return 0, ""
    if not {("version",), ("procrastinate_jobs",)} <= set(found):
        raise StoreError(
            f"The schema {SCHEMA} in {location} is not a runner store, and was left untouched. "
            "Choose another database with store= or --store."
        )
    ((ours, theirs),) = connection.execute(f"SELECT runner, procrastinate FROM {SCHEMA}.version").fetchall()
    if ours > current[0] or theirs > current[1]:
        raise StoreError(
            f"The store {location} was written by a newer runner or procrastinate, and was left untouched. "
            "Run: pip install --upgrade 'runner-framework[postgres]' procrastinate"
        )
    return ours, theirs
