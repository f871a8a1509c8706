"""Direct calls. Each selection of handlers gets one generated function, and a record of its calls."""

from __future__ import annotations

import sys
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from types import CoroutineType
from typing import Any

from runner.errors import Later, Stop
from runner.execution import shutdown, tracebacks
from runner.execution.attempt import await_here
from runner.execution.codegen import DispatchSource
from runner.execution.context import Context, Facts
from runner.execution.direct import DirectCalls
from runner.execution.environment import Environment
from runner.execution.ids import new_id
from runner.execution.run import Request, Run, current
from runner.execution.state import HandlerState
from runner.execution.waiting import running_loop

Arguments = Mapping[str, Any]
Dispatch = Callable[[Arguments], list[Any]]
AwaitedDispatch = Callable[[Arguments], Awaitable[list[Any]]]


class CallRecord:
    """Counts the calls of one plan that have gone through it. A call has it to itself, so needs no lock."""

    __slots__ = ("at", "began", "cut_short", "finished")

    def __init__(self) -> None:
        #: The position of the handler that the call under way has reached; None if there is no call.
        self.at: int | None = None
        self.began = 0.0
        self.finished = 0
        #: The calls that raised, by the position of the last handler that they ran.
        self.cut_short: dict[int, int] = {}


class _Signalled(BaseException):
    """Ends a call between two handlers, so that the signal which was put off can act."""


#: Types that are known not to be awaitable. `isinstance` would cost more than the rest of a call.
_plain_types: set[type] = set()


def _is_awaitable(value: object) -> bool:
    if isinstance(value, Awaitable):
        return True
    if len(_plain_types) > 1000:
        _plain_types.clear()
    _plain_types.add(type(value))
    return False


class Plan:
    """`in_turn` is given for an awaited plan. It runs handlers in the background, and is awaited for them."""

    def __init__(
        self,
        env: Environment,
        calls: DirectCalls,
        states: Sequence[HandlerState],
        in_turn: Callable[..., Awaitable[list[Any]]] | None = None,
    ) -> None:
        self._env, self._calls, self._states, self._in_turn = env, calls, states, in_turn
        source = DispatchSource(states, env, awaited=in_turn is not None)
        self._inline = source.inline
        self._records: list[CallRecord] = []
        self._heeds_signals = False
        self._names: dict[str, Any] = source.names | {
            "idle_records": deque[CallRecord](),  # a list would be resized twice in each call
            "new_record": self._new_record,
            "env": env,
            "now": env.monotonic,
            "missing": partial(missing_argument, states),
            "one_by_one": partial(in_turn, states) if in_turn else self._one_by_one,
            "failed": self._failed,
            "retry": self._retry_awaited if in_turn else self._retry,
            "wait_for": self._wait_for,
            "signals": shutdown.signals,
            "settle": shutdown.settle,
            "running_loop": running_loop,
            "is_awaitable": _is_awaitable,
            "plain_types": _plain_types,
            "Cancelled": sys.modules["asyncio"].CancelledError if in_turn else None,
            "Context": Context,
            "Coroutine": CoroutineType,
            "Later": Later,
            "Stop": Stop,
        }
        for index, state in enumerate(states):
            if self._inline[index]:
                self._names[f"facts_{index}"] = Facts(
                    state.handler.name, env.clock, env.logger, _cut_short, backend=env.backend
                )
            else:
                self._names[f"entry_{index}"] = self._launcher(state)
        exec(compile(source.text, tracebacks.GENERATED, "exec"), self._names)
        self.dispatch: Any = self._names["dispatch"]

    def calls_under_way(self) -> set[object]:
        return {(record, record.began) for record in self._records.copy() if record.at is not None}

    def tally(self) -> list[tuple[HandlerState, int, list[float]]]:
        """For each inline handler: how many runs have ended, and when each one under way was asked for.

        A call that ends meanwhile may be left out, but none is counted twice.
        """
        passed, cut_short = 0, Counter[int]()
        under_way: dict[int, list[float]] = {}
        for record in self._records.copy():
            cut_short.update(record.cut_short.copy())
            passed += record.finished
            if (at := record.at) is not None:
                under_way.setdefault(at, []).append(record.began)
        rows = []
        for index in reversed(range(len(self._states))):
            passed += cut_short[index]
            if self._inline[index]:
                rows.append((self._states[index], passed, under_way.get(index, [])))
            passed += len(under_way.get(index, ()))
        return rows

    def heed_signals(self) -> None:
        """From now on look for a signal before each later handler, which until one comes would be waste."""
        if not self._heeds_signals:
            self._heeds_signals = True
            for name in (f"entry_{index}" for index in range(1, len(self._states))):
                self._names[name] = partial(_unless_signalled, self._names[name])

    def after_fork(self) -> None:
        for record in self._records:
            record.at = None

    def _new_record(self) -> CallRecord:
        self._records.append(record := CallRecord())
        return record

    def _launcher(self, state: HandlerState) -> Callable[[Arguments], Any]:
        return self._calls.launcher(state) if state.marks.thread else partial(self._calls.call, state)

    def _one_by_one(self, arguments: Arguments) -> list[Any]:
        return [self._launcher(state)(arguments) for state in self._states]

    def _wait_for(self, awaitable: Awaitable[Any], index: int, context: Context | None) -> Any:
        run = Run(self._states[index], {}, Request())
        run.outer = current.get()
        return await_here(self._env, awaitable, run, context)

    def _retry(self, index: int, arguments: Arguments, error: BaseException, context: Context | None) -> Any:
        if isinstance(error, _Signalled):
            raise error
        return self._calls.retry(self._states[index], arguments, error, _run_id(context))

    async def _retry_awaited(
        self, index: int, arguments: Arguments, error: BaseException, context: Context | None
    ) -> Any:
        if isinstance(error, _Signalled | GeneratorExit) or self._in_turn is None:
            raise error
        return (await self._in_turn([self._states[index]], arguments, error, _run_id(context)))[0]

    def _failed(self, error: BaseException, record: CallRecord) -> None:
        index, record.at = record.at, None
        if index is None:
            return
        is_between = isinstance(error, _Signalled)
        record.cut_short[index - is_between] = record.cut_short.get(index - is_between, 0) + 1
        if is_between:
            return
        env, state = self._env, self._states[index]
        if self._inline[index]:
            env.states.count(state, failed=1)
            env.states.note_error(state, error)
        if shutdown.is_terminating():  # the process ends before anyone can catch it
            env.log.error("%s failed", state.handler.name, exc_info=error)


def _run_id(context: Context | None) -> str:
    return new_id() if context is None else context.run_id


def _cut_short() -> None:
    if (run := current.get()) is not None:
        run.note_cut_short()


def _unless_signalled(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if shutdown.signals and shutdown.would_settle():
        raise _Signalled
    return call(*args, **kwargs)


def missing_argument(states: Sequence[HandlerState], arguments: Arguments) -> Exception:
    try:
        for state in states:
            state.handler.require(arguments)
    except TypeError as error:
        return error.with_traceback(None)
    raise AssertionError("no argument is missing")
