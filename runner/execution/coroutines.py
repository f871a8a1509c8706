"""Awaits coroutine handlers: on a loop that the caller owns, or on one that the program lends."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import Any

from runner.errors import InterruptedRun, UsageError
from runner.execution import shutdown
from runner.execution.attempt import Body
from runner.execution.context import call_on_loop, running_loop
from runner.execution.run import Run

_CLOSING_SECONDS = 2.0


class Coroutines:
    def __init__(self) -> None:
        #: The program's loop, while it is serving.
        self.lent: asyncio.AbstractEventLoop | None = None
        self._lock = threading.RLock()
        self._own: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None
        self._bodies: dict[Body, asyncio.AbstractEventLoop] = {}
        self._tasks: set[asyncio.Task[None]] = set()  # a loop holds its tasks only weakly

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        if self.lent is not None:
            return self.lent
        with self._lock:
            if self._own is None:
                loop = Context().run(asyncio.new_event_loop)  # it would keep this run's variables for good
                thread = threading.Thread(target=self._serve, args=(loop,), name="runner-loop", daemon=True)
                thread.start()
                self._own = loop, thread
            return self._own[0]

    def is_serving(self, loop: object) -> bool:
        return loop is self.lent or (self._own is not None and loop is self._own[0])

    def runs_on(self, loop: object) -> list[Run]:
        """The runs that cannot end unless that loop turns."""
        return [
            body.run
            for body, its_loop in self._bodies.copy().items()
            if its_loop is loop and not body.done.is_open
        ]

    def start(self, body: Body, awaitable: Awaitable[Any]) -> None:
        name = body.run.handler.name
        with self._lock:  # or `close` could take the loop away
            loop = body.run.chain.loop or self.loop
            if loop is running_loop():
                _discard(awaitable)
                raise UsageError(
                    f"{name} needs the event loop that this call would block. Use `await arun(...)`."
                )
            self._bodies[body] = loop
        engine = body.run.chain.engine
        engine.context(body.run)  # before another thread can ask for it
        engine.changes.notify()  # a `join` on that loop must give up
        if not call_on_loop(loop, self._begin, body, awaitable):
            _discard(awaitable)
            self.end_stranded()

    def spawn(self, awaitable: Awaitable[Any], done: Callable[[Any, BaseException | None], None]) -> Any:
        """Await something for a source. Returns a function that cancels it."""
        loop, started = self.loop, list[asyncio.Future[Any]]()

        def begin() -> None:
            started.append(asyncio.ensure_future(awaitable))
            started[0].add_done_callback(lambda task: done(*_outcome(task)))

        if not call_on_loop(loop, begin):
            done(None, asyncio.CancelledError())
        return lambda: call_on_loop(loop, lambda: started[0].cancel())

    def end_stranded(self) -> None:
        """Fail the runs whose loop stopped under them, which would otherwise be waited for in vain."""
        for body, loop in self._bodies.copy().items():
            gone = loop.is_closed() or (
                shutdown.exiting and not loop.is_running() and not self.is_serving(loop)
            )
            if gone and self._bodies.pop(body, None) is not None and not body.done.is_open:
                body.finish(error=_interrupted(body))

    def close(self) -> None:
        with self._lock:
            if self._own is None or not all(run.lingering for run in self.runs_on(self._own[0])):
                return
            (loop, thread), self._own = self._own, None
        call_on_loop(loop, loop.stop)
        if thread is not threading.current_thread():
            thread.join(_CLOSING_SECONDS)

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:  # it cancels what is left, and closes
                asyncio.set_event_loop(runner.get_loop())
                try:
                    loop.run_forever()
                finally:
                    with self._lock:  # a handler may have stopped it, and later runs then need another
                        if self._own is not None and self._own[0] is loop:
                            self._own = None
        finally:
            self.end_stranded()

    def _begin(self, body: Body, awaitable: Awaitable[Any]) -> None:
        task = asyncio.create_task(self.await_body(body, awaitable), name=body.run.handler.name)
        self._tasks.add(task)
        task.add_done_callback(lambda _: self._ended(task, body, awaitable))

    def _ended(self, task: asyncio.Task[None], body: Body, awaitable: Awaitable[Any]) -> None:
        self._tasks.discard(task)
        if self._bodies.pop(body, None) and not body.done.is_open:  # cancelled before its first step
            _discard(awaitable)
            body.finish(error=_interrupted(body))

    @staticmethod
    async def await_body(body: Body, awaitable: Awaitable[Any]) -> None:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task is not None
        context = body.run.chain.engine.context(body.run)
        with context.hooked(kill=lambda: call_on_loop(loop, task.cancel)):
            try:
                result = await awaitable
                await context.refuse_unawaited()
            except GeneratorExit:
                raise
            except asyncio.CancelledError as error:
                by_the_loop = task.cancelling() and not context.aborted  # as at the end of `asyncio.run`
                body.finish(error=_interrupted(body) if by_the_loop else error)
            except BaseException as error:
                body.finish(error=error)
            else:
                body.finish(result)


def _interrupted(body: Body) -> InterruptedRun:
    return InterruptedRun(
        f"The event loop stopped before {body.run.handler.name} had ended. "
        "To wait for background runs, use `async with caller`."
    )


def _outcome(task: asyncio.Future[Any]) -> tuple[Any, BaseException | None]:
    if task.cancelled():
        return None, asyncio.CancelledError()
    return (None, task.exception()) if task.exception() else (task.result(), None)


def _discard(awaitable: Awaitable[Any]) -> None:
    if asyncio.iscoroutine(awaitable):
        awaitable.close()
