"""`@trigger`: one run for each value of a queue, an iterable or an async iterable."""

from __future__ import annotations

import queue
import threading
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from runner.daemon.firing import Firing
from runner.daemon.source import Source
from runner.errors import expected, unknown
from runner.execution.run import Chain, Run, passed_on
from runner.execution.step import finish_here
from runner.handler import Handler, marked_methods
from runner.marks import Decorator, SourceMark, source_decorator

if TYPE_CHECKING:
    from runner.daemon.daemon import Daemon

_WANTED = "a queue, an iterable, an async iterable, or the name of a runner's attribute that is one"
#: A wait on a queue cannot be interrupted, so it is made in stretches of this length.
_QUEUE_SECONDS = 0.2
#: At shutdown, how long an iterator that is blocked gets to answer.
_BLOCKED_SECONDS = 1.0

_NOTHING: Any = object()
_END: Any = object()


def trigger(*sources: Any) -> Decorator:
    """Run once for each value, given as `event`. A string names an attribute or a method of the runner."""
    if not sources:
        raise expected("@trigger(source)", _WANTED, sources)
    for source in sources:
        if not isinstance(source, str) and not _is_feed(source):
            fix = "The decorator needs parentheses and a source." if callable(source) else ""
            raise expected("@trigger(source)", _WANTED, source, fix)
    return source_decorator(*map(TriggerMark, sources))


def _is_queue(source: object) -> bool:
    return not isinstance(source, type) and hasattr(source, "get_nowait")


def _is_feed(source: object) -> bool:
    is_iterable = isinstance(source, Iterable | AsyncIterable) and not isinstance(
        source, str | bytes | Mapping
    )
    return is_iterable or _is_queue(source)


class TriggerMark(SourceMark):
    kind = "trigger"

    def __init__(self, feed: Any) -> None:
        self.feed = feed

    @property
    def words(self) -> str:
        name = f"self.{self.feed}" if isinstance(self.feed, str) else f"a {type(self.feed).__name__}"
        return f"for each value of {name}"

    @property
    def supplies(self) -> None:
        return None

    def check(self, runner: Any, handler: Handler) -> None:
        if not isinstance(self.feed, str) or isinstance(getattr(type(runner), self.feed, None), property):
            return
        where = f"{handler.name}, @trigger"
        value = getattr(runner, self.feed, None)
        if value is None and any(marks.first_run for _, marks in marked_methods(type(runner))):
            return  # a @first_run handler may be about to make it
        if not hasattr(runner, self.feed):
            raise unknown("attribute", self.feed, [name for name in dir(runner) if "__" not in name], where)
        if not _is_feed(value) and not callable(value):
            raise expected(f"{where}({self.feed!r})", _WANTED, value)

    @staticmethod
    def open(daemon: Daemon, handler: Handler, marks: Sequence[Any]) -> Iterable[Source]:
        return [Trigger(daemon, handler, mark) for mark in marks]


class Trigger(Source):
    """Takes a value only when a run can start: one at a time, or with `@thread` as many as `workers`."""

    def __init__(self, daemon: Daemon, handler: Handler, mark: TriggerMark) -> None:
        super().__init__(daemon, handler)
        self._mark = mark
        self._state = daemon.engine.states[handler]
        self._lock = threading.Lock()
        self._going = 0
        self._taking = False
        self._stopped_at = 0.0
        #: Gives a value without waiting, or else `_NOTHING`; and one that may wait.
        self._take_now: Callable[[], Any] | None = None
        self._take_waiting: Callable[[], Any] | None = None
        self._take_async: Callable[[], Awaitable[Any]] | None = None
        self._cancel_async: Callable[[], object] | None = None
        self._task_done: Callable[[], object] | None = None
        self._duty = daemon.duty("runner-trigger", self._step)

    @property
    def settled(self) -> bool:
        waited = self.daemon.engine.monotonic() - self._stopped_at
        return not self._taking or (
            self.daemon.stopping and self._stopped_at > 0 and waited > _BLOCKED_SECONDS
        )

    def start(self) -> None:
        try:
            self._connect(self._feed())
        except Exception as error:
            self.end(error)
        self.refresh()

    def refresh(self) -> None:
        self._duty.wake()

    def stop(self) -> None:
        self._stopped_at = self.daemon.engine.monotonic()
        if self._cancel_async is not None:
            self._cancel_async()

    def _feed(self) -> Any:
        feed = self._mark.feed
        if isinstance(feed, str):
            feed = getattr(self.handler.runner, feed)
            feed = feed() if callable(feed) and not _is_feed(feed) else feed
        if not _is_feed(feed):
            raise expected(f"{self.handler.name}, @trigger({self._mark.feed!r})", _WANTED, feed)
        return feed

    def _connect(self, feed: Any) -> None:
        if _is_queue(feed) and type(feed).__module__.startswith("asyncio"):
            self._take_async = feed.get
            self._task_done = partial(self.daemon.engine.coroutines.loop.call_soon_threadsafe, feed.task_done)
        elif _is_queue(feed):
            self._task_done = getattr(feed, "task_done", None)
            self._take_waiting = partial(_from_queue, feed, _QUEUE_SECONDS)
            self._take_now = partial(_from_queue, feed, 0)
        elif isinstance(feed, AsyncIterable):
            self._take_async = partial(anext, aiter(feed), _END)
        else:
            self._take_waiting = partial(next, iter(feed), _END)
            if isinstance(feed, list | tuple | range | set | frozenset):
                self._take_now = self._take_waiting

    def _reserve(self) -> bool:
        """Become the one who takes the next value, if a run could start."""
        marks = self._state.marks
        most = self.daemon.engine.workers.size if marks.thread else 1
        if marks.limit is not None:
            most = min(
                most, marks.limit.concurrency or most, marks.limit.rate[0] if marks.limit.rate else most
            )
        with self._lock:
            if self._taking or self._going >= most:
                return False
            self._taking = True  # before looking at `active`, so that shutdown sees one or the other
            self._taking = self.alive and self.active
            return self._taking

    def _step(self) -> float | None:
        manual = self.daemon.manual
        take = (self._take_now or self._take_waiting) if manual else self._take_waiting
        if not (take or self._take_async) or not self._reserve():
            return None
        if take is None:
            assert self._take_async is not None
            self._cancel_async = self.daemon.engine.coroutines.spawn(self._next_async(), self._took_async)
            if self.daemon.stopping:
                self._cancel_async()
            return None
        return 0 if self._take(take) or not manual else None

    async def _next_async(self) -> Any:
        assert self._take_async is not None
        return await self._take_async()

    def _took_async(self, value: Any, error: BaseException | None) -> None:
        if error is None:
            self._deliver(value)
        elif isinstance(error, Exception):
            self.end(error)
        self._taking = False
        self._duty.wake()

    def _take(self, take: Callable[[], Any]) -> bool:
        try:
            return self._deliver(take())
        except BaseException as error:
            self.end(error)
            return False
        finally:
            self._taking = False
            if not self.alive:
                self.daemon.changes.notify()

    def _deliver(self, value: Any) -> bool:
        if value is _END:
            self.end()
        if value is _END or value is _NOTHING:
            return False
        daemon = self.daemon
        arguments = passed_on(daemon.arguments, "event", value)
        with daemon.lock:
            if not daemon.drained:
                self._going += 1
                firing = Firing(daemon, self._state, "trigger", self._done)
                firing.precious = True
                firing.fire(arguments)
                return True
        # A blocked iterator answered after the daemon had ended. The value has been taken, so it runs.
        finish_here(Run(self._state, arguments, Chain(daemon.engine)))
        return False

    def _done(self, firing: Firing) -> None:
        with self._lock:
            self._going -= 1
        if self._task_done is not None:
            self._task_done()
        if self.daemon.manual and self._task_done is None:
            return  # an iterable may be endless, so a tick takes one value
        # Taking the next one here, where that cannot block, saves two crossings between threads.
        if (
            not (self._take_now and self._reserve() and self._take(self._take_now))
            or self._state.marks.thread
        ):
            self._duty.wake()


def _from_queue(feed: Any, seconds: float) -> Any:
    try:
        return feed.get(timeout=seconds) if seconds else feed.get_nowait()
    except queue.Empty:
        return _NOTHING
    except getattr(queue, "ShutDown", ()):  # from Python 3.13
        return _END
