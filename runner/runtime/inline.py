"""`work(inline=True)`: jobs of every kind on the calling thread, as a test inside a transaction needs."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Coroutine
from contextlib import closing
from contextvars import copy_context
from typing import Any

from runner.runtime.ticking import TickedScheduler

#: While jobs wait at a `@limit`, or run in another worker, it looks this often.
_LOOK_SECONDS = 0.005


class InlineScheduler(TickedScheduler):
    def drain(self, await_here: Callable[[Coroutine[Any, Any, Any]], Any] | None) -> None:
        """Unless `await_here` is given, coroutines share one event loop, which turns on this thread."""
        env = self._env
        with closing(asyncio.Runner(loop_factory=asyncio.new_event_loop)) as loop:
            env.inline = (
                threading.get_ident(),
                await_here or (lambda it: loop.run(it, context=copy_context())),
            )
            try:
                self.open()
                self.tick()
                while not self.finished.is_open:
                    self._parts.serial.wait(_LOOK_SECONDS)
                    self.tick()
            finally:
                env.inline = None
                self.stop()
