"""`@repeat`, and the loop that `@populate` builds on."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from runner.daemon.firing import Firing
from runner.daemon.source import Source
from runner.declaring import options
from runner.declaring.handler import Handler
from runner.declaring.marks import Decorator, SourceMark, source_decorator
from runner.durations import seconds
from runner.errors import expected
from runner.execution.run import passed_on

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
        return f"in a loop{'' if self.times < 0 else f' of {self.times} turns'}{self.delay_words}"

    @property
    def delay_words(self) -> str:
        from runner.durations import in_words

        if callable(self.delay):
            return ", with a computed delay"
        return f", {in_words(self.delay)} apart" if self.delay else ""

    @property
    def supplies(self) -> frozenset[str]:
        return frozenset(self.args)

    def is_like(self, old: LoopMark) -> bool:
        """Whether a reload has left the declaration as it was."""
        try:
            return (self.words, _text_of(self.delay), self.args) == (old.words, _text_of(old.delay), old.args)
        except (TypeError, ValueError):  # arguments such as arrays, which give no plain answer
            return False

    @staticmethod
    def open(daemon: Daemon, handler: Handler, marks: Sequence[Any]) -> Iterable[Source]:
        return [Loop(daemon, handler, marks[0])]


def _text_of(delay: float | Delay) -> object:
    """Each import makes a function anew, so it is known by what it does."""
    if code := getattr(delay, "__code__", None):
        return code.co_code, code.co_consts, code.co_names
    return type(delay).__qualname__ if callable(delay) else delay


class _Position:
    """How far a loop has got. After a reload the old loop and the new share it, under the daemon's lock."""

    def __init__(self, loop: Loop, arguments: dict[str, Any], turns: int) -> None:
        #: The one that takes the next turn.
        self.loop = loop
        #: Those of the first turn, and of the next.
        self.first = self.arguments = arguments
        self.left = turns
        self.failures = 0
        self.in_turn = False
        #: When the wait after the last turn ends, on the monotonic clock.
        self.due = -math.inf

    def begin_from(self, first: dict[str, Any]) -> None:
        """Keep what turns have returned, over arguments that new code has made afresh."""
        old = self.first
        fed = {key: value for key, value in self.arguments.items() if key not in old or old[key] is not value}
        self.first, self.arguments = first, first | fed


class Loop(Source):
    """One turn at a time: a turn is the handler's run with its whole chain."""

    def __init__(self, daemon: Daemon, handler: Handler, mark: LoopMark) -> None:
        super().__init__(daemon, handler)
        self._mark = mark
        self._state = daemon.engine.states[handler]
        self._first = {**daemon.arguments, **mark.args}
        self._at = _Position(self, self._first, mark.times)
        self._in_turn = False
        self._ticket: int | None = None
        self.identity = handler.name
        self.alive = mark.times != 0
        if daemon.is_shared(handler, mark.per_process):
            self.lease = f"loop:{handler.name}"
        chain = daemon.engine.registry.reachable([handler])
        self._named = {"result", *self._first, *(name for step in chain for name in step.signature.names)}

    @property
    def working(self) -> bool:
        return self._in_turn

    @property
    def is_cut_short(self) -> bool:
        """Whether a stop has left the turn that is ending with no wait to pass on."""
        return self.daemon.stopping and not self.daemon.retiring

    def carry_on_from(self, old: Loop) -> None:
        if self._mark.is_like(old._mark):
            self._at, old._at.loop = old._at, self

    def start(self) -> None:
        with self.daemon.lock:
            wait = self._at.due - self.daemon.engine.clock.monotonic()
            if not self._at.in_turn and (wait > 0 or not self._at.left):
                self._go_on_after(wait)
        self.refresh()

    def refresh(self) -> None:
        with self.daemon.lock:
            if self._ticket is None:
                self._begin_turn()

    def poke(self) -> bool:
        with self.daemon.lock:
            if not self._at.in_turn and self.leased:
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
            kept = self._at.arguments
            if len(kept) > len(self._first) + 1:
                kept = {name: value for name, value in kept.items() if name in self._named}
            self._at.arguments = passed_on(kept, "result", firing.result)
        self.end_turn(firing.failed, firing.was_stopped)

    def end_turn(self, failed: bool, is_last: bool) -> None:
        daemon, at = self.daemon, self._at
        at.left = 0 if is_last else at.left - (at.left > 0)
        at.failures = at.failures + 1 if failed else 0
        delay = 0.0 if not at.left or (daemon.stopping and self.is_cut_short) else self._delay()
        with daemon.lock:
            self._in_turn = at.in_turn = False
            at.due = daemon.engine.clock.monotonic() + delay if delay > 0 else -math.inf
            at.loop._go_on_after(delay)
        if daemon.stopping and daemon.presence is not None:
            daemon.presence.duty.wake()  # to pass the lease on

    def _go_on_after(self, delay: float) -> None:
        if not self._at.left:
            self.end()
        elif delay <= 0 and not self.daemon.manual:
            self._begin_turn()
        elif self._ticket is None:
            self._ticket = self.daemon.timer.call_later(delay, self._delay_over)

    def _begin_turn(self, poked: bool = False) -> None:
        at = self._at
        if not at.in_turn and (poked or (self.alive and self.active)):
            self._in_turn = at.in_turn = True
            if at.first is not self._first:
                at.begin_from(self._first)
            self.new_firing().fire(at.arguments)

    def _delay_over(self) -> None:
        with self.daemon.lock:
            self._ticket = None
            self._begin_turn()

    def _delay(self) -> float:
        delay, failures = self._mark.delay, self._at.failures
        if callable(delay):
            try:
                delay = self._computed(delay)
            except Exception as error:
                self.end(error)
                return 0.0
        return max(delay, min(2.0 ** min(failures - 1, 10), _LONGEST_BACKOFF)) if failures else delay

    def _computed(self, delay: Delay) -> float:
        engine = self.daemon.engine
        now = engine.clock.now()
        answer = delay(datetime.fromtimestamp(now, engine.zone))
        if isinstance(answer, datetime):
            return (answer if answer.tzinfo else answer.replace(tzinfo=engine.zone)).timestamp() - now
        return seconds(answer, f"{self.handler.name}, the result of its delay", allow_negative=True)
