-- A store as the first release wrote it, whose daemon was killed while it ran a schedule and two jobs,
-- one of them asked to cancel. Its newest job had been purged. This file never changes.
PRAGMA application_id = 1919839858;
PRAGMA user_version = 1;
PRAGMA page_size = 2048;
PRAGMA journal_mode = WAL;
BEGIN TRANSACTION;
CREATE TABLE active_runs (id TEXT PRIMARY KEY, peer INTEGER NOT NULL, handler TEXT NOT NULL, origin TEXT NOT NULL, source TEXT NOT NULL, state TEXT NOT NULL,
    started_at REAL NOT NULL, scheduled_at REAL, finished_at REAL, attempts INTEGER NOT NULL,
    parent TEXT, error TEXT) WITHOUT ROWID;
INSERT INTO "active_runs" VALUES('b9787fb16adb5a000001',1,'Shop.slow','Shop.slow','schedule','running',1.79889830400036716461e+09,1798898304.0,NULL,1,NULL,NULL);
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
INSERT INTO "jobs" VALUES(1,'succeeded',0,'default','Shop.on_ship',0,NULL,0,1,10,0,1.7988983042445781231e+09,1.7988983042445781231e+09,1.79889830425036859507e+09,1.7988983042527391911e+09,NULL,NULL,'{"order":7}','{"result":7}',NULL);
INSERT INTO "jobs" VALUES(2,'failed',0,'default','Shop.on_fail',0,NULL,0,2,2,0,1.79889830441192913055e+09,1.79889830546485114098e+09,1.79889830546648955347e+09,1.79889830546966695786e+09,NULL,NULL,'{}',NULL,'Traceback (most recent call last):
  File "/srv/shop/runners/shop.py", line 11, in on_fail
    raise ValueError("boom")
ValueError: boom
in handler Shop.on_fail
');
INSERT INTO "jobs" VALUES(3,'cancelled',0,'default','Shop.on_ship',0,NULL,0,0,10,0,1.79889830464783906935e+09,1.79890190464783906931e+09,NULL,1.79889830481783604626e+09,NULL,NULL,'{"order":8}',NULL,NULL);
INSERT INTO "jobs" VALUES(4,'todo',1,'default','Shop.on_ship',0,NULL,0,0,10,0,1.79889830499612641328e+09,4.95249830499612617509e+09,NULL,NULL,'later','gift','{"order":9}',NULL,NULL);
INSERT INTO "jobs" VALUES(5,'todo',1,'default','Shop.on_ship',0,NULL,0,0,10,0,1.79889830520458054541e+09,4952498305.20458,NULL,NULL,NULL,NULL,'',NULL,NULL);
INSERT INTO "jobs" VALUES(6,'doing',0,'default','Shop.on_hang',0,1,0,1,4,0,1.7988983053945519924e+09,1.7988983053945519924e+09,1.79889830539753222465e+09,NULL,NULL,NULL,'{"seconds":600}',NULL,NULL);
INSERT INTO "jobs" VALUES(7,'doing',0,'default','Shop.on_hang',0,1,1,1,4,0,1.79889830553563547137e+09,1.79889830553563547137e+09,1.79889830553782176974e+09,NULL,NULL,NULL,'{"seconds":601}',NULL,NULL);
INSERT INTO "jobs" VALUES(8,'todo',0,'default','Shop.on_ship',0,NULL,0,0,10,0,1.79889830718539476392e+09,1.79889830718539476392e+09,NULL,NULL,NULL,NULL,'',NULL,NULL);
INSERT INTO "jobs" VALUES(9,'todo',0,'default','Shop.on_ship',5,NULL,0,0,10,0,1.79889830736374378207e+09,1.79889830736374378207e+09,NULL,NULL,NULL,NULL,'{"order":10}',NULL,NULL);
INSERT INTO "jobs" VALUES(10,'deleted',0,'','',0,NULL,0,0,0,0,0.0,0.0,NULL,NULL,NULL,NULL,'',NULL,NULL);
CREATE TABLE large_arguments (job_id INTEGER PRIMARY KEY, text TEXT NOT NULL);
INSERT INTO "large_arguments" VALUES(5,'{"order":"xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"}');
INSERT INTO "large_arguments" VALUES(8,'{"order":"xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"}');
CREATE TABLE leases (name TEXT PRIMARY KEY, peer INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "leases" VALUES('watch:Shop.load:inbox:*',1);
CREATE TABLE notes (topic TEXT NOT NULL, name TEXT NOT NULL, text TEXT NOT NULL, UNIQUE (topic, name));
INSERT INTO "notes" VALUES('handlers','Shop.on_ship','{"tags": ["ship"], "when": [], "sourced": false, "then": [], "zone": null, "needs": ["order"], "timeout": null}');
INSERT INTO "notes" VALUES('handlers','Shop.on_fail','{"tags": ["fail"], "when": [], "sourced": false, "then": [], "zone": null, "needs": [], "timeout": null}');
INSERT INTO "notes" VALUES('handlers','Shop.on_hang','{"tags": ["hang"], "when": [], "sourced": false, "then": [], "zone": null, "needs": ["seconds"], "timeout": null}');
INSERT INTO "notes" VALUES('handlers','Shop.tick','{"tags": [], "when": ["every 1 s"], "sourced": true, "then": [], "zone": "Etc/UTC", "needs": [], "timeout": null}');
INSERT INTO "notes" VALUES('handlers','Shop.nightly','{"tags": [], "when": ["at 03:00 every day"], "sourced": true, "then": [], "zone": "Etc/UTC", "needs": [], "timeout": null}');
INSERT INTO "notes" VALUES('handlers','Shop.load','{"tags": [], "when": ["for each file * in inbox"], "sourced": true, "then": [], "zone": null, "needs": ["path"], "timeout": null}');
INSERT INTO "notes" VALUES('handlers','Shop.slow','{"tags": [], "when": ["every 2 s"], "sourced": true, "then": [], "zone": "Etc/UTC", "needs": [], "timeout": null}');
INSERT INTO "notes" VALUES('topics','watch:Shop.load:inbox:*','');
INSERT INTO "notes" VALUES('watch:Shop.load:inbox:*','/','');
INSERT INTO "notes" VALUES('upcoming','Shop.tick','[1798898304.0, 1798898305.0, 1798898306.0, 1798898307.0, 1798898308.0, 1798898309.0, 1798898310.0, 1798898311.0, 1798898312.0, 1798898313.0, 1798898314.0, 1798898315.0]');
INSERT INTO "notes" VALUES('upcoming','Shop.nightly','[1798945200.0, 1799031600.0, 1799118000.0, 1799204400.0, 1799290800.0, 1799377200.0, 1799463600.0, 1799550000.0, 1799636400.0, 1799722800.0, 1799809200.0, 1799895600.0]');
INSERT INTO "notes" VALUES('upcoming','Shop.slow','[1798898304.0, 1798898306.0, 1798898308.0, 1798898310.0, 1798898312.0, 1798898314.0, 1798898316.0, 1798898318.0, 1798898320.0, 1798898322.0, 1798898324.0, 1798898326.0]');
INSERT INTO "notes" VALUES('watch:Shop.load:inbox:*','a.csv','2:1798898304051456361');
INSERT INTO "notes" VALUES('control','hold:Shop.nightly','pause 1798898306.8552945');
INSERT INTO "notes" VALUES('control','hold:Shop.on_ship','pause 1798898306.9989607');
CREATE TABLE peers (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        seen_at REAL NOT NULL,
        vitals TEXT NOT NULL DEFAULT '',
        profile TEXT NOT NULL DEFAULT '');
INSERT INTO "peers" VALUES(1,1.7988983070041410923e+09,'{"workers": 4, "stopping": false, "timer_late": 0.0, "running": [{"handler": "Shop.slow", "run_id": "b9787fb16adb5a000001", "job_id": null, "age": 3.000327709000203, "overdue": false}, {"handler": "Shop.on_hang", "run_id": "b9787fb16adb5a000008", "job_id": 6, "age": 1.602243918000113, "overdue": false}], "paused": ["Shop.on_ship", "Shop.nightly"], "given_up": [], "broken": [], "reload_error": null}','{"kind": "daemon", "host": "shop", "pid": 29925, "version": "0.1.0", "started_at": 1798898303.1789248, "handlers": ["Shop.on_ship", "Shop.on_fail", "Shop.on_hang", "Shop.tick", "Shop.nightly", "Shop.load", "Shop.slow"], "queues": null}');
CREATE TABLE placeholder (job_id INTEGER);
INSERT INTO "placeholder" VALUES(10);
CREATE TABLE runs (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, untaken INTEGER NOT NULL, handler TEXT NOT NULL, origin TEXT NOT NULL, source TEXT NOT NULL, state TEXT NOT NULL,
    started_at REAL NOT NULL, scheduled_at REAL, finished_at REAL, attempts INTEGER NOT NULL,
    parent TEXT, error TEXT);
INSERT INTO "runs" VALUES(1,'b9787fb16adb5a000000',0,'Shop.tick','Shop.tick','schedule','succeeded',1.79889830400381088258e+09,1798898304.0,1.79889830400382184981e+09,1,NULL,NULL);
INSERT INTO "runs" VALUES(2,'b9787fb16adb5a000003',0,'Shop.tick','Shop.tick','schedule','succeeded',1.7988983050026204586e+09,1798898305.0,1.79889830500263524053e+09,1,NULL,NULL);
INSERT INTO "runs" VALUES(3,'b9787fb16adb5a000004',0,'Shop.load','Shop.load','watch','succeeded',1.79889830505570602419e+09,NULL,1.79889830505576848985e+09,1,NULL,NULL);
INSERT INTO "runs" VALUES(4,'b9787fb16adb5a000007',0,'Shop.slow','Shop.slow','schedule','skipped',1.79889830600032854081e+09,1798898306.0,1.79889830600032854081e+09,0,NULL,'Its last run was still going.');
INSERT INTO "runs" VALUES(5,'b9787fb16adb5a000006',0,'Shop.tick','Shop.tick','schedule','succeeded',1.79889830600124716762e+09,1798898306.0,1.79889830600126123427e+09,1,NULL,NULL);
INSERT INTO "runs" VALUES(6,'b9787fb16adb5a000009',0,'Shop.tick','Shop.tick','schedule','succeeded',1.79889830700394845008e+09,1798898307.0,1.79889830700396156307e+09,1,NULL,NULL);
INSERT INTO "runs" VALUES(7,'b9787fb16adb5a00000b',0,'Shop.slow','Shop.slow','schedule','skipped',1.79889830800046110156e+09,1798898308.0,1.79889830800046110156e+09,0,NULL,'Its last run was still going.');
INSERT INTO "runs" VALUES(8,'b9787fb16adb5a00000a',0,'Shop.tick','Shop.tick','schedule','succeeded',1.79889830800183439258e+09,1798898308.0,1.79889830800184965129e+09,1,NULL,NULL);
CREATE TABLE slots (key TEXT PRIMARY KEY, newest REAL NOT NULL) WITHOUT ROWID;
INSERT INTO "slots" VALUES('Shop.nightly',1.79889830317892479897e+09);
INSERT INTO "slots" VALUES('Shop.slow',1798898308.0);
INSERT INTO "slots" VALUES('Shop.tick',1798898308.0);
CREATE TABLE summaries (
        handler TEXT PRIMARY KEY,
        succeeded INTEGER NOT NULL,
        failed INTEGER NOT NULL,
        skipped INTEGER NOT NULL,
        last_id TEXT,
        last_started_at REAL) WITHOUT ROWID
    ;
INSERT INTO "summaries" VALUES('Shop.load',1,0,0,'b9787fb16adb5a000004',1.79889830505570602419e+09);
INSERT INTO "summaries" VALUES('Shop.slow',0,0,2,NULL,NULL);
INSERT INTO "summaries" VALUES('Shop.tick',5,0,0,'b9787fb16adb5a00000a',1.79889830800183439258e+09);
CREATE INDEX jobs_due ON jobs (queue, handler, priority DESC) WHERE state = 'todo' AND waiting = 0;
CREATE INDEX jobs_waiting ON jobs (queue, handler, run_at) WHERE waiting = 1;
CREATE INDEX jobs_held ON jobs (peer) WHERE peer IS NOT NULL;
CREATE INDEX jobs_ended ON jobs (state, queue, handler, finished_at) WHERE finished_at IS NOT NULL;
CREATE UNIQUE INDEX jobs_key ON jobs (handler, key) WHERE key IS NOT NULL AND finished_at IS NULL;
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
INSERT INTO "sqlite_sequence" VALUES('runs',8);
COMMIT;
