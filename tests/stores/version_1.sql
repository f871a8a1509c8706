-- A store as version 1 of the schema wrote it, whose one peer has died. This file never changes.
PRAGMA application_id = 1919839858;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE active_runs (id TEXT PRIMARY KEY, peer INTEGER NOT NULL, handler TEXT NOT NULL, origin TEXT NOT NULL, source TEXT NOT NULL, state TEXT NOT NULL,
    started_at REAL NOT NULL, scheduled_at REAL, finished_at REAL, attempts INTEGER NOT NULL,
    parent TEXT, error TEXT) WITHOUT ROWID;
INSERT INTO "active_runs" VALUES('second',1,'a','a','schedule','running',200.0,200.0,NULL,0,NULL,NULL);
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
INSERT INTO "jobs" VALUES(1,'succeeded',0,'default','a',0,NULL,0,1,3,0,1800000000.0,1800000000.0,1800000000.0,1800000000.0,NULL,NULL,'{"n":1}','42',NULL);
INSERT INTO "jobs" VALUES(2,'failed',0,'default','a',0,NULL,0,1,3,0,1800000000.0,1800000000.0,1800000000.0,1800000000.0,NULL,NULL,'',NULL,'boom');
INSERT INTO "jobs" VALUES(3,'doing',0,'default','a',0,1,0,1,3,0,1800000000.0,1800000000.0,1800000000.0,NULL,NULL,NULL,'{"n":3}',NULL,NULL);
INSERT INTO "jobs" VALUES(4,'todo',0,'default','a',0,NULL,0,0,3,0,1800000000.0,1800000000.0,NULL,NULL,'k',NULL,'{"n":4}',NULL,NULL);
INSERT INTO "jobs" VALUES(5,'todo',1,'later','b',0,NULL,0,0,3,0,1800000000.0,4000000000.0,NULL,NULL,NULL,'far off','{}',NULL,NULL);
CREATE TABLE leases (name TEXT PRIMARY KEY, peer INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "leases" VALUES('loop',1);
CREATE TABLE notes (topic TEXT NOT NULL, name TEXT NOT NULL, text TEXT NOT NULL, UNIQUE (topic, name));
INSERT INTO "notes" VALUES('control','pause','a');
CREATE TABLE peers (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        seen_at REAL NOT NULL,
        vitals TEXT NOT NULL DEFAULT '',
        profile TEXT NOT NULL DEFAULT '');
INSERT INTO "peers" VALUES(1,1800000000.0,'','{}');
CREATE TABLE placeholder (job_id INTEGER);
INSERT INTO "placeholder" VALUES(NULL);
CREATE TABLE runs (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, untaken INTEGER NOT NULL, handler TEXT NOT NULL, origin TEXT NOT NULL, source TEXT NOT NULL, state TEXT NOT NULL,
    started_at REAL NOT NULL, scheduled_at REAL, finished_at REAL, attempts INTEGER NOT NULL,
    parent TEXT, error TEXT);
INSERT INTO "runs" VALUES(1,'first',0,'a','a','schedule','succeeded',100.0,100.0,101.0,1,NULL,NULL);
CREATE TABLE slots (key TEXT PRIMARY KEY, newest REAL NOT NULL) WITHOUT ROWID;
INSERT INTO "slots" VALUES('a',200.0);
CREATE TABLE summaries (
        handler TEXT PRIMARY KEY,
        succeeded INTEGER NOT NULL,
        failed INTEGER NOT NULL,
        skipped INTEGER NOT NULL,
        last_id TEXT,
        last_started_at REAL) WITHOUT ROWID
    ;
INSERT INTO "summaries" VALUES('a',1,0,0,'first',100.0);
CREATE INDEX jobs_due ON jobs (queue, handler, priority DESC) WHERE state = 'todo' AND waiting = 0;
CREATE INDEX jobs_waiting ON jobs (queue, handler, run_at) WHERE waiting = 1;
CREATE INDEX jobs_held ON jobs (peer) WHERE peer IS NOT NULL;
CREATE INDEX jobs_ended ON jobs (state, queue, handler, finished_at) WHERE finished_at IS NOT NULL;
CREATE UNIQUE INDEX jobs_key ON jobs (handler, key) WHERE key IS NOT NULL AND finished_at IS NULL;
CREATE TABLE large_arguments (job_id INTEGER PRIMARY KEY, text TEXT NOT NULL);
INSERT INTO "large_arguments" VALUES(2,'{"n":2}');
CREATE TRIGGER drop_large_arguments AFTER DELETE ON jobs WHEN old.arguments = '' BEGIN
        DELETE FROM large_arguments WHERE job_id = old.id;
    END;
CREATE TRIGGER keep_highest_id AFTER DELETE ON jobs
    WHEN old.id > coalesce((SELECT max(id) FROM jobs), 0) BEGIN
        DELETE FROM jobs WHERE id = (SELECT job_id FROM placeholder);
        UPDATE placeholder SET job_id = old.id;
        INSERT INTO jobs (id, state, waiting, queue, handler, priority, max_attempts, enqueued_at, run_at,
                          arguments)
        VALUES (old.id, 'deleted', 0, '', '', 0, 0, 0, 0, '');
    END;
CREATE INDEX runs_by_state ON runs (state, started_at);
CREATE INDEX runs_by_handler ON runs (handler, state, started_at);
CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL;
CREATE INDEX runs_untaken ON runs (handler) WHERE untaken = 1;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('peers',1);
INSERT INTO "sqlite_sequence" VALUES('runs',1);
COMMIT;
