"""Statements that share a round trip, and vacuums."""

import psycopg
import pytest
from postgres_server import Relay, postgres_server, postgres_url  # noqa: F401

from runner.errors import RunnerError, StoreUnavailable
from runner.stores import open_store
from runner.stores.contract.support import add, claim, eventually, finished, get, job
from runner.stores.postgres import vacuum
from runner.stores.records import Retention


@pytest.fixture
def url(request):
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def store(url):
    store = open_store(url)
    yield store
    store.close()


@pytest.fixture
def admin(url):
    with psycopg.connect(url, autocommit=True) as connection:
        yield connection


def test_a_claim_that_the_server_refuses_names_the_cause_and_stores_nothing(store, admin, caplog):
    member, job_id = store.members.join(""), add(store)
    admin.execute("ALTER TABLE runner_store.jobs ADD CHECK (attempts < 1 / (1 - attempts))")
    with pytest.raises(RunnerError, match="division by zero"):
        claim(store, member, 1)
    assert (get(store, job_id).state, caplog.text) == ("queued", "")


@pytest.mark.parametrize("silently", [True, False])
def test_statements_that_are_cut_off_on_their_way_are_given_up(url, silently):
    with Relay(url) as relay:
        store = open_store(relay.url)
        cause = "no answer" if silently else "unavailable"
        with pytest.raises(StoreUnavailable, match=cause), store._database.write() as tx:
            tx.send("DELETE FROM jobs")
            tx._cursor.connection.patience = 0.2
            relay.cut(silently)
        store.close()


def test_counts_are_the_same_before_and_after_a_vacuum(store, admin):
    for state in ("succeeded", "failed", "cancelled"):
        finished(store, state)
    store.jobs.add_many(job("ab"[n % 2], queue="xyz"[n % 3], delay=n % 5 * 60) for n in range(600))
    claim(store, store.members.join(""), 7)
    before = store.jobs.counts()
    admin.execute("VACUUM")
    assert store.jobs.counts() == before == store.jobs.counts(most=1000)
    assert sum(each.jobs for each in before) == 603


def test_pruning_vacuums_many_dead_rows_and_does_not_keep_trying_in_vain(url, store, admin, monkeypatch):
    def statistic(name):
        return admin.execute(f"SELECT {name} FROM pg_stat_user_tables WHERE relname = 'jobs'").fetchone()[0]

    store.migrate()
    admin.execute("ALTER TABLE runner_store.jobs SET (autovacuum_enabled = false)")
    store.jobs.add_many([job()] * 500)
    with psycopg.connect(url) as old:
        old.execute("SELECT txid_current()")  # while this is open, no vacuum removes a row
        claim(store, store.members.join(""), 500)
        store.close()  # a session reports its rows when it ends
        eventually(lambda: statistic("n_dead_tup") == 500)
        store.prune(Retention())
        assert statistic("vacuum_count") == 0
        monkeypatch.setattr(vacuum, "_DEAD_ROWS", 100)
        with admin.transaction():  # as another's vacuum would: giving way to that is no try
            admin.execute("LOCK runner_store.jobs IN SHARE UPDATE EXCLUSIVE MODE")
            store.prune(Retention())
        assert statistic("vacuum_count") == 0
        store.prune(Retention())
        eventually(lambda: statistic("vacuum_count") == 1)
        store.prune(Retention())
        assert statistic("vacuum_count") == 1


def test_a_sockets_folder_is_shown_as_a_url_that_means_the_same(tmp_path):
    url = f"postgresql://me@/shop?host={tmp_path}&port=5433"
    assert open_store(f"{url}&password=hunter2").location == url
