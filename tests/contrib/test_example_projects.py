"""The FastAPI and Celery examples. The Django one is the project of the other tests here."""

import signal

import pytest
from example_projects import copy_example
from support import PATIENCE, wait_until, write

from runner import Caller

CARRIER = """
    import asyncio
    from fastapi import FastAPI

    app = FastAPI()
    gate = asyncio.Event()

    @app.post("/parcels")
    async def parcels(body: dict):
        if body["order"] < 0:
            print("holding", flush=True)
            await gate.wait()
        return {"parcel": f"P-{body['order']}"}

    @app.post("/release")
    async def release():
        gate.set()
"""


@pytest.fixture
def serve(python):
    def start(app, **env):
        server = python("-m", "uvicorn", app, "--host", "127.0.0.1", "--port", 0, "--no-access-log", env=env)
        return server, server.expect("Uvicorn running on").split()[4]

    return start


@pytest.mark.long
@pytest.mark.timeout(300)
def test_fastapi_shares_its_client_and_pool_with_jobs_and_closes_them_last(serve, postgres_url, tmp_path):
    httpx, *_ = map(pytest.importorskip, ("httpx", "fastapi", "psycopg_pool", "uvicorn"))
    import psycopg

    copy_example("fastapi_shop", tmp_path)
    write(tmp_path / "carrier.py", CARRIER)
    carrier, carrier_url = serve("carrier:app")
    shop, url = serve("shop:app", DATABASE_URL=postgres_url, CARRIER_URL=carrier_url, NO_PROXY="127.0.0.1")
    client = httpx.Client(timeout=PATIENCE, trust_env=False, headers={"Connection": "close"})
    with client, psycopg.connect(postgres_url, autocommit=True) as database:

        def buy(*ids):
            return client.post(f"{url}/orders", json=[{"id": each, "item": "lamp"} for each in ids])

        def shipped():
            return database.execute("SELECT count(*) FROM orders WHERE parcel = 'P-' || id").fetchone()[0]

        assert buy(5000, 5000).status_code == 500  # rolls back, with its first job
        for first in range(1, 2000, 100):  # or on a busy machine one request outlasts the timeout
            assert buy(*range(first, min(first + 100, 2000))).status_code == 202
        for count in range(199, 2000, 200):  # all of them may take longer than one wait allows
            wait_until(lambda count=count: shipped() >= count, "the parcels")
        assert shipped() == 1999
        buy(-1)
        carrier.expect("holding")
        shop.signal(signal.SIGTERM)
        shop.expect("Waiting for application shutdown")
        client.post(f"{carrier_url}/release")
        shop.expect("Application shutdown complete")
        assert shipped() == 2000
    with Caller(store=postgres_url) as caller:
        jobs = caller.jobs.list(limit=3000)
    assert len(jobs) == 2000 and {(job.state, job.attempts) for job in jobs} == {("succeeded", 1)}


def test_the_project_that_came_from_celery(python, tmp_path):
    def output(*arguments):
        program = python(*arguments)
        assert program.wait() == 0, program.err
        return program.out

    copy_example("from_celery", tmp_path)
    output("tasks.py")
    app = ("--app", "tasks:caller")
    assert "Invoice 7: received 12.00" in output("-m", "runner", "worker", *app, "--drain")
    assert "Charged 1200 cents" in output("-m", "runner", "run", *app, "--handler", "Billing.total")
