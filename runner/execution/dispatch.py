"""Direct calls. Each selection of handlers gets one generated function, as `dataclasses` makes `__init__`.

For `Shop.on_greet(self, name="world")` it comes to this, around the bookkeeping in `_TEMPLATE`:

    results.append(handler_0(arguments.get(name_0_0, default_0_0)))

Users' names and values reach it only as variables, never as source text.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from opcode import opmap
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from runner.declaring.handler import Handler
from runner.declaring.signatures import REQUIRED
from runner.errors import Stop
from runner.execution import shutdown, tracebacks
from runner.execution.direct import launcher
from runner.execution.run import Chain, Run

if TYPE_CHECKING:
    from runner.execution.engine import Engine

Dispatch = Callable[[Mapping[str, Any]], list[Any]]

# `status()` is worked out from the seats: counting for each handler would halve the speed.
# CPython switches threads only at calls and loops, so a seat is checked and taken in one step.
_TEMPLATE = """\
def dispatch(arguments):
    try:
        {fetch}
    except KeyError:
        raise missing(arguments) from None
    began = now()
    seat = first_seat
    while seat.results is not None:
        seat = free_seat()
    seat.results = results = []
    seat.began = began
    seat.calls += 1
    try:
        {body}
        return results
    except BaseException as error:
        failed(error, seat)
        raise
    finally:
        seat.results = None
        if signals:
            settle()
"""
_CALL = """\
try:
            results.append({call})
        except Stop:
            results.append(None)"""

_CALLING = frozenset(code for name, code in opmap.items() if name.startswith("CALL"))


class Seat:
    """The record of the calls of one plan that have gone through it, one at a time."""

    __slots__ = ("began", "calls", "cut_short", "inherited", "results", "signalled")

    def __init__(self) -> None:
        self.calls = 0
        #: Those of the call under way, so their number tells which handler it has reached.
        self.results: list[Any] | None = None
        self.began = 0.0
        #: By the position of the last handler that they ran, the calls that raised.
        self.cut_short: dict[int, int] = {}
        #: The number of a call that was under way at a fork, and so is the parent's.
        self.inherited = 0
        #: Whether a signal has just ended the call between two handlers.
        self.signalled = False


class Plan:
    """The function for one selection, and the record of its calls."""

    def __init__(self, engine: Engine, handlers: tuple[Handler, ...]) -> None:
        self._engine = engine
        self._handlers = handlers
        #: Those that need nothing from `step`, and are called right in the generated code.
        self._inline = [not engine.middleware and is_simple(handler) for handler in handlers]
        self._seats = [Seat()]
        self._heeds_signals = False
        self._names: dict[str, Any] = {
            "first_seat": self._seats[0],
            "free_seat": self._free_seat,
            "now": engine.monotonic,
            "missing": partial(missing_argument, handlers),
            "failed": self._failed,
            "signals": shutdown.signals,
            "settle": shutdown.settle,
            "Stop": Stop,
            "Coroutine": CoroutineType,
            "wait_for": self._wait_for,
        }
        exec(compile(self._source(), tracebacks.GENERATED, "exec"), self._names)
        self.dispatch: Dispatch = self._names["dispatch"]

    def _source(self) -> str:
        required = dict.fromkeys(name for handler in self._handlers for name in handler.signature.required)
        variables = {name: f"value_{number}" for number, name in enumerate(required)}
        self._names.update({f"name_of_{variable}": name for name, variable in variables.items()})
        fetch = "; ".join(f"{variable} = arguments[name_of_{variable}]" for variable in variables.values())
        calls = [self._call_source(index, variables) for index in range(len(self._handlers))]
        return _TEMPLATE.format(fetch=fetch or "pass", body="\n        ".join(calls))

    def _call_source(self, index: int, variables: dict[str, str]) -> str:
        handler = self._handlers[index]
        if not self._inline[index]:
            self._names[f"launch_{index}"] = launcher(self._engine, handler)
            return f"results.append(launch_{index}(arguments))"
        parameters = handler.signature.parameters
        self._names[f"handler_{index}"] = handler.function
        if handler.signature.takes_any or any(kind in ("rest", "keyword") for _, kind, *_ in parameters):
            self._names[f"bind_{index}"] = handler.signature.call
            return self._awaiting_source(index, f"bind_{index}(handler_{index}, arguments)")
        values = []
        for number, (name, _, default, _) in enumerate(parameters):
            if default is REQUIRED or name in variables:
                values.append(variables[name])
            else:
                self._names.update({f"name_{index}_{number}": name, f"default_{index}_{number}": default})
                values.append(f"arguments.get(name_{index}_{number}, default_{index}_{number})")
        return self._awaiting_source(index, f"handler_{index}({', '.join(values)})")

    def _awaiting_source(self, index: int, call: str) -> str:
        """A plain method may return a coroutine, as in `return self.fetch()`, unless it calls nothing."""
        if not _CALLING.isdisjoint(self._handlers[index].function.__code__.co_code[::2]):
            call = f"result if type(result := {call}) is not Coroutine else wait_for(result, {index})"
        return _CALL.format(call=call)

    def _wait_for(self, coroutine: Awaitable[Any], index: int) -> Any:
        engine = self._engine
        return engine.wait_on_loop(coroutine, Run(engine.states[self._handlers[index]], {}, Chain(engine)))

    def _free_seat(self) -> Seat:
        """For a call that comes beside another, or inside one."""
        for seat in self._seats:
            if seat.results is None:
                return seat
        self._seats.append(seat := Seat())
        return seat

    def heed_signals(self) -> None:
        """From now on look for a signal before each later handler, which until one comes would be waste."""
        if not self._heeds_signals:
            self._heeds_signals = True
            for index in range(1, len(self._handlers)):
                name = f"handler_{index}" if self._inline[index] else f"launch_{index}"
                self._names[name] = partial(_settle_first, self._names[name])

    def _failed(self, error: BaseException, seat: Seat) -> None:
        between_handlers, seat.signalled = seat.signalled, False
        index = len(seat.results or ()) - between_handlers
        if index == len(self._handlers):
            return
        past_the_last, count = [None] * len(self._handlers), seat.cut_short.get(index, 0)
        seat.results, seat.cut_short[index] = past_the_last, count + 1  # together, so it is counted once
        if self._inline[index] and not between_handlers:
            note_failure(self._engine, self._handlers[index], error)
        if shutdown.is_terminating():  # the process ends before anyone can catch it
            self._engine.errors.log.error("%s failed", self._handlers[index].name, exc_info=error)

    def taken_seats(self) -> list[Seat]:
        return [seat for seat in self._seats if seat.results is not None and seat.calls != seat.inherited]

    def tally(self) -> tuple[list[tuple[Handler, int]], list[tuple[Handler, float]]]:
        """For the inline handlers: how many runs have ended, and when each one under way was asked for."""
        reached, cut_short = 0, Counter[int]()
        at: dict[int, list[float]] = {}
        for seat in self._seats:
            calls, results, began, cut = seat.calls, seat.results, seat.began, {**seat.cut_short}  # at once
            reached += calls
            cut_short.update(cut)
            if results is not None and calls != seat.inherited:
                at.setdefault(len(results), []).append(began)
        finished, running = [], []
        for index, handler in enumerate(self._handlers):
            reached -= len(at.get(index, ()))
            if self._inline[index]:
                finished.append((handler, reached))
                running += [(handler, began) for began in at.get(index, ())]
            reached -= cut_short[index]
        return finished, running

    def after_fork(self) -> None:
        for seat in self._seats:
            seat.inherited = seat.calls


def _settle_first(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if shutdown.signals:
        frame = sys._getframe(1)
        while frame.f_code.co_filename != tracebacks.GENERATED and frame.f_back:
            frame = frame.f_back
        seat = frame.f_locals["seat"]
        seat.signalled = True
        shutdown.settle(frame, seat)
        seat.signalled = False
    return call(*args, **kwargs)


def is_simple(handler: Handler, awaited: bool = False) -> bool:
    """Whether calling the method, and perhaps awaiting it, is all there is to a run of it."""
    marks = handler.marks
    if marks.thread or marks.process or marks.then or marks.retry or marks.timeout or marks.limit:
        return False
    return not handler.signature.supplied and (handler.is_async if awaited else not handler.may_await)


def note_failure(engine: Engine, handler: Handler, error: BaseException) -> None:
    state = engine.states[handler]
    state.failed += 1
    state.last_error = tracebacks.summary(error)
    tracebacks.name_handler(error, handler.name)


def missing_argument(handlers: tuple[Handler, ...], arguments: Mapping[str, Any]) -> Exception:
    try:
        for handler in handlers:
            handler.require(arguments)
    except TypeError as error:
        return error.with_traceback(None)
    raise AssertionError("no argument is missing")
