"""A process among the others that share its store: heartbeats, rescue, leases and orders, on one thread."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from runner.errors import StoreError
from runner.execution.environment import Environment
from runner.execution.waiting import Callback
from runner.runtime import messages
from runner.runtime.handover import Handover
from runner.runtime.journal import Journal
from runner.runtime.leases import Leases
from runner.runtime.lifecycle import Lifecycle, Phase
from runner.runtime.listings import Listings
from runner.runtime.messages import Heartbeat, Profile
from runner.runtime.orders import Orders
from runner.runtime.pruning import Pruner
from runner.runtime.recovery import Recovery
from runner.runtime.services import Services
from runner.stores.protocol import Store
from runner.stores.records import Topic

_HEARTBEAT_SECONDS = 3.0
#: During a reload, the old process and the new look at each other's notes this often.
_HANDOVER_SECONDS = 0.1
#: A reload does not wait for an old process that has been silent for this long.
_SILENT_SECONDS = 15.0
#: A process cut off from its store for this long lets its leases go, before anyone else can take them.
_LEASE_SECONDS = 20.0


class JobNews(NamedTuple):
    """What a job worker wants to hear. Each may be called on any thread."""

    queued: Callback = lambda: None
    cancelled: Callable[[set[int]], object] = lambda ids: None
    #: This process was given up for dead, and is about to join again.
    lost: Callback = lambda: None
    rows_written: Callable[[], int] = lambda: 0


class MemberParts(NamedTuple):
    """What membership does at each step besides the heartbeat, and what it says in that."""

    orders: Orders
    listings: Listings
    leases: Leases
    recovery: Recovery
    handover: Handover | None
    profile: Callable[[], Profile]
    heartbeat: Callable[[], Heartbeat]
    #: Lets the sources use the store.
    sync_sources: Callback
    #: Called when a lease has changed hands, or there is news from a process that this one replaces.
    changed: Callback


class Membership:
    def __init__(
        self,
        env: Environment,
        lifecycle: Lifecycle,
        services: Services,
        store: Store,
        journal: Journal,
        parts: MemberParts,
    ) -> None:
        self._env, self._lifecycle, self._services = env, lifecycle, services
        self._store, self._journal, self._parts = store, journal, parts
        self.job_news = JobNews()
        self._has_orders = True
        self._must_publish = False
        self._answered_at = env.monotonic()
        self._stop_listening: Callback | None = None
        self.service = services.add("runner-membership", self._step, every=_HEARTBEAT_SECONDS)
        self._pruner = Pruner(env, lifecycle, services, store, self._rows_written)
        parts.recovery.wake = self.service.wake

    def join(self) -> None:
        """Join, and learn what is paused, before anything runs. Called again if the store is busy."""
        store, parts = self._store, self._parts
        if not self._journal.member:
            store.migrate()
            # Read first: an order given once this process can be seen must not be taken for an old one.
            parts.orders.obey(store.notes.get(messages.CONTROL))
            self._journal.member = store.members.join(json.dumps(parts.profile()))
        self._stop_listening = self._stop_listening or store.listen(self._hear)
        store.members.rescue()
        if parts.handover is not None:
            parts.handover.delete_stale_notes(store, self.others())
            store.notes.set(messages.CONTROL, {})  # wakes the process that this one replaces
        self._publish_listings()
        parts.listings.warn_of_orphans(store, self._other_replicas())
        parts.orders.obey(store.notes.get(messages.CONTROL))

    def leave(self) -> None:
        if self._stop_listening is not None:
            self._stop_listening()
            self._stop_listening = None
        if self._journal.member:
            with suppress(StoreError):  # the others will notice that this process is gone
                self._parts.recovery.mark_reported(self._store)
                self._store.members.leave(self._journal.member)
                if self._parts.handover is not None and self._lifecycle.has_reached(Phase.STOPPING):
                    self._parts.handover.delete_stale_notes(self._store, self.others())

    def publish_again(self) -> None:
        """Code that failed to take over may have listed its own handlers in place of these."""
        self._must_publish = True
        self.service.wake()

    def others(self, heard_within: float = math.inf) -> dict[int, Profile]:
        """The other live daemons and workers."""
        members = (each for each in self._store.members.alive() if each.silent_for < heard_within)
        return {each.id: json.loads(each.profile) for each in members if each.id != self._journal.member}

    def is_caught_up(self, member: int) -> bool:
        """Report what has ended unseen, and say whether the store still has that member as alive."""
        self._parts.recovery.look_again()
        self._parts.recovery.step(self._store)
        return any(each.id == member for each in self._store.members.alive())

    def _other_replicas(self) -> list[Profile]:
        replica_id = self._parts.handover and self._parts.handover.replica_id
        return [
            each for each in self.others().values() if not replica_id or each.get("replica_id") != replica_id
        ]

    def _publish_listings(self) -> None:
        self._parts.listings.publish(self._store, self._other_replicas())

    def _hear(self, topic: Topic) -> None:
        if topic == "jobs":
            self.job_news.queued()
        else:
            self._has_orders = True
            self._parts.recovery.look_again()

    def _step(self) -> float | None:
        store, parts = self._store, self._parts
        if not self._journal.member:
            return None
        is_cut_off = self._services.is_failing and self._env.monotonic() - self._answered_at > _LEASE_SECONDS
        if is_cut_off and self._set_leases(set()):
            self._env.log.warning("Cut off from the store, this process lets go of its loops and watches")
        if has_news := self._has_orders:
            self._read_orders()
        self._send_heartbeat()
        if self._must_publish and self._lifecycle.is_firing:
            self._publish_listings()
            self._must_publish = False
        if store.members.rescue():
            parts.recovery.look_again()
        parts.recovery.step(store)
        leases = parts.leases.renew(store, self._journal)
        # After the leases, so that what their last holder passed on is here before they are used.
        handover = (
            parts.handover if parts.handover is not None and (has_news or parts.handover.is_active) else None
        )
        if handover is not None and handover.sync(store, self.others(_SILENT_SECONDS)):
            parts.changed()
        if leases is not None:
            self._set_leases(leases)
        parts.sync_sources()
        self._pruner.wake_if_due()
        return _HANDOVER_SECONDS if handover is not None and handover.is_active else None

    def _set_leases(self, leases: set[str]) -> bool:
        if has_changed := self._parts.leases.hold(leases):
            self._parts.changed()
        return has_changed

    def _read_orders(self) -> None:
        self._has_orders = False
        try:
            self._parts.orders.obey(self._store.notes.get(messages.CONTROL))
        except StoreError:
            self._has_orders = True
            raise

    def _send_heartbeat(self) -> None:
        asked_at, members = self._env.monotonic(), self._store.members
        reply = members.heartbeat(self._journal.member, json.dumps(self._parts.heartbeat()))
        if not reply.known:
            self._set_leases(set())
            self.job_news.lost()
            self._journal.member = members.join(json.dumps(self._parts.profile()))
            self._env.log.warning(
                "This process was given up for dead, and others have its work. It has joined again"
            )
            self._must_publish = True  # the store may have been replaced by an empty one
            self._hear("control")
            self._hear("jobs")
        elif reply.cancelled:
            self.job_news.cancelled(set(reply.cancelled))
        self._answered_at = asked_at

    def _rows_written(self) -> int:
        return self._journal.rows_written + self.job_news.rows_written()
