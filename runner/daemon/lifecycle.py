"""A daemon from start-up to shutdown."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from typing import Any

from runner.daemon.daemon import Daemon
from runner.daemon.outage import RETRY_SECONDS
from runner.daemon.overlap import Occasion
from runner.errors import StoreError, StoreUnavailable, UsageError
from runner.execution import shutdown
from runner.execution.context import running_loop
from runner.execution.reporting import is_reporting
from runner.execution.waiting import Latch

#: A duty stuck in the user's code, such as a blocked iterator, is left behind after this long.
_JOIN_SECONDS = 1.0
_DRAIN_POLL_SECONDS = 0.005


class Lifecycle:
    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon
        self.pid = os.getpid()
        self.blocked_thread: int | None = None
        #: Opens when the sources have started, and when all is over.
        self.ready, self.finished = Latch(), Latch()
        #: Lets the ticking thread wait for other threads' runs. `simulate` moves time there instead.
        self.idle: Callable[[float], object] = daemon.lane.wait
        self._lane_thread: threading.Thread | None = None
        self._ticking = self._halted = self._abandoned = self._unattended = False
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
            self._join_store()
            self._start_duties()
        except BaseException:
            self._finish()
            raise

    def run(self) -> None:
        """Give this thread to plain handlers until the daemon has stopped. Follows `begin`."""
        self.blocked_thread = threading.get_ident()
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
        self._lane_thread = thread
        thread.start()

    def tick(self, is_first: bool) -> None:
        """Step every duty once, and run on this thread what that brings."""
        daemon = self.daemon
        if self._ticking:
            raise UsageError("tick() was called during another tick.")
        self._ticking, self._lane_thread = True, threading.current_thread()
        try:
            if is_first:
                self.start_up()
            for duty in reversed(daemon.duties):
                duty.step()
            self._settle_step()
        except BaseException as error:
            daemon.interruption = error
        finally:
            self._ticking = False
        if daemon.stopping or daemon.interruption is not None:
            self.wind_down()
            self.raise_failure()

    def request_stop(self) -> None:
        """Safe in a signal handler."""
        daemon = self.daemon
        daemon.stopping, daemon.retiring, daemon.firing = True, False, False
        daemon.timer.call_soon(self._halt)
        daemon.lane.wake()

    def retire(self) -> None:
        """Stop for a successor: fire nothing new, but let all that is under way end as it would have."""
        daemon = self.daemon
        with daemon.lock:
            if not daemon.stopping:
                daemon.retiring, daemon.stopping, daemon.firing = True, True, False
        self._halt()
        daemon.lane.wake()

    def stop(self, timeout: float | None = None) -> bool:
        self.request_stop()
        if self._would_wait_for_itself() or shutdown.in_signal_handler():
            return self.finished.is_open
        if self.daemon.manual and not self.finished.is_open:
            self._lane_thread = threading.current_thread()
            self.wind_down()
        return self._wait(lambda: self.finished.is_open, timeout)

    def wait(self, timeout: float | None = None) -> bool:
        if self._would_wait_for_itself() and not self.finished.is_open:
            raise UsageError("wait() would wait for the handler or event loop that called it.")
        return self._wait(lambda: self.finished.is_open or self._spent(), timeout)

    def abandon(self) -> list[str]:
        """Give up on the runs still going, and name them. The store will have them as interrupted."""
        daemon = self.daemon
        self._abandoned = True
        names = sorted(
            {run.state.handler.name for run in (*daemon.runs.copy(), *daemon.engine.running.copy())}
        )
        self.request_stop()
        self._leave_store()
        daemon.engine.abort()
        return names

    def _wait(self, condition: Callable[[], bool], timeout: float | None) -> bool:
        done = self.daemon.changes.wait_for(condition, timeout)
        if self.finished.is_open:
            shutdown.settle()
            self.raise_failure()
        return done

    def _would_wait_for_itself(self) -> bool:
        engine, loop = self.daemon.engine, running_loop()
        in_lane = self._lane_thread is threading.current_thread() and (
            self._ticking or not self.daemon.manual
        )
        return bool(
            in_lane or engine.own_runs() or is_reporting() or (loop and engine.coroutines.is_serving(loop))
        )

    def _spent(self) -> bool:
        daemon = self.daemon
        if not self.ready.is_open or daemon.stopping or daemon.runs:
            return False
        given_up = daemon.holds.given_up
        sources = (each for each in daemon.sources if each.alive or not each.settled)
        return all(source.ends_with(given_up) for source in sources) and not daemon.runs

    def raise_failure(self) -> None:
        daemon = self.daemon
        error = daemon.failure if daemon.interruption is None else daemon.interruption
        daemon.interruption = daemon.failure = None
        if error is not None:
            raise error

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

    def _start_duties(self) -> None:
        if not self.daemon.manual:
            for duty in self.daemon.duties:
                duty.start()

    def _serve(self) -> None:
        daemon, lane = self.daemon, self.daemon.lane
        self._lane_thread = threading.current_thread()
        try:
            self.start_up()
            while not daemon.stopping and daemon.interruption is None:
                lane.take_round() if lane else lane.wait(1.0)
        except BaseException as error:
            daemon.interruption = error
        self.wind_down()

    def start_up(self) -> None:
        daemon = self.daemon
        for handler in daemon.handlers:
            if handler.marks.first_run and daemon.kind == "daemon" and not daemon.stopping:
                daemon.turnstiles[handler].request(Occasion("first_run", daemon.engine.clock.now(), "allow"))
                while daemon.lane and daemon.interruption is None:
                    daemon.lane.take_round()
        if daemon.predecessor is not None and not daemon.stopping:
            daemon.predecessor.on_retire()
        if not daemon.stopping and daemon.interruption is None:
            daemon.firing = True
            if daemon.stopping:  # it came between those two lines
                daemon.firing = False
            for source in daemon.sources:
                source.start()
            if daemon.presence is not None:
                daemon.presence.duty.wake()
            self.ready.open()
        daemon.predecessor = None
        daemon.changes.notify()

    def _settle_step(self) -> None:
        """Without threads: take turns, and step the duties that they wake, until nothing is left."""
        daemon = self.daemon
        while daemon.interruption is None:
            woken = [duty for duty in daemon.duties if duty.woken and not duty.keeps_time]
            if not woken and not daemon.lane:
                return
            for duty in woken:
                duty.step()
            daemon.lane.take_round()

    def _halt(self) -> None:
        daemon = self.daemon
        if not daemon.retiring and not self.finished.is_open:
            daemon.engine.cancel()
        with daemon.lock:
            halted, self._halted = self._halted, True
        if not halted:
            for source in daemon.sources:
                source.stop()
            if daemon.presence is not None:
                daemon.presence.duty.wake()

    def wind_down(self) -> None:
        daemon = self.daemon
        self._ticking = True
        try:
            if not daemon.stopping:
                self.request_stop()
            self._halt()
            if not shutdown.was_forced():
                interruption, daemon.interruption = daemon.interruption, None
                self._drain()
                self._make_last_calls()
                while not daemon.drained:
                    self._drain()
                    with daemon.lock:
                        daemon.drained = not daemon.runs or daemon.interruption is not None or self._abandoned
                daemon.interruption = daemon.interruption or interruption
        except BaseException as error:
            daemon.interruption = error
        finally:
            self._ticking = False
            self._finish()

    def _drain(self) -> None:
        daemon = self.daemon
        while daemon.interruption is None and not self._abandoned:
            if daemon.manual:
                daemon.timer.duty.step()
                self._settle_step()
            if daemon.lane:
                daemon.lane.take_round()
            elif self.may_end():
                return
            else:
                self.idle(1.0 if daemon.runs and not daemon.manual else _DRAIN_POLL_SECONDS)

    def may_end(self) -> bool:
        daemon = self.daemon
        with daemon.lock:
            if daemon.runs or not daemon.engine.join(0):
                return False
            parts: tuple[Any, ...] = (
                *daemon.sources,
                *daemon.turnstiles.values(),
                *filter(None, [daemon.journal]),
            )
            return (all(part.settled for part in parts) or daemon.outage.hopeless) and not daemon.runs

    def _make_last_calls(self) -> None:
        daemon = self.daemon
        with daemon.lock:
            for handler, turnstile in sorted(daemon.turnstiles.items(), key=lambda pair: pair[0].rank):
                turnstile.close()
                wanted = handler.scheduled and "partial" in handler.signature.supplied and self.ready.is_open
                if wanted and not turnstile.busy and daemon.interruption is None and not self._abandoned:
                    turnstile.request(Occasion("shutdown", daemon.engine.clock.now()))

    def _leave_store(self) -> None:
        daemon = self.daemon
        if daemon.presence is None or daemon.journal is None:
            return
        for duty in (daemon.presence.duty, daemon.journal.duty):
            duty.stop(_JOIN_SECONDS)
        try:
            if not daemon.outage.hopeless:
                for source in daemon.sources:
                    source.hand_back()
                daemon.journal.flush()
        except StoreError as error:
            daemon.log.warning("The last runs could not be recorded: %s", error)
        with suppress(StoreError):  # the others will notice that this process is gone
            daemon.presence.leave()

    def _finish(self) -> None:
        daemon, engine = self.daemon, self.daemon.engine
        try:
            if daemon.runs and not self._abandoned:
                self.abandon()
            for duty in daemon.duties:
                duty.stop(0 if self._abandoned else _JOIN_SECONDS)
            for source in daemon.sources:
                source.close()
            if not self._abandoned:
                self._leave_store()
                engine.close()
            if self._unattended and daemon.failure is not None and not daemon.changes.listeners:
                daemon.log.error("The caller has stopped", exc_info=daemon.failure)
        finally:
            engine.daemon, engine.arguments, engine.stopping = None, {}, bool(shutdown.signals)
            self.finished.open()
            daemon.changes.notify()
