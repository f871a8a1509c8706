-- A store of format 1. The rows were dumped from one that the release wrote, and the tables are its own.
CREATE SCHEMA runner_store;
SET LOCAL search_path = runner_store;

-- Stand-ins for procrastinate's objects: one of each kind, with only what the release used.
CREATE TYPE procrastinate_job_status AS ENUM ('todo', 'doing', 'succeeded', 'failed', 'cancelled');
CREATE TABLE procrastinate_workers (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY, last_heartbeat timestamptz NOT NULL DEFAULT now());
CREATE TABLE procrastinate_jobs (
    id bigserial PRIMARY KEY, queue_name text NOT NULL, task_name text NOT NULL, priority integer NOT NULL,
    status procrastinate_job_status NOT NULL DEFAULT 'todo', attempts integer NOT NULL DEFAULT 0,
    abort_requested boolean NOT NULL DEFAULT false, worker_id bigint REFERENCES procrastinate_workers);
CREATE FUNCTION procrastinate_notify_queue_job_inserted_v1() RETURNS trigger
    LANGUAGE plpgsql AS $$ BEGIN RETURN NEW; END $$;
CREATE TRIGGER procrastinate_inserted AFTER INSERT ON procrastinate_jobs
    FOR EACH ROW EXECUTE FUNCTION procrastinate_notify_queue_job_inserted_v1();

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

CREATE TABLE active_runs (id text PRIMARY KEY, peer bigint NOT NULL, handler text NOT NULL, origin text NOT NULL, source text NOT NULL, state text NOT NULL,
started_at float8 NOT NULL, scheduled_at float8, finished_at float8, attempts integer NOT NULL,
parent text, error text);
CREATE TABLE runs (
    seq bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    id text NOT NULL UNIQUE, untaken smallint NOT NULL, handler text NOT NULL, origin text NOT NULL, source text NOT NULL, state text NOT NULL,
started_at float8 NOT NULL, scheduled_at float8, finished_at float8, attempts integer NOT NULL,
parent text, error text);
CREATE INDEX runs_by_state ON runs (state, started_at, seq);
CREATE INDEX runs_by_handler ON runs (handler, state, started_at, seq);
CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL;
CREATE INDEX runs_untaken ON runs (handler) WHERE untaken = 1;
CREATE TABLE summaries (
    handler text PRIMARY KEY, succeeded bigint NOT NULL, failed bigint NOT NULL,
    skipped bigint NOT NULL, last_id text, last_started_at float8);

CREATE VIEW jobs AS
    SELECT id, status AS state, queue_name AS queue, task_name AS handler, worker_id AS peer, waiting,
        priority, abort_requested, attempts, max_attempts, crashes, enqueued_at, run_at, started_at,
        finished_at, key, label, arguments, result, error
    FROM procrastinate_jobs;
CREATE VIEW peers AS
    SELECT id, profile, vitals, extract(epoch FROM last_heartbeat)::float8 AS seen_at
    FROM procrastinate_workers;
CREATE OR REPLACE FUNCTION procrastinate_notify_queue_job_inserted_v1() RETURNS trigger
    LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_notify('runner_store', 'jobs'); RETURN NEW; END $$;
CREATE OR REPLACE FUNCTION procrastinate_notify_queue_abort_job_v1() RETURNS trigger
    LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_notify('runner_store', 'control'); RETURN NEW; END $$;

DELETE FROM version;
INSERT INTO active_runs (id, peer, handler, origin, source, state, started_at, scheduled_at, finished_at, attempts, parent, error) VALUES
    ('going', 2, 'Shop.backup', 'Shop.backup', 'poke', 'running', 1700000000, NULL, NULL, 0, NULL, NULL);
INSERT INTO leases (name, peer) VALUES
    ('loop', 2);
INSERT INTO notes (topic, name, text) VALUES
    ('handlers', 'Shop.backup', '{"tags": [], "when": ["at 03:00 every day"], "sourced": true, "then": [], "zone": "UTC", "needs": [], "timeout": null}'),
    ('handlers', 'Shop.report', '{"tags": [], "when": ["every 1 h"], "sourced": true, "then": [], "zone": "UTC", "needs": [], "timeout": null}'),
    ('handlers', 'Shop.load', '{"tags": [], "when": ["for each file * in inbox"], "sourced": true, "then": [], "zone": null, "needs": ["path"], "timeout": null}'),
    ('handlers', 'Shop.on_ship', '{"tags": ["ship"], "when": [], "sourced": false, "then": [], "zone": null, "needs": ["order"], "timeout": null}'),
    ('topics', 'watch:Shop.load:inbox:*', ''),
    ('watch:Shop.load:inbox:*', '/', ''),
    ('upcoming', 'Shop.backup', '[1798945200.0, 1799031600.0, 1799118000.0, 1799204400.0, 1799290800.0, 1799377200.0, 1799463600.0, 1799550000.0, 1799636400.0, 1799722800.0, 1799809200.0, 1799895600.0]'),
    ('upcoming', 'Shop.report', '[1798902000.0, 1798905600.0, 1798909200.0, 1798912800.0, 1798916400.0, 1798920000.0, 1798923600.0, 1798927200.0, 1798930800.0, 1798934400.0, 1798938000.0, 1798941600.0]'),
    ('watch:Shop.load:inbox:*', 'a.csv', '1:1000000000000000000'),
    ('control', 'hold:Shop.report', 'pause 1798899017.0355468');
INSERT INTO procrastinate_workers (id, last_heartbeat, vitals, profile) OVERRIDING SYSTEM VALUE VALUES
    (2, '2027-01-02 14:10:17.054522+00', '', '{"kind": "worker", "host": "web-1", "pid": 4242}');
INSERT INTO procrastinate_jobs (id, queue_name, task_name, priority, status, attempts, abort_requested, worker_id, waiting, max_attempts, crashes, enqueued_at, run_at, started_at, finished_at, key, label, arguments, result, error) VALUES
    (1, 'default', 'Shop.on_ship', 0, 'succeeded', 1, false, NULL, 0, 3, 0, 1798899017.056063, 1798899017.056063, 1798899017.058585, 1798899017.062079, NULL, NULL, '{"order":1}', '1', NULL),
    (2, 'default', 'Shop.on_ship', 0, 'failed', 1, false, NULL, 0, 3, 0, 1798899017.058038, 1798899017.058038, 1798899017.058585, 1798899017.062079, NULL, NULL, '{"order":2}', NULL, '﷐boom\x00'),
    (3, 'default', 'Shop.on_ship', 0, 'cancelled', 0, false, NULL, 0, 3, 0, 1798899017.063909, 1798899017.063909, NULL, 1798899017.064299, NULL, NULL, '{"order":3}', NULL, NULL),
    (4, 'default', 'Shop.on_ship', 0, 'doing', 1, false, 2, 0, 3, 0, 1798899017.06484, 1798899017.06484, 1798899017.06615, NULL, NULL, NULL, '{"order":4}', NULL, NULL),
    (5, 'default', 'Shop.on_ship', 0, 'doing', 1, false, 2, 0, 1, 0, 1798899017.065279, 1798899017.065279, 1798899017.06615, NULL, NULL, NULL, '{"order":5}', NULL, NULL),
    (6, 'default', 'Shop.on_ship', 0, 'doing', 1, true, 2, 0, 3, 0, 1798899017.065751, 1798899017.065751, 1798899017.06615, NULL, NULL, NULL, '{"order":6}', NULL, NULL),
    (7, 'default', 'Shop.on_ship', 5, 'todo', 0, false, NULL, 0, 3, 0, 1798899017.068851, 1798899017.068851, NULL, NULL, 'k', 'seven', '{"order":7}', NULL, NULL),
    (8, 'later', 'Shop.on_ship', 0, 'todo', 0, false, NULL, 1, 3, 0, 1798899017.069563, 4000000000, NULL, NULL, NULL, NULL, '{"order":8}', NULL, NULL),
    (9, 'default', 'Shop.on_ship', 0, 'todo', 0, false, NULL, 0, 1, 0, 1798899017.070314, 1798899017.070314, NULL, NULL, NULL, NULL, '{"order":9}', NULL, NULL);
INSERT INTO runs (seq, id, untaken, handler, origin, source, state, started_at, scheduled_at, finished_at, attempts, parent, error) OVERRIDING SYSTEM VALUE VALUES
    (1, 'c9bc6cffaff8d5000000', 0, 'Shop.load', 'Shop.load', 'watch', 'succeeded', 1798899015.954517, NULL, 1798899015.9545376, 1, NULL, NULL),
    (2, 'c9bc6cffaff8d5000001', 0, 'Shop.backup', 'Shop.backup', 'poke', 'succeeded', 1798899016.0265875, NULL, 1798899016.0265963, 1, NULL, NULL),
    (3, 'c9bc6cffaff8d5000002', 0, 'Shop.report', 'Shop.report', 'poke', 'failed', 1798899016.0266109, NULL, 1798899016.0269525, 1, NULL, 'Traceback (most recent call last):
  File "shop.py", line 13, in report
    def report(self): raise ValueError("no data")
                      ^^^^^^^^^^^^^^^^^^^^^^^^^^^
ValueError: no data
in handler Shop.report
'),
    (4, 'cut', 1, 'Shop.backup', 'Shop.backup', 'poke', 'interrupted', 1600000000, NULL, 1600000000, 0, NULL, NULL);
INSERT INTO slots (key, newest) VALUES
    ('Shop.backup', 1798899014.8526738),
    ('Shop.report', 1798899014.8526738);
INSERT INTO summaries (handler, succeeded, failed, skipped, last_id, last_started_at) VALUES
    ('Shop.load', 1, 0, 0, 'c9bc6cffaff8d5000000', 1798899015.954517),
    ('Shop.report', 0, 1, 0, 'c9bc6cffaff8d5000002', 1798899016.0266109),
    ('Shop.backup', 1, 1, 0, 'c9bc6cffaff8d5000001', 1798899016.0265875);
INSERT INTO version (runner, procrastinate) VALUES
    (1, '03.04.00_50_post_add_retry_failed_job_procedure.sql');
SELECT setval('procrastinate_jobs_id_seq', 10, true);
SELECT setval('procrastinate_workers_id_seq', 2, true);
SELECT setval('runs_seq_seq', 4, true);
