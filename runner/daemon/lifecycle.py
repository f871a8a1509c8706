"""Who drives a daemon from start-up to shutdown, and how other threads stop it and wait for it."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextvars import copy_context

from runner.daemon.daemon import Daemon
from runner.daemon.outage import RETRY_SECONDS
from runner.daemon.start_up import StartUp
from runner.daemon.wind_down import WindDown
from runner.errors import StoreUnavailable, UsageError
from runner.execution import shutdown
from runner.execution.context import running_loop
from runner.execution.reporting import is_reporting
from runner.execution.waiting import Latch

#: A signal that lands on another thread does not wake the main one, so there the lane never sleeps longer.
_LANE_SECONDS = 1.0


class Lifecycle:
    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon
        if daemon.predecessor is not None:  # their turnstiles and loops look at each other
            daemon.lock = daemon.predecessor.lock
        self.pid = os.getpid()
        self.blocked_thread: int | None = None
        self.start_up, self.ending = StartUp(daemon), WindDown(daemon)
        #: Opens when the sources have started, and when all is over.
        self.ready, self.finished = self.start_up.done, Latch()
        #: Whether `run` or `serve` will raise the failure, so that `stop` and `wait` must leave it.
        self.is_owned = False
        #: The thread that is taking the lane's turns.
        self._driver: threading.Thread | None = None
        self._background: threading.Thread | None = None
        self._ticking = threading.Lock()
        self._begun = self._unattended = False
        daemon.on_stop, daemon.on_retire = self.request_stop, self.retire

    def claim(self) -> None:
        """Become the caller's one daemon."""
        daemon, engine = self.daemon, self.daemon.engine
        shutdown.before_running(engine)
        with engine.registry.lock:
            if engine.daemon is not None:
                raise UsageError(
                    "This caller has already been started. Call stop() before starting it again."
                )
            engine.daemon, engine.arguments, engine.stopping = self, daemon.arguments, bool(shutdown.signals)

    def begin(self) -> None:
        """Join the store: whatever is wrong with that is raised here."""
        try:
            self._open()
        except BaseException:
            self._finish()
            raise

    def run(self) -> None:
        """Give this thread to plain handlers until the daemon has stopped."""
        self.blocked_thread, self.is_owned = threading.get_ident(), True
        try:
            self._serve()
        finally:
            shutdown.settle()
        self.raise_failure()

    def run_in_background(self, is_awaited: bool = False) -> None:
        self._unattended = not is_awaited
        thread = threading.Thread(
            target=copy_context().run, args=(self._serve,), name="runner-lane", daemon=True
        )
        thread.start()
        self._background = thread

    def tick(self) -> None:
        """Step every duty once, and run on this thread what that brings."""
        daemon = self.daemon
        if not self._ticking.acquire(blocking=False):
            raise UsageError("tick() was called during another tick.")
        try:
            self._driver = threading.current_thread()
            try:
                self.start_up.step()
                for source in daemon.looking:
                    source.look()
                for duty in reversed(daemon.duties):
                    duty.step()
                daemon.settle()
                self.start_up.step()  # a retry that it waited for may just have run
            except BaseException as error:
                daemon.interruption = error
            if daemon.stopping or daemon.interruption is not None:
                self.wind_down()
                self.raise_failure()
        finally:
            self._driver = None
            self._ticking.release()

    def request_stop(self) -> None:
        """Safe in a signal handler."""
        daemon = self.daemon
        daemon.stopping, daemon.retiring, daemon.firing = True, False, False
        if not self.finished.is_open:
            daemon.timer.call_soon(self.ending.halt)
            daemon.lane.wake()

    def retire(self) -> None:
        """Stop for a successor: fire nothing new, but let all that is under way end as it would have."""
        daemon = self.daemon
        with daemon.lock:
            if not daemon.stopping:
                daemon.retiring, daemon.stopping, daemon.firing = True, True, False
        self.ending.halt()
        daemon.lane.wake()

    def stop(self, timeout: float | None = None) -> bool:
        self.request_stop()
        if self._would_wait_for_itself() or shutdown.in_signal_handler():
            return self.finished.is_open
        if self.daemon.manual and self._ticking.acquire(timeout=-1 if timeout is None else timeout):
            try:
                self.wind_down()
            finally:
                self._ticking.release()
        return self._wait(lambda: self.finished.is_open, timeout)

    def wait(self, timeout: float | None = None) -> bool:
        if self._would_wait_for_itself() and not self.finished.is_open:
            raise UsageError("wait() would wait for the handler or event loop that called it.")
        return self._wait(lambda: self.finished.is_open or self._is_spent(), timeout)

    def abandon(self) -> list[str]:
        """Give up on the runs still going, and name them. The store will have them as interrupted."""
        return self.ending.abandon()

    def wind_down(self) -> None:
        """Stop, on the thread that drives the lane."""
        if self.finished.is_open:
            return
        self._driver = threading.current_thread()
        try:
            if not self.daemon.stopping:
                self.request_stop()
            self.ending.drain()
        except BaseException as error:
            self.daemon.interruption = error
        finally:
            self._finish()

    def raise_failure(self) -> None:
        daemon = self.daemon
        error = daemon.failure if daemon.interruption is None else daemon.interruption
        if daemon.failure is not None and daemon.failure is not error:
            daemon.log.error("An error came before the interruption", exc_info=daemon.failure)
        daemon.interruption = daemon.failure = None
        if error is not None:
            raise error

    def _wait(self, condition: Callable[[], bool], timeout: float | None) -> bool:
        done = self.daemon.changes.wait_for(condition, timeout)
        if self.finished.is_open:
            if self._background not in (None, threading.current_thread()):
                self._background.join(_LANE_SECONDS)
            shutdown.settle()
            if not self.is_owned:
                self.raise_failure()
        return done

    def _would_wait_for_itself(self) -> bool:
        engine, loop = self.daemon.engine, running_loop()
        return bool(
            self._driver is threading.current_thread()
            or self.daemon.is_inside
            or engine.own_runs()
            or is_reporting()
            or (loop and engine.coroutines.is_serving(loop))
        )

    def _is_spent(self) -> bool:
        daemon = self.daemon
        if not self.ready.is_open or daemon.stopping or daemon.runs:
            return False
        with daemon.lock:
            sources = (each for each in daemon.sources if each.alive or not each.settled)
            return (
                all(source.ends_with(daemon.holds.given_up) for source in sources)
                and all(turnstile.is_quiet for turnstile in tuple(daemon.turnstiles.values()))
                and not daemon.runs
            )

    def _open(self) -> None:
        daemon, self._begun = self.daemon, True
        self._join_store()
        if not daemon.manual:
            for duty in daemon.duties:
                daemon.variables.copy().run(duty.start)

    def _join_store(self) -> None:
        daemon = self.daemon
        while daemon.store and daemon.presence and not daemon.stopping:
            try:
                daemon.presence.open()
                for source in daemon.sources:
                    source.recall()
                return
            except StoreUnavailable as error:
                if "://" in daemon.store.location or daemon.manual:  # more likely a wrong URL than an outage
                    raise
                daemon.warn("outage", "Waiting for the store: %s", error)
                time.sleep(RETRY_SECONDS)

    def _serve(self) -> None:
        daemon, lane = self.daemon, self.daemon.lane
        self._driver = threading.current_thread()
        longest_sleep = _LANE_SECONDS if self._driver is threading.main_thread() else 10 * _LANE_SECONDS
        try:
            if not self._begun:
                self._open()
            while not daemon.stopping and daemon.interruption is None:
                if not self.ready.is_open:
                    self.start_up.step()
                    if daemon.stopping or daemon.interruption is not None:
                        break
                lane.take_round() if lane else lane.wait(
                    longest_sleep if self.ready.is_open else _LANE_SECONDS
                )
        except BaseException as error:
            daemon.interruption = error
        self.wind_down()

    def _finish(self) -> None:
        daemon, engine = self.daemon, self.daemon.engine
        try:
            self.ending.close()
            error = daemon.failure or daemon.interruption
            if self._unattended and error is not None and not daemon.changes.listeners:
                daemon.log.error("The caller has stopped", exc_info=error)
        finally:
            self._driver = None
            daemon.lineage.remove(daemon)
            engine.arguments, engine.stopping = {}, bool(shutdown.signals)
            engine.daemon = None  # last, since another start may follow at once
            self.finished.open()
            daemon.changes.notify()
