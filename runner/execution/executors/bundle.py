"""One caller's executors. Each starts on first need, and again after `close`."""

from __future__ import annotations

import contextvars
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from runner.clock import Clock
from runner.errors import expected
from runner.execution.executors.threads import ThreadPool
from runner.execution.limiter import Limiter
from runner.execution.timer import Timer
from runner.execution.waiting import Latch

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from runner.execution.executors.child import Around
    from runner.execution.executors.coroutines import Coroutines
    from runner.execution.executors.external import External
    from runner.execution.executors.processes import Processes

#: Beyond this many at once, `@thread` runs wait by priority.
MOST_THREADS = 256
#: A thread that has outlived its timeout keeps no worker's place, while there are no more than this.
MOST_GIVEN_UP = 100
_STEP_THREADS = 8


class Executors:
    """`simulate` passes a subclass that keeps virtual time."""

    def __init__(self, clock: Clock, workers: int, coroutines: int) -> None:
        self.clock = clock
        #: Whether the bound on coroutines came from the number of workers, and so changes with it.
        self.coroutines_follow_workers = False
        #: The user's own, which runs `@process` handlers in place of our children.
        self.external: Executor | None = None
        #: Entered in a child around all that it does. It must be picklable.
        self.around_child: Around | None = None
        self._start_afresh(workers, coroutines)

    def _start_afresh(self, workers: int, coroutines: int) -> None:
        #: For bodies under `@timeout`, which must never wait for a thread.
        self.helpers = self.new_pool("runner-helper", sys.maxsize)
        #: For what comes between the waits of a coroutine run, where that cannot happen on the loop.
        self.steps = self.new_pool("runner-steps", _STEP_THREADS)
        self.threads = self.new_pool("runner-thread", MOST_THREADS)
        #: For items and jobs: threads for the plain ones, and places for the coroutines.
        self.workers = self.new_pool("runner-worker", workers)
        self.coroutine_places = Limiter(coroutines)
        self.children = Limiter(max(4, os.cpu_count() or 1) if self.external is None else MOST_THREADS)
        self.given_up: set[Latch] = set()
        self._lock = threading.RLock()
        self._started: dict[str, Any] = {}

    def new_pool(self, name: str, size: int) -> ThreadPool:
        return ThreadPool(name, size)

    def new_timer(self) -> Timer:
        timer = Timer("runner-timer", self.clock, _log_timer_error)
        contextvars.Context().run(timer.service.start)  # this run's variables would keep the caller alive
        weakref.finalize(self, timer.service.stop, 0).atexit = False
        return timer

    def new_coroutines(self) -> Coroutines:
        from runner.execution.executors.coroutines import Coroutines

        coroutines = Coroutines(self.steps)
        weakref.finalize(self, coroutines.close).atexit = False
        return coroutines

    @property
    def timer(self) -> Timer:
        timer: Timer = self._started.get("timer") or self._start("timer", self.new_timer)
        return timer

    @property
    def coroutines(self) -> Coroutines:
        coroutines: Coroutines = self._started.get("loop") or self._start("loop", self.new_coroutines)
        return coroutines

    def new_processes(self) -> Processes | External:
        from runner.execution.executors.external import External
        from runner.execution.executors.processes import Processes

        if self.external is not None:
            return External(self.external, self.around_child)
        return Processes(self.around_child)

    @property
    def processes(self) -> Processes | External:
        processes: Processes | External = self._start("processes", self.new_processes)
        return processes

    @property
    def has_loop(self) -> bool:
        return "loop" in self._started

    @property
    def has_children(self) -> bool:
        return "processes" in self._started

    def scale(self, workers: int) -> None:
        self.workers.resize(workers)
        if self.coroutines_follow_workers:
            self.coroutine_places.resize(workers)

    def use_external(self, executor: object) -> None:
        from concurrent.futures import Executor

        if not isinstance(executor, Executor):
            fix = (
                "For a Dask client, pass client.get_executor()." if hasattr(executor, "get_executor") else ""
            )
            raise expected("executor", "a concurrent.futures.Executor", executor, fix)
        self.external = executor
        self.children.resize(MOST_THREADS)

    def give_up_thread(self, ended: Latch) -> None:
        """Count a thread that has outlived its timeout. Past the bound each costs a worker's place."""

        def count(change: Callable[[Latch], None]) -> None:
            with self._lock:
                change(ended)
                self.workers.withhold("given up", max(0, len(self.given_up) - MOST_GIVEN_UP))

        count(self.given_up.add)
        ended.then(lambda: count(self.given_up.discard))

    def end_children(self) -> None:
        """End the idle `@process` children now, and the busy ones when their runs end."""
        if processes := self._started.pop("processes", None):
            processes.close()

    def close(self, is_idle: Callable[[], bool]) -> None:
        """Let go of threads, the loop and children, as far as no run needs them."""
        self.end_children()
        with self._lock:
            # Taken before looking, so that a run which another thread starts is seen or gets a new one.
            timer = self._started.pop("timer", None)
            if not (idle := is_idle()) and timer:
                self._started["timer"] = timer
        if idle and self.has_loop:
            self.coroutines.close()
        if idle and timer:
            timer.service.stop()
        self.helpers.rest(all_done=idle and not self.given_up)
        for pool in (self.steps, self.threads, self.workers):
            pool.rest(all_done=idle)

    def after_fork(self) -> None:
        self._inherited = vars(self).copy()  # collecting a waiting run would set off those behind it
        self._start_afresh(self.workers.size, self.coroutine_places.size)

    def _start(self, name: str, make: Callable[[], Any]) -> Any:
        with self._lock:
            if name not in self._started:
                self._started[name] = make()
            return self._started[name]


def _log_timer_error(error: BaseException) -> None:
    from runner.execution import logs

    logs.usable(None).critical("A timer's callback failed", exc_info=error)
