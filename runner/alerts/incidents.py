"""When a handler's failures are news: its first, a reminder now and then, and its recovery."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Literal, NamedTuple

from runner.backoff import backoff
from runner.stores.protocol import Store
from runner.stores.records import RunRecord

BAD_STATES = ("failed", "interrupted", "missed")
#: How many of a handler's newest records in each state are looked at.
NEWEST = 20
_HOUR, _DAY = 3600.0, 86400.0
#: The waits before the first reminder, the second, and each later one.
_REMINDERS = (_HOUR, 4 * _HOUR, _DAY)
#: After a relapse, a handler has recovered only when it has not failed for this long. It doubles each time.
_FIRST_QUIET = 900.0


class News(NamedTuple):
    kind: Literal["failure", "reminder", "recovery"]
    handler: str
    #: The record to show: the first failure, or else the latest.
    run: RunRecord | None
    began_at: float


@dataclass
class Incident:
    """What has been told of one handler. It is kept in the store, so it outlasts any process."""

    #: The ids of its newest failures, none of which is news any more.
    seen: list[str] = field(default_factory=list)
    is_open: bool = False
    began_at: float = 0.0
    failed_at: float = 0.0
    #: The job that failed last, whose retry would be a recovery.
    job_id: int | None = None
    has_untold_failures: bool = False
    told_at: float = 0.0
    reminders: int = 0
    relapses: int = 0

    @classmethod
    def read(cls, note: str | None) -> Incident:
        fields = json.loads(note or "{}")
        return cls(**{name: fields[name] for name in fields.keys() & cls.__dataclass_fields__})

    def as_note(self) -> str:
        return json.dumps(asdict(self))

    def update(self, store: Store, handler: str, not_before: float, now: float) -> News | None:
        """Catch up with history, and give what is to be told. It counts as told."""
        found = (run for state in BAD_STATES for run in store.history.find(handler, state, limit=NEWEST))
        failures = sorted(filter(_is_failure, found), key=ended_at)
        if fresh := [run for run in failures if run.id not in self.seen and ended_at(run) >= not_before]:
            self.seen, self.has_untold_failures = [run.id for run in failures], True
            self.failed_at, self.job_id = ended_at(failures[-1]), failures[-1].job_id
            if not self.is_open:
                self.relapses = self.relapses + 1 if now - self.told_at < _DAY else 0
                self.is_open, self.began_at, self.reminders = True, ended_at(fresh[0]), 0
                return self._told(News("failure", handler, fresh[0], self.began_at), now)
        if not self.is_open:
            return None
        if self._has_been_quiet(now) and self._has_succeeded(store, handler):
            self.is_open = False
            return self._told(News("recovery", handler, None, self.began_at), now)
        wait = _REMINDERS[min(self.reminders, len(_REMINDERS) - 1)]
        if self.has_untold_failures and failures and now - self.told_at >= wait:
            self.reminders += 1
            return self._told(News("reminder", handler, failures[-1], self.began_at), now)
        return None

    def _told(self, news: News, now: float) -> News:
        self.told_at, self.has_untold_failures = now, False
        return news

    def _has_been_quiet(self, now: float) -> bool:
        """A handler that fails and succeeds by turns is one incident, not many."""
        return not self.relapses or now - self.failed_at >= backoff(self.relapses, _FIRST_QUIET, _DAY)

    def _has_succeeded(self, store: Store, handler: str) -> bool:
        ends = [ended_at(run) for run in store.history.find(handler, "succeeded", limit=1)]
        jobs = store.jobs.find("succeeded", handler, limit=1)
        if self.job_id is not None and (retried := store.jobs.get(self.job_id)):
            jobs.append(retried)
        ends += [job.finished_at or 0.0 for job in jobs if job.state == "succeeded"]
        return any(end > self.failed_at for end in ends)


def ended_at(run: RunRecord) -> float:
    return run.finished_at or run.started_at


def _is_failure(run: RunRecord) -> bool:
    """A job whose attempt was interrupted runs again, or was cancelled."""
    return run.job_id is None or run.state == "failed"
