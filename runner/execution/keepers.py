"""An async layer that is entered and left from outside its task: by a thread, or by many runs in turn.

Both halves run in one task of its own, as task groups and cancel scopes demand.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context, ContextVar, Token, copy_context
from typing import Any

from runner.clock import Clock
from runner.errors import InterruptedRun, UsageError
from runner.execution.layers import Ending, Layer, unwrap
from runner.execution.waiting import Latch, call_on_loop, running_loop

#: How often a thread that waits for a loop looks whether that still turns.
_LOOK_SECONDS = 0.25


async def opened(latch: Latch) -> None:
    """`Latch.wait` for a task."""
    if not latch.is_open:
        loop, event = asyncio.get_running_loop(), asyncio.Event()
        latch.then(lambda: call_on_loop(loop, event.set))
        await event.wait()


class Keeper:
    """If the loop ends first, it awaits `before_leaving` and leaves the layer then."""

    def __init__(
        self,
        layer: Layer,
        loop: asyncio.AbstractEventLoop,
        before_leaving: Callable[[], Awaitable[object]] | None = None,
    ) -> None:
        self.layer, self.loop, self._before_leaving = layer, loop, before_leaving
        self.entered, self.left, self._asked = Latch(), Latch(), Latch()
        #: What the layer's `enter` gave, and then its `leave`.
        self.entry: Ending = None, InterruptedRun(f"The event loop stopped before {layer.name} began.")
        self.ending: Ending = None, None
        #: As they were at its `yield`.
        self.variables = Context()

    def start(self, variables: Context) -> None:
        def begin() -> None:
            self._task = asyncio.Task(self._keep(), loop=self.loop, name=self.layer.name, context=variables)
            self._task.add_done_callback(lambda _: self._end())

        if not call_on_loop(self.loop, begin):
            self._end()

    def leave(self, ending: Ending, clock: Clock) -> Ending:
        """From another thread, or between two turns of the loop."""
        if not self.left.is_open:
            self.ending = ending
            self._asked.open()
        while not self.left.is_open and not self.loop.is_closed():
            if self.loop.is_running():
                self.left.wait(clock, _LOOK_SECONDS)
            else:
                self.loop.run_until_complete(opened(self.left))
        return self.ending

    async def _keep(self) -> None:
        try:
            self.entry = await self.layer.enter(), None
        except BaseException as error:
            self.entry = None, error
        if not self.entry[0]:
            return
        self.variables = copy_context()
        self.entered.open()
        try:
            await opened(self._asked)
        except asyncio.CancelledError:
            if self._before_leaving is not None:
                await self._before_leaving()
        self.ending = await self.layer.leave(*self.ending)

    def _end(self) -> None:
        self.entered.open()
        self.left.open()


class BlockingLayer(Layer):
    """Async middleware around a plain handler, whose thread waits for it and sees its context variables."""

    def __init__(self, layer: Layer, loop: asyncio.AbstractEventLoop, clock: Clock) -> None:
        if loop is running_loop():
            raise UsageError(f"{layer.name} needs the event loop that this call would block. Use `arun`.")
        self._keeper, self._clock = Keeper(layer, loop), clock
        self._tokens: list[tuple[ContextVar[Any], Token[Any]]] = []
        self.value = None

    async def enter(self) -> bool:
        keeper, before = self._keeper, copy_context()
        keeper.start(before.copy())
        keeper.entered.wait(self._clock)
        for variable, value in keeper.variables.items():
            if variable not in before or before[variable] is not value:
                self._tokens.append((variable, variable.set(value)))
        return bool(unwrap(keeper.entry))

    async def leave(self, result: Any, error: BaseException | None) -> Ending:
        for variable, token in self._tokens:
            variable.reset(token)
        if self._keeper.left.is_open:
            return None, error or InterruptedRun(f"The event loop stopped under {self._keeper.layer.name}.")
        return self._keeper.leave((result, error), self._clock)
