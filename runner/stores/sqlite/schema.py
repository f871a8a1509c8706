"""The tables, and the steps that bring an older file up to date."""

from __future__ import annotations

from runner.stores.sql import format_1
from runner.stores.sql.listing import BLOCKED, FREED

APPLICATION_ID = int.from_bytes(b"rnnr")
#: The state of a row that stands in for a deleted newest job, so that its id is not used again.
#: AUTOINCREMENT would do the same by writing one more page in every `add`.
PLACEHOLDER = "deleted"

_RUN = """handler TEXT NOT NULL, origin TEXT NOT NULL, source TEXT NOT NULL, state TEXT NOT NULL,
    started_at REAL NOT NULL, scheduled_at REAL, finished_at REAL, attempts INTEGER NOT NULL,
    parent TEXT, error TEXT"""
_ATTEMPT = "job_id INTEGER, count INTEGER NOT NULL DEFAULT 1, result TEXT, cause TEXT"

#: Step n takes a file from version n to n + 1. A released step never changes.
MIGRATIONS = [
    f"""
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY,
        state TEXT NOT NULL DEFAULT 'todo',
        waiting INTEGER NOT NULL,
        queue TEXT NOT NULL,
        handler TEXT NOT NULL,
        priority INTEGER NOT NULL,
        peer INTEGER,
        abort_requested INTEGER NOT NULL DEFAULT 0,
        attempts INTEGER NOT NULL DEFAULT 0,
        max_attempts INTEGER NOT NULL,
        crashes INTEGER NOT NULL DEFAULT 0,
        enqueued_at REAL NOT NULL,
        run_at REAL NOT NULL,
        started_at REAL,
        finished_at REAL,
        key TEXT,
        label TEXT,
        arguments TEXT NOT NULL,
        result TEXT,
        error TEXT);
    CREATE INDEX jobs_due ON jobs (queue, handler, priority DESC) WHERE state = 'todo' AND waiting = 0;
    CREATE INDEX jobs_waiting ON jobs (queue, handler, run_at) WHERE waiting = 1;
    CREATE INDEX jobs_held ON jobs (peer) WHERE peer IS NOT NULL;
    CREATE INDEX jobs_ended ON jobs (state, queue, handler, finished_at) WHERE finished_at IS NOT NULL;
    CREATE UNIQUE INDEX jobs_key ON jobs (handler, key) WHERE key IS NOT NULL AND finished_at IS NULL;

    CREATE TABLE large_arguments (job_id INTEGER PRIMARY KEY, text TEXT NOT NULL);
    CREATE TRIGGER drop_large_arguments AFTER DELETE ON jobs WHEN old.arguments = '' BEGIN
        DELETE FROM large_arguments WHERE job_id = old.id;
    END;

    CREATE TABLE placeholder (job_id INTEGER);
    INSERT INTO placeholder VALUES (NULL);
    CREATE TRIGGER keep_highest_id AFTER DELETE ON jobs
    WHEN old.id > coalesce((SELECT max(id) FROM jobs), 0) BEGIN
        DELETE FROM jobs WHERE id = (SELECT job_id FROM placeholder);
        UPDATE placeholder SET job_id = old.id;
        INSERT INTO jobs (id, state, waiting, queue, handler, priority, max_attempts, enqueued_at, run_at,
                          arguments)
        VALUES (old.id, '{PLACEHOLDER}', 0, '', '', 0, 0, 0, 0, '');
    END;

    CREATE TABLE peers (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        seen_at REAL NOT NULL,
        vitals TEXT NOT NULL DEFAULT '',
        profile TEXT NOT NULL DEFAULT '');
    CREATE TABLE slots (key TEXT PRIMARY KEY, newest REAL NOT NULL) WITHOUT ROWID;
    CREATE TABLE leases (name TEXT PRIMARY KEY, peer INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE notes (topic TEXT NOT NULL, name TEXT NOT NULL, text TEXT NOT NULL, UNIQUE (topic, name));

    CREATE TABLE active_runs (id TEXT PRIMARY KEY, peer INTEGER NOT NULL, {_RUN}) WITHOUT ROWID;
    CREATE TABLE runs (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, untaken INTEGER NOT NULL, {_RUN});
    CREATE INDEX runs_by_state ON runs (state, started_at);
    CREATE INDEX runs_by_handler ON runs (handler, state, started_at);
    CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL;
    CREATE INDEX runs_untaken ON runs (handler) WHERE untaken = 1;
    CREATE TABLE summaries (
        handler TEXT PRIMARY KEY,
        succeeded INTEGER NOT NULL,
        failed INTEGER NOT NULL,
        skipped INTEGER NOT NULL,
        last_id TEXT,
        last_started_at REAL) WITHOUT ROWID
    """,
    # No statement of format 1 that writes a job fits the new table, so an old producer is refused.
    f"""
    DROP TRIGGER drop_large_arguments;
    DROP TRIGGER keep_highest_id;
    DROP INDEX jobs_due; DROP INDEX jobs_waiting; DROP INDEX jobs_held; DROP INDEX jobs_ended;
    DROP INDEX jobs_key; DROP INDEX runs_by_state; DROP INDEX runs_by_handler; DROP INDEX runs_by_parent;
    DROP INDEX runs_untaken;
    ALTER TABLE jobs RENAME TO old_jobs;
    ALTER TABLE peers RENAME TO old_peers;
    ALTER TABLE leases RENAME TO old_leases;
    ALTER TABLE active_runs RENAME TO old_active_runs;
    ALTER TABLE runs RENAME TO old_runs;

    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY,
        state TEXT NOT NULL DEFAULT 'queued',
        delayed INTEGER NOT NULL,
        risk INTEGER NOT NULL,
        queue TEXT NOT NULL,
        handler TEXT NOT NULL,
        priority INTEGER NOT NULL,
        member INTEGER,
        cancelling INTEGER NOT NULL DEFAULT 0,
        attempts INTEGER NOT NULL DEFAULT 0,
        max_attempts INTEGER NOT NULL,
        crashes INTEGER NOT NULL DEFAULT 0,
        enqueued_at REAL NOT NULL,
        due_at REAL NOT NULL,
        started_at REAL,
        finished_at REAL,
        key TEXT,
        label TEXT,
        arguments TEXT NOT NULL,
        result TEXT,
        error TEXT,
        attempts_given INTEGER NOT NULL DEFAULT 1,
        place INTEGER NOT NULL DEFAULT 0,
        lane INTEGER,
        behind INTEGER,
        parent INTEGER,
        group_id INTEGER,
        joins INTEGER,
        awaits INTEGER,
        scheduled_at REAL,
        since REAL,
        zone TEXT,
        series TEXT,
        meta TEXT);
    CREATE TABLE steps (
        job INTEGER NOT NULL, position INTEGER NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL,
        digest TEXT NOT NULL, started_at REAL NOT NULL, finished_at REAL, until REAL, group_id INTEGER,
        size INTEGER NOT NULL, depth INTEGER NOT NULL, result TEXT,
        PRIMARY KEY (job, position)) WITHOUT ROWID;
    CREATE TABLE messages (
        id INTEGER PRIMARY KEY, job INTEGER NOT NULL, name TEXT NOT NULL, sent_at REAL NOT NULL,
        value TEXT NOT NULL);
    CREATE TABLE starts (
        handler TEXT NOT NULL, lane INTEGER NOT NULL, member INTEGER NOT NULL, jobs INTEGER NOT NULL,
        until REAL NOT NULL);
    CREATE TABLE schedules (
        name TEXT PRIMARY KEY, handler TEXT NOT NULL, job TEXT NOT NULL, rules TEXT NOT NULL,
        paused INTEGER NOT NULL, revision INTEGER NOT NULL, since REAL NOT NULL, slot REAL, due_at REAL);
    CREATE TABLE members (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        seen_at REAL NOT NULL,
        heartbeat TEXT NOT NULL DEFAULT '',
        limits TEXT NOT NULL DEFAULT '',
        profile TEXT NOT NULL DEFAULT '');
    CREATE TABLE leases (name TEXT PRIMARY KEY, member INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE active_runs (id TEXT PRIMARY KEY, member INTEGER NOT NULL, {_ATTEMPT}, {_RUN}) WITHOUT ROWID;
    CREATE TABLE runs (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE,
        unreported INTEGER NOT NULL, reporter INTEGER, {_ATTEMPT}, {_RUN});
    CREATE TABLE outputs (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, run_id TEXT NOT NULL, attempt INTEGER NOT NULL,
        handler TEXT NOT NULL, started_at REAL NOT NULL, job_id INTEGER, member INTEGER,
        size INTEGER NOT NULL, kept INTEGER NOT NULL, progress TEXT, rerun TEXT,
        head BLOB NOT NULL, tail BLOB NOT NULL, UNIQUE (run_id, attempt));
    CREATE INDEX outputs_by_handler ON outputs (handler);
    CREATE INDEX outputs_by_job ON outputs (job_id) WHERE job_id IS NOT NULL;
    CREATE INDEX outputs_open ON outputs (member) WHERE member IS NOT NULL;
    CREATE TABLE activity (
        period INTEGER NOT NULL, member INTEGER NOT NULL, outcome TEXT NOT NULL, queue TEXT NOT NULL,
        attempts INTEGER NOT NULL, waited REAL NOT NULL, longest_wait REAL NOT NULL,
        PRIMARY KEY (period, member, outcome, queue)) WITHOUT ROWID;

    UPDATE sqlite_sequence SET name = 'members' WHERE name = 'old_peers';
    {format_1.COPY};
    DROP TABLE old_jobs; DROP TABLE old_peers; DROP TABLE old_leases; DROP TABLE old_active_runs;
    DROP TABLE old_runs;

    CREATE INDEX jobs_due ON jobs (queue, handler, risk, priority DESC)
        WHERE state = 'queued' AND delayed = 0;
    CREATE INDEX jobs_delayed ON jobs (state, queue, handler, due_at) WHERE delayed = 1;
    CREATE INDEX jobs_held ON jobs (member, risk, queue, handler) WHERE member IS NOT NULL;
    CREATE INDEX jobs_cancelling ON jobs (cancelling) WHERE cancelling = 1;
    CREATE INDEX jobs_ended ON jobs (state, queue, handler, finished_at) WHERE finished_at IS NOT NULL;
    CREATE UNIQUE INDEX jobs_key ON jobs (handler, key, behind IS NULL)
        WHERE key IS NOT NULL AND finished_at IS NULL;
    CREATE INDEX jobs_by_key ON jobs (key) WHERE key IS NOT NULL;
    CREATE INDEX jobs_by_parent ON jobs (parent) WHERE parent IS NOT NULL;
    CREATE INDEX jobs_blocked ON jobs (queue, handler, delayed, lane, priority DESC)
        WHERE {BLOCKED.condition};
    CREATE INDEX jobs_placed ON jobs (lane) WHERE place > 0;
    CREATE INDEX jobs_freed ON jobs (queue, handler) WHERE {FREED.condition};
    CREATE INDEX jobs_series ON jobs (series) WHERE series IS NOT NULL AND finished_at IS NULL;
    CREATE INDEX jobs_slots ON jobs (handler, scheduled_at) WHERE scheduled_at IS NOT NULL;
    CREATE INDEX jobs_by_group ON jobs (group_id, state) WHERE group_id IS NOT NULL;
    CREATE INDEX jobs_joining ON jobs (joins) WHERE joins IS NOT NULL;
    CREATE INDEX jobs_awaiting ON jobs (awaits) WHERE awaits IS NOT NULL;
    CREATE INDEX steps_by_group ON steps (group_id) WHERE group_id IS NOT NULL;
    CREATE INDEX messages_by_job ON messages (job);
    CREATE INDEX starts_by_lane ON starts (lane);
    CREATE INDEX starts_by_end ON starts (handler, until);
    CREATE INDEX schedules_due ON schedules (due_at) WHERE due_at IS NOT NULL;
    CREATE INDEX runs_by_state ON runs (state, started_at);
    CREATE INDEX runs_by_handler ON runs (handler, state, started_at);
    CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL;
    CREATE INDEX runs_by_job ON runs (job_id) WHERE job_id IS NOT NULL;
    CREATE INDEX runs_unreported ON runs (reporter) WHERE unreported = 1;

    CREATE TRIGGER drop_workflow AFTER DELETE ON jobs BEGIN
        DELETE FROM steps WHERE job = old.id;
        DELETE FROM messages WHERE job = old.id;
    END;
    CREATE TRIGGER drop_large_arguments AFTER DELETE ON jobs WHEN old.arguments = '' BEGIN
        DELETE FROM large_arguments WHERE job_id = old.id;
    END;
    CREATE TRIGGER keep_highest_id AFTER DELETE ON jobs
    WHEN old.id > coalesce((SELECT max(id) FROM jobs), 0) BEGIN
        DELETE FROM jobs WHERE id = (SELECT job_id FROM placeholder);
        UPDATE placeholder SET job_id = old.id;
        INSERT INTO jobs (id, state, delayed, risk, queue, handler, priority, max_attempts, enqueued_at,
                          due_at, arguments)
        VALUES (old.id, '{PLACEHOLDER}', 0, 0, '', '', 0, 0, 0, 0, '');
    END
    """,
]
