"""Moving a PostgreSQL store that the release wrote to format 2."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg
import pytest
from postgres_server import postgres_server, postgres_url  # noqa: F401
from store_processes import other_process

from runner.errors import StoreError
from runner.jobs.transfer import import_jobs
from runner.stores import open_store
from runner.stores.contract.support import add, claim, eventually, get, ids, slot

HERE = Path(__file__).parent
SHIP = frozenset(["Shop.on_ship"])
SILENCE = "UPDATE runner_store.procrastinate_workers SET last_heartbeat = now() - interval '31 s'"
OLD_ENQUEUE = """
    INSERT INTO runner_store.jobs (handler, max_attempts, queue, priority, enqueued_at, run_at, waiting,
                                   arguments, key, label)
    VALUES ('late', 3, 'default', 0, 1, 1, 0, '{}', NULL, NULL)"""
CATALOG = """
    SELECT concat_ws(' ', table_name, ordinal_position, column_name, udt_name, is_nullable, column_default)
        FROM information_schema.columns WHERE table_schema = 'runner_store'
    UNION SELECT indexdef FROM pg_indexes WHERE schemaname = 'runner_store'
    UNION SELECT relname FROM pg_class WHERE relnamespace = 'runner_store'::regnamespace
    UNION SELECT typname FROM pg_type WHERE typnamespace = 'runner_store'::regnamespace
    UNION SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'runner_store'::regnamespace"""


@pytest.fixture
def url(request):
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def admin(url):
    with psycopg.connect(url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def store(url, admin):
    write_sample(admin)
    with closing(open_store(url)) as store:
        store.members.restart_grace = 0
        yield store


def write_sample(connection):
    connection.execute((HERE / "postgres_format_1.sql").read_bytes())
    connection.execute(SILENCE)


def catalog(admin):
    return set(admin.execute(CATALOG))


def wait_for_lock(admin):
    eventually(lambda: admin.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall())


def assert_memory_is_kept(store):
    assert store.notes.get("control")["hold:Shop.report"].startswith("pause")
    assert store.notes.get("watch:Shop.load:inbox:*")["a.csv"] == "1:1000000000000000000"
    fired = slot("again", store.schedules.slots({})["Shop.backup"], key="Shop.backup")
    assert store.schedules.fire(store.members.join(""), [fired]) == ["taken"]


def test_everything_is_carried_over(store):
    assert (store.migrate(), store.migrate()) == (True, False)
    states = [each.state for each in reversed(store.jobs.find())]
    assert states == ["succeeded", "failed", "cancelled", *["running"] * 3, *["queued"] * 3]
    assert (get(store, 1).result, get(store, 2).error, get(store, 8).run_at) == ("1", "boom\0", 4e9)
    assert get(store, 7)[1:8] == ("Shop.on_ship", '{"order":7}', 3, "default", 5, "k", "seven")
    assert add(store, "Shop.on_ship", key="k") == 7
    assert add(store) == 11  # the job 10 was deleted
    summaries = {each.handler: (each.last.state, *each[2:]) for each in store.history.summaries()}
    assert summaries["Shop.report"] == ("failed", 0, 1, 0) and len(store.history.find()) == 5
    assert store.members.orphans() == ({4, 5, 6}, {"going"})
    assert store.members.rescue() == 1
    assert [get(store, job_id).state for job_id in (4, 5, 6)] == ["queued", "failed", "cancelled"]
    member = store.members.join("")
    assert (member, ids(claim(store, member, handlers=SHIP))) == (3, [7, 4, 9])
    assert ids(store.history.take_unreported(member, ["Shop.backup"])) == ["cut", "going"]
    assert store.members.lease(member, ["loop"]) == {"loop"}
    assert_memory_is_kept(store)


def test_a_migrated_store_equals_a_fresh_one(store, admin):
    add(store)
    migrated = catalog(admin)
    admin.execute("DROP SCHEMA runner_store CASCADE")
    assert store.migrate()
    assert catalog(admin) == migrated


def test_reading_creates_a_store_but_never_migrates_one(store, admin):
    before = catalog(admin)
    with pytest.raises(StoreError, match=r"has format 1.*`runner migrate`"):
        store.jobs.counts()
    assert catalog(admin) == before
    admin.execute("DROP SCHEMA runner_store CASCADE")
    assert store.members.alive() == []
    assert admin.execute("SELECT to_regnamespace('runner_store')").fetchall() == [("runner_store",)]


def test_nothing_migrates_while_an_old_process_is_alive(store, admin):
    admin.execute("UPDATE runner_store.procrastinate_workers SET last_heartbeat = now()")
    for use in (store.migrate, lambda: add(store), lambda: store.members.join("")):
        with pytest.raises(StoreError, match="Stop the worker with pid 4242 on web-1"):
            use()
    assert admin.execute(OLD_ENQUEUE).rowcount == 1


def test_an_old_process_that_joins_at_the_last_moment_is_seen(url, store, admin):
    with ThreadPoolExecutor(1) as pool, psycopg.connect(url) as old:
        old.execute("INSERT INTO runner_store.procrastinate_workers DEFAULT VALUES")
        migrated = pool.submit(store.migrate)
        wait_for_lock(admin)
        old.commit()
        with pytest.raises(StoreError, match="cannot be migrated"):
            migrated.result()


def test_an_old_producers_job_arrives_or_is_refused(url, store, admin):
    with ThreadPoolExecutor(1) as pool, psycopg.connect(url) as old:
        old.execute(OLD_ENQUEUE, prepare=True)
        migrated = pool.submit(store.migrate)
        wait_for_lock(admin)
        old.commit()
        assert migrated.result()
        with pytest.raises(psycopg.errors.UndefinedColumn):
            old.execute(OLD_ENQUEUE, prepare=True)
    assert [each.state for each in store.jobs.find(handler="late")] == ["queued"]


def test_a_kill_halfway_changes_nothing(url, store, admin):
    before = catalog(admin)
    with psycopg.connect(url) as reader, other_process(url, "store.migrate()") as child:
        reader.execute("SELECT * FROM runner_store.version")  # which holds up the last step
        wait_for_lock(admin)
        child.kill()
        child.wait()
    assert catalog(admin) == before
    assert (store.migrate(), len(store.jobs.find())) == (True, 9)


def test_of_processes_that_start_at_once_one_migrates(url, store):
    with ExitStack() as stack:
        code = "print(); input(); print(store.migrate(), store.jobs.add([job])[0].id)"
        children = [stack.enter_context(other_process(url, code)) for _ in range(4)]
        for child in children:
            child.stdout.readline()
        for child in children:
            print(file=child.stdin)
        migrated, added = zip(*(child.stdout.readline().split() for child in children), strict=True)
    assert (migrated.count("True"), sorted(added)) == (1, ["11", "12", "13", "14"])


def test_the_owner_and_others_keep_their_rights(url, admin):
    admin.execute("CREATE ROLE shop; CREATE ROLE analyst")
    try:
        admin.execute(f"GRANT CREATE ON DATABASE {admin.info.dbname} TO shop; SET ROLE shop")
        write_sample(admin)
        admin.execute("GRANT SELECT ON ALL TABLES IN SCHEMA runner_store TO analyst; RESET ROLE")
        assert open_store(url).migrate()
        rights = """SELECT DISTINCT tableowner,
                        has_table_privilege('analyst', 'runner_store.' || tablename, 'SELECT')
                    FROM pg_tables WHERE schemaname = 'runner_store'"""
        assert admin.execute(rights).fetchall() == [("shop", True)]
    finally:
        admin.execute("RESET ROLE; DROP OWNED BY shop, analyst CASCADE; DROP ROLE shop, analyst")


def test_a_view_of_the_applications_is_not_dropped(store, admin):
    admin.execute("CREATE VIEW backlog AS SELECT count(*) FROM runner_store.jobs")
    with pytest.raises(StoreError, match=r"Drop the view backlog"):
        store.migrate()
    assert admin.execute("SELECT * FROM backlog").fetchall() == [(9,)]


@pytest.mark.parametrize("on_postgres", [False, True])
def test_an_export_from_the_release_imports(request, on_postgres):
    spec = request.getfixturevalue("url") if on_postgres else ":memory:"
    with closing(open_store(spec)) as store, (HERE / "export_format_1.jsonl").open() as export:
        assert import_jobs(store, export) == 7
        assert [each[2:] for each in store.jobs.counts()] == [("failed", 2), ("queued", 4), ("queued", 1)]
        assert_memory_is_kept(store)
