"""A daemon inside an asyncio program."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from runner.daemon.lifecycle import Lifecycle
from runner.execution import shutdown
from runner.execution.context import call_on_loop
from runner.execution.engine import Engine


async def serve(engine: Engine, prepare: Callable[[], Lifecycle]) -> None:
    """Cancelling it stops the daemon as `stop()` does: running chains end first."""
    loop = asyncio.get_running_loop()
    shutdown.before_running(engine)
    started: list[Lifecycle] = []
    cancelled = False
    over = asyncio.Event()

    def begin() -> None:  # off the loop, since opening the store can block
        started.append(prepare())
        engine.coroutines.lent = loop
        started[0].finished.then(lambda: setattr(engine.coroutines, "lent", None))
        started[0].finished.then(lambda: call_on_loop(loop, over.set))
        if cancelled:
            started[0].request_stop()
        started[0].run_in_background(is_awaited=True)

    try:
        await asyncio.to_thread(begin)
        await over.wait()
    except asyncio.CancelledError:
        cancelled = True
        if started:
            started[0].request_stop()
            await over.wait()
            started[0].raise_failure()
        raise
    while shutdown.signals:  # the signal is about to act, and the program must not run on before that
        await asyncio.sleep(0.01)
    started[0].raise_failure()
