"""Alerts and the heartbeat inside a daemon or worker, on threads that no run ever waits for."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from runner import monitor
from runner.alerts.announcer import Announcer
from runner.alerts.destinations import Destination, notify_destinations
from runner.errors import StoreError
from runner.execution.service import Service
from runner.runtime.leases import Lease
from runner.runtime.source import Source, SourceContext

_LOOK_SECONDS = 2.0
_HEARTBEAT_SECONDS = 60.0
#: After a heartbeat that could not be made, the next is tried this soon.
_HEARTBEAT_RETRY_SECONDS = 10.0
#: How long a process that is ending waits for its last messages.
_LAST_MESSAGES_SECONDS = 10.0


class AlertSource(Source):
    """It fires nothing. It is a source so as to hold a lease, and be closed when all runs have ended."""

    def __init__(self, context: SourceContext, notify: Sequence[str], heartbeat: str | None) -> None:
        super().__init__(context, ())
        assert context.link is not None
        self.alive = False
        self._link, self._store = context.link, context.link.store
        self._announcers = [
            Announcer(self._store, destination, context.started_at)
            for destination in notify_destinations(notify)
        ]
        self._leases = [context.lease(each.topic, shared=True) for each in self._announcers]
        self._services = [
            self._service(partial(self._announce, announcer, lease), _LOOK_SECONDS)
            for announcer, lease in zip(self._announcers, self._leases, strict=True)
        ]
        for lease in self._leases:
            lease.in_use = True  # a run may yet fail during the shutdown
        if heartbeat is not None:
            beat = partial(self._fetch_heartbeat, Destination("--heartbeat", heartbeat))
            self._services.append(self._service(beat, _HEARTBEAT_SECONDS))

    def start(self) -> None:
        self._link.renew_leases()
        for service in self._services:
            service.start()

    def close(self) -> None:
        """Tell what is left to tell, as after --fail-fast or --drain, unless another process will."""
        deadline = time.monotonic() + _LAST_MESSAGES_SECONDS
        for service in self._services:
            service.stop(0)
        if not self._announcers or not self._link.member:
            return
        held: set[str] = set()
        with suppress(StoreError):
            self._link.flush()
            held = self._store.members.lease(self._link.member, [each.topic for each in self._announcers])
        senders = [
            threading.Thread(
                target=self._guarded, args=(partial(self._announce_last, each, service),), daemon=True
            )
            for each, service in zip(self._announcers, self._services, strict=False)
            if each.topic in held
        ]
        for thread in senders:
            thread.start()
        for thread in senders:
            thread.join(max(0.0, deadline - time.monotonic()))

    def _service(self, step: Callable[[], float | None], every: float) -> Service:
        return Service("runner-alerts", partial(self._guarded, step), lambda error: None, every)

    def _guarded(self, step: Callable[[], float | None]) -> float | None:
        try:
            return step()
        except StoreError:  # the daemon says so itself
            return _LOOK_SECONDS
        except Exception as error:
            self.context.warn("alerts", "Alerts have failed, and are tried again: %r", error)
            return None

    def _announce(self, announcer: Announcer, lease: Lease) -> None:
        if lease.is_held:
            announcer.step(time.time())

    def _announce_last(self, announcer: Announcer, service: Service) -> None:
        service.stop()
        announcer.step(time.time(), is_last=True)

    def _fetch_heartbeat(self, destination: Destination) -> float | None:
        if not self.context.is_firing or monitor.problems(self._store):
            return _HEARTBEAT_RETRY_SECONDS
        if problem := destination.fetch():
            self.context.warn("heartbeat", "The heartbeat did not reach %s: %s", destination.name, problem)
            return _HEARTBEAT_RETRY_SECONDS
        return None
