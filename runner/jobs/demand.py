"""How many jobs of which handlers a worker has room for."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress

import msgspec

from runner.declaring.handler import Handler
from runner.execution.limiter import Limiter
from runner.jobs.schemas import JobSchemas
from runner.runtime.source import SourceContext
from runner.stores.records import Demand, JobLimit, Room

#: The most claims in one commit, and the most bytes of arguments.
_LARGEST_BATCH, _LARGEST_BATCH_BYTES = 2000, 8 << 20
#: A limiter that other runs hold gives no word when it has room again, so it is looked at this often.
_LOOK_SECONDS = 0.1


class Capacity:
    """For the handlers that are not paused. Made afresh when that changes."""

    def __init__(self, context: SourceContext, schemas: JobSchemas, queues: frozenset[str] | None) -> None:
        self._context, self._queues = context, queues
        handlers = [each for each in context.registry.handlers if not context.is_suspended(each.name)]
        self.names = frozenset(each.name for each in handlers)
        self._attempts = {name: schemas[name].max_attempts for name in self.names}
        self._limits = {each.name: limit for each in handlers if (limit := _shared_limit(each))}
        #: A claim spends a start under a rate, so these are claimed only for places that are free.
        self._rated = frozenset(name for name, limit in self._limits.items() if limit.rate)
        #: By whether they take a thread: one handler of the kind, and the names of all.
        self._kinds: dict[bool, tuple[Handler, frozenset[str]]] = {}
        for takes_thread in (True, False):
            if kind := [each for each in handlers if context.takes_a_thread(each) is takes_thread]:
                self._kinds[takes_thread] = kind[0], frozenset(each.name for each in kind)
        limited: dict[Limiter, set[str]] = {}
        for handler in handlers:
            for limiter in context.limiters(handler):
                if limiter.per is None:
                    limited.setdefault(limiter, set()).add(handler.name)
        self._limited = {limiter: frozenset(names) for limiter, names in limited.items()}
        #: A child process takes too long to start for claiming ahead to gain anything.
        self._in_children = {each.name for each in handlers if each.process}

    def free_places(self, in_use: Mapping[Handler, int]) -> dict[bool, int]:
        """For threads (True) and for coroutines (False)."""
        context, used = self._context, Counter[bool]()
        for handler, count in in_use.items():
            used[context.takes_a_thread(handler)] += count
        return {kind: context.capacity(handler) - used[kind] for kind, (handler, _) in self._kinds.items()}

    def demand(
        self, free: Mapping[bool, int], ahead: int, waiting: Iterable[Handler], in_use: Mapping[Handler, int]
    ) -> tuple[Demand | None, float]:
        """What to ask for, and the seconds until a limiter that is full now may have room."""
        # Quick jobs are claimed ahead of a place, unless slow ones or another process have all the places.
        rooms = [
            Room(names, max(0, free[kind]) + ahead * (free[kind] + ahead // 2 > 0), max(0, free[kind]))
            for kind, (_, names) in self._kinds.items()
        ]
        limit, at_once = sum(room.limit for room in rooms), sum(room.free for room in rooms)
        rated = [
            Room(names, room.free, room.free) for room in rooms if (names := room.handlers & self._rated)
        ]
        rooms, wait = (rooms if len(rooms) > 1 else []) + rated, math.inf
        now, unstarted = self._context.monotonic(), Counter(handler.name for handler in waiting)
        own = Counter({handler.name: count for handler, count in in_use.items()})
        for limiter, names in self._limited.items():
            starts, until_start = limiter.starts_left(now)
            places = max(0, min(limiter.free, starts) - sum(unstarted[name] for name in names))
            may_go_ahead = places and not limiter.rate and names.isdisjoint(self._in_children)
            rooms.append(Room(names, min(places + ahead * bool(may_go_ahead), limit), min(places, limit)))
            # The end of one of our own jobs wakes the worker anyway.
            if not places and (until_start or sum(own[name] for name in names) < limiter.places):
                wait = min(wait, until_start or _LOOK_SECONDS)
        limit = min(limit, _LARGEST_BATCH)
        if not limit:
            return None, wait
        space = (limit, min(at_once, limit), rooms, _LARGEST_BATCH_BYTES)
        return Demand(self.names, self._queues, *space, self._attempts, self._limits), wait

    def is_limited(self, handler: Handler) -> bool:
        return any(handler.name in names for names in self._limited.values())


def _shared_limit(handler: Handler) -> JobLimit | None:
    """What the store is to keep. A plain `per_process` limit is the process's own limiter's."""
    limit = handler.marks.limit
    if limit is None or (limit.per_process and limit.per is None):
        return None
    default = "null"
    if limit.per is not None:
        with suppress(TypeError, ValueError):  # no job can be given such a value, so none shares its lane
            default = msgspec.json.encode(handler.signature.default_of(limit.per, None)).decode()
    return JobLimit(limit.concurrency, limit.rate, limit.per, default, limit.per_process)
