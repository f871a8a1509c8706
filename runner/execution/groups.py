"""`@after` in memory: the runs that one call has started for a tag, and the joins that wait for them."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from runner.declaring.handler import Handler
from runner.declaring.registry import Registry

#: In place of the result of a run that raised `Stop`: it has succeeded, but its `@then` does not run.
STOPPED: Any = object()


class Shared:
    """The arguments that all of some mappings have, with equal values."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._has_any = False

    def add(self, arguments: Mapping[str, Any]) -> None:
        if not self._has_any:
            self.values, self._has_any = dict(arguments), True
        elif self.values:
            mine = self.values.items()
            self.values = {name: each for name, each in mine if _is_same(each, arguments.get(name, self))}


def _is_same(one: Any, other: Any) -> bool:
    try:
        return one is other or (type(one) is type(other) and bool(one == other))
    except Exception:  # as an array's comparison does
        return False


class Group:
    """Any thread may use it. It is open, and so not complete, until `close`."""

    def __init__(self, registry: Registry, tag: str) -> None:
        self.handlers, self.joins = registry.tagged([tag]), registry.joins([tag])
        self._keeps_results = any(join.signature.takes("results") for join in self.joins)
        self._lock = threading.Lock()
        self._results: list[Any] = []
        self._shared = Shared()
        self._unfinished = 1

    def add(self, arguments: Mapping[str, Any]) -> int:
        """Expect a run of each of its handlers, and give the position of the first among the results."""
        self._shared.add(arguments)  # one thread adds at a time, and comparing runs the user's code
        with self._lock:
            self._unfinished += len(self.handlers)
            position = len(self._results)
            self._results += [None] * (len(self.handlers) * self._keeps_results)
        return position

    def succeeded(self, position: int, handler: Handler, result: Any) -> bool:
        """Say whether that completes it."""
        if self._keeps_results:
            self._results[position + self.handlers.index(handler)] = result
        return self.close()

    def close(self) -> bool:
        with self._lock:
            self._unfinished -= 1
            return not self._unfinished

    @property
    def shared(self) -> dict[str, Any]:
        return self._shared.values

    def arguments(self) -> dict[str, Any]:
        """Those of a join. Each gets a list of its own."""
        return {**self.shared, "results": list(self._results)}


class Grouped(dict[str, Any]):
    """The arguments of runs that belong to groups. Other runs pay one type check for the feature."""

    positions: Sequence[tuple[Group, int]]

    def succeeded(self, handler: Handler, result: Any) -> list[tuple[Handler, dict[str, Any]]]:
        """The joins that can now run, with their arguments."""
        own = [(group, position) for group, position in self.positions if handler in group.handlers]
        complete = [group for group, position in own if group.succeeded(position, handler, result)]
        return [(join, group.arguments()) for group in complete for join in group.joins]


def grouped(registry: Registry, tags: Iterable[object], arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    """The arguments for one call of these tags."""
    positions = []
    for tag in dict.fromkeys(tags):
        if isinstance(tag, str) and tag in registry.by_after:
            group = Group(registry, tag)
            positions.append((group, group.add(arguments)))
            group.close()
    return in_groups(arguments, positions) if positions else arguments


def in_groups(arguments: Mapping[str, Any], positions: Sequence[tuple[Group, int]]) -> Grouped:
    marked = Grouped(arguments)
    marked.positions = positions
    return marked
