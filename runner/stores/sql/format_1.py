"""Copying a store of format 1 into the tables of format 2, on any database."""

from __future__ import annotations

_JOB = """id, queue, handler, priority, attempts, max_attempts, crashes, enqueued_at, started_at,
    finished_at, key, label, arguments, result, error"""
_RUN = "id, handler, origin, source, state, started_at, scheduled_at, finished_at, attempts, parent, error"

#: From tables renamed to `old_*`. Members are dead by now; they are kept so that they get rescued.
#: A running job's risk is that of the attempt in hand, and any other's is that of its next one.
COPY = f"""
    INSERT INTO jobs ({_JOB}, state, delayed, due_at, member, cancelling, risk)
    SELECT {_JOB},
        CASE state WHEN 'todo' THEN 'queued' WHEN 'doing' THEN 'running' ELSE CAST(state AS text) END,
        waiting, run_at, peer, CAST(abort_requested AS integer),
        CASE WHEN crashes >= 2 THEN 2
             WHEN attempts >= max_attempts - CAST(peer IS NULL AS integer) THEN 1 + crashes
             ELSE crashes END
    FROM old_jobs ORDER BY id;
    INSERT INTO members (id, seen_at, heartbeat, profile) SELECT id, seen_at, vitals, profile FROM old_peers;
    INSERT INTO leases (name, member) SELECT name, peer FROM old_leases;
    INSERT INTO active_runs ({_RUN}, member) SELECT {_RUN}, peer FROM old_active_runs;
    INSERT INTO runs ({_RUN}, unreported) SELECT {_RUN}, untaken FROM old_runs ORDER BY seq"""
