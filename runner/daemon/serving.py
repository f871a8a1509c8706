"""A daemon inside an asyncio program."""

from __future__ import annotations

import asyncio

from runner.daemon.lifecycle import Lifecycle
from runner.execution import shutdown
from runner.execution.context import call_on_loop


async def serve(lifecycle: Lifecycle) -> None:
    """Cancelling it stops the daemon as `stop()` does: running chains end first."""
    loop, over = asyncio.get_running_loop(), asyncio.Event()
    coroutines = lifecycle.daemon.engine.coroutines
    coroutines.lent, lifecycle.is_owned = loop, True
    lifecycle.finished.then(lambda: setattr(coroutines, "lent", None))
    lifecycle.finished.then(lambda: call_on_loop(loop, over.set))
    lifecycle.run_in_background(is_awaited=True)  # it joins the store there, since that can block
    try:
        await over.wait()
    except asyncio.CancelledError:
        lifecycle.request_stop()
        await over.wait()
        lifecycle.raise_failure()
        raise
    while shutdown.signals:  # the signal is about to act, and the program must not run on before that
        await asyncio.sleep(0.01)
    lifecycle.raise_failure()
