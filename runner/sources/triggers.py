"""`@trigger`: one run for each value of a queue, an iterable or an async iterable."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from runner.declaring.handler import Handler
from runner.declaring.marks import Decorator, SourceMark, source_decorator
from runner.declaring.members import marked_methods
from runner.errors import expected, unknown
from runner.execution.run import passed_on
from runner.runtime.source import Source, SourceContext, SourceRequest
from runner.sources.backpressure import Backpressure
from runner.sources.feeds import END, NOTHING, Feed, is_feed

_WANTED = "a queue, an iterable, an async iterable, or the name of a runner's attribute that is one"
#: At shutdown, how long an iterator that is blocked gets to answer.
_BLOCKED_SECONDS = 1.0


def trigger(*sources: Any) -> Decorator:
    """Run once for each value, given as `event`. A string names an attribute or a method of the runner."""
    if not sources:
        raise expected("@trigger(source)", _WANTED, sources)
    for source in sources:
        if not isinstance(source, str) and not is_feed(source):
            fix = "The decorator needs parentheses and a source." if callable(source) else ""
            raise expected("@trigger(source)", _WANTED, source, fix)
    return source_decorator(*map(TriggerMark, sources))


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
        if not is_feed(value) and not callable(value):
            raise expected(f"{where}({self.feed!r})", _WANTED, value)

    @staticmethod
    def open(context: SourceContext, marked: Mapping[Handler, Sequence[Any]]) -> Iterable[Source]:
        return [Trigger(context, handler, mark) for handler, marks in marked.items() for mark in marks]


class Trigger(Source):
    """Takes a value only when a run can start: one at a time, or with `@thread` as many as `workers`.

    Whichever thread sets `_is_taking` may ask the feed, and does so outside the lock.
    """

    def __init__(self, context: SourceContext, handler: Handler, mark: TriggerMark) -> None:
        super().__init__(context, [handler])
        self._handler, self._mark = handler, mark
        self._submit = context.submitter([handler])
        self._limiters = [] if handler.marks.queued else context.limiters(handler)
        self._feed: Feed | None = None
        self._lock = threading.RLock()
        #: A place is taken before the feed is asked, and kept until the value's run has ended.
        self._backpressure = Backpressure(context, handler, self._limiters)
        #: Runs that were submitted, but that a `@limit`'s rate has yet to count.
        self._unbegun = 0
        self._is_taking = self._is_closed = False
        #: A value that a wait gave after a pause had begun. It runs at `resume`, or at shutdown.
        self._deferred: Any = NOTHING
        #: An iterable may be endless, so unless the trigger listens, each `poll` takes one value of it.
        self._is_listening, self._may_take = False, True
        self._has_given_up_wait = False
        self._cancel_wait: Callable[[], object] | None = None
        self._service = context.service("runner-trigger", self._step)

    @property
    def settled(self) -> bool:
        with self._lock:
            return (not self._is_taking or self._has_given_up_wait) and self._deferred is NOTHING

    def listen(self) -> None:
        self._is_listening = True

    def start(self) -> None:
        self.context.in_turn(self._handler, self._open_feed)

    def poll(self) -> None:
        self._may_take = True
        self._service.wake()

    def refresh(self) -> None:
        with self._lock:
            if self._deferred is not NOTHING and (self.is_active or self.context.is_ending):
                value, self._deferred = self._deferred, NOTHING
                self._fire(value)
        self._service.wake()

    def stop(self) -> None:
        self.refresh()
        self.context.call_later(_BLOCKED_SECONDS, lambda: setattr(self, "_has_given_up_wait", True))
        if self._cancel_wait is not None:
            self._cancel_wait()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True

    def _open_feed(self) -> None:
        feed = self._mark.feed
        try:
            if isinstance(feed, str):
                feed = getattr(self._handler.runner, feed)
                feed = feed() if callable(feed) and not is_feed(feed) else feed
            if not is_feed(feed):
                raise expected(f"{self._handler.name}, @trigger({self._mark.feed!r})", _WANTED, feed)
            self._feed = Feed(feed, self.context.event_loop if self._is_listening else None)
        except Exception as error:
            self.end(error)
        self._service.wake()

    def _begin_taking(self) -> float | None:
        """0 if this thread may now take a value. Otherwise the seconds until a rate allows one, or None."""
        with self._lock:
            is_free = self.alive and self._may_take and not self._is_taking and self._deferred is NOTHING
            if not is_free or not self.is_active:
                return None
            # A value that waited for its `@limit` would hold up a shutdown, so it is left where it is.
            for limiter in self._limiters:
                starts, wait = limiter.starts_left(self.context.monotonic())
                if starts <= self._unbegun:
                    return wait or None
            if not self._backpressure.try_acquire():
                return None
            self._is_taking = True
            return 0

    def _step(self) -> float | None:
        feed = self._feed
        if feed is None or (wait := self._begin_taking()) != 0:
            return None if feed is None else wait
        take = feed.take if self._is_listening else feed.take_now or feed.take
        if take is not None:
            if self._take(take) or self._is_listening:
                self._service.wake()
            return None
        self._cancel_wait = self.context.spawn(feed.take_async(), self._took_async)
        if self.context.is_ending:
            self._cancel_wait()
        return None

    def _took_async(self, value: Any, error: BaseException | None) -> None:
        was_cancelled = self.context.is_ending and not isinstance(error, Exception | None)
        self._took(NOTHING if was_cancelled else value, None if was_cancelled else error)
        self._service.wake()

    def _take(self, take: Callable[[], Any]) -> bool:
        """Whether there was a value."""
        try:
            value = take()
        except BaseException as error:
            self._took(NOTHING, error)
            if isinstance(error, KeyboardInterrupt):
                raise
            return False
        self._took(value, None)
        return value is not NOTHING and value is not END

    def _took(self, value: Any, error: BaseException | None) -> None:
        is_value = error is None and value is not END and value is not NOTHING
        with self._lock:
            self._is_taking = False
            if error is not None or value is END:
                self.end(error)
            elif is_value and not self._is_closed:
                if self.context.is_ending or self.is_active:
                    self._fire(value)
                else:
                    self._deferred = value
                return
            self._backpressure.release()
        if is_value:  # a blocked iterator answered after the end. The value has been taken, so it runs
            self.context.run_late(self._handler, passed_on(self.context.arguments, "event", value))

    def _fire(self, value: Any) -> None:
        self._may_take = self._is_listening or (self._feed is not None and self._feed.is_queue)
        request = _Value(self._handler, "trigger", self.context.arguments, self._done)
        request.value = value
        if self._limiters:
            self._unbegun += 1
            request.on_begin = self._began
        self._submit(request)

    def _began(self) -> None:
        with self._lock:
            self._unbegun -= 1
        self._service.wake()

    def _done(self, request: SourceRequest) -> None:
        feed = self._feed
        assert feed is not None
        if feed.is_queue:
            feed.task_done()
        self._backpressure.release()
        # Where it cannot block, taking the next value here saves two thread switches.
        has_taken = feed.take_now is not None and self._begin_taking() == 0 and self._take(feed.take_now)
        if not has_taken or self._handler.thread:
            self._service.wake()


class _Value(SourceRequest):
    """A value that was taken always runs."""

    expendable = False
    value: object
    on_begin: Callable[[], object] | None = None

    def take(self) -> Mapping[str, Any]:
        if self.on_begin is not None:
            self.on_begin()
        return passed_on(self.arguments, "event", self.value)
