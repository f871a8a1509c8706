"""The clock behind `simulate`. Threads are real, but only one runs at a time, so each run is repeatable."""

from __future__ import annotations

import itertools
import math
import threading
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from functools import partial
from heapq import heappop, heappush
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from runner.clock import Clock, Subscription
from runner.errors import UsageError
from runner.execution.body import Body
from runner.execution.executors.bundle import Executors
from runner.execution.executors.threads import ThreadPool
from runner.execution.run import Run
from runner.execution.service import Service
from runner.execution.timer import Timer
from runner.execution.waiting import Callback

if TYPE_CHECKING:
    import asyncio

#: Sums of floats drift, and a turn that is due at `until` must still be in.
_DRIFT_SECONDS = 1e-4


class _Sleeper:
    def __init__(self, condition: Callable[[], object], deadline: float) -> None:
        self.condition, self.deadline = condition, deadline
        self.baton: SimpleQueue[None] = SimpleQueue()


class VirtualClock(Clock):
    """Time moves only when every thread is waiting on it, and then jumps to the earliest wake-up."""

    def __init__(self) -> None:
        self.time = 0.0
        #: When `on_end` is called, once.
        self.end = math.inf
        self.on_end: Callback = lambda: None
        #: Called before time moves, if a handler has run: it may have fed a queue or written a file.
        self.on_news: Callback = lambda: None
        self.has_news = True
        self.pools: list[_VirtualPool] = []
        self._driver = threading.current_thread()
        self._baton: SimpleQueue[None] = SimpleQueue()
        self._threads = ThreadPool("runner-simulated", 100_000)
        self._sleepers: list[_Sleeper] = []
        self._due: dict[Service, float] = {}

    def now(self) -> float:
        return self.time

    def monotonic(self) -> float:
        return self.time

    def wait(self, event: threading.Event, seconds: float | None) -> bool:
        return self.wait_for(event.is_set, seconds)

    def wait_for(
        self, condition: Callable[[], object], seconds: float | None, wakeups: Subscription | None = None
    ) -> bool:
        """It sees every change, so it needs no wake-ups."""
        deadline = math.inf if seconds is None else self.time + seconds
        if not condition() and deadline > self.time:
            if threading.current_thread() is self._driver:
                self.has_news = True
                self._run_until(condition, deadline)
            else:
                self._sleepers.append(sleeper := _Sleeper(condition, deadline))
                self._baton.put(None)
                sleeper.baton.get()
        return bool(condition())

    async def sleep_on_loop(self, seconds: float, wakeups: Subscription) -> bool:
        return self.sleep(seconds, wakeups)

    def drive(self, service: Service) -> None:
        """Step it whenever it is due or woken."""
        self._due[service] = self.time

    def close(self) -> None:
        self._threads.rest()

    def hand_to(self, task: Callback) -> None:
        """Run a task on another thread, until it ends or waits."""

        def run() -> None:
            try:
                task()
            finally:
                self._baton.put(None)

        outer, self._baton = self._baton, SimpleQueue()  # the asker need not be the driver
        self._threads.submit(run)
        self._baton.get()
        self._baton, self.has_news = outer, True

    def _run_until(self, condition: Callable[[], object], deadline: float) -> None:
        while not condition():
            if self._step_something():
                continue
            if self.time >= deadline:
                return
            if self.has_news:
                self.has_news = False
                self.on_news()
                continue
            following = min(deadline, *self._due.values(), *(each.deadline for each in self._sleepers))
            if following > self.end + _DRIFT_SECONDS:
                self.time, self.end = max(self.time, self.end), math.inf
                self.on_end()
            elif following == math.inf:
                raise UsageError(
                    "simulate() is stuck: every handler waits for something that nothing will do."
                )
            else:
                self.time = following

    def _step_something(self) -> bool:
        for sleeper in self._sleepers:
            if sleeper.deadline <= self.time or sleeper.condition():
                self._sleepers.remove(sleeper)
                sleeper.baton.put(None)
                self._baton.get()
                self.has_news = True
                return True
        for pool in self.pools:
            if task := pool.take():
                self.hand_to(task)
                return True
        for service, due in self._due.copy().items():
            if due <= self.time or service.woken:
                self._due[service] = math.inf
                if (delay := service.step()) is not None:
                    later = max(self.time + delay, math.nextafter(self.time, math.inf))
                    self._due[service] = later if delay > 0 else self.time
                return True
        return False


class _VirtualPool(ThreadPool):
    def __init__(self, clock: VirtualClock, size: int) -> None:
        super().__init__("runner-simulated", size)
        self._clock = clock
        self._tasks: list[tuple[int, int, Callback]] = []
        self._numbers = itertools.count()
        self._busy = 0

    def submit(self, task: Callback, priority: int = 0, /) -> None:
        if isinstance(task, Run) and task.future is not None and task.began is None and not task.places:
            self._clock.hand_to(task)  # now, since its asker may block on the Future, unseen by the clock
        else:
            heappush(self._tasks, (-priority, next(self._numbers), task))

    def take(self) -> Callback | None:
        if not self._tasks or self._busy >= self.places:
            return None
        self._busy += 1
        return partial(self._run, heappop(self._tasks)[2])

    def _run(self, task: Callback) -> None:
        try:
            task()
        finally:
            self._busy -= 1


class _VirtualLoops:
    """Awaits each coroutine on a loop of its own, reused when free, so that `ctx.sleep` can hold it."""

    def __init__(self, executors: Executors) -> None:
        self._executors = executors
        self._free: list[asyncio.AbstractEventLoop] = []

    def submit(self, task: Callback, priority: int = 0, /) -> None:
        self._executors.steps.submit(task)

    def start(self, body: Body, awaitable: Awaitable[Any]) -> None:
        import asyncio

        from runner.execution.executors.coroutines import await_body

        async def in_task() -> None:
            body.run.task = asyncio.current_task()
            await await_body(body, awaitable, {})

        self._executors.helpers.submit(partial(copy_context().run, self._run, in_task()))

    def spawn(self, awaitable: Awaitable[Any], done: Callable[[Any, BaseException | None], None]) -> Any:
        try:
            value = self._run(awaitable)
        except Exception as error:
            done(None, error)
        else:
            done(value, None)
        return lambda: None

    def _run(self, awaitable: Awaitable[Any]) -> Any:
        import asyncio

        loop = self._free.pop() if self._free else asyncio.new_event_loop()
        try:
            return loop.run_until_complete(awaitable)
        finally:
            self._free.append(loop)

    def is_serving(self, loop: object) -> bool:
        return False

    def runs_on(self, loop: object) -> list[Run]:
        return []

    def end_stranded(self) -> None:
        """These loops never stop under a run."""

    def close(self) -> None:
        while self._free:
            self._free.pop().close()


class VirtualExecutors(Executors):
    """Threads, a timer and event loops that keep virtual time."""

    clock: VirtualClock

    def new_pool(self, name: str, size: int) -> ThreadPool:
        self.clock.pools.append(pool := _VirtualPool(self.clock, size))
        return pool

    def new_timer(self) -> Timer:
        timer = Timer("runner-timer", self.clock, _raise)
        self.clock.drive(timer.service)
        return timer

    def new_coroutines(self) -> Any:
        return _VirtualLoops(self)


def _raise(error: BaseException) -> None:
    raise error
