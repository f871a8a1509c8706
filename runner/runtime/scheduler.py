"""A running caller, as other threads see it: they start it, stop it and wait for it.

Two threads do its work. The scheduler's thread owns all that decides when: timers, overlap,
start-up and shutdown. The thread that calls `run` takes the plain handlers' turns, and closes up afterwards.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import partial

from runner.declaring.handler import Handler
from runner.errors import LoadError, StoreError, StoreUnavailable, UsageError
from runner.execution import shutdown
from runner.execution.engine import Engine
from runner.execution.reporting import is_reporting
from runner.execution.waiting import Callback, Latch, running_loop
from runner.runtime.assembly import Assembly, NewPlacement, Options
from runner.runtime.lifecycle import Phase
from runner.runtime.listings import lacking
from runner.runtime.placement import Placement
from runner.runtime.services import RETRY_SECONDS
from runner.runtime.source import Source, SourceContext

#: The wall clock is read this often, since a monotonic wait notices neither a jump nor a suspend.
_CLOCK_CHECK_SECONDS = 0.9
#: A signal that lands on another thread does not wake the main one, so that one never sleeps longer.
_MAIN_THREAD_SECONDS = 1.0
#: During start-up and shutdown, some sources go idle without notifying us, so poll this often.
_TRANSITION_SECONDS = 0.05
#: A service stuck in the user's code, such as a blocked iterator, is left behind after this long.
_JOIN_SECONDS = 1.0


class Scheduler:
    """`tick` and `simulate` use subclasses that start no threads, and step the services themselves."""

    _new_placement: NewPlacement = Placement

    def __init__(self, engine: Engine, options: Options) -> None:
        self._engine, self._env, self._options = engine, engine.env, options
        self._parts = Assembly(engine.env, engine.errors, options, type(self)._new_placement)
        self._lifecycle = self._parts.lifecycle
        self.pid = os.getpid()
        #: The thread that is inside `run()`, if any.
        self.blocked_thread: int | None = None
        #: Whether `run` or `serve` will raise the failure, so that `stop` and `wait` must leave it.
        self.is_owned = False
        #: Opens when all is over.
        self.finished = Latch()
        #: Opens when the user's code calls `stop`, even during a retirement.
        self.stop_called = Latch()
        #: How the jobs that it worked have ended.
        self.count_jobs: Callable[[], dict[str, int]] = dict
        #: The thread that is taking the plain handlers' turns.
        self._driver: threading.Thread | None = None
        self._background: threading.Thread | None = None
        self._is_open = self._is_abandoned = False
        self._leaving = threading.Lock()

    @property
    def context(self) -> SourceContext:
        return self._parts.context

    @property
    def sources(self) -> list[Source]:
        """Add to it before the start."""
        return self._parts.coordinator.sources

    @property
    def lateness(self) -> float:
        """Seconds by which the scheduler's thread is overdue."""
        return self._parts.timer.service.lateness

    @property
    def summary(self) -> dict[str, int]:
        return self.count_jobs()

    def attach(self) -> None:
        """Become the caller's one scheduler."""
        self._engine.before_running()
        self._engine.scheduler, self._engine.errors.arguments = self, self._options.arguments
        self._options.pauses.listener = self._parts.refresh

    def open(self) -> None:
        """Join the store and start the services: whatever is wrong with that is raised here."""
        try:
            self._open()
        except BaseException:
            self._finish()
            raise

    def detach_if_unstarted(self) -> None:
        """Or whoever stops the caller would wait for a scheduler that is never going to run."""
        if not self._is_open:
            self._finish()

    def run(self) -> None:
        """Give this thread to plain handlers until it has stopped."""
        self.blocked_thread, self.is_owned = threading.get_ident(), True
        self._parts.runs.failures.are_raised = True
        try:
            self._serve()
        finally:
            shutdown.settle()
        self.raise_failure()

    def run_in_background(self) -> None:
        thread = threading.Thread(
            target=copy_context().run, args=(self._serve,), name="runner-serial", daemon=True
        )
        thread.start()
        self._background = thread

    def on_ready(self, callback: Callback) -> None:
        """Call it when the `@first_run` handlers have run."""
        self._parts.coordinator.ready.then(callback)

    def poke(self, handlers: Sequence[Handler]) -> None:
        for handler in handlers:
            if lacking(handler, self._options.arguments):
                handler.require(self._options.arguments, "It cannot be poked: call it with run() instead.")
        if self._lifecycle.is_ending:  # no error, or a handler that pokes would fail when a stop came first
            self._env.log.warning("%s was poked too late: the caller is stopping", handlers[0].name)
        else:
            self._parts.timer.call_soon(partial(self._parts.coordinator.poke, handlers))

    def scale(self, workers: int) -> None:
        self._parts.scale(workers)

    def request_stop(self) -> None:
        """Safe in a signal handler."""
        self._lifecycle.move_to(Phase.STOPPING)

    def retire(self) -> None:
        """Stop for a successor: fire nothing new, but let all that is under way end as it would have."""
        self._lifecycle.move_to(Phase.RETIRING)

    def stop(self, timeout: float | None = None) -> bool:
        self.stop_called.open()
        self.request_stop()
        if self._would_wait_for_itself() or shutdown.in_signal_handler():
            return self.finished.is_open
        return self._wait_until_stopped(timeout)

    def wait(self, timeout: float | None = None) -> bool:
        """Until it has stopped, or no source can fire again."""
        if self._would_wait_for_itself() and not self.finished.is_open:
            raise UsageError("wait() would wait for the handler or event loop that called it.")
        spent = Latch()
        self._parts.timer.call_soon(partial(self._parts.coordinator.when_spent, spent))
        spent.then(self._lifecycle.changes.notify)
        return self._wait(lambda: self.finished.is_open or spent.is_open, timeout)

    def abandon(self) -> list[str]:
        """Give up on the runs still going, and name them. The store will have them as interrupted."""
        runs = self._parts.runs.open.copy() | self._env.running.copy()
        self._is_abandoned = self._lifecycle.is_cut_short = True
        self.request_stop()
        self._env.kill()  # first: once this process has left the store, another may start the same work
        self._leave_store()
        self._env.abort()
        return sorted(
            {run.handler.name for run in runs if run.began is not None or not run.request.expendable}
        )

    def would_fail_reload(self, name: str) -> bool:
        """Whether a failure of this handler now would fail the reload, and leave the old process firing."""
        return any(step.name == name for step in self._parts.coordinator.readiness_steps())

    def report_failed_reload(self, reason: str) -> None:
        self._parts.report.reload_error = reason
        self._parts.runs.report_own(
            "reload", LoadError(f"The reload failed, so the last good code keeps running. {reason}")
        )
        if self._parts.membership is not None:
            self._parts.membership.publish_again()

    def report_broken_file(self, error: LoadError) -> None:
        self._parts.report.lasting_problems.append(f"A runner file is not loaded. {error}")
        self.on_ready(partial(self._parts.runs.report_own, "load", error))

    def raise_failure(self) -> None:
        self._lifecycle.raise_error()

    def _open(self) -> None:
        self._is_open = True
        self._join_store()
        self._start_services()

    def _start_services(self) -> None:
        parts = self._parts
        for source in self.sources:
            source.listen()
        parts.timer.repeat(_CLOCK_CHECK_SECONDS, self.context.second_passed)
        for service in (parts.timer.service, *parts.services.all):
            parts.placement.variables.copy().run(service.start)

    def _join_store(self) -> None:
        store, membership = self._options.store, self._parts.membership
        while store and membership and not self._lifecycle.is_ending:
            try:
                membership.join()
                for source in self.sources:
                    source.recall()
                return
            except StoreUnavailable as error:
                if "://" in store.location:  # more likely a wrong URL than an outage
                    raise
                self.context.warn("outage", "Waiting for the store: %s", error)
                time.sleep(RETRY_SECONDS)

    def _serve(self) -> None:
        self._driver = threading.current_thread()
        try:
            if not self._is_open:
                self._open()
        except BaseException as error:
            self._lifecycle.fail(error)
        else:
            self._take_turns()
        self._finish()

    def _take_turns(self) -> None:
        lifecycle, serial = self._lifecycle, self._parts.serial
        while not lifecycle.has_reached(Phase.DRAINED) and not lifecycle.is_cut_short:
            try:
                if lifecycle.is_ending and shutdown.was_forced():
                    return
                serial.take_round() if serial else self._idle()
            except BaseException as error:
                lifecycle.interrupt(error)

    def _idle(self) -> None:
        """No plain handler has a turn to take."""
        parts = self._parts
        if self._lifecycle.is_firing:
            is_main = self._driver is threading.main_thread()
            parts.serial.wait(_MAIN_THREAD_SECONDS if is_main else 10 * _MAIN_THREAD_SECONDS)
            return
        # If its thread has died, the waits and the shutdown that it was in charge of must still end.
        parts.timer.service.step() if parts.timer.service.stopped else parts.timer.service.wake()
        with self._env.changes.subscribed(parts.serial.wake):
            parts.serial.wait(_TRANSITION_SECONDS)

    def _wait_until_stopped(self, timeout: float | None) -> bool:
        return self._wait(lambda: self.finished.is_open, timeout)

    def _wait(self, condition: Callable[[], bool], timeout: float | None) -> bool:
        done = self._lifecycle.changes.wait_for(condition, timeout)
        if self.finished.is_open:
            if self._background not in (None, threading.current_thread()):
                self._background.join(_JOIN_SECONDS)
            shutdown.settle()
            if not self.is_owned:
                self.raise_failure()
        return done

    def _would_wait_for_itself(self) -> bool:
        loop = running_loop()
        return bool(
            self._driver is threading.current_thread()
            or self._parts.placement.is_inside
            or self._env.own_runs()
            or is_reporting()
            or (loop and self._env.executors.coroutines.is_serving(loop))
        )

    def _finish(self) -> None:
        engine, lifecycle = self._engine, self._lifecycle
        try:
            self._close()
            is_awaited = self.is_owned or len(lifecycle.changes.subscribers) > 1
            if self._background is not None and lifecycle.error is not None and not is_awaited:
                self._env.log.error("The caller has stopped", exc_info=lifecycle.error)
        finally:
            self._driver = None
            self._options.pauses.listener = lambda change: None
            engine.errors.arguments = {}
            for state in self._env.states.copy().values():
                state.period = None
            lifecycle.move_to(Phase.DRAINED)
            if not shutdown.signals:
                self._env.carry_on()
            engine.scheduler = None  # last, since another start may follow at once
            self.finished.open()
            lifecycle.move_to(Phase.STOPPED)

    def _close(self) -> None:
        """Let go of threads, files and the store. One part's error keeps no other open."""
        parts = self._parts
        if parts.runs.open and not self._lifecycle.has_reached(Phase.DRAINED) and not self._is_abandoned:
            self.abandon()
        for service in (parts.timer.service, *parts.services.all):
            service.stop(0 if self._is_abandoned else _JOIN_SECONDS)
        for source in self.sources:
            try:
                source.close()
            except Exception as error:
                self._env.log.error("A source could not be closed", exc_info=error)
        if not self._is_abandoned:
            while parts.serial and not parts.serial.halted:  # for a value that came at the last moment
                parts.serial.take_round()
            self._leave_store()
            self._engine.close()

    def _leave_store(self) -> None:
        membership, journal = self._parts.membership, self._parts.journal
        if membership is None or journal is None or not self._leaving.acquire(blocking=False):
            return
        for service in (membership.service, journal.service):
            service.stop(_JOIN_SECONDS)
        try:
            if not self._parts.services.has_given_up_on_store:
                for source in self.sources:
                    source.hand_back()
                journal.flush()
        except StoreError as error:
            self._env.log.warning("The last runs could not be recorded: %s", error)
        membership.leave()
        if (lasting := self._parts.services.lasting_error) is not None:
            self._lifecycle.fail(lasting)
