"""`@populate`: fetch items, work them by priority, and fetch again."""

from __future__ import annotations

import itertools
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any

from runner import options
from runner.daemon.firing import Firing
from runner.daemon.source import Source
from runner.errors import Stop, expected
from runner.execution import tracebacks
from runner.execution.run import Run
from runner.handler import Handler
from runner.marks import Decorator, source_decorator
from runner.sources.item_runs import Item, ItemChain
from runner.sources.loops import Delay, Loop, LoopMark

if TYPE_CHECKING:
    from runner.daemon.daemon import Daemon
    from runner.durations import Duration

#: A generator is read until this many items are unfinished, and again when half of them are done.
READ_AHEAD = 1000
#: A slow generator's items are handed over this often, and it lets other plain handlers have a turn.
_READ_SECONDS = 0.02


def populate(tag: str, *, delay: Duration | Delay = 10, per_process: bool | None = None) -> Decorator:
    """Loop: run `tag` on the worker threads for each item that the method returns or yields, then wait."""
    return source_decorator(PopulateMark(options.text(tag, "@populate(tag)"), delay, per_process))


class PopulateMark(LoopMark):
    kind = "populate"

    def __init__(self, tag: str, delay: Duration | Delay, per_process: bool | None) -> None:
        super().__init__("@populate", -1, delay, {}, per_process)
        self.tag = tag

    @property
    def words(self) -> str:
        return f"in a loop that feeds items to {self.tag!r}{self.pause_words}"

    @property
    def feeds(self) -> tuple[str, ...]:
        return (self.tag,)

    @staticmethod
    def open(daemon: Daemon, handler: Handler, marks: Sequence[Any]) -> Iterable[Source]:
        return [Items(daemon, handler, marks[0])]


class _Reading:
    """An iterator of items, and those taken from it that have not been handed over."""

    def __init__(self, items: Iterator[Any] | AsyncIterator[Any], now: Callable[[], float]) -> None:
        self.items = items
        self._now = now
        self.taken: list[Any] = []
        self.exhausted = self.stopped = False

    def read(self, most: int) -> Any:
        """Take some more. Gives itself, or for an async iterator something to await for that."""
        deadline = self._now() + _READ_SECONDS
        if isinstance(self.items, AsyncIterator):
            return self._read_async(self.items, most, deadline)
        try:
            for item in self.items:
                self.taken.append(item)
                if len(self.taken) >= most or self._now() > deadline:
                    return self
        except Stop:
            self.stopped = True
        self.exhausted = True
        return self

    async def _read_async(self, items: AsyncIterator[Any], most: int, deadline: float) -> _Reading:
        try:
            async for item in items:
                self.taken.append(item)
                if len(self.taken) >= most or self._now() > deadline:
                    return self
        except Stop:
            self.stopped = True
        self.exhausted = True
        return self


class _Fetch(Firing):
    """A generator's first stretch is read inside the attempt, so that `@retry` and `@timeout` cover it."""

    reading: _Reading | None = None

    def digest(self, run: Run, result: Any) -> Any:
        self.reading = _Reading(result, self.engine.monotonic)
        return self.reading.read(READ_AHEAD)


class Items(Loop):
    def __init__(self, daemon: Daemon, handler: Handler, mark: PopulateMark) -> None:
        super().__init__(daemon, handler, mark)
        self.targets = [daemon.engine.states[target] for target in daemon.engine.registry.tagged([mark.tag])]
        self._names = [handler.name, *(state.handler.name for state in self.targets)]
        self._is_limited = self.targets[0].gate is not None
        self._lock = threading.Lock()
        self._heap: list[tuple[int, int, Item]] = []
        self._numbers = itertools.count()
        self._unfinished = self._parked = self._at_gate = 0
        self._reading: _Reading | None = None
        self._is_reading = self._feeding = self._failed = self._is_last = False

    @property
    def settled(self) -> bool:
        return not self._is_reading

    def ends_with(self, handlers: Iterable[str]) -> bool:
        return any(name in handlers for name in self._names)

    def refresh(self) -> None:
        if not self.leased:  # its new holder fetches them again
            self.clear()
        with self._lock:
            parked, self._parked = min(self._parked, len(self._heap)), 0
        self._offer(parked)
        self._go_on()
        super().refresh()

    def stop(self) -> None:
        self.clear()

    def clear(self) -> int:
        with self._lock:
            dropped, self._heap, self._reading = len(self._heap), [], None
            self._unfinished -= dropped
        self._go_on()
        return dropped

    def new_firing(self) -> Firing:
        return _Fetch(self.daemon, self._state, "populate", self._fetched)

    def _fetched(self, fetch: _Fetch) -> None:
        self._failed, self._is_last = fetch.failed, fetch.was_stopped
        result = fetch.result
        reading = result if isinstance(result, _Reading) else fetch.reading if fetch.failed else None
        if reading is None:
            reading = self._reading_of(result)
        reading.exhausted |= fetch.failed
        with self._lock:
            self._reading, self._feeding, self._is_reading = reading, True, True
        self._hand_over(reading)

    def _reading_of(self, result: Any) -> _Reading:
        now = self.daemon.engine.monotonic
        if isinstance(result, AsyncIterator):
            return _Reading(result, now)
        if isinstance(result, str | bytes | Mapping) or not isinstance(result, Iterable | None):
            self._fail(expected(self.handler.name, "a list of items, or a generator", type(result).__name__))
            result = None
        reading = _Reading(iter(() if result is None else result), now)
        if isinstance(result, list | tuple):  # all at once, so that priority holds across it
            reading.taken, reading.exhausted = list(result), True
        return reading

    def _fail(self, error: BaseException) -> None:
        self._failed = True
        self._state.failed += 1
        tracebacks.name_handler(error, self.handler.name)
        self.daemon.report(self.handler, error, keep=True)

    def _hand_over(self, reading: _Reading) -> None:
        taken, reading.taken = reading.taken, []
        self._is_last |= reading.stopped
        with self._lock:
            if self._reading is not reading or self.daemon.stopping:  # cleared meanwhile
                taken, self._reading = [], None
            for value in taken:
                item = value if isinstance(value, Item) else Item(value)
                heappush(self._heap, (-item.priority, next(self._numbers), item))
            self._unfinished += len(taken)
            self._is_reading = False
            if reading.exhausted:
                self._reading = None
        self._offer(len(taken))
        self._go_on()

    def _offer(self, count: int) -> None:
        for _ in range(count):
            self.daemon.work(self.handler, self._work_one)

    def _may_work(self) -> bool:
        return self.active and not any(map(self.daemon.holds.holds, self._names))

    def _go_on(self) -> None:
        """Read on if there is room, or end the turn if nothing is left."""
        with self._lock:
            reading = self._reading
            if self._is_reading or not self._feeding:
                return
            if reading is None and not self._unfinished:
                self._feeding = False
            elif reading is not None and self._unfinished <= READ_AHEAD // 2 and self._may_work():
                self._is_reading = True
            else:
                return
        if reading is None:
            self.end_turn(self._failed, self._is_last)
        elif self.handler.thread:
            self.daemon.engine.threads.submit(partial(self.daemon.variables.copy().run, self._read, reading))
        else:  # on the thread where it began, which may own a database cursor
            self.daemon.lane.put(self.handler, partial(self.daemon.variables.run, self._read, reading))

    def _read(self, reading: _Reading) -> None:
        try:
            more = reading.read(READ_AHEAD - self._unfinished)
            if more is not reading:
                self.daemon.engine.wait_on_loop(more, Run(self._state, {}, self.new_firing()))
        except Exception as error:
            reading.exhausted = True
            self._fail(error)
        finally:
            self._hand_over(reading)

    def _work_one(self) -> None:
        with self._lock:
            if not self._heap:
                return
            # Only one waits at a @limit: the rest stay here, where priority, pause and clear reach them.
            if self._at_gate or not self._may_work():
                self._parked += 1
                return
            item = heappop(self._heap)[2]
            self._at_gate += self._is_limited
        ItemChain(self, item).work()

    def passed_gate(self) -> None:
        if self._is_limited:
            with self._lock:
                self._at_gate -= 1
                parked = min(self._parked, 1)
                self._parked -= parked
            self._offer(parked)

    def item_done(self, chain: ItemChain) -> None:
        with self._lock:
            self._unfinished -= 1
            is_turning_point = self._unfinished in (0, READ_AHEAD // 2)
        if is_turning_point:
            self._go_on()
