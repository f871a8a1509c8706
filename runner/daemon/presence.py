"""A daemon among the others that share its store: heartbeats, rescue, leases and operators' orders."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import TYPE_CHECKING

from runner.daemon import recovery, reports
from runner.errors import StoreUnavailable, UsageError
from runner.runtime import messages
from runner.stores.protocol import Store
from runner.stores.records import Retention, Topic

if TYPE_CHECKING:
    from runner.daemon.daemon import Daemon

_BEAT_SECONDS = 3.0
#: A caller cut off from its store for this long lets its leases go, before anyone else can take them.
_LEASE_SECONDS = 20.0
_PRUNE_SECONDS = 300.0
_PRUNE_AFTER_ROWS = 20_000


class Presence:
    def __init__(self, daemon: Daemon, store: Store) -> None:
        self._daemon = daemon
        self._store = store
        self.peer = 0
        self.orders: dict[str, str] = {}
        #: Handlers whose schedules differ from those that the store last knew.
        self.rescheduled: set[str] = set()
        #: Called when a job may have been queued, and with the ids of running ones that were cancelled.
        self.on_jobs: Callable[[], object] = lambda: None
        self.on_cancel: Callable[[set[int]], object] = lambda ids: None
        #: Called when this process learns that it was given up for dead, before it joins again.
        self.on_lost: Callable[[], object] = lambda: None
        self._news = self._may_have_interrupted = True
        self._is_misdescribed = False
        self._answered_at = 0.0
        self._pruned_at = daemon.engine.monotonic() - _PRUNE_SECONDS
        self._pruned_rows = 0
        self._stop_listening: Callable[[], None] | None = None
        self.duty = daemon.duty("runner-presence", daemon.outage.patient(self._step))
        self._pruner = daemon.duty("runner-pruner", self._prune)

    def open(self) -> None:
        """Join, and learn what is paused, before anything runs."""
        daemon, notes = self._daemon, self._store.notes
        # Read first: an order given once this process can be seen must not be taken for an old one.
        if not self.peer:
            self._store.migrate()
            self._obey(notes.get(messages.CONTROL), standing_only=True)
        self.peer = self.peer or self._store.members.join(json.dumps(reports.profile(daemon)))
        self._stop_listening = self._stop_listening or self._store.listen(self._hear)
        self.rescheduled |= self._list_handlers()
        self._store.members.rescue()

    def list_again(self) -> None:
        """Code that failed to take over may have listed its own handlers in place of these."""
        self._is_misdescribed = True
        self.duty.wake()

    def is_known(self, peer: int) -> bool:
        """Whether the store still has the peer as alive."""
        return any(each.id == peer for each in self._store.members.alive())

    def others(self) -> dict[int, messages.Profile]:
        """The other live daemons and workers."""
        return {
            each.id: json.loads(each.profile) for each in self._store.members.alive() if each.id != self.peer
        }

    def leave(self) -> None:
        if self._stop_listening is not None:
            self._stop_listening()
            self._stop_listening = None
        if self.peer:
            self._store.members.leave(self.peer)

    def _list_handlers(self) -> set[str]:
        """Describe them in the store, and name those whose schedules it knew otherwise."""
        daemon, notes = self._daemon, self._store.notes
        known = notes.get(messages.HANDLERS)
        changed, rescheduled = {}, set()
        for handler in daemon.handlers:
            listing = reports.listing(daemon, handler)
            before = json.loads(known[handler.name]) if handler.name in known else None
            if before is None or (before != listing and daemon.kind == "daemon"):
                changed[handler.name] = json.dumps(listing)
            if (
                before
                and before["zone"]
                and (before["when"], before["zone"]) != (listing["when"], listing["zone"])
            ):
                rescheduled.add(handler.name)
        if changed:
            notes.set(messages.HANDLERS, changed)
        return rescheduled

    def _hear(self, topic: Topic) -> None:
        if topic == "jobs":
            self.on_jobs()
        else:
            self._news = True
            self.duty.wake()

    def _step(self) -> float | None:
        daemon = self._daemon
        if (
            daemon.leases
            and not daemon.manual
            and daemon.engine.monotonic() - self._answered_at > _LEASE_SECONDS
        ):
            daemon.set_leases(set())
        if self._news:
            self._read_news()
        if self._is_misdescribed and daemon.firing and not daemon.heirs():
            self._list_handlers()
            self._is_misdescribed = False
        self._beat()
        if self._store.members.rescue():
            self._may_have_interrupted = True
        if self._may_have_interrupted and daemon.firing and daemon.kind == "daemon":
            self._may_have_interrupted = recovery.recover(daemon, self._store.history)
        self._renew_leases()
        for publish in daemon.publishers:
            publish()
        if daemon.engine.clock.virtual:
            return None
        if self._needs_pruning():
            self._pruner.wake()
        return _BEAT_SECONDS

    def _read_news(self) -> None:
        self._news, self._may_have_interrupted = False, True
        try:
            self._obey(self._store.notes.get(messages.CONTROL))
        except StoreUnavailable:
            self._news = True
            raise

    def _beat(self) -> None:
        daemon = self._daemon
        asked_at = daemon.engine.monotonic()
        pulse = self._store.members.heartbeat(self.peer, json.dumps(reports.vitals(daemon)))
        if not pulse.known:
            daemon.set_leases(set())
            self.on_lost()
            self.peer = self._store.members.join(json.dumps(reports.profile(daemon)))
            daemon.log.warning(
                "This process was given up for dead, and others have its work. It has joined again"
            )
            self._hear("control")
            self._hear("jobs")
        elif pulse.cancelled:
            self.on_cancel(set(pulse.cancelled))
        self._answered_at = asked_at

    def _renew_leases(self) -> None:
        daemon = self._daemon
        wanted = {
            source.lease
            for source in daemon.leasing
            if source.lease and (daemon.firing or (source.working and source.leased))
        }
        if daemon.leases - wanted and daemon.journal is not None:
            daemon.journal.flush()  # the next holder must find all that was done
        if wanted != daemon.leases:
            daemon.set_leases(self._store.members.lease(self.peer, wanted))

    def _needs_pruning(self) -> bool:
        daemon = self._daemon
        overdue = daemon.engine.monotonic() - self._pruned_at >= _PRUNE_SECONDS
        return overdue or daemon.rows_written - self._pruned_rows > _PRUNE_AFTER_ROWS

    def _prune(self) -> None:
        daemon = self._daemon
        if self._needs_pruning() and not daemon.stopping:
            rows = daemon.rows_written
            try:
                self._store.prune(Retention())
            except StoreUnavailable as error:  # nothing waits for it, least of all a shutdown
                daemon.warn("prune", "Old history is not pruned for now: %s", error)
            self._pruned_at, self._pruned_rows = daemon.engine.monotonic(), rows

    def _obey(self, orders: dict[str, str], standing_only: bool = False) -> None:
        """Act on the orders that have changed. At start-up only pauses stand: the rest were for others."""
        daemon, known = self._daemon, self._daemon.engine.registry.by_name
        changed = {key: value for key, value in orders.items() if self.orders.get(key) != value}
        self.orders = orders
        everything = messages.HOLD + messages.EVERYTHING
        if everything in changed:  # it wipes out the exceptions, so set those again after it
            holds = {key: value for key, value in orders.items() if key.startswith(messages.HOLD)}
            changed = {everything: changed[everything], **changed, **holds}
        for key, value in changed.items():
            word, name = value.partition(" ")[0], key.partition(":")[2]
            if standing_only:
                paused = orders.get(everything, "").startswith("pause") or word == "pause"
                if paused and key.startswith(messages.HOLD):
                    daemon.holds.change(None if key == everything else [name], word == "pause")
            elif key.startswith(messages.HOLD):
                daemon.holds.change(None if key == everything else [name], word == "pause")
            elif key == messages.SCALE:
                daemon.engine.workers.resize(int(word))
            elif key.startswith(messages.POKE) and name in known and daemon.kind == "daemon":
                self._poke(name, float(word))
        if changed and not standing_only:
            daemon.refresh()

    def _poke(self, name: str, asked_at: float) -> None:
        try:
            self._daemon.poke([self._daemon.engine.registry.by_name[name]], asked_at)
        except UsageError as error:
            self._daemon.log.warning("%s", error)
