"""The clock behind `simulate`. Threads are real, but only one runs at a time, so each run is repeatable."""

from __future__ import annotations

import itertools
import math
import threading
from collections import Counter
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from functools import partial
from heapq import heappop, heappush
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from runner.clock import Clock
from runner.daemon.lifecycle import Lifecycle
from runner.declaring.handler import Handler
from runner.errors import UsageError
from runner.execution.attempt import Body
from runner.execution.duty import Duty
from runner.execution.engine import Engine
from runner.execution.pool import Pool, Task
from runner.execution.run import Run
from runner.execution.timer import Timer
from runner.sources.loops import LoopMark

if TYPE_CHECKING:
    import asyncio

#: A simulation is taken to be endless if time stands still for this many runs of a handler: the first
#: for a loop with no set number of turns, the second for any other.
MOST_TURNS_AT_ONCE, MOST_RUNS_AT_ONCE = 5_000, 50_000
#: Sums of floats drift, and a turn that is due at `until` must still be in.
_DRIFT_SECONDS = 1e-4


class _Sleeper:
    def __init__(self, condition: Callable[[], object], deadline: float) -> None:
        self.condition, self.deadline = condition, deadline
        self.baton: SimpleQueue[None] = SimpleQueue()


class VirtualClock(Clock):
    """Time moves only when every thread is waiting on it, and then jumps to the earliest wake-up."""

    virtual = True

    def __init__(self) -> None:
        self.time = 0.0
        self._driver = threading.current_thread()
        self._baton: SimpleQueue[None] = SimpleQueue()
        self._threads = Pool("runner-simulated", 100_000)
        self._pools: list[_VirtualPool] = []
        self._sleepers: list[_Sleeper] = []
        self._due: dict[Duty, float] = {}
        self._lifecycle: Lifecycle | None = None
        self._end = math.inf
        self._runs_at_once = Counter[Handler]()
        #: Whether a handler has run since the sources last looked: it may have fed a queue or written a file.
        self._has_news = True

    def now(self) -> float:
        return self.time

    def monotonic(self) -> float:
        return self.time

    def wait(self, event: threading.Event, seconds: float | None) -> bool:
        return self.wait_for(event.is_set, seconds)

    def wait_for(self, condition: Callable[[], object], seconds: float | None) -> bool:
        deadline = math.inf if seconds is None else self.time + seconds
        if not condition() and deadline > self.time:
            if threading.current_thread() is self._driver:
                self._has_news = True
                self._run_until(condition, deadline)
            else:
                self._sleepers.append(sleeper := _Sleeper(condition, deadline))
                self._baton.put(None)
                sleeper.baton.get()
        return bool(condition())

    def take_over(self, engine: Engine) -> None:
        """Give the engine threads, a timer and event loops that keep this time."""
        pools = [_VirtualPool(self, each.size) for each in (engine.helpers, engine.threads, engine.workers)]
        engine.helpers, engine.threads, engine.workers = self._pools = pools
        timer = Timer(self, _raise)
        self._due[timer.duty] = math.inf
        engine.provide(timer=timer, coroutines=_VirtualLoops(engine))

    def drive(self, lifecycle: Lifecycle, end: float) -> None:
        """Be the daemon's thread until `end`, and then stop it."""
        daemon = lifecycle.daemon
        self._lifecycle, self._end = lifecycle, end
        self._due.update(dict.fromkeys(daemon.duties, self.time))
        ending = lifecycle.ending
        ending.idle = lambda seconds: self.wait_for(lambda: daemon.lane or ending.may_end(), None)
        try:
            lifecycle.start_up.step()
            while not daemon.stopping and daemon.interruption is None:
                self._run_until(lambda: daemon.lane or daemon.stopping, math.inf)
                daemon.lane.take_round()
                self._has_news = True
                lifecycle.start_up.step()
        except BaseException as error:
            daemon.interruption = error
        lifecycle.wind_down()
        self._threads.rest()
        lifecycle.raise_failure()

    def count_run(self, run: Run) -> None:
        """Stop a simulation in which time would never move."""
        handler = run.handler
        self._runs_at_once[handler] += 1
        count = self._runs_at_once[handler]
        if count < MOST_TURNS_AT_ONCE or self._lifecycle is None or self._lifecycle.daemon.stopping:
            return
        is_open_loop = any(isinstance(mark, LoopMark) and mark.times < 0 for mark in handler.marks.sources)
        if is_open_loop or count >= MOST_RUNS_AT_ONCE:
            self._lifecycle.daemon.crash(
                UsageError(
                    f"{handler.name} ran {count:,} times at one instant of simulate(), so time would never "
                    "move. Give its loop a `delay` or a number of `times`, or its source an end."
                )
            )

    def hand_to(self, task: Task) -> None:
        """Run a task on another thread, until it ends or waits."""

        def run() -> None:
            try:
                task()
            finally:
                self._baton.put(None)

        outer, self._baton = self._baton, SimpleQueue()  # the asker need not be the driver
        self._threads.submit(run)
        self._baton.get()
        self._baton, self._has_news = outer, True

    def _run_until(self, condition: Callable[[], object], deadline: float) -> None:
        while not condition():
            if self._step_something():
                continue
            if self.time >= deadline:
                return
            if self._has_news and self._lifecycle is not None:
                self._has_news = False
                for source in self._lifecycle.daemon.looking:
                    source.look()
                continue
            following = min(deadline, *self._due.values(), *(each.deadline for each in self._sleepers))
            if following > self._end + _DRIFT_SECONDS:
                assert self._lifecycle is not None
                self.time, self._end = max(self.time, self._end), math.inf
                self._lifecycle.request_stop()
            elif following == math.inf:
                raise UsageError(
                    "simulate() is stuck: every handler waits for something that nothing will do."
                )
            else:
                self.time = following
                self._runs_at_once.clear()

    def _step_something(self) -> bool:
        for sleeper in self._sleepers:
            if sleeper.deadline <= self.time or sleeper.condition():
                self._sleepers.remove(sleeper)
                sleeper.baton.put(None)
                self._baton.get()
                self._has_news = True
                return True
        for pool in self._pools:
            if task := pool.take():
                self.hand_to(task)
                return True
        for duty, due in self._due.items():
            if due <= self.time or duty.woken:
                self._due[duty] = math.inf
                if (delay := duty.step()) is not None:
                    later = max(self.time + delay, math.nextafter(self.time, math.inf))
                    self._due[duty] = later if delay > 0 else self.time
                return True
        return False


class _VirtualPool(Pool):
    def __init__(self, clock: VirtualClock, size: int) -> None:
        super().__init__("runner-simulated", size)
        self._clock = clock
        self._tasks: list[tuple[int, int, Task]] = []
        self._numbers = itertools.count()
        self._busy = 0

    def submit(self, task: Task, priority: int = 0) -> None:
        if getattr(task, "future", None) is not None and getattr(task, "life", None) is None:
            self._clock.hand_to(task)  # now, since its asker may block on the Future, unseen by the clock
        else:
            heappush(self._tasks, (-priority, next(self._numbers), task))

    def take(self) -> Task | None:
        if not self._tasks or self._busy >= self.size:
            return None
        self._busy += 1
        return partial(self._run, heappop(self._tasks)[2])

    def _run(self, task: Task) -> None:
        try:
            task()
        finally:
            self._busy -= 1


class _VirtualLoops:
    """Awaits each coroutine on a loop of its own, reused when free, so that `ctx.sleep` can hold it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._free: list[asyncio.AbstractEventLoop] = []

    def start(self, body: Body, awaitable: Awaitable[Any]) -> None:
        from runner.execution.coroutines import Coroutines

        self._engine.helpers.submit(
            partial(copy_context().run, self._run, Coroutines.await_body(body, awaitable))
        )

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

    def end_stranded(self) -> None:
        """These loops never stop under a run."""

    def close(self) -> None:
        while self._free:
            self._free.pop().close()


def _raise(error: BaseException) -> None:
    raise error
