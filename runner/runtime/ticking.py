"""A scheduler with no threads of its own, for `tick`: whoever calls it does what has come due."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence

from runner.declaring.handler import Handler
from runner.errors import UsageError
from runner.execution.engine import Engine
from runner.execution.environment import Environment
from runner.execution.executors.serial import SerialExecutor
from runner.execution.state import HandlerState
from runner.execution.waiting import Callback
from runner.runtime.assembly import Options
from runner.runtime.lifecycle import Phase
from runner.runtime.placement import Placement
from runner.runtime.scheduler import Scheduler

#: While a stop waits for `@thread` runs, it looks this often.
_LOOK_SECONDS = 0.005


class _DeferredWorkers:
    """Stands for the workers: their tasks wait for the thread that ticks."""

    places = 1

    def __init__(self) -> None:
        self.tasks: deque[Callback] = deque()

    def submit(self, task: Callback, priority: int = 0, /) -> None:
        self.tasks.appendleft(task) if priority else self.tasks.append(task)


class _TickedPlacement(Placement):
    def __init__(self, env: Environment, serial: SerialExecutor) -> None:
        super().__init__(env, serial)
        self.workers = self.errands = _DeferredWorkers()

    def takes_a_thread(self, state: HandlerState) -> bool:
        return True


class TickedScheduler(Scheduler):
    _new_placement = _TickedPlacement

    def __init__(self, engine: Engine, options: Options) -> None:
        super().__init__(engine, options)
        self._ticking = threading.Lock()
        self._parts.runs.failures.are_raised = True
        workers = self._parts.placement.workers
        assert isinstance(workers, _DeferredWorkers)
        self._tasks = workers.tasks

    def tick(self) -> None:
        if not self._ticking.acquire(blocking=False):
            raise UsageError("tick() was called during another tick.")
        try:
            self._driver = threading.current_thread()
            try:
                self._step()
            except BaseException as error:
                self._lifecycle.interrupt(error)
            if self._lifecycle.is_ending:
                self._wind_down()
                self.raise_failure()
        finally:
            self._driver = None
            self._ticking.release()

    def poke(self, handlers: Sequence[Handler]) -> None:
        """Between ticks it takes effect at once, so that a `@thread` handler starts."""
        super().poke(handlers)
        if self._ticking.acquire(blocking=False):
            try:
                self._parts.timer.empty_inbox()
            finally:
                self._ticking.release()

    def _step(self) -> None:
        parts = self._parts
        while self._lifecycle.phase is Phase.STARTING and self._do_some():
            continue
        parts.timer.empty_inbox()
        for source in self.sources:
            source.poll()
        self.context.second_passed()
        parts.timer.service.step()
        for service in parts.services.all:
            service.wake()
        while self._do_some() and not self._lifecycle.is_ending:
            continue
        if parts.journal is not None:
            parts.journal.hurry()
            parts.journal.service.step()

    def _do_some(self) -> bool:
        """Do what waits for no timer, and say whether there was any."""
        parts, was_starting = self._parts, not self._lifecycle.has_started
        parts.timer.empty_inbox()
        if was_starting and self._lifecycle.has_started:
            return True
        woken = [service for service in parts.services.all if service.woken]
        if not (woken or parts.serial or self._tasks):
            return parts.timer.has_mail
        for service in woken:
            service.step()
        parts.serial.take_round()
        for _ in range(len(self._tasks)):
            self._tasks.popleft()()
        return True

    def _start_services(self) -> None:
        """`tick` steps them."""

    def _idle(self) -> None:
        self._parts.timer.service.step()
        if not self._do_some() and not self._lifecycle.has_reached(Phase.DRAINED):
            self._parts.serial.wait(_LOOK_SECONDS)
            for service in self._parts.services.all:
                service.wake()

    def _wind_down(self) -> None:
        if not self.finished.is_open:
            self._driver = threading.current_thread()
            self._take_turns()
            self._finish()

    def _wait_until_stopped(self, timeout: float | None) -> bool:
        if self._ticking.acquire(timeout=-1 if timeout is None else timeout):
            try:
                self._wind_down()
            finally:
                self._ticking.release()
        return super()._wait_until_stopped(timeout)

    def wait(self, timeout: float | None = None) -> bool:
        """No thread would look meanwhile, so it answers as of the last tick."""
        return self._parts.coordinator.is_spent() or super().wait(timeout)
