"""`using(connection=)`, with each driver, on a real server."""

import asyncio
import inspect
import json
from contextlib import asynccontextmanager

import pytest
from job_support import counts
from support import PATIENCE

from runner import KeyInUse, Runner
from runner.errors import StoreError, UsageError

psycopg = pytest.importorskip("psycopg", reason="the postgres extra is not installed")
asyncpg, psycopg2, sqlalchemy = map(pytest.importorskip, ("asyncpg", "psycopg2", "sqlalchemy"))
orm, aio = pytest.importorskip("sqlalchemy.orm"), pytest.importorskip("sqlalchemy.ext.asyncio")

DRIVERS = ["psycopg", "psycopg2", "async psycopg", "asyncpg"]
LAYERS = [f"{layer} on {driver}" for layer in ("session", "connection") for driver in DRIVERS]


class Shop(Runner):
    def on_ship(self, order):
        return order


async def done(result):
    return await result if inspect.isawaitable(result) else result


@asynccontextmanager
async def transaction(kind, url):
    """Gives the connection, and whatever has its `commit` and `rollback`."""
    layer, _, driver = kind.rpartition(" on ")
    if layer:
        is_async = "async" in driver
        address = url.replace("postgresql:", f"postgresql+{driver.split()[-1]}:")
        engine = (aio.create_async_engine if is_async else sqlalchemy.create_engine)(address)
        session = aio.AsyncSession if is_async else orm.Session
        connection = ends = session(engine) if layer == "session" else await done(engine.connect())
    elif driver == "asyncpg":
        connection = await asyncpg.connect(url)
        await connection.set_type_codec("json", encoder=json.dumps, decoder=json.loads, schema="pg_catalog")
        await (ends := connection.transaction()).start()
    else:
        connect = {"psycopg": psycopg, "psycopg2": psycopg2, "async psycopg": psycopg.AsyncConnection}[driver]
        connection = ends = await done(connect.connect(url))
    try:
        yield connection, ends
    finally:
        await done(connection.close())
        if layer:
            await done(engine.dispose())


@pytest.mark.parametrize("kind", [*DRIVERS, *LAYERS])
def test_a_rollback_leaves_no_job_and_a_commit_wakes_the_worker(kind, postgres_url, new_caller):
    caller = new_caller(Shop, store=postgres_url).start()

    async def attempt(end):
        async with transaction(kind, postgres_url) as (connection, ends):
            within = caller.using(connection=connection, label="100% é?", meta={"a": "b"})
            many, one = (
                (within.aenqueue_many, within.aenqueue)
                if "async" in kind
                else (within.enqueue_many, within.enqueue)
            )
            job = await done(one(Shop.on_ship, order="100% é?"))
            assert await done(many("ship", [{"order": 1}] * 2)) == 2
            await caller.using(connection=connection, key="k").aenqueue("ship", order=1)
            with pytest.raises(KeyInUse):
                await caller.using(connection=connection, key="k").aenqueue("ship", order=2)
            await caller.using(connection=connection, key="k", replace=True).aenqueue("ship", order=3)
            assert counts(caller) == {}
            await done(getattr(ends, end)())
            return job

    asyncio.run(attempt("rollback"))
    assert asyncio.run(attempt("commit")).wait(8) == "100% é?"  # the spare wake-up comes after 10 s
    assert [job.wait(PATIENCE) for job in caller.jobs.list()] == [3, 1, 1, "100% é?"]
    caller.stop()


@pytest.mark.parametrize("kind", ["asyncpg", "async psycopg"])
def test_a_cancelled_enqueue_leaves_the_transaction_usable_and_no_job(kind, postgres_url, new_caller):
    caller = new_caller(Shop, store=postgres_url)

    async def main(rival):
        async with transaction(kind, postgres_url) as (connection, ends):
            within = caller.using(connection=connection, key="k")
            task = asyncio.create_task(within.aenqueue("ship", order=1))
            async with asyncio.timeout(PATIENCE):
                while not rival.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall():
                    await asyncio.sleep(0.005)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            rival.rollback()
            await connection.execute("CREATE TABLE orders (id int)")
            await ends.commit()

    with psycopg.connect(postgres_url) as rival:
        caller.using(connection=rival, key="k").enqueue("ship", order=1)
        asyncio.run(main(rival))
        assert rival.execute("SELECT count(*) FROM public.orders").fetchall() == [(0,)]
    assert counts(caller) == {}


def test_outside_a_transaction_the_job_is_committed_at_once(postgres_url, new_caller):
    caller = new_caller(Shop, store=postgres_url)

    async def main():
        async with asyncpg.create_pool(postgres_url, min_size=1) as pool, pool.acquire() as connection:
            await caller.using(connection=connection).aenqueue("ship", order=1)
            assert not connection.is_in_transaction()
            with pytest.raises(UsageError, match="needs `await aenqueue"):
                caller.using(connection=connection).enqueue("ship", order=1)
            with pytest.raises(UsageError, match="got a value of type Pool"):
                await caller.using(connection=pool).aenqueue("ship", order=1)

    asyncio.run(main())
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        caller.using(connection=connection).enqueue("ship", order=2)
        assert counts(caller) == {"queued": 2}


def test_a_scoped_session_is_that_of_the_calling_thread(postgres_url, new_caller):
    caller = new_caller(Shop, store=postgres_url)
    engine = sqlalchemy.create_engine(postgres_url.replace("postgresql:", "postgresql+psycopg:"))
    session = orm.scoped_session(orm.sessionmaker(engine))
    caller.using(connection=session).enqueue("ship", order=1)
    asyncio.run(caller.using(connection=session).aenqueue("ship", order=2))
    session.commit()
    assert counts(caller) == {"queued": 2}
    engine.dispose()


def test_connections_that_cannot_serve_are_refused(postgres_url, new_caller):
    caller = new_caller(Shop, store=postgres_url)
    other = sqlalchemy.create_engine("sqlite://")
    with orm.Session(other) as session, pytest.raises(UsageError, match="got one to sqlite"):
        caller.using(connection=session).enqueue("ship", order=1)
    other.dispose()
    failed = psycopg2.connect(postgres_url)
    with pytest.raises(psycopg2.Error):
        failed.cursor().execute("SELECT 1 / 0")
    with pytest.raises(StoreError, match="transaction is aborted"):
        caller.using(connection=failed).enqueue("ship", order=1)
    failed.close()
    with pytest.raises(UsageError, match="closed"):
        caller.using(connection=failed).enqueue("ship", order=1)
