"""What a source is to the daemon."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Self

from runner.declaring.handler import Handler
from runner.errors import Stop

if TYPE_CHECKING:
    from runner.daemon.daemon import Daemon


class Source:
    """Decides when, and asks for runs through a `Firing`. Its methods may be called on any thread."""

    #: Whether it may still fire.
    alive = True
    #: Among callers that share a store, only the holder of this name is `active`. None: all are.
    lease: str | None = None
    #: If a source of its class had this name before a reload, it is given to `carry_on_from`.
    identity: str | None = None

    def __init__(self, daemon: Daemon, handler: Handler) -> None:
        self.daemon = daemon
        self.handler = handler

    @property
    def leased(self) -> bool:
        return self.lease is None or self.lease in self.daemon.leases

    @property
    def active(self) -> bool:
        """Whether it may start something now."""
        return not self.daemon.stopping and self.leased and not self.daemon.holds.holds(self.handler.name)

    @property
    def settled(self) -> bool:
        """Whether it holds nothing that it has yet to hand over. Shutdown waits for that."""
        return True

    @property
    def working(self) -> bool:
        """Whether a run of its own is under way, for which it keeps its lease during shutdown."""
        return False

    def ends_with(self, handlers: Collection[str]) -> bool:
        """Whether it can fire no more once these handlers have given up."""
        return self.handler.name in handlers

    def recall(self) -> None:
        """Read what it needs from the store, before anything runs. Called again if the store is busy."""

    def carry_on_from(self, old: Self) -> None:
        """Go on where the one that it replaces has got to. Called before `start`, under the daemon's lock."""

    def start(self) -> None:
        """The `@first_run` handlers have run."""
        self.refresh()

    def refresh(self) -> None:
        """`active` may have changed, or the number of workers."""

    def look(self) -> None:
        """Under `tick` and `simulate` nothing outside can wake it, so it is told when to look for news."""

    def stop(self) -> None:
        """Take nothing new. Must not block."""

    def close(self) -> None:
        """Every run has ended: let go of threads and files."""

    def hand_back(self) -> None:
        """The daemon is about to leave the store, perhaps with runs still going: write what is known."""

    def poke(self) -> bool:
        """Fire now, or answer False to have the handler run as if it had no source."""
        return False

    def clear(self) -> int:
        """Drop and count the items that are waiting."""
        return 0

    def end(self, error: BaseException | None = None) -> None:
        """This source has run out, or with `error` has broken. The others go on."""
        if error is not None and not isinstance(error, Stop):
            self.daemon.report(self.handler, error, keep=True)
            self.daemon.broken.add(self.handler.name)
        self.alive = False
        self.daemon.changes.notify()
