"""A stored job's fields, as a `Job` shows them."""

from __future__ import annotations

import json
from datetime import UTC, datetime
from typing import Any

from runner.durations import within_calendar
from runner.jobs import codec
from runner.stores.records import JobRecord, JobState


class JobFields:
    __slots__ = ("record",)
    record: JobRecord

    @property
    def id(self) -> int:
        return self.record.id

    @property
    def handler(self) -> str:
        return self.record.handler

    @property
    def queue(self) -> str:
        return self.record.queue

    @property
    def priority(self) -> int:
        return self.record.priority

    @property
    def key(self) -> str | None:
        return self.record.key

    @property
    def label(self) -> str | None:
        return self.record.label

    @property
    def state(self) -> JobState:
        return self.record.state

    @property
    def attempts(self) -> int:
        return self.record.attempts

    @property
    def max_attempts(self) -> int:
        return self.record.max_attempts

    @property
    def arguments(self) -> dict[str, Any]:
        """As the JSON that they are stored as."""
        return codec.load(self.record.arguments)

    @property
    def meta(self) -> dict[str, str]:
        return dict(json.loads(self.record.meta or "{}"))

    @property
    def error(self) -> str | None:
        """The traceback of the latest attempt, if that failed."""
        return self.record.error

    @property
    def enqueued_at(self) -> datetime:
        return datetime.fromtimestamp(within_calendar(self.record.enqueued_at), UTC)

    @property
    def run_at(self) -> datetime:
        return datetime.fromtimestamp(within_calendar(self.record.run_at), UTC)

    @property
    def started_at(self) -> datetime | None:
        return _moment(self.record.started_at)

    @property
    def finished_at(self) -> datetime | None:
        return _moment(self.record.finished_at)


def _moment(instant: float | None) -> datetime | None:
    return None if instant is None else datetime.fromtimestamp(within_calendar(instant), UTC)
