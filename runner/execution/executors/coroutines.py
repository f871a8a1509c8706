"""Awaits coroutine handlers: on a loop that the caller owns, or on one that the program lends."""

from __future__ import annotations

import asyncio
import sys
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Generator
from contextvars import Context
from types import coroutine
from typing import Any

from runner.errors import InterruptedRun, UsageError
from runner.execution import exit_hook
from runner.execution.body import Body
from runner.execution.run import Executor, Run
from runner.execution.waiting import Callback, call_on_loop, running_loop

_CLOSING_SECONDS = 2.0
#: The most steps between two turns of the loop, so that a flood of runs keeps no other task waiting.
_STEPS_AT_ONCE = 50


class _Inbox:
    """Steps for one loop. A burst of them costs one crossing."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.steps: deque[Callback] = deque()
        self._is_expected = False

    def put(self, step: Callback) -> bool:
        """False if the loop has closed."""
        self.steps.append(step)
        if self._is_expected:
            return True
        self._is_expected = True
        if running_loop() is self.loop:
            self.loop.call_soon(self._take, context=Context())
            return True
        return Context().run(call_on_loop, self.loop, self._take)

    def _take(self) -> None:
        steps = self.steps
        try:
            for _ in range(_STEPS_AT_ONCE):
                if not steps:
                    break
                steps.popleft()()
        finally:
            self._is_expected = False
            if steps:
                self._is_expected = True
                self.loop.call_soon(self._take)
                time.sleep(0)  # or a worker would wait 5 ms for the GIL after each statement to its store


class Coroutines:
    """As an executor it takes the steps of coroutine runs on the loop itself, so that they need no thread."""

    def __init__(self, fallback: Executor) -> None:
        #: Takes the steps whose loop has closed.
        self._fallback = fallback
        self._lock = threading.RLock()
        self._lent: _Inbox | None = None
        self._own: _Inbox | None = None
        self._thread: threading.Thread | None = None
        #: Through their runs they also keep the tasks, which a loop holds only weakly.
        self._bodies: dict[Body, asyncio.AbstractEventLoop] = {}

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        return self._inbox().loop

    def lend(self, loop: asyncio.AbstractEventLoop | None) -> None:
        """Use the program's loop, until this is called with None."""
        self._lent = None if loop is None else _Inbox(loop)

    def is_serving(self, loop: object) -> bool:
        return any(inbox is not None and inbox.loop is loop for inbox in (self._lent, self._own))

    def runs_on(self, loop: object) -> list[Run]:
        """The runs that cannot end unless that loop turns."""
        return [body.run for body, its in self._bodies.copy().items() if its is loop and not body.is_open]

    def submit(self, task: Callback, priority: int = 0, /) -> None:
        inbox = self._lent or self._own or self._inbox()
        if not inbox.put(task) or inbox.loop.is_closed():
            self._evacuate(inbox)

    def start(self, body: Body, awaitable: Awaitable[Any]) -> None:
        run = body.run
        loop = None if run.keeps_thread else running_loop()
        if loop is not None and (run.executor is self or loop is run.request.loop):
            self._bodies[body] = loop
            self._begin(loop, body, awaitable)
            run.goes_on_in_task = not run.state.marks.timeout
            return
        with self._lock:  # or `close` could take the loop away
            loop = run.request.loop or self.loop
            if loop is running_loop():
                _discard(awaitable)
                raise _would_block(run.handler.name)
            self._bodies[body] = loop
        if not call_on_loop(loop, self._begin, loop, body, awaitable):
            _discard(awaitable)
            self.end_stranded()

    def spawn(self, awaitable: Awaitable[Any], done: Callable[[Any, BaseException | None], None]) -> Callback:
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
        is_exiting = exit_hook.is_exiting
        if self._lent is not None and self._lent.loop.is_closed():
            self._evacuate(self._lent)
        for body, loop in self._bodies.copy().items():
            gone = loop.is_closed() or (is_exiting and not loop.is_running() and not self.is_serving(loop))
            if gone and self._bodies.pop(body, None) is not None and not body.is_open:
                body.finish(error=_interrupted(body))

    def close(self) -> None:
        with self._lock:
            own, thread = self._own, self._thread
            if own is None or thread is None or not all(run.lingering for run in self.runs_on(own.loop)):
                return
            self._own = self._thread = None
        call_on_loop(own.loop, own.loop.stop)
        if thread is not threading.current_thread():
            thread.join(_CLOSING_SECONDS)

    def _inbox(self) -> _Inbox:
        if self._lent is not None:
            return self._lent
        with self._lock:
            if self._own is None:
                own = _Inbox(Context().run(asyncio.new_event_loop))  # it would keep this run's variables
                thread = threading.Thread(target=self._serve, args=(own,), name="runner-loop", daemon=True)
                Context().run(thread.start)
                self._own, self._thread = own, thread
            return self._own

    def _evacuate(self, inbox: _Inbox) -> None:
        while inbox.steps:
            try:
                self._fallback.submit(inbox.steps.popleft())
            except IndexError:  # another thread is at it too
                return

    def _serve(self, own: _Inbox) -> None:
        try:
            with asyncio.Runner(
                loop_factory=lambda: own.loop
            ) as runner:  # it cancels what is left, and closes
                asyncio.set_event_loop(runner.get_loop())
                try:
                    own.loop.run_forever()
                finally:
                    with self._lock:  # a handler may have stopped it, and later runs then need another
                        if self._own is own:
                            self._own = None
        finally:
            self._evacuate(own)
            self.end_stranded()

    def _begin(self, loop: asyncio.AbstractEventLoop, body: Body, awaitable: Awaitable[Any]) -> None:
        waiter = await_body(body, awaitable, self._bodies)
        waiter.send(None)  # into its `try`, so that it hears of a cancellation that comes before its turn
        # Not `create_task`, whose factory may be an eager one that would run the handler inside this step.
        body.run.task = asyncio.Task(waiter, loop=loop, name=body.run.handler.name)


@coroutine
def _pause() -> Generator[None, None, None]:
    yield


async def await_body(body: Body, awaitable: Awaitable[Any], under_way: dict[Body, Any]) -> None:
    """Its task must be `body.run.task` by the time that it is past its first pause."""
    run, result, task = body.run, None, None
    error: BaseException | None = None
    try:
        await _pause()
        task = run.task
        if _is_aborted(run):
            raise asyncio.CancelledError
        result = await awaitable
        if run.context is not None and run.context.unawaited:
            await run.context.refuse_unawaited()
    except GeneratorExit as raised:
        if task is None or running_loop() is None or asyncio.current_task() is not task:
            _discard(awaitable)
            raise  # not the handler's own: this coroutine is being closed
        error = raised
    except asyncio.CancelledError as cancelled:
        _discard(awaitable)
        by_the_loop = (task or run.task).cancelling() and not _is_aborted(run)  # as when `asyncio.run` ends
        error = _interrupted(body) if by_the_loop else cancelled
    except BaseException as raised:
        error = raised
    run.task = None
    try:
        body.finish(result, error)
    finally:
        error = None  # else this frame and the traceback would keep each other alive
        under_way.pop(body, None)


def _is_aborted(run: Run) -> bool:
    return run.request.is_aborted or (run.context is not None and run.context.is_aborted)


def _would_block(name: str) -> UsageError:
    message = f"{name} needs the event loop that this call would block. Use `await arun(...)`."
    return UsageError(_gevent_error(name) or message)


def _interrupted(body: Body) -> InterruptedRun:
    name = body.run.handler.name
    fix = "To wait for background runs, use `async with caller`."
    return InterruptedRun(_gevent_error(name) or f"The event loop stopped before {name} had ended. {fix}")


def _gevent_error(name: str) -> str | None:
    monkey = sys.modules.get("gevent.monkey")
    if monkey is None or not monkey.is_module_patched("threading"):
        return None
    return (
        f"{name} is a coroutine, and gevent has replaced the threads that its event loop needs. "
        "Make it a plain method, or patch with thread=False."
    )


def _outcome(task: asyncio.Future[Any]) -> tuple[Any, BaseException | None]:
    if task.cancelled():
        return None, asyncio.CancelledError()
    return (None, task.exception()) if task.exception() else (task.result(), None)


def _discard(awaitable: Awaitable[Any]) -> None:
    if asyncio.iscoroutine(awaitable):
        awaitable.close()
