"""`@repeat`, and the loop that `@populate` builds on."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from runner.backoff import backoff
from runner.declaring import options
from runner.declaring.handler import Handler
from runner.declaring.marks import Decorator, SourceMark, source_decorator
from runner.durations import in_words, seconds
from runner.errors import expected
from runner.execution.run import passed_on
from runner.runtime.source import Source, SourceContext, SourceRequest

if TYPE_CHECKING:
    from runner.durations import Duration

Delay = Callable[[datetime], "Duration | datetime"]

#: The wait after failed turns doubles from the first of these to the second.
_FIRST_BACKOFF, _LONGEST_BACKOFF = 1.0, 60.0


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
        if callable(self.delay):
            return ", with a computed delay"
        return f", {in_words(self.delay)} apart" if self.delay else ""

    @property
    def supplies(self) -> frozenset[str]:
        return frozenset(self.args)

    def fingerprint(self) -> str:
        """The same in another process, if an edit has left the declaration as it was."""
        import inspect
        import re

        try:
            delay = inspect.getsource(self.delay) if callable(self.delay) else ""
        except (OSError, TypeError):
            delay = type(self.delay).__qualname__
        return re.sub(r" at 0x[0-9a-f]+", "", repr((self.words, delay, self.args)))

    @staticmethod
    def open(context: SourceContext, marked: Mapping[Handler, Sequence[Any]]) -> Iterable[Source]:
        return [Loop(context, [handler], marks[0]) for handler, marks in marked.items()]


class _Position(NamedTuple):
    """How far a loop has got."""

    left: int  # turns; below zero for no end
    fed: dict[str, Any]  # what its turns have returned
    failures: int = 0
    due: float = -math.inf  # when the wait after the last turn ends, on the machine's monotonic clock


class Loop(Source):
    """One turn at a time: a turn is the handler's run with its whole chain."""

    def __init__(self, context: SourceContext, handlers: Sequence[Handler], mark: LoopMark) -> None:
        super().__init__(context, handlers)
        handler = self.handler = handlers[0]
        self._mark = mark
        # The fetch of a `@populate` runs here, whatever its marks: it is the items that become jobs.
        self._submit = context.submitter(handlers[1:] or handlers)
        self._first = {**context.arguments, **mark.args}
        self._position = _Position(mark.times, {})
        self._name = f"loop:{handler.name}"
        self.lease = context.lease(self._name, context.is_shared(handler, mark.per_process))
        self._ticket: int | None = None
        self.alive = mark.times != 0
        # Now, since an edit may have changed the file by the time that it is needed.
        self._fingerprint = mark.fingerprint()
        chain = context.registry.reachable([handler])
        self._named = {"result", *self._first, *(name for step in chain for name in step.signature.names)}

    @property
    def settled(self) -> bool:
        return not self.lease.in_use

    @property
    def is_cut_short(self) -> bool:
        """Whether a stop has left the turn that is ending with no wait to pass on."""
        return self.context.is_stopping

    def refresh(self) -> None:
        if self.lease.in_use or not self.lease.is_held:
            return
        fingerprint, position = self.context.inherited(self._name) or (None, ())
        if fingerprint == self._fingerprint:
            self._position = _Position(*position)
            self._go_on()
        elif self._ticket is None:
            self._begin_turn()

    def poke(self, handler: Handler) -> bool:
        if handler is self.handler and not self.lease.in_use and self.lease.is_held:
            self._cancel_wait()
            self._begin_turn(poked=True)
        return handler is self.handler

    def stop(self) -> None:
        self._cancel_wait()
        if self.lease.is_held and not self.lease.in_use:
            self._pass_on()

    def new_request(self, arguments: Mapping[str, Any]) -> SourceRequest:
        return SourceRequest(self.handler, self._mark.kind, arguments, self._chain_ended)

    def end_turn(self, failed: bool, is_last: bool) -> None:
        """From any thread."""
        if callable(self._mark.delay) and not is_last and self._position.left != 1 and not self.is_cut_short:
            self.context.in_background(lambda: self._turn_ended(failed, is_last, self._computed_delay()))
        else:
            self._turn_ended(failed, is_last, 0.0 if callable(self._mark.delay) else self._mark.delay)

    def _chain_ended(self, request: SourceRequest) -> None:
        if request.result is not None or not request.failed:
            # Keys that nothing names are not handed on for ever, or varied results would pile up.
            kept = {name: value for name, value in self._position.fed.items() if name in self._named}
            try:
                self.context.call_soon(partial(self._feed, passed_on(kept, "result", request.result)))
            except Exception as error:  # a mapping of the user's own
                self.context.report(self.handler, error)
                request.failed = True
        self.end_turn(request.failed, request.was_stopped)

    def _feed(self, fed: dict[str, Any]) -> None:
        self._position = self._position._replace(fed=fed)

    def _turn_ended(self, failed: bool, is_last: bool, delay: float) -> None:
        self.context.call_soon(partial(self._count_turn, failed, is_last, delay, self.context.monotonic()))

    def _count_turn(self, failed: bool, is_last: bool, delay: float, ended_at: float) -> None:
        left, fed, failures, _ = self._position
        failures = failures + 1 if failed else 0
        if failures:
            delay = max(delay, backoff(failures, _FIRST_BACKOFF, _LONGEST_BACKOFF))
        due = -math.inf if self.is_cut_short else ended_at + delay
        self._position = _Position(0 if is_last else left - (left > 0), fed, failures, due)
        if self.context.is_ending:
            self._pass_on()
        self.lease.in_use = False
        if not self.context.is_ending:
            self._go_on()
        elif self.context.link is not None:
            self.context.link.renew_leases()

    def _go_on(self) -> None:
        self._cancel_wait()
        if self._position.left:
            self._ticket = self.context.call_at(
                max(self._position.due, self.context.monotonic()), self._wait_over
            )
        else:
            self.end()

    def _wait_over(self) -> None:
        self._ticket = None
        self._begin_turn()

    def _cancel_wait(self) -> None:
        if self._ticket is not None:
            self.context.cancel(self._ticket)
        self._ticket = None

    def _begin_turn(self, poked: bool = False) -> None:
        if self.lease.in_use:
            return
        self.lease.in_use = True  # first, or a stop could give the lease away just as the turn begins
        if poked or (self.alive and self.lease.is_held and self.is_active):
            request = self.new_request(self._first | self._position.fed)
            request.ignores_pauses = poked and self.context.is_suspended(self.handler.name)
            request.series, request.is_turn = self.handler.name, True
            self._submit(request)
        else:
            self.lease.in_use = False

    def _pass_on(self) -> None:
        self.context.pass_on(self._name, (self._fingerprint, tuple(self._position)))

    def _computed_delay(self) -> float:
        context, delay = self.context, self._mark.delay
        assert callable(delay)
        now = context.clock.now()
        try:
            answer = delay(datetime.fromtimestamp(now, context.zone))
            if isinstance(answer, datetime):
                return (answer if answer.tzinfo else answer.replace(tzinfo=context.zone)).timestamp() - now
            return seconds(answer, f"{self.handler.name}, the result of its delay", allow_negative=True)
        except BaseException as error:  # `sys.exit` too, or the turn would never end
            self.end(error)
            return 0.0
