"""`@populate`: fetch items, work them by priority, and fetch again."""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import AsyncIterable, Iterable, Mapping, MappingView, Sequence
from functools import partial
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any

from runner.daemon.firing import Firing
from runner.daemon.source import Source
from runner.declaring import options
from runner.declaring.handler import Handler
from runner.declaring.marks import Decorator, source_decorator
from runner.errors import UsageError, expected
from runner.execution import tracebacks
from runner.execution.run import Run
from runner.sources.item_reading import STRETCH_SECONDS, Reading
from runner.sources.item_runs import Item, ItemChain
from runner.sources.loops import Delay, Loop, LoopMark

if TYPE_CHECKING:
    from runner.daemon.daemon import Daemon
    from runner.durations import Duration

#: A generator is read until this many items are unfinished, and again when half of them are done.
READ_AHEAD = 1000
#: These are taken all at once, so that priority holds across them and handlers may change them.
_COLLECTIONS = (list, tuple, set, frozenset, deque, MappingView)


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
        return f"in a loop that feeds items to {self.tag!r}{self.delay_words}"

    @property
    def feeds(self) -> tuple[str, ...]:
        return (self.tag,)

    def check(self, runner: Any, handler: Handler) -> None:
        if handler.process and handler.is_generator:
            raise UsageError(f"{handler.name} yields, which cannot cross from a @process. Return a list.")

    @staticmethod
    def open(daemon: Daemon, handler: Handler, marks: Sequence[Any]) -> Iterable[Source]:
        return [Items(daemon, handler, marks[0])]


class _Fetch(Firing):
    """A generator's first stretch is read inside the attempt, so that `@retry` and `@timeout` cover it."""

    items: Items
    reading: Reading | None = None

    def digest(self, run: Run, result: Any) -> Any:
        marks = run.state.marks
        reading = self.reading = Reading(result, self.engine.monotonic, run.handler.is_generator)
        if marks.retry is None:  # else the next attempt would give the same items again
            reading.on_first = self.items.hand_over_soon
        return reading.read(READ_AHEAD)


class Items(Loop):
    """One task at a time waits for a worker thread, so jobs and other loops' items get their turns."""

    def __init__(self, daemon: Daemon, handler: Handler, mark: PopulateMark) -> None:
        super().__init__(daemon, handler, mark)
        self.targets = [daemon.engine.states[target] for target in daemon.engine.registry.tagged([mark.tag])]
        self._names = [handler.name, *(state.handler.name for state in self.targets)]
        self._is_limited = self.targets[0].gate is not None
        self._lock = threading.Lock()
        self._heap: list[tuple[int, int, Item]] = []
        self._numbers = itertools.count()
        self._unfinished = 0
        #: Whether a task waits for a worker, or an item at its `@limit`.
        self._offered = False
        self._reading: Reading | None = None
        self._is_reading = self._feeding = self._failed = self._is_last = False

    @property
    def active(self) -> bool:
        """Items that could not be worked are not fetched either."""
        daemon = self.daemon
        return not daemon.stopping and self.leased and not any(map(daemon.holds.holds, self._names))

    @property
    def settled(self) -> bool:
        with self._lock:
            return not self._is_reading

    @property
    def is_cut_short(self) -> bool:
        """Any stop drops the waiting items, so a successor fetches again at once."""
        return self.daemon.stopping

    def ends_with(self, handlers: Iterable[str]) -> bool:
        return any(name in handlers for name in self._names)

    def refresh(self) -> None:
        if not self.leased:  # its new holder fetches them again
            self.clear()
        self._offer()
        self._go_on()
        super().refresh()

    def stop(self) -> None:
        self.clear()

    def clear(self) -> int:
        with self._lock:
            dropped, self._heap = self._heap, []
            self._unfinished -= len(dropped)
            if self._reading is not None:
                self._reading.cleared = True
        self._go_on()
        return len(dropped)

    def new_firing(self) -> Firing:
        fetch = _Fetch(self.daemon, self._state, "populate", self._fetched)
        fetch.items = self
        return fetch

    def hand_over_soon(self, reading: Reading) -> None:
        """Items must not wait for a generator that blocks after it has given them."""
        with self._lock:
            self._reading = reading
        self.daemon.timer.call_later(STRETCH_SECONDS, partial(self._hand_over, reading))

    def passed_gate(self) -> None:
        if self._is_limited:
            self._offered = False
            self._offer()

    def item_done(self) -> None:
        with self._lock:
            self._unfinished -= 1
            is_turning_point = self._unfinished in (0, READ_AHEAD // 2)
        if is_turning_point:
            self._go_on()

    def _fetched(self, fetch: _Fetch) -> None:
        self._failed, self._is_last = fetch.failed, fetch.was_stopped
        result = fetch.result
        reading = result if isinstance(result, Reading) else fetch.reading if fetch.failed else None
        fetch.result = fetch.reading = None
        try:
            reading = reading or self._reading_of(result)
        except Exception as error:
            self._fail(error)
            reading = self._reading_of(None)
        reading.exhausted |= fetch.failed
        reading.on_first = self.hand_over_soon
        with self._lock:
            self._reading, self._feeding, self._is_reading = reading, True, True
        self._end_stretch(reading)

    def _reading_of(self, result: Any) -> Reading:
        now = self.daemon.engine.monotonic
        if result is None or isinstance(result, _COLLECTIONS):
            reading = Reading(iter(()), now)
            reading.taken.extend(result or ())  # type: ignore[arg-type]
            reading.exhausted = True
            return reading
        if isinstance(result, AsyncIterable):
            return Reading(aiter(result), now)
        if isinstance(result, str | bytes | Mapping) or not isinstance(result, Iterable):
            raise expected(self.handler.name, "a list of items, or a generator", type(result).__name__)
        return Reading(iter(result), now)

    def _fail(self, error: BaseException) -> None:
        self._failed = True
        self._state.failed += 1
        tracebacks.name_handler(error, self.handler.name)
        self.daemon.report(self.handler, error, keep=True)

    def _hand_over(self, reading: Reading) -> None:
        with self._lock:
            reading.cleared |= self.daemon.stopping
            for _ in range(len(reading.taken)):
                value = reading.taken.popleft()
                if not reading.cleared:
                    item = value if isinstance(value, Item) else Item(value)
                    heappush(self._heap, (-item.priority, next(self._numbers), item))
                    self._unfinished += 1
        self._offer()

    def _end_stretch(self, reading: Reading) -> None:
        self._is_last |= reading.stopped
        self._hand_over(reading)
        with self._lock:
            self._reading, self._is_reading = None if reading.exhausted else reading, False
        self._go_on()

    def _offer(self) -> None:
        with self._lock:
            if self._offered or not self._heap:
                return
            self._offered = True
        self.daemon.work(self.handler, self._work_one)

    def _go_on(self) -> None:
        """Read on if there is room, or end the turn if nothing is left."""
        daemon = self.daemon
        with self._lock:
            reading = self._reading
            if self._is_reading or not self._feeding:
                return
            if reading is None and not self._unfinished:
                self._feeding = False
            elif reading and (reading.cleared or (self._unfinished <= READ_AHEAD // 2 and self.active)):
                self._is_reading = True
            else:
                return
        if reading is None:
            self.end_turn(self._failed, self._is_last and not self.is_cut_short)
        elif self.handler.thread:
            daemon.engine.threads.submit(partial(daemon.variables.copy().run, self._read, reading))
        else:  # on the thread where it began, which may own a database cursor
            daemon.lane.put(self.handler, partial(daemon.lane.variables.run, self._read, reading))

    def _read(self, reading: Reading) -> None:
        try:
            more = reading.read(READ_AHEAD - self._unfinished)
            if more is not reading:
                self.daemon.engine.wait_on_loop(more, Run(self._state, {}, self.new_firing()))
        except BaseException as error:
            reading.exhausted = True
            if isinstance(error, KeyboardInterrupt):
                raise
            self._fail(error)
        finally:
            self._end_stretch(reading)

    def _work_one(self) -> None:
        with self._lock:
            if not self._heap or not self.active:
                self._offered = False
                return
            chain = ItemChain(self, heappop(self._heap)[2])  # under the lock, so that shutdown sees its runs
            # Only one waits at a @limit: the rest stay here, where priority, pause and clear reach them.
            more = bool(self._heap) and not self._is_limited
            self._offered = more or self._is_limited
        if more:
            self.daemon.work(self.handler, self._work_one)
        chain.work()
