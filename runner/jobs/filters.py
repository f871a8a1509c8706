"""Checking the filters that find jobs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, get_args

from runner.declaring import options
from runner.errors import expected, unknown
from runner.jobs.published import Published
from runner.stores.records import JobFilter, JobState

if TYPE_CHECKING:
    from runner.declaring.handler import Which
    from runner.jobs.schemas import JobSchemas
    from runner.stores.protocol import Store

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


def handler_names(which: Which | None, store: Store, schemas: JobSchemas | None) -> Sequence[str | None]:
    """The handlers that a filter's name, tag or method selects. With no filter it is `[None]`, for any."""
    if which is None:
        return [None]
    if schemas is not None and schemas.knows(which):
        return [handler.name for handler in schemas.registry.select(which)]
    name, published = options.text(which, "handler"), Published(store)
    if name in published.tags:
        return [handler.name for handler in published.select(name)]
    # Jobs outlive their handler, so any name may have some. But every name has a dot.
    if schemas is not None and "." not in name:
        own = [*schemas.registry.by_tag, *schemas.registry.by_name]
        raise unknown("tag or handler", name, {*own, *published.tags, *published.handlers})
    return [name]


def checked(state: str | None, queue: str | None, filters: Filters) -> JobFilter:
    fields: dict[str, Any] = {}
    for name, value in {"queue": queue, **filters}.items():
        if name not in ("queue", *Filters.__optional_keys__):
            raise unknown("filter", name, ["state", "handler", "queue", *Filters.__optional_keys__])
        if value is not None:
            check = _ids if name == "ids" else job_id if name == "before" else options.text
            fields[name] = check(value, name)
    return JobFilter(None if state is None else job_state(state), **fields)


def checked_for_change(state: str | None, queue: str | None, filters: Filters) -> JobFilter:
    """A filter that is None by mistake would widen the change to every job."""
    for name, value in filters.items():
        if value is None:
            raise expected(name, "a value", value, "To match any, leave that filter out.")
    return checked(state, queue, filters)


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
