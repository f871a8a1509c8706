"""What a source is to the scheduler. Sources import nothing else of this folder."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from runner.declaring.handler import Handler
from runner.errors import Stop
from runner.runtime.job_format import JobFormat
from runner.runtime.membership import JobNews
from runner.runtime.overlap import OverlapGuard
from runner.runtime.requests import FireRequest, SourceRequest
from runner.runtime.source_context import SourceContext
from runner.runtime.store_link import StoreLink

__all__ = [
    "FireRequest",
    "JobFormat",
    "JobNews",
    "OverlapGuard",
    "Source",
    "SourceContext",
    "SourceRequest",
    "StoreLink",
]


class Source:
    """Decides when. Unless it says otherwise, each method is called on the scheduler's thread."""

    #: Whether it may still fire.
    alive = True

    def __init__(self, context: SourceContext, handlers: Sequence[Handler]) -> None:
        self.context = context
        #: It fires while none of these is paused. The first is the one that declared it.
        self.handlers = handlers

    @property
    def is_active(self) -> bool:
        """Whether it may start something now. Any thread may ask."""
        context = self.context
        if not context.is_firing:
            return False
        return not any(context.is_suspended(handler.name) for handler in self.handlers)

    @property
    def settled(self) -> bool:
        """Whether it has nothing left to submit or write. Shutdown waits for that."""
        return True

    def is_spent(self, given_up: Collection[str]) -> bool:
        """Whether it can fire no more, now that these handlers have given up."""
        return (not self.alive and self.settled) or any(each.name in given_up for each in self.handlers)

    def recall(self) -> None:
        """Read what it needs from the store, before any thread starts. Called again if the store is busy."""

    def listen(self) -> None:
        """Called before `start` if it is to wake itself, by threads and events. If not, `poll` is called."""

    def start(self) -> None:
        """The `@first_run` handlers have run."""
        self.refresh()

    def poll(self) -> None:
        """Look for news now, as `tick` and `simulate` ask."""

    def refresh(self) -> None:
        """A pause, a lease or the number of workers may have changed."""

    def sync(self) -> None:
        """Called after each heartbeat, on a thread that may wait for the store."""

    def poke(self, handler: Handler) -> bool:
        """Fire it now, or answer False to have it run as if it had no source."""
        return False

    def clear(self) -> int:
        """Drop and count the items that are waiting. Any thread may call it."""
        return 0

    def stop(self) -> None:
        """Take nothing new."""

    def hand_back(self) -> None:
        """The scheduler is about to leave the store, perhaps with runs still going. On any thread."""

    def close(self) -> None:
        """Every run has ended, and so has the scheduler's thread: let go of threads and files."""

    def end(self, error: BaseException | None = None) -> None:
        """This source has run out, or with `error` has broken. The others go on. Any thread may call it."""
        if error is not None and not isinstance(error, Stop):
            self.context.report_broken(self.handlers[0], error)
        self.alive = False
        self.context.call_soon(lambda: None)  # whoever waits for the end of all sources looks again
