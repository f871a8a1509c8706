"""A store in one line, for the page and `runner status`. It is never good while `runner health` fails."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from runner.monitor.health import problems
from runner.monitor.view import HandlerView, Overview
from runner.stores.protocol import Store
from runner.wording import counted


class Verdict(NamedTuple):
    level: Literal["good", "paused", "warning", "bad"]
    headline: str
    problems: list[str]  # those of `runner health`
    troubled: list[HandlerView]
    failed_jobs: int


def judge(store: Store, seen: Overview) -> Verdict:
    found, troubled = problems(store), list(filter(is_troubled, seen.handlers))
    failed = sum(count.jobs for count in seen.jobs if count.state == "failed")
    verdict = Verdict("bad", "", found, troubled, failed)
    if found:
        return verdict._replace(headline="Not healthy" if seen.processes else "Nothing is running")
    if troubled:
        verb = "needs" if len(troubled) == 1 else "need"
        return verdict._replace(headline=f"{counted(len(troubled), 'handler')} {verb} attention")
    if any(process.reload_error for process in seen.processes):
        return verdict._replace(level="warning", headline="The last reload failed")
    if failed or seen.stranded:
        return verdict._replace(level="warning", headline="Jobs need attention")
    if paused := sum(handler.paused for handler in seen.handlers):
        return verdict._replace(level="paused", headline=f"Healthy, with {counted(paused, 'handler')} paused")
    return verdict._replace(level="good", headline="All is well")


def is_troubled(handler: HandlerView) -> bool:
    """The last failure of a handler that was removed does not count, or it would stand for ever."""
    overdue = handler.running is not None and handler.running["overdue"]
    failed = handler.is_expected and handler.trouble
    return handler.given_up or overdue or bool(handler.absence or handler.source_error or failed)


FILTERS: dict[str, Callable[[HandlerView], bool]] = {
    "all": lambda handler: True,
    "trouble": is_troubled,
    "running": lambda handler: handler.running is not None,
    "paused": lambda handler: handler.paused,
}


def matching(handlers: Iterable[HandlerView], words: str) -> list[HandlerView]:
    """Those with every word in their name or tags. The troubled come first, and the unloaded last."""
    wanted = words.casefold().split()
    found = []
    for handler in handlers:
        text = " ".join([handler.name, *(handler.listing["tags"] if handler.listing else ())]).casefold()
        if all(word in text for word in wanted):
            found.append(handler)
    return sorted(found, key=lambda each: (not is_troubled(each), not each.loaded, each.name.casefold()))
