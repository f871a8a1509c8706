"""`@populate`: fetch items, work them by priority, and fetch again."""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import AsyncIterable, Callable, Iterable, Mapping, MappingView, Sequence
from functools import partial
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any

from runner.declaring import options
from runner.declaring.handler import Handler
from runner.declaring.marks import Decorator, source_decorator
from runner.errors import UsageError, expected
from runner.execution.run import passed_on
from runner.runtime.source import Source, SourceContext, SourceRequest
from runner.sources.item_joins import ItemJoins
from runner.sources.item_reading import STRETCH_SECONDS, Reading
from runner.sources.item_runs import Item, ItemRequest
from runner.sources.loops import Delay, Loop, LoopMark

if TYPE_CHECKING:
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
    def open(context: SourceContext, marked: Mapping[Handler, Sequence[Any]]) -> Iterable[Source]:
        return [Items(context, handler, marks[0]) for handler, marks in marked.items()]


class _Fetch(SourceRequest):
    """A generator's first stretch is read inside the attempt, so that `@retry` and `@timeout` cover it."""

    start_reading: Callable[[Any], Reading]
    reading: Reading | None = None

    def digest(self, run: Any, generator: Any) -> Any:
        self.reading = self.start_reading(generator)
        return self.reading.read(READ_AHEAD)


class Items(Loop):
    """A loop whose turn lasts until its items are done. The threads that read and work them share a lock.

    One request at a time waits for a worker, so jobs and other loops' items get their turns.
    """

    def __init__(self, context: SourceContext, handler: Handler, mark: PopulateMark) -> None:
        self._targets = context.registry.tagged([mark.tag])
        # Items that could not be worked are not fetched either.
        super().__init__(context, [handler, *self._targets], mark)
        self._may_end_on_loop = any(each.marks.queued for each in self._targets) or not all(
            map(context.takes_a_thread, context.registry.reachable(self._targets))
        )
        self._tag = mark.tag
        #: For the turn under way, if the tag has an `@after`.
        self._joins: ItemJoins | None = None
        self._lock = threading.Lock()
        self._heap: list[tuple[int, int, Item]] = []
        self._numbers = itertools.count()
        self._unfinished = 0
        #: The request that waits for a worker, or at a `@limit`.
        self._offered: ItemRequest | None = None
        self._reading: Reading | None = None
        self._is_reading = self._is_feeding = self._failed = self._is_last = False

    @property
    def is_cut_short(self) -> bool:
        """Any stop drops the waiting items, so a successor fetches again at once."""
        return self.context.is_ending

    def refresh(self) -> None:
        if not self.lease.is_held:  # its new holder fetches them again
            self.clear()
        self._offer()
        self._read_on_or_end_turn()
        super().refresh()

    def stop(self) -> None:
        super().stop()
        self.clear()

    def clear(self) -> int:
        with self._lock:
            dropped, self._heap = self._heap, []
            self._unfinished -= len(dropped)
            if self._reading is not None:
                self._reading.cleared = True
            if self._joins is not None and (dropped or self._reading is not None):
                self._joins.is_whole = False
            if self._offered is not None and self.context.is_ending:
                self._offered.cancel()  # it has no item, and may be waiting at a `@limit`
        self._read_on_or_end_turn()
        return len(dropped)

    def new_request(self, arguments: Mapping[str, Any]) -> SourceRequest:
        if self._tag in self.context.registry.by_after:
            self._joins = ItemJoins(self.context, self._tag, self.handler.name)
        fetch = _Fetch(self.handler, "populate", arguments, self._fetched)
        fetch.start_reading = self._start_reading
        return fetch

    def _start_reading(self, generator: Any) -> Reading:
        reading = Reading(generator, self.context.monotonic, self.handler.is_generator)
        if self.handler.marks.retry is None:  # else the next attempt would give the same items again
            reading.on_first = self._hand_over_soon
        return reading

    def _hand_over_soon(self, reading: Reading) -> None:
        """Items must not wait for a generator that blocks after it has given them."""
        with self._lock:
            self._reading = reading
        self.context.call_later(STRETCH_SECONDS, partial(self._hand_over, reading))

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
        reading.on_first = self._hand_over_soon
        with self._lock:
            self._reading, self._is_feeding, self._is_reading = reading, True, True
        self._end_stretch(reading)

    def _reading_of(self, result: Any) -> Reading:
        now = self.context.monotonic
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
        self.context.report(self.handler, error, is_failed_run=True)

    def _hand_over(self, reading: Reading) -> None:
        with self._lock:
            reading.cleared |= self.context.is_ending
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
        self._read_on_or_end_turn()

    def _read_on_or_end_turn(self) -> None:
        with self._lock:
            reading = self._reading
            if self._is_reading or not self._is_feeding:
                return
            if reading is None and not self._unfinished:
                self._is_feeding = False
            elif reading and (reading.cleared or (self._unfinished <= READ_AHEAD // 2 and self._may_work)):
                self._is_reading = True
            else:
                return
        if reading is None:
            joins, self._joins = self._joins, None
            if joins is None or self._failed or self.is_cut_short:
                self._end_turn()
            else:
                joins.run(self._end_turn)
        else:  # on the thread where it began, which may own a database cursor
            self.context.in_turn(self.handler, partial(self._read, reading))

    def _end_turn(self) -> None:
        self.end_turn(self._failed, self._is_last and not self.is_cut_short)

    def _read(self, reading: Reading) -> None:
        try:
            more = reading.read(READ_AHEAD - self._unfinished)
            if more is not reading:
                self.context.await_here(self.handler, more)
        except BaseException as error:
            reading.exhausted = True
            if isinstance(error, KeyboardInterrupt):
                raise
            self._fail(error)
        finally:
            self._end_stretch(reading)

    @property
    def _may_work(self) -> bool:
        return self.lease.is_held and self.is_active

    def _offer(self) -> None:
        with self._lock:
            if self._offered is not None or not self._heap or not self._may_work:
                return
            request = self._offered = ItemRequest(self.context, self._targets, self._next_item, self._worked)
        request.series = self.handler.name
        if (joins := self._joins) is not None:
            request.group_id = joins.group_id
        self._submit(request)

    def _next_item(self) -> tuple[Item, Mapping[str, Any]] | None:
        with self._lock:
            if not self._heap or not self._may_work:
                self._offered = None
                return None
            item, joins = heappop(self._heap)[2], self._joins
            if joins is None:
                self._offered = None
        if joins is None:
            self._offer()
            return item, passed_on(self.context.arguments, "item", item.data)
        try:  # before the next is offered, so that results keep their order
            return item, joins.add(passed_on(self.context.arguments, "item", item.data))
        finally:
            with self._lock:
                self._offered = None
            self._offer()

    def _worked(self, request: ItemRequest) -> None:
        if request.item is None:
            return
        if self._joins is not None and request.failed:
            self._joins.is_whole = False
        if request.item.callback is None:
            self._count_done()
        elif self._may_end_on_loop:  # or on the thread that stores jobs: a callback must block neither
            self.context.ask_for_room(partial(self._call_back, request))
        else:
            self._call_back(request)

    def _call_back(self, request: ItemRequest) -> None:
        try:
            request.call_back()
        finally:
            self._count_done()

    def _count_done(self) -> None:
        with self._lock:
            self._unfinished -= 1
            is_turning_point = self._unfinished in (0, READ_AHEAD // 2)
        if is_turning_point:
            self._read_on_or_end_turn()
