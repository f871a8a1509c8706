"""Checking the filters that find jobs."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any, TypedDict, get_args

from runner.declaring import options
from runner.errors import expected, unknown
from runner.stores.records import JobFilter, JobState

STATES: tuple[JobState, ...] = get_args(JobState)


class Filters(TypedDict, total=False):
    key: str | None
    label: str | None
    #: A piece of the arguments' JSON, the key or the label; or a job's id.
    search: str | None
    #: A piece of the traceback.
    error: str | None
    #: An id. Only older jobs match.
    before: int | None
    ids: Collection[int] | None


def checked(state: str | None, handler: str | None, queue: str | None, filters: Filters) -> JobFilter:
    fields: dict[str, Any] = {}
    for name, value in {"handler": handler, "queue": queue, **filters}.items():
        if name not in ("handler", "queue", *Filters.__optional_keys__):
            raise unknown("filter", name, ["state", "handler", "queue", *Filters.__optional_keys__])
        if value is not None:
            check = _ids if name == "ids" else job_id if name == "before" else options.text
            fields[name] = check(value, name)
    return JobFilter(None if state is None else job_state(state), **fields)


def checked_for_change(
    state: str | None, handler: str | None, queue: str | None, filters: Filters
) -> JobFilter:
    """A filter that is None by mistake would widen the change to every job."""
    for name, value in filters.items():
        if value is None:
            raise expected(name, "a value", value, "To match any, leave that filter out.")
    return checked(state, handler, queue, filters)


def job_state(given: Any) -> JobState:
    for state in STATES:
        if state == options.text(given, "state").strip().lower():
            return state
    raise unknown("state", given, STATES)


def job_id(given: object, where: str) -> int:
    return options.whole_number(given, where, 0, 2**63 - 1)


def _ids(given: object, where: str) -> list[int]:
    if not isinstance(given, Iterable):
        raise expected(where, "a list of ids", given)
    return [job_id(each, where) for each in given]
