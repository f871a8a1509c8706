"""How a run is written as a job. That is the business of `jobs/`, a layer above, so it is passed in."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from runner.declaring.handler import Handler
from runner.stores.records import JobRecord, NewJob

NewJobFor = Callable[[Handler, Mapping[str, Any]], NewJob]
_ABSENT = object()


class JobFormat(NamedTuple):
    new_job: NewJobFor
    result_of: Callable[[JobRecord], Any]


def arguments_to_store(arguments: Mapping[str, Any], of_caller: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the caller's own: they may be connections or secrets, and each worker has its own."""
    return {name: value for name, value in arguments.items() if of_caller.get(name, _ABSENT) is not value}
