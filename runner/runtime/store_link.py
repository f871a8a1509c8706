"""What a source may ask of the store, and of this process's membership of it."""

from __future__ import annotations

from runner.declaring.handler import Handler
from runner.runtime import messages
from runner.runtime.journal import Journal
from runner.runtime.listings import Listings
from runner.runtime.membership import JobNews, Membership
from runner.runtime.messages import Profile
from runner.runtime.recovery import Recovery
from runner.stores.protocol import Store


class StoreLink:
    """For a source that keeps something in the store. Whatever waits for the store says so."""

    def __init__(
        self,
        store: Store,
        journal: Journal,
        membership: Membership,
        listings: Listings,
        recovery: Recovery,
    ) -> None:
        #: Use it only from `recall`, `sync`, `hand_back` and services, never on the scheduler's thread.
        self.store = store
        self._journal, self._membership = journal, membership
        self._listings, self._recovery = listings, recovery
        self._listed_topics = {messages.UPCOMING}

    @property
    def member(self) -> int:
        """This process's id in the store. It changes if the store gives the process up for dead."""
        return self._journal.member

    @property
    def jobs_reported_failed(self) -> int:
        """How many jobs that failed with their worker this process has reported."""
        return self._recovery.failed_jobs

    def note(self, topic: str, key: str, value: str | None) -> None:
        """Have a note written soon. An export carries it."""
        if topic not in self._listed_topics:
            self._listed_topics.add(topic)
            self._journal.note(messages.TOPICS, topic, "")
        self._journal.note(topic, key, value)

    def flush(self) -> None:
        """Wait for the store to have the notes."""
        self._journal.flush()

    def flush_output(self) -> None:
        """Wait for the store to have the output of attempts that have ended."""
        if self._journal.outputs.closed:
            self._journal.flush(with_counts=False, with_growing=False)

    def others(self) -> dict[int, Profile]:
        """Ask the store for the other live members."""
        return self._membership.others()

    def is_caught_up(self, member: int) -> bool:
        """Ask the store whether it still has that member as alive, and report what has ended unseen."""
        return self._membership.is_caught_up(member)

    def hear_of_jobs(self, news: JobNews) -> None:
        self._membership.job_news = news

    def list_schedules(self, handler: Handler, zone: str, timings: list[str]) -> None:
        self._listings.zones[handler.name], self._listings.timings[handler.name] = zone, timings

    def was_rescheduled(self, handler: Handler) -> bool:
        """Whether its schedules differ from those that the store last knew."""
        return handler.name in self._listings.rescheduled

    def report_missed(self) -> None:
        """A missed slot has been recorded."""
        self._recovery.look_again()

    def renew_leases(self) -> None:
        """Have leases taken and released now, rather than at the next heartbeat."""
        self._membership.service.wake()
