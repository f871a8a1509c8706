"""An overview boiled down to what deserves a look."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from runner.monitor import HandlerView


def is_troubled(handler: HandlerView) -> bool:
    """A handler that no process has any more is history: its last failure would stand for ever."""
    overdue = handler.running is not None and handler.running["overdue"]
    return handler.given_up or overdue or bool(handler.absence or (handler.failure and handler.loaded))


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


def leaders(handlers: Iterable[HandlerView]) -> dict[str, list[str]]:
    """For each handler that follows others in a chain, those others."""
    found: dict[str, list[str]] = {}
    for handler in handlers:
        for follower in handler.listing["then"] if handler.listing else ():
            found.setdefault(follower, []).append(handler.name)
    return found
