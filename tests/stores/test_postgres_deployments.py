"""PostgreSQL as it is deployed: behind a pooler, with a standby, and with no statistics yet."""

from contextlib import closing

import psycopg
import pytest
from postgres_server import PostgresServer, pooler, postgres_server, postgres_url  # noqa: F401
from support import PATIENCE

from runner import Caller, Runner
from runner.errors import StoreUnavailable
from runner.stores import open_store
from runner.stores.contract.support import add, claim, demand, expect_wake, get, ids, job, run, slot
from runner.stores.postgres import listener
from runner.stores.postgres.transaction import PostgresTransaction
from runner.stores.records import Outcome, Retention

SESSION = """
    SELECT name, setting FROM pg_settings WHERE source <> 'default'
    UNION ALL SELECT name, statement FROM pg_prepared_statements
    UNION ALL SELECT name, statement FROM pg_cursors
    UNION ALL SELECT 'listening', pg_listening_channels()
    UNION ALL SELECT 'lock', objid::text FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    UNION ALL SELECT 'backend', pg_backend_pid()::text"""


@pytest.fixture
def url(request):
    return request.getfixturevalue("postgres_url")


def test_nothing_is_left_on_a_connection_that_a_pooler_shares(url):
    with pooler(url) as pooled, psycopg.connect(pooled, autocommit=True, prepare_threshold=None) as app:
        app.execute("CREATE TABLE jobs (title text)")
        before = set(app.execute(SESSION))
        store = open_store(pooled)
        member = store.members.join("")
        with expect_wake(store, "jobs"), psycopg.connect(pooled) as own:
            for _ in range(8):  # psycopg would prepare a statement at its sixth use
                add(store)
                outcomes = [Outcome(held.id, 1, "retry", delay=60) for held in claim(store, member)]
                store.jobs.exchange(member, outcomes, None)
            for _ in range(8):
                store.jobs.add([job(key="k")], own)
        store.schedules.fire(member, [slot("r", 1)])
        store.prune(Retention())
        assert set(app.execute(SESSION)) == before
        app.execute("DELETE FROM jobs")
        assert len(list(store.jobs.dump())) == 9
        store.close()


def test_a_worker_behind_a_pooler_finds_its_jobs(url, monkeypatch):
    class Shop(Runner):
        def on_ship(self, order):
            return order

    monkeypatch.setattr(listener, "POLL", 0.05)
    with pooler(url, connections=2) as pooled, Caller(Shop, store=pooled) as caller:
        caller.enqueue_many("ship", ({"order": n} for n in range(300)))
        assert caller.work(drain=True)["succeeded"] == 300
        assert caller.jobs.get(300).wait(PATIENCE) == 299


@pytest.mark.usefixtures("postgres_server")
def test_after_a_failover_the_first_member_back_gives_the_others_time(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("runner.stores.postgres.store.monotonic", lambda: now[0])
    with PostgresServer(durable=False) as primary:
        with closing(open_store(primary.url)) as store:
            slow, dead = store.members.join(""), store.members.join("")
            kept, lost = add(store), add(store)
            claim(store, slow, 1), claim(store, dead, 1)
        with psycopg.connect(primary.url) as admin:
            admin.execute("UPDATE runner_store.members SET seen_at = seen_at - 32")
        with PostgresServer(durable=False, standby_of=primary) as standby:
            hosts = f"127.0.0.1:{primary.port},127.0.0.1:{standby.port}"
            store = open_store(primary.url.replace(f"127.0.0.1:{primary.port}", hosts))

            def rescued_in(seconds):
                count = 0
                for _ in range(seconds // 3):
                    now[0] += 3
                    count += store.members.rescue()
                return count

            assert rescued_in(3) == 0
            primary.crash()
            assert rescued_in(33) == 0
            with pytest.raises(StoreUnavailable):
                store.members.heartbeat(slow, "")
            standby.promote()
            assert rescued_in(12) == 0
            assert store.members.heartbeat(slow, "").known
            now[0] += 60  # cut off once more
            assert (rescued_in(12), rescued_in(9)) == (0, 1)
            assert [get(store, job_id).state for job_id in (kept, lost)] == ["running", "queued"]
            store.close()


@pytest.mark.parametrize("analysed", ["never", "when empty", "when full"])
def test_work_does_not_grow_with_the_table_whatever_its_statistics(url, monkeypatch, analysed):
    store, admin = open_store(url), psycopg.connect(url, autocommit=True)
    member, other = store.members.join(""), store.members.join("")
    admin.execute("ALTER TABLE runner_store.jobs SET (autovacuum_enabled = false)")
    if analysed == "when empty":
        admin.execute("VACUUM ANALYZE")
    admin.execute(
        """INSERT INTO runner_store.jobs (handler, state, member, risk, crashes, delayed, due_at, queue,
                                          priority, max_attempts, enqueued_at, arguments)
           SELECT kind.*, 'default', 0, 3, 0, '{}' FROM (VALUES
               ('a', 'running', %s, 0, 0, 0, 0), ('c', 'running', %s, 0, 0, 0, 0),
               ('a', 'queued', NULL, 2, 2, 0, 0), ('a', 'queued', NULL, 0, 0, 1, 4e9),
               ('a', 'queued', NULL, 0, 0, 0, 0), ('b', 'queued', NULL, 0, 0, 0, 0)) AS kind,
               generate_series(1, 17000) ORDER BY 4 DESC""",
        [member, other],
    )
    if analysed == "when full":
        admin.execute("ANALYZE")
    rows_read, notifications = [], PostgresTransaction.notifications

    def count_rows(tx):
        sql = "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname LIKE 'jobs%'"
        rows_read.append(tx.value(sql))
        return notifications(tx)

    store.close()  # the counts are those of a connection's recent transactions
    monkeypatch.setattr(PostgresTransaction, "notifications", count_rows)
    held = claim(store, member, 10) + claim(store, member, 10, handlers=frozenset("b"))
    outcomes = [Outcome(each.id, 1, "retry" if each.id % 3 else "succeeded", str(each.id)) for each in held]
    assert store.jobs.exchange(member, outcomes, demand(handlers=frozenset("z"))).claims == []
    store.members.heartbeat(member, "")
    store.history.record(member, [run("r")])
    assert [each.crashes for each in held] == [2] + [0] * 19 and len(set(ids(held))) == 20
    assert 0 < max(rows_read) < 1000
    store.close()
    admin.close()
