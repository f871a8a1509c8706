"""Checked by mypy and pyright, never run. Both report an unused ignore, so each one expects an error."""

from dataclasses import dataclass
from typing import Any, assert_type

from runner import Caller, Context, Job, Runner, injected, limit, on, queued, retry, then, thread, timeout


@dataclass
class Order:
    id: int


class Parcel: ...


class Client: ...


class Shop(Runner):
    @queued(queue="post")
    @retry(3)
    @timeout("5s")
    @limit(2)
    @then("count")
    async def on_ship(self, order: Order, http: Client = injected, ctx: Context = injected) -> Parcel:
        return Parcel()

    @thread
    @on("count")
    def count(self, shelf: str, *, deep: bool = False) -> int:
        assert_type(self.caller.enqueue(self.count, shelf="a"), Job[int])
        return 1

    def on_audit(self, ctx: Context, year: int) -> list[str]:
        return []

    async def on_close(self, ctx: Context) -> None: ...


async def right(caller: Caller, shop: Shop, order: Order) -> None:
    job = assert_type(caller.enqueue(Shop.on_ship, order=order), Job[Parcel])
    assert_type(job.wait(), Parcel)
    assert_type(job.refresh().result, Parcel | None)
    assert_type(job.created, bool)
    assert_type(caller.enqueue(Shop.on_ship, order), Job[Parcel])
    assert_type(caller.enqueue(shop.on_ship, order=order), Job[Parcel])
    assert_type(caller.enqueue(Shop.count, shelf="a", deep=True), Job[int])
    assert_type(caller.enqueue(Shop.on_audit, year=2030), Job[list[str]])
    assert_type(caller.enqueue(shop.on_audit, year=2030), Job[list[str]])
    assert_type(caller.enqueue(Shop.on_close), Job[None])
    assert_type(await caller.aenqueue(Shop.on_ship, order=order), Job[Parcel])
    assert_type(caller.using(key="k", replace=True, meta={"a": "b"}).enqueue(Shop.count, shelf="a"), Job[int])
    assert_type(await caller.using(delay=1).aenqueue(Shop.count, shelf="a"), Job[int])
    assert_type(caller.enqueue("ship", anything=1), list[Job[Any]])
    assert_type(caller.enqueue_many(Shop.count, [{"shelf": "a"}]), int)
    assert_type(caller.jobs.list(key="k", before=7), list[Job[Any]])


async def wrong(caller: Caller, shop: Shop, order: Order) -> None:
    caller.enqueue(Shop.on_ship, order="seven")  # type: ignore
    caller.enqueue(Shop.on_ship, ordr=order)  # type: ignore
    caller.enqueue(Shop.on_ship)  # type: ignore
    caller.enqueue(Shop.on_shpi, order=order)  # type: ignore
    caller.enqueue(shop.on_ship, order=7)  # type: ignore
    caller.enqueue(Shop.on_audit, year="2030")  # type: ignore
    caller.enqueue(Shop.on_audit)  # type: ignore
    caller.using(queue="q").enqueue(Shop.count, shelf=1)  # type: ignore
    await caller.aenqueue(Shop.count, shelf="a", deep=None)  # type: ignore
    caller.jobs.list(lable="x")  # type: ignore
