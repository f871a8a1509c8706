"""`@trigger`: one run for each value of a queue, an iterable or an async iterable."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from runner.daemon.firing import Firing
from runner.daemon.source import Source
from runner.errors import expected, unknown
from runner.execution.run import Chain, Run, passed_on
from runner.execution.step import finish_here
from runner.handler import Handler, marked_methods
from runner.marks import Decorator, SourceMark, source_decorator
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
        self._going = 0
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
        if self.active:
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

    def _has_room(self) -> bool:
        most = self.daemon.engine.workers.size if self._state.marks.thread else 1
        return self._going < min(most, self._concurrency or most)

    def _rate_wait(self) -> float:
        """A value that waited for its `@limit` would hold up a shutdown, so it is left where it is."""
        if self._rate is None or len(self._starts) < self._rate[0]:
            return 0.0
        return self._starts[0] + self._rate[1] - self.daemon.engine.clock.monotonic()

    def _reserve(self) -> bool:
        """Become the one who takes the next value, if a run could start."""
        with self.daemon.lock:
            if self._taking or not (self.alive and self._may_take and self._kept is NOTHING):
                return False
            self._taking = self.active and self._has_room() and self._rate_wait() <= 0
            return self._taking

    def _step(self) -> float | None:
        feed, daemon = self._feed, self.daemon
        if feed is None:
            return None
        if not self._reserve():
            return max(self._rate_wait(), 0.001) if self._awaits_only_rate() else None
        take = (feed.take_now or feed.take) if daemon.manual else feed.take
        if take is not None:
            return 0 if self._take(take) or not daemon.manual else None
        self._cancel_wait = daemon.engine.coroutines.spawn(feed.take_async(), self._took_async)
        if daemon.stopping:
            self._cancel_wait()
        return None

    def _awaits_only_rate(self) -> bool:
        return bool(self._rate) and self.alive and self.active and not self._taking and self._has_room()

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
                self._kept = value
                if daemon.stopping or self.active:
                    self._fire_kept()
                return
        # A blocked iterator answered after the daemon had ended. The value has been taken, so it runs.
        finish_here(Run(self._state, passed_on(daemon.arguments, "event", value), Chain(daemon.engine)))

    def _fire_kept(self) -> None:
        daemon = self.daemon
        with daemon.lock:
            value, self._kept = self._kept, NOTHING
            if value is NOTHING:
                return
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
        feed.task_done()
        with self.daemon.lock:
            self._going -= 1
        # Taking the next one here, where that cannot block, saves two crossings between threads.
        if not (feed.take_now and self._reserve() and self._take(feed.take_now)) or self._has_room():
            self._duty.wake()
