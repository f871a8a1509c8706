"""`@trigger`: one run for each value of a queue, an iterable or an async iterable."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from runner.daemon.firing import Firing
from runner.daemon.source import Source
from runner.declaring.handler import Handler
from runner.declaring.marks import Decorator, SourceMark, source_decorator
from runner.declaring.members import marked_methods
from runner.errors import expected, unknown
from runner.execution.run import Chain, Run, passed_on
from runner.execution.step import finish_here
from runner.sources.feeds import END, NOTHING, Feed, is_feed

if TYPE_CHECKING:
    from runner.daemon.daemon import Daemon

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
    def open(daemon: Daemon, handler: Handler, marks: Sequence[Any]) -> Iterable[Source]:
        return [Trigger(daemon, handler, mark) for mark in marks]


class Trigger(Source):
    """Takes a value only when a run can start: one at a time, or with `@thread` as many as `workers`."""

    def __init__(self, daemon: Daemon, handler: Handler, mark: TriggerMark) -> None:
        super().__init__(daemon, handler)
        self._mark = mark
        self._state = daemon.engine.states[handler]
        self._feed: Feed | None = None
        #: Runs under way, and how many there may be.
        self._going = self._most = 0
        self._taking = False
        #: A value that a wait gave after a pause had begun. It runs at `resume`, or at shutdown.
        self._kept: Any = NOTHING
        #: An iterable may be endless, so a tick takes one value of it.
        self._may_take = True
        self._stopped_at: float | None = None
        self._cancel_wait: Callable[[], object] | None = None
        limit = handler.marks.limit
        self._rate = limit.rate if limit else None
        self._concurrency = limit.concurrency if limit else None
        self._starts: deque[float] = deque(maxlen=self._rate[0] if self._rate else 0)
        self._duty = daemon.duty("runner-trigger", self._step)

    @property
    def settled(self) -> bool:
        since = self._stopped_at
        return not self._taking or (
            since is not None and self.daemon.engine.monotonic() - since > _BLOCKED_SECONDS
        )

    def start(self) -> None:
        try:
            self._feed = Feed(self._resolve(), self.daemon)
        except Exception as error:
            self.end(error)
        self.refresh()

    def refresh(self) -> None:
        most = self.daemon.engine.workers.size if self.handler.thread else 1
        self._most = min(most, self._concurrency or most)
        self._fire_kept()
        self._duty.wake()

    def look(self) -> None:
        self._may_take = True
        self._duty.wake()

    def stop(self) -> None:
        self._stopped_at = self.daemon.engine.monotonic()
        self._fire_kept()
        if self._cancel_wait is not None:
            self._cancel_wait()

    def _resolve(self) -> Any:
        feed = self._mark.feed
        if isinstance(feed, str):
            feed = getattr(self.handler.runner, feed)
            feed = feed() if callable(feed) and not is_feed(feed) else feed
        if not is_feed(feed):
            raise expected(f"{self.handler.name}, @trigger({self._mark.feed!r})", _WANTED, feed)
        return feed

    def _rate_wait(self) -> float:
        """A value that waited for its `@limit` would hold up a shutdown, so it is left where it is."""
        if self._rate is None or len(self._starts) < self._rate[0]:
            return 0.0
        return self._starts[0] + self._rate[1] - self.daemon.engine.clock.monotonic()

    def _may_start(self) -> bool:
        """Whether a run could start, but for its rate."""
        is_free = self.alive and self._may_take and not self._taking and self._kept is NOTHING
        return is_free and self._going < self._most and self.active

    def _step(self) -> float | None:
        feed, daemon = self._feed, self.daemon
        if feed is None:
            return None
        with daemon.lock:  # so that shutdown sees a value being taken, or else is seen here
            if not self._may_start():
                return None
            if (wait := self._rate_wait()) > 0:
                return wait
            self._taking = True
        take = (feed.take_now or feed.take) if daemon.manual else feed.take
        if take is not None:
            return 0 if (self._take(take) or not daemon.manual) and self._going < self._most else None
        self._cancel_wait = daemon.engine.coroutines.spawn(feed.take_async(), self._took_async)
        if daemon.stopping:
            self._cancel_wait()
        return None

    def _took_async(self, value: Any, error: BaseException | None) -> None:
        was_cancelled = self.daemon.stopping and not isinstance(error, Exception | None)
        self._took(NOTHING if was_cancelled else value, None if was_cancelled else error)
        self._duty.wake()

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
        daemon = self.daemon
        with daemon.lock:
            self._taking = False
            if error is not None or value is END:
                self.end(error)
                return
            if value is NOTHING:
                return
            if not daemon.drained:
                if self.active or daemon.stopping:
                    self._fire(value)
                else:
                    self._kept = value
                return
        # A blocked iterator answered after the daemon had ended. The value has been taken, so it runs.
        finish_here(Run(self._state, passed_on(daemon.arguments, "event", value), Chain(daemon.engine)))

    def _fire_kept(self) -> None:
        with self.daemon.lock:
            if self._kept is not NOTHING and (self.active or self.daemon.stopping):
                value, self._kept = self._kept, NOTHING
                self._fire(value)

    def _fire(self, value: Any) -> None:
        daemon = self.daemon
        self._going += 1
        if self._rate is not None:
            self._starts.append(daemon.engine.clock.monotonic())
        if daemon.manual and not daemon.engine.clock.virtual:
            self._may_take = self._feed is not None and self._feed.is_queue
        firing = Firing(daemon, self._state, "trigger", self._done)
        firing.precious = True
        firing.fire(passed_on(daemon.arguments, "event", value))

    def _done(self, firing: Firing) -> None:
        feed = self._feed
        assert feed is not None
        if feed.is_queue:
            feed.task_done()
        self._going -= 1
        if feed.take_now and self._rate is None:  # where it cannot block, this saves two thread switches
            with self.daemon.lock:
                if self._may_start():
                    try:
                        value = feed.take_now()
                    except Exception as error:
                        self.end(error)
                        return
                    self._took(value, None) if value is NOTHING or value is END else self._fire(value)
                if self._going >= self._most:
                    return
        self._duty.wake()
