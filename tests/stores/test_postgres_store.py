"""What only PostgreSQL has: a shared database, the application's transaction, and outages."""

import logging
import queue
import signal
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psycopg
import pytest
from postgres_server import Relay, postgres_server, postgres_url  # noqa: F401
from psycopg.rows import dict_row
from store_processes import other_process, output_of

from runner.errors import StoreError, StoreUnavailable, UsageError
from runner.stores import open_store, wakeups
from runner.stores.contract.support import add, claim, demand, eventually, expect_wake, get, ids, job, slot
from runner.stores.postgres import server
from runner.stores.postgres.transaction import PostgresTransaction


@pytest.fixture
def url(request):
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def postgres(request):
    return request.getfixturevalue("postgres_server")


@pytest.fixture
def store(url):
    store = open_store(url)
    yield store
    store.close()


@pytest.fixture
def admin(url):
    with psycopg.connect(url, autocommit=True) as connection:
        yield connection


def test_processes_that_create_the_schema_at_once_all_start(url):
    with ExitStack() as stack:
        code = "print(); input(); print(store.jobs.add([job])[0].id)"
        children = [stack.enter_context(other_process(url, code)) for _ in range(4)]
        for child in children:
            child.stdout.readline()
        for child in children:
            print(file=child.stdin)
        assert sorted(int(child.stdout.readline()) for child in children) == [1, 2, 3, 4]


def test_it_keeps_clear_of_the_applications_tables(store, admin):
    admin.execute("CREATE TABLE jobs (title text)")
    add(store)
    assert admin.execute("SELECT count(*) FROM jobs").fetchall() == [(0,)]


def test_a_schema_that_was_made_for_it_needs_no_more_rights(url, admin, postgres):
    admin.execute("CREATE ROLE modest LOGIN PASSWORD 'x'")
    try:
        store = open_store(url.replace(f"runner:{postgres.password}", "modest:x"))
        with pytest.raises(StoreError, match="permission denied"):
            add(store)
        admin.execute("CREATE SCHEMA runner_store AUTHORIZATION modest")
        assert (add(store), store.members.rescue()) == (1, 0)
        store.close()
    finally:
        admin.execute("DROP OWNED BY modest CASCADE; DROP ROLE modest")


def test_a_newer_format_is_refused(url, store, admin):
    store.migrate()
    admin.execute("UPDATE runner_store.version SET runner = runner + 1")
    with pytest.raises(StoreError, match="newer runner"):
        add(store)


def test_a_foreign_schema_is_refused(store, admin):
    admin.execute("CREATE SCHEMA runner_store; CREATE TABLE runner_store.orders (id int)")
    with pytest.raises(StoreError, match="not a runner store"):
        add(store)


@pytest.mark.parametrize("wrong", ["password", "database"])
def test_a_wrong_url_is_named_and_its_password_is_not(url, postgres, wrong, caplog):
    caplog.set_level(logging.DEBUG, "psycopg")
    store = open_store(url.replace("@", "x@") if wrong == "password" else f"{url}x")
    for use in (lambda: add(store), lambda: store.listen(print)):
        with pytest.raises(StoreError, match=wrong) as caught:
            use()
        assert not isinstance(caught.value, StoreUnavailable)
        assert caught.value.__context__ is None
        assert postgres.password not in caplog.text + "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("first_statement", [None, "SELECT 1"])
def test_jobs_join_the_applications_transaction(url, store, first_statement):
    with psycopg.connect(url, row_factory=dict_row, options="-c search_path=shop") as connection:
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        if first_statement:
            connection.execute(first_statement)
        store.jobs.add([job()], connection)
        connection.rollback()
        kept = store.jobs.add([job(key="k"), job(key="k")], connection)
        with pytest.raises(UsageError):
            store.jobs.add([job(), job(priority=10**30)], connection)
        assert store.jobs.add_many([job()] * 2, connection) == 2
        assert connection.execute("SHOW search_path").fetchall() == [{"search_path": "shop"}]
        assert store.jobs.find() == []
        with expect_wake(store, "jobs"):
            connection.commit()
    assert kept[0] == kept[1] == get(store, kept[0].id)
    assert len(store.jobs.find()) == 3


def test_a_connection_in_autocommit_adds_at_once(store, admin):
    assert store.jobs.add([job()], admin) == store.jobs.find()


def test_a_connection_to_another_database_is_refused(store, postgres):
    with psycopg.connect(postgres.url) as connection, pytest.raises(UsageError, match="got another"):
        store.jobs.add([job()], connection)


def test_it_rides_out_a_crash(url, store, postgres, monkeypatch):
    monkeypatch.setattr(wakeups, "SPARE_WAKE", 600)
    peer, first, heard = store.members.join(""), add(store), queue.SimpleQueue()
    unused = open_store(url)
    unused.members.alive()
    store.listen(heard.put)
    postgres.crash()
    with pytest.raises(StoreUnavailable):
        add(store)
    postgres.restart()
    assert {heard.get(timeout=30), heard.get(timeout=30)} == {"jobs", "control"}
    second = add(unused)
    assert heard.get(timeout=30) == "jobs"
    assert ids(claim(store, peer)) == [first, second]
    unused.close()


def test_no_one_is_rescued_just_after_connecting(store):
    store.members.join("")
    store.members.dead_after, store.members.restart_grace = 0, 1e6
    assert store.members.rescue() == 0
    store.members.restart_grace = 0
    assert store.members.rescue() == 1


@pytest.mark.parametrize("silently", [True, False])
def test_a_client_that_is_cut_off_gives_up_and_comes_back(url, monkeypatch, silently):
    monkeypatch.setattr(wakeups, "SPARE_WAKE", 0.1)
    with Relay(url) as relay:
        store = open_store(f"{relay.url}?connect_timeout=2")
        add(store)
        store.listen(lambda topic: None)
        relay.cut(silently)
        with monkeypatch.context() as hurried:
            hurried.setattr(server.Connection, "patience", 0.2)
            for _ in ("on the open connection", "on a new one"):
                with pytest.raises(StoreUnavailable):
                    add(store)
        relay.mend()
        with expect_wake(store, "jobs", seconds=30):
            add(store)
        assert len(store.jobs.find()) == 2
        store.close()


@pytest.mark.parametrize(
    "freeze",
    [
        "tx.run(\"SET idle_in_transaction_session_timeout = '200ms'\")",
        'tx._cursor.connection.pgconn.send_query(b"SELECT generate_series(1, 3000000)")',
        'tx.run_each("SELECT pg_sleep(?)", [(0.1,), (0.1,)])',
    ],
    ids=["idle", "not reading", "after a pipeline"],
)
def test_a_peer_frozen_in_a_transaction_loses_its_locks(url, store, freeze):
    code = f"""
        peer = store.members.join("")
        store.jobs.exchange(peer, [], everything)
        with store._database.write() as tx:
            print(tx.value("SHOW idle_in_transaction_session_timeout"))
            tx.lock_state()
            tx.hold_member(peer)
            {freeze}
            print()
            input()
    """
    job_id = add(store)
    store.members.dead_after, store.members.restart_grace = 0.5, 0
    if "run_each" in freeze:
        store.members.most_idle = 0.2

    def rescued():
        with suppress(StoreUnavailable):
            return store.members.rescue()

    with other_process(url, code) as child:
        assert child.stdout.readline() == "10s\n"
        child.stdout.readline()
        child.send_signal(signal.SIGSTOP)
        eventually(rescued)
        assert get(store, job_id).state == "queued"
        assert store.schedules.fire(store.members.join(""), [slot("r", 1)]) == ["recorded"]


def test_an_application_s_idle_transaction_is_left_alone(url, store):
    store.migrate()
    store.members.dead_after = store.members.most_idle = 0
    with psycopg.connect(url, application_name="runner") as theirs:
        theirs.execute("SELECT 1")
        store.jobs.add([job()], theirs)
        store.members.rescue()
    assert len(store.jobs.find()) == 1


def test_claims_that_commit_late_are_still_released(store, admin, monkeypatch):
    peer, job_id = store.members.join(""), add(store)
    claimed, claim_jobs = threading.Event(), store.jobs._claiming.claim

    def claim_and_linger(*arguments):
        batch = claim_jobs(*arguments)
        claimed.set()
        eventually(lambda: admin.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall())
        return batch

    monkeypatch.setattr(store.jobs._claiming, "claim", claim_and_linger)
    with ThreadPoolExecutor(1) as pool:
        given_up = pool.submit(claim, store, peer)
        assert claimed.wait(30)
        store.jobs.exchange(peer, [], None, holding=[])
    assert (ids(given_up.result()), get(store, job_id).state) == ([job_id], "queued")


def test_a_forked_child_has_connections_of_its_own(url):
    code = """
        import threading, warnings
        warnings.simplefilter("ignore")
        def backend():
            with store._database.write() as tx:
                return tx.value("SELECT pg_backend_pid()")
        heard, before = threading.Event(), backend()
        store.listen(lambda topic: heard.set())
        if not os.fork():
            assert backend() != before
            store.jobs.add([job])
            store.close()
            sys.exit()
        print(os.wait()[1], heard.wait(30), backend() == before)
    """
    assert output_of(url, code) == "0 True True"


@pytest.mark.parametrize("statements", range(1, 5))
def test_a_job_rescued_during_an_exchange_is_not_overlooked(store, monkeypatch, statements):
    """Or a worker that drains would stop with the job undone."""
    dead, alive = store.members.join(""), store.members.join("")
    add(store)
    claim(store, dead)
    rows, left = PostgresTransaction.rows, [statements]

    def rows_then_leave(*arguments):
        found = rows(*arguments)
        left[0] -= 1
        if left[0] == 0:
            store.members.leave(dead)
        return found

    monkeypatch.setattr(PostgresTransaction, "rows", rows_then_leave)
    batch = store.jobs.exchange(alive, [], demand())
    assert batch.claims or batch.others_running or batch.next_in == 0


def test_a_row_that_was_edited_by_hand_does_not_hang_a_claim(store, admin):
    member = store.members.join("")
    add(store, max_attempts=1)
    claim(store, member)
    add(store)
    admin.execute("UPDATE runner_store.jobs SET crashes = 2 WHERE state = 'queued'")
    add(store, max_attempts=1)
    assert claim(store, member, 1) == []
