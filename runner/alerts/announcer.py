"""Reads history, and tells one destination what is news. Only one process at a time may do so.

Going by the store, rather than by this process's own errors, it also hears of other daemons and workers, of
manual runs, and of what happened just before a crash. What has been told is noted only after it was sent, so
a message may come twice but is never lost.
"""

from __future__ import annotations

import json
import logging
import math

from runner.alerts import messages
from runner.alerts.destinations import Destination
from runner.alerts.incidents import BAD_STATES, NEWEST, Incident
from runner.backoff import backoff
from runner.runtime.messages import listings
from runner.stores.protocol import Store

#: At most so many messages in so many seconds. News that has to wait goes into one message.
_MOST_MESSAGES, _WINDOW_SECONDS = 6, 600.0
#: Every handler is looked at this often, for a failure that later ones have hidden.
_SWEEP_SECONDS = 60.0
#: What failed longer ago than this, while nobody was announcing, is no news.
_OLDEST_NEWS = 7 * 86400.0
_FIRST_RETRY, _LONGEST_RETRY = 5.0, 600.0
_HANDLER = "handler:"


def topic_of(destination: Destination) -> str:
    """That of its notes in the store, and the name of its lease."""
    return f"alerts {destination.key}"


class Announcer:
    def __init__(self, store: Store, destination: Destination, started_at: float) -> None:
        self._store, self._destination, self._started_at = store, destination, started_at
        self.topic = topic_of(destination)
        self._newest_ids: set[str] = set()
        self._swept_at = self._retry_at = -math.inf
        self._failed_deliveries = 0

    def step(self, now: float, is_last: bool = False) -> None:
        """The last step of a process looks at everything, and does not wait for a retry's time."""
        if now < self._retry_at and not is_last:
            return
        store = self._store
        notes = store.notes.get(self.topic)
        if "since" not in notes:  # what failed before anyone asked to be told is no news
            notes["since"] = json.dumps(self._started_at)
            store.notes.set(self.topic, {"since": notes["since"]})
        sent = [at for at in json.loads(notes.get("sent", "[]")) if abs(now - at) < _WINDOW_SECONDS]
        if len(sent) >= _MOST_MESSAGES:
            return
        not_before = max(json.loads(notes["since"]), now - _OLDEST_NEWS)
        known = {
            name.removeprefix(_HANDLER): Incident.read(note)
            for name, note in notes.items()
            if name.startswith(_HANDLER)
        }
        changes, news = dict[str, str](), []
        for handler in sorted(
            self._candidates(now, is_last) | {name for name in known if known[name].is_open}
        ):
            incident = known.get(handler) or Incident()
            before = incident.as_note()
            if item := incident.update(store, handler, not_before, now):
                news.append(item)
            if (note := incident.as_note()) != before:
                changes[_HANDLER + handler] = note
        if news:
            if problem := self._destination.send(messages.about_handlers(store, news)):
                self._try_later(now, problem)
                return
            self._failed_deliveries, changes["sent"] = 0, json.dumps([*sent, now])
        if changes:
            store.notes.set(self.topic, changes)

    def _candidates(self, now: float, is_last: bool) -> set[str]:
        """The handlers that may have failed since the last step. When none has, this is three queries."""
        newest = [run for state in BAD_STATES for run in self._store.history.find(state=state, limit=NEWEST)]
        fresh = [run for run in newest if run.id not in self._newest_ids]
        self._newest_ids = {run.id for run in newest}
        handlers = {run.handler for run in fresh}
        if newest and (is_last or len(fresh) >= NEWEST or abs(now - self._swept_at) >= _SWEEP_SECONDS):
            self._swept_at = now
            handlers.update(listings(self._store), (run.handler for run in newest))
        return handlers

    def _try_later(self, now: float, problem: str) -> None:
        self._failed_deliveries += 1
        self._retry_at = now + backoff(self._failed_deliveries, _FIRST_RETRY, _LONGEST_RETRY)
        self._swept_at = -math.inf
        log = logging.getLogger("runner")
        log.warning("An alert did not reach %s, and is tried again: %s", self._destination.name, problem)
