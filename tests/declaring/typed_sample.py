"""Checked by mypy, never run. Strict mode reports an unused ignore, so each one below expects an error."""

import queue
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, assert_type

from runner import (
    Caller,
    Context,
    Handler,
    HandlerStatus,
    Item,
    Job,
    PeriodicCaller,
    Runner,
    cron,
    first_run,
    limit,
    load_dir,
    max_failures,
    named,
    on,
    on_failure,
    periodic,
    populate,
    priority,
    process,
    repeat,
    retry,
    then,
    thread,
    timeout,
    trigger,
    watch,
)


class Shop(Runner, name="shop"):
    @on("a", "b")
    @then("c")
    @named("n")
    @priority(1)
    @retry(3, delay="1s", backoff=1.5, max_delay=timedelta(hours=1), on=(OSError, ValueError))
    @timeout(1.5)
    @limit(2, rate="10/s")
    @max_failures(3, stop=True)
    @periodic("15m", offset=30, tz="UTC", overlap="queue")
    @cron("@daily")
    @first_run
    @thread
    @process
    def marked(self, a: int, /, b: str = "", *, c: bool = False) -> bytes:
        return b""

    @first_run()
    @thread(False)
    @process(True)
    @repeat(3, delay=1)
    async def awaited(self, a: int) -> str:
        return ""

    @populate("a")
    def items(self) -> Iterator[Item]:
        yield Item(1, priority=2)

    @trigger(queue.Queue[int]())
    @staticmethod
    def static(event: int) -> int:
        return event

    @classmethod
    @watch(Path("in"), "*.csv")
    def of_class(cls, path: Path) -> Path:
        return path

    @on_failure
    def alert(self, error: Exception, ctx: Context) -> None:
        assert_type(self.caller, Caller)
        assert_type(ctx.handler, str)
        assert_type(ctx.attempt, int)
        assert_type(ctx.cancelled, bool)
        assert_type(ctx.scheduled_at, datetime | None)
        assert_type(ctx.job_id, int | None)
        ctx.sleep("1s")
        ctx.sh(["ls", Path()])
        ctx.log.info("text")
        ctx.sh(3)  # type: ignore[arg-type]


async def methods_keep_their_types(shop: Shop) -> None:
    assert_type(shop.marked(1, b="", c=True), bytes)
    assert_type(await shop.awaited(1), str)
    assert_type(shop.items(), Iterator[Item])
    assert_type(Shop.static(1), int)
    assert_type(Shop.of_class(Path()), Path)
    shop.marked("1")  # type: ignore[arg-type]
    shop.marked(1, d=2)  # type: ignore[call-arg]
    await shop.awaited()  # type: ignore[call-arg]
    shop.alert(1, 2)  # type: ignore[arg-type]


async def calls() -> None:
    assert_type(load_dir("runners", recursive=True, on_error=print), list[type[Runner]])
    with Caller(Shop, Shop(), store="state.db", workers=2) as caller:
        assert_type(caller.add(Shop(), name="eu"), Caller)
        assert_type(caller.run("a", self=1, tags=2), list[Any])
        assert_type(await caller.arun("a"), list[Any])
        assert_type(caller.run_handler("shop.n", name=1), Any)
        assert_type(caller.run_where(lambda handler: handler.priority > 0), list[Any])
        assert_type(caller.handlers, tuple[Handler, ...])
        assert_type(caller.join("1s"), bool)
        assert_type(caller.running, bool)
        assert_type(caller.status(), dict[str, HandlerStatus])
        assert_type(caller.status()["shop.n"].executed, int)
        assert_type(caller.enqueue("a", a=1), list[Job])
        assert_type(await caller.aenqueue("a"), list[Job])
        assert_type(caller.using(queue="q", delay=5).enqueue("a"), list[Job])
        assert_type(caller.enqueue_many("a", [{"a": 1}]), int)
        assert_type(caller.work(drain=True), dict[str, int])
        assert_type(caller.jobs.get(1), Job)

    @caller.on_error
    def report(error: BaseException) -> int:
        return 0

    @caller.use
    def trace(ctx: Context, call: Callable[[], Any]) -> Any:
        return call()

    assert_type(report(ValueError()), int)
    daemon = assert_type(PeriodicCaller(Shop, tz="UTC").start(a=1), PeriodicCaller)
    daemon.tick()
    daemon.poke("a")
    daemon.pause()
    daemon.resume("a")
    await daemon.serve()
    assert_type(daemon.upcoming("a", 3), list[datetime])
    assert_type(daemon.wait(1), bool)
    assert_type(daemon.stop(), bool)


def misuse(caller: Caller) -> None:
    on(1)  # type: ignore[arg-type]
    priority("high")  # type: ignore[arg-type]
    retry(3, on="OSError")  # type: ignore[arg-type]
    timeout(None)  # type: ignore[arg-type]
    limit(rate=10)  # type: ignore[arg-type]
    periodic(1, overlap="never")  # type: ignore[arg-type]
    Caller(object())  # type: ignore[arg-type]
    caller.run(["a"])  # type: ignore[arg-type]
    caller.on_error(3)  # type: ignore[type-var]
    _ = caller.status()["shop.n"].exceuted  # type: ignore[attr-defined]
