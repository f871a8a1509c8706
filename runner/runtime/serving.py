"""A scheduler inside an asyncio program."""

from __future__ import annotations

import asyncio
from contextlib import suppress

from runner.execution import shutdown
from runner.execution.executors.coroutines import Coroutines
from runner.execution.waiting import call_on_loop
from runner.runtime.scheduler import Scheduler

#: A signal that lands on another thread does not wake the loop, so it never sleeps longer.
_LOOK_SECONDS = 1.0


async def serve(scheduler: Scheduler, coroutines: Coroutines) -> None:
    """Cancelling it stops the scheduler as `stop()` does: running chains end first."""
    loop, over = asyncio.get_running_loop(), asyncio.Event()
    coroutines.lend(loop)
    scheduler.is_owned = True
    scheduler.finished.then(lambda: coroutines.lend(None))
    scheduler.finished.then(lambda: call_on_loop(loop, over.set))
    scheduler.run_in_background()  # it joins the store there, since that can block
    try:
        while not over.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS):
                    await over.wait()
    except asyncio.CancelledError:
        scheduler.request_stop()
        await over.wait()
        scheduler.raise_failure()
        raise
    while shutdown.signals:  # the signal is about to act, and the program must not run on before that
        await asyncio.sleep(0.01)
    scheduler.raise_failure()
