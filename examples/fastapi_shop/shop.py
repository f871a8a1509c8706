"""Views and jobs in one process, on one event loop, with one HTTP client and one pool of connections."""

import asyncio
import os
from contextlib import asynccontextmanager

import httpx
from fastapi import FastAPI
from psycopg_pool import AsyncConnectionPool
from pydantic import BaseModel

from runner import Caller, Runner, retry

DATABASE_URL = os.environ["DATABASE_URL"]
CARRIER_URL = os.environ["CARRIER_URL"]


class Order(BaseModel):
    id: int
    item: str


class Shop(Runner):
    def __init__(self, http: httpx.AsyncClient, pool: AsyncConnectionPool):
        self.http, self.pool = http, pool

    @retry(4, delay="10s")
    async def on_ship(self, order: Order):
        answer = await self.http.post("/parcels", json={"order": order.id})
        parcel = answer.raise_for_status().json()["parcel"]
        async with self.pool.connection() as connection:
            await connection.execute("UPDATE orders SET parcel = %s WHERE id = %s", [parcel, order.id])


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with (
        httpx.AsyncClient(base_url=CARRIER_URL) as http,
        AsyncConnectionPool(DATABASE_URL, open=False) as pool,
        Caller(Shop(http, pool), store=DATABASE_URL, coroutines=20, graceful=False) as caller,
        asyncio.TaskGroup() as tasks,
    ):
        async with pool.connection() as connection:
            await connection.execute(
                "CREATE TABLE IF NOT EXISTS orders (id int UNIQUE, item text, parcel text)"
            )
        app.state.pool, app.state.caller = pool, caller
        worker = tasks.create_task(caller.awork())
        yield
        worker.cancel()  # running jobs end first, and only then are the pool and the client closed


app = FastAPI(lifespan=lifespan)


@app.post("/orders", status_code=202)
async def buy(orders: list[Order]):
    jobs = []
    async with app.state.pool.connection() as connection:  # the orders and their jobs, or neither
        for order in orders:
            await connection.execute("INSERT INTO orders VALUES (%s, %s)", [order.id, order.item])
            jobs.append(
                await app.state.caller.using(connection=connection).aenqueue(Shop.on_ship, order=order)
            )
    return {"jobs": [job.id for job in jobs]}
