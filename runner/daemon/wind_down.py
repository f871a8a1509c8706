"""From the request to stop until nothing of a daemon is left."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from runner.daemon.daemon import Daemon
from runner.errors import StoreError
from runner.execution import shutdown

#: A duty stuck in the user's code, such as a blocked iterator, is left behind after this long.
_JOIN_SECONDS = 1.0
#: Not all that settles says so. The wait between looks doubles from the first of these to the second.
_FIRST_LOOK_SECONDS, _LONGEST_LOOK_SECONDS = 0.001, 0.05


class WindDown:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        #: Lets the lane's thread wait for other threads' runs. `simulate` moves time there instead.
        self.idle: Callable[[float], object] = daemon.lane.wait
        self.abandoned = False
        self._halted = self._closing = False

    def halt(self) -> None:
        """Stop the sources, and unless the daemon is retiring, ask its runs to end."""
        daemon = self._daemon
        with daemon.lock:
            if not daemon.retiring and not self._closing:
                daemon.engine.cancel()
            if self._halted:
                return
            self._halted = True
            for source in daemon.sources:
                source.stop()
        if daemon.presence is not None:
            daemon.presence.duty.wake()

    def drain(self) -> None:
        """On the lane's thread: let the running chains end, then make the last `partial` calls."""
        daemon = self._daemon
        self.halt()
        if shutdown.was_forced():
            return
        interruption, daemon.interruption = daemon.interruption, None
        self._take_turns()
        self._make_last_calls()
        while not daemon.drained:
            self._take_turns()
            with daemon.lock:
                daemon.drained = not daemon.runs or self._is_cut_short
        daemon.interruption = daemon.interruption or interruption

    def may_end(self) -> bool:
        daemon = self._daemon
        with daemon.lock:
            if daemon.runs or not daemon.engine.join(0):
                return False
            parts: list[Any] = [*daemon.sources, *daemon.turnstiles.values(), daemon.journal]
            settled = all(part.settled for part in parts if part is not None)
            return (settled or daemon.outage.hopeless) and not daemon.runs

    def abandon(self) -> list[str]:
        """Give up on the runs still going, and name them. The store will have them as interrupted."""
        daemon = self._daemon
        self.abandoned = True
        runs = (*daemon.runs.copy(), *daemon.engine.running.copy())
        daemon.on_stop()
        self._leave_store()
        daemon.engine.abort()
        return sorted({run.handler.name for run in runs})

    def close(self) -> None:
        """Let go of threads, files and the store."""
        daemon = self._daemon
        with daemon.lock:
            self._closing = daemon.drained = True
        if daemon.runs and not self.abandoned:
            self.abandon()
        for duty in daemon.duties:
            duty.stop(0 if self.abandoned else _JOIN_SECONDS)
        for source in daemon.sources:
            source.close()
        if not self.abandoned:
            self._leave_store()
            daemon.engine.close()

    @property
    def _is_cut_short(self) -> bool:
        return self._daemon.interruption is not None or self.abandoned

    def _take_turns(self) -> None:
        daemon, pause = self._daemon, _FIRST_LOOK_SECONDS
        while not self._is_cut_short:
            if daemon.manual or daemon.timer.duty.stopped:  # a timer that died must not strand its waits
                daemon.timer.duty.step()
            if daemon.manual:
                daemon.settle()
            if daemon.lane:
                daemon.lane.take_round()
                pause = _FIRST_LOOK_SECONDS
            elif self.may_end():
                return
            else:
                self.idle(pause)
                pause = min(2 * pause, _LONGEST_LOOK_SECONDS)

    def _make_last_calls(self) -> None:
        daemon = self._daemon
        with daemon.lock:
            for handler, turnstile in sorted(daemon.turnstiles.items(), key=lambda pair: pair[0].rank):
                turnstile.close()
                wanted = handler.scheduled and "partial" in handler.signature.supplied
                if wanted and daemon.started.is_open and not turnstile.busy and not self._is_cut_short:
                    turnstile.make_last_call()

    def _leave_store(self) -> None:
        daemon = self._daemon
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
