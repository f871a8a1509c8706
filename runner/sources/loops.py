"""`@repeat`, and the loop that `@populate` builds on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from runner import options
from runner.daemon.firing import Firing
from runner.daemon.source import Source
from runner.durations import seconds
from runner.errors import expected
from runner.execution.run import passed_on
from runner.handler import Handler
from runner.marks import Decorator, SourceMark, source_decorator

if TYPE_CHECKING:
    from runner.daemon.daemon import Daemon
    from runner.durations import Duration

Delay = Callable[[datetime], "Duration | datetime"]

#: After failed turns the next waits 1 s, then twice as long each time, up to this.
_LONGEST_BACKOFF = 60.0


def repeat(
    times: int | None = None,
    *,
    delay: Duration | Delay = 0,
    args: Mapping[str, Any] | None = None,
    per_process: bool | None = None,
) -> Decorator:
    """Loop from start-up, feeding each turn's result to the next. `args` feeds the first.

    `delay` may be a function of the last turn's end, which gives a duration or the time to go on.
    """
    if args is not None and not (isinstance(args, Mapping) and all(isinstance(name, str) for name in args)):
        raise expected("@repeat(args)", "a mapping of names to values", args)
    turns = -1 if times is None else options.whole_number(times, "@repeat(times)")
    return source_decorator(LoopMark("@repeat", turns, delay, dict(args or {}), per_process))


class LoopMark(SourceMark):
    kind = "repeat"
    exclusive = True

    def __init__(
        self, where: str, times: int, delay: Duration | Delay, args: dict[str, Any], per_process: bool | None
    ) -> None:
        self.times = times
        self.delay = delay if callable(delay) else seconds(delay, f"{where}(delay)")
        self.args = args
        self.per_process = options.optional_flag(per_process, f"{where}(per_process)")

    @property
    def words(self) -> str:
        return f"in a loop{'' if self.times < 0 else f' of {self.times} turns'}{self.pause_words}"

    @property
    def pause_words(self) -> str:
        from runner.durations import in_words

        if callable(self.delay):
            return ", with a computed delay"
        return f", {in_words(self.delay)} apart" if self.delay else ""

    @property
    def supplies(self) -> frozenset[str]:
        return frozenset(self.args)

    @staticmethod
    def open(daemon: Daemon, handler: Handler, marks: Sequence[Any]) -> Iterable[Source]:
        return [Loop(daemon, handler, marks[0])]


class Loop(Source):
    """One turn at a time: a turn is the handler's run with its whole chain."""

    def __init__(self, daemon: Daemon, handler: Handler, mark: LoopMark) -> None:
        super().__init__(daemon, handler)
        self._mark = mark
        self._state = daemon.engine.states[handler]
        self._first = self._arguments = {**daemon.arguments, **mark.args}
        self._left = mark.times
        self._failures = 0
        self._in_turn = self._poked = False
        self._ticket: int | None = None
        self.alive = mark.times != 0
        if daemon.is_shared(handler, mark.per_process):
            self.lease = f"loop:{handler.name}"
        chain = daemon.engine.registry.reachable([handler])
        self._named = {"result", *self._first, *(name for step in chain for name in step.signature.names)}

    @property
    def working(self) -> bool:
        return self._in_turn

    def refresh(self) -> None:
        with self.daemon.lock:
            if self._ticket is None:
                self._begin_turn()

    def poke(self) -> bool:
        with self.daemon.lock:
            if not self._in_turn and self.leased:
                if self._ticket is not None:
                    self.daemon.timer.cancel(self._ticket)
                self._ticket = None
                self._begin_turn(poked=True)
        return True

    def new_firing(self) -> Firing:
        return Firing(self.daemon, self._state, self._mark.kind, self.turn_over)

    def turn_over(self, firing: Firing) -> None:
        if firing.result is not None or not firing.failed:
            # Keys that nothing names are not handed on for ever, or varied results would pile up.
            kept = self._arguments
            if len(kept) > len(self._first) + 1:
                kept = {name: value for name, value in kept.items() if name in self._named}
            self._arguments = passed_on(kept, "result", firing.result)
        self.end_turn(firing.failed, firing.was_stopped)

    def end_turn(self, failed: bool, is_last: bool) -> None:
        daemon = self.daemon
        self._left -= self._left > 0
        self._failures = self._failures + 1 if failed else 0
        delay = 0.0
        if is_last or not self._left:
            self.end()
        elif not daemon.stopping:
            delay = self._delay()
        with daemon.lock:
            self._in_turn = False
            if delay > 0 or daemon.manual:
                self._ticket = daemon.timer.call_later(delay, self._delay_over)
            else:
                self._begin_turn()
        if daemon.stopping and daemon.presence is not None:
            daemon.presence.duty.wake()  # to pass the lease on

    def _begin_turn(self, poked: bool = False) -> None:
        if not self._in_turn and (poked or (self.alive and self.active)):
            self._in_turn = True
            self.new_firing().fire(self._arguments)

    def _delay_over(self) -> None:
        with self.daemon.lock:
            self._ticket = None
            self._begin_turn()

    def _delay(self) -> float:
        delay = self._mark.delay
        if callable(delay):
            try:
                delay = self._computed(delay)
            except Exception as error:
                self.end(error)
                return 0.0
        return (
            max(delay, min(2.0 ** min(self._failures - 1, 10), _LONGEST_BACKOFF)) if self._failures else delay
        )

    def _computed(self, delay: Delay) -> float:
        engine = self.daemon.engine
        now = engine.clock.now()
        answer = delay(datetime.fromtimestamp(now, engine.zone))
        if isinstance(answer, datetime):
            return (answer if answer.tzinfo else answer.replace(tzinfo=engine.zone)).timestamp() - now
        return seconds(answer, f"{self.handler.name}, the result of its delay", allow_negative=True)
