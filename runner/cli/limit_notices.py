"""Under `runner worker --drain`, says why nothing happens while jobs wait at a `@limit`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress

from runner.caller import Caller
from runner.cli.logs import log
from runner.cli.progress import alongside
from runner.errors import StoreError
from runner.jobs.waiting import limit_in_words
from runner.wording import counted

_LOOK_SECONDS = 0.5


def telling_of_limits(
    caller: Caller, outcomes: Callable[[], Mapping[str, int]]
) -> AbstractContextManager[None]:
    """Once for each handler. The store is asked only while no job ends."""
    untold = {handler.name for handler in caller.handlers if handler.marks.limit}

    def watch(over: threading.Event) -> None:
        seen = dict(outcomes())
        while untold and not over.wait(_LOOK_SECONDS):
            if seen == (seen := dict(outcomes())):
                with suppress(StoreError):  # the worker reports that
                    _tell(caller, untold)

    return alongside(watch, "runner-limit-notices")


def _tell(caller: Caller, untold: set[str]) -> None:
    for each in caller.store.jobs.at_limits(most=0):
        if each.handler in untold and each.waiting and each.limit:
            untold.remove(each.handler)
            jobs, limit = counted(each.waiting, "job"), limit_in_words(each.limit)
            log.info("Waiting for %s of %s, which is at its limit of %s", jobs, each.handler, limit)
