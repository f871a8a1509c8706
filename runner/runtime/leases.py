"""Names that one member holds at a time, so that a loop or a watch runs once between them."""

from __future__ import annotations

from runner.runtime.journal import Journal
from runner.runtime.lifecycle import Lifecycle
from runner.stores.protocol import Store


class Lease:
    """A source may start something only while it `is_held`. One with no name always is."""

    def __init__(self, name: str | None, is_private: bool) -> None:
        self.name = name
        #: Whether only the process that replaces this one can want it. An outage does not take it away.
        self.is_private = is_private
        #: Written by `Leases`.
        self.is_held = name is None
        #: Written by the source: set it before starting a run, and the lease is kept through a shutdown.
        self.in_use = False


class Leases:
    """Renewed on membership's thread."""

    def __init__(self, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle
        self._all: list[Lease] = []
        self._held: set[str] = set()

    def add(self, name: str | None, is_private: bool = False) -> Lease:
        lease = Lease(name, is_private)
        if name is not None:
            self._all.append(lease)
        return lease

    def renew(self, store: Store, journal: Journal) -> set[str] | None:
        """The names that the store now gives this member, if they may differ from those that it holds."""
        is_firing = self._lifecycle.is_firing
        wanted = {
            each.name for each in self._all if each.name and (is_firing or (each.in_use and each.is_held))
        }
        if self._held - wanted:
            journal.flush()  # the next holder must find all that was done
        return None if wanted == self._held else store.members.lease(journal.member, wanted)

    def hold(self, names: set[str]) -> bool:
        """Say whether that is a change."""
        has_changed, self._held = names != self._held, names
        for lease in self._all if has_changed else ():
            lease.is_held = lease.name in names or (
                lease.is_private and lease.is_held and self._lifecycle.is_firing
            )
        return has_changed
