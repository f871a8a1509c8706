"""The life of a run: limits, attempts, retries, chain and outcome. Every source goes through here.

`live` is a generator. Each step either ends the run or yields a latch, "again when this opens".
"""

from __future__ import annotations

from collections.abc import Generator
from contextvars import copy_context
from typing import Any

from runner.errors import Fail, MissingArgumentError, Stop, UsageError
from runner.execution import tracebacks
from runner.execution.attempt import Body, attempt
from runner.execution.gate import Gate
from runner.execution.run import Run, current
from runner.execution.timer import Timer
from runner.execution.waiting import Latch

Steps = Generator[Latch, None, None]


def finish_here(run: Run) -> None:
    """Take a run, and the plain steps of its chain, to their end on this thread."""
    outer = current.get()
    following: Run | None = run
    try:
        while following is not None:
            following.blocking, following.outer = True, outer
            current.set(following)
            next(live(following), None)
            following = _next_in_line(following) if following.waiting else None
    finally:
        current.set(outer)


def advance(run: Run) -> None:
    """Take a background run, and the plain steps of its chain, as far as they go without waiting."""
    engine = run.chain.engine
    while True:
        variables = run.variables
        assert variables is not None
        variables.run(current.set, run)
        life = run.life or live(run)
        latch = variables.run(next, life, None)
        if latch is not None:
            run.life = life
            latch.then(lambda: run.chain.place(run))  # noqa: B023
            return
        run.life = run.variables = None
        done = run
        if run.waiting:
            run = _next_in_line(run)
            run.variables = variables.run(copy_context)
            engine.background.add(run)
        engine.background.discard(done)
        if engine.changes.listeners and (engine.joining or not engine.background):
            engine.changes.notify()
        if run is done:
            return


def _next_in_line(run: Run) -> Run:
    waiting, run.waiting = run.waiting, None
    assert waiting
    following = waiting.pop()
    following.waiting = waiting
    return following


def live(run: Run) -> Steps:
    state, chain = run.state, run.chain
    engine, gate = chain.engine, state.gate
    result: Any = None
    error: BaseException | None = None
    began = stopped = deferred = False
    try:
        while True:
            if gate is not None and not (yield from _pass_gate(run, gate, began)):
                break
            try:
                if not began:
                    if run.future is not None and not run.future.set_running_or_notify_cancel():
                        break
                    began = True
                    engine.running[run] = engine.monotonic()
                    chain.began(run)
                run.attempt += 1
                error = None
                result = attempt(run)
                if type(result) is Body:
                    body, result = result, None
                    if chain.frees_thread(run) and not run.blocking:
                        yield from _wait(run, engine.timer, body.time_left, body.done)
                    result = body.collect()
                break
            except Stop:
                stopped = True
                break
            except GeneratorExit:
                raise
            except BaseException as raised:
                error = raised
            finally:
                if gate is not None:
                    run.lingering.then(gate.leave) if run.lingering else gate.leave()
            tracebacks.trim(error)
            delay = _retry_delay(run, error)
            if delay is None:
                break
            engine.errors.log_retry(run, error, delay)
            if run.lingering is not None:  # no retry starts beside it
                yield from _wait(run, chain.timer, until=run.lingering, ends_at_shutdown=True)
            if deferred := chain.defers(run, error, delay):
                break
            yield from _wait(run, chain.timer, delay, ends_at_shutdown=True)
            if engine.stopping or chain.cancelled:
                break
            run.lingering = None
    except GeneratorExit:
        raise
    except BaseException as raised:  # Ctrl-C during a wait, or a limit that could never be passed
        error = raised

    try:
        if error is not None:
            state.executed += 1
            state.failed += 1
            state.last_error = tracebacks.summary(error)
            tracebacks.name_handler(error, state.handler.name)
            if not deferred:
                chain.ended(run, None, error)
        elif began:
            state.executed += 1
            if stopped:
                chain.stopped(run)
            elif state.marks.then:
                chain.follow(run, result)
            chain.ended(run, result, None)
        else:
            chain.dropped(run)
    finally:
        error = None  # else this frame and the traceback would keep each other alive
        if run.lingering is None:
            engine.running.pop(run, None)
            chain.released(run)
        else:
            run.lingering.then(lambda: _release(run))


def _release(run: Run) -> None:
    run.chain.engine.running.pop(run, None)
    run.chain.released(run)


def _retry_delay(run: Run, error: BaseException) -> float | None:
    policy = run.chain.retry_policy(run)
    if policy is None or run.attempt > policy.times:
        return None
    if isinstance(error, Fail | MissingArgumentError) or not isinstance(error, policy.on):
        return None
    try:
        delay = policy.delay * policy.backoff ** (run.attempt - 1)
    except OverflowError:
        delay = policy.max_delay if policy.delay else 0.0
    return min(delay * run.chain.engine.random.uniform(1, 1.25), max(policy.max_delay, policy.delay))


def _pass_gate(run: Run, gate: Gate, began: bool) -> Generator[Latch, None, bool]:
    """Wait for a place and a turn under `@limit`. False if shutdown ended the wait."""
    chain, engine = run.chain, run.chain.engine
    may_give_up = began or chain.expendable(run)
    ticket = gate.enter()
    passed = False
    run.at_gate = True
    try:
        if ticket is not None:
            if holds_every_place(run.outer, gate):
                raise UsageError(f"{run.state.handler.name} would wait for itself: raise its @limit.")
            yield from _wait(run, chain.timer, until=ticket, ends_at_shutdown=may_give_up)
            if not ticket.is_open:
                return False
        if run.state.marks.limit and run.state.marks.limit.rate:
            delay = gate.book(engine.monotonic())
            while delay > 0 or (delay := gate.start(engine.monotonic())) > 0:
                yield from _wait(run, chain.timer, delay, ends_at_shutdown=may_give_up)
                if may_give_up and (engine.stopping or chain.cancelled):
                    return False
                delay = 0
        passed = True
        return True
    finally:
        run.at_gate = False
        if not passed:
            gate.leave(ticket)


def holds_every_place(run: Run | None, gate: Gate) -> bool:
    """Whether the run and those that called it fill the gate, so that waiting there could never end."""
    held = 0
    while run is not None:
        held += run.state.gate is gate and not run.at_gate and run in run.chain.engine.running
        run = run.outer
    return held == gate.concurrency


def _wait(
    run: Run,
    timer: Timer,
    seconds: float | None = None,
    until: Latch | None = None,
    ends_at_shutdown: bool = False,
) -> Steps:
    engine = run.chain.engine
    over = Latch()
    if until is not None:
        until.then(over.open)
    if ends_at_shutdown:
        engine.waits[run] = over
        if engine.stopping or run.chain.cancelled:
            over.open()
    try:
        if run.blocking:
            over.wait(engine.clock, seconds)
        elif seconds is None:
            yield over
        else:
            ticket = timer.call_later(seconds, over.open)
            yield over
            timer.cancel(ticket)
    finally:
        engine.waits.pop(run, None)
