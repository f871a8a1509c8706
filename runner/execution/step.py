"""The life of a run: limits, attempts, retries, chain and outcome. Every source goes through here.

`live` is a generator. Each step either ends the run or yields a latch, "again when this opens".
"""

from __future__ import annotations

from collections.abc import Generator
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
        try:
            latch = variables.run(next, life, None)
        except BaseException:  # such as from a Future's callback: `join` must not wait for this run in vain
            engine.background.discard(run)
            engine.changes.notify()
            raise
        if latch is not None:
            run.life = life
            latch.then(lambda: run.chain.place(run))  # noqa: B023
            return
        run.life = run.variables = None
        done = run
        if run.waiting:
            run = _next_in_line(run)
            run.variables = variables.copy()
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
                    if chain.aborted or (run.future and not run.future.begin()):
                        break
                    began = True
                    engine.running[run] = engine.monotonic()
                    chain.began(run)
                run.attempt += 1
                error = None
                result = attempt(run)
                if type(result) is Body:
                    body, result = result, None
                    while body.is_pending and chain.frees_thread(run) and not run.blocking:
                        yield from _wait(run, engine.timer, body.time_left, body.done)
                    result = body.collect()
                break
            except Stop:
                stopped = True
                break
            except BaseException as raised:
                if type(raised) is GeneratorExit and tracebacks.raiser(raised) is None:
                    raise  # this generator is being closed
                error = raised
            finally:
                if gate is not None:
                    run.in_gate = False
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
            if chain.is_cancelled:
                break
            run.lingering = None
        if state.marks.then and began and error is None and not stopped:
            chain.follow(run, result)
    except GeneratorExit:
        raise
    except (
        BaseException
    ) as raised:  # Ctrl-C in a wait, a limit that can never be passed, an unreadable result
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
    """Wait for a place and a turn under `@limit`. False if the run was given up meanwhile."""
    engine = run.chain.engine
    ticket = gate.enter()
    try:
        if ticket is not None:
            if sum(each.in_gate and each.state.gate is gate for each in run.and_outer()) == gate.concurrency:
                raise UsageError(f"{run.handler.name} would wait for itself: raise its @limit.")
            run.at_gate = True
            if engine.joining:
                engine.changes.notify()
            while not ticket.is_open:
                if (yield from _gives_up_waiting(run, began, until=ticket)) and not ticket.is_open:
                    return False
        if run.state.marks.limit and run.state.marks.limit.rate:
            delay = gate.book(engine.monotonic())
            while delay > 0 or (delay := gate.start(engine.monotonic())) > 0:
                if (yield from _gives_up_waiting(run, began, delay)):
                    return False
                delay = 0
        run.in_gate = True
        return True
    finally:
        run.at_gate = False
        if not run.in_gate:
            gate.leave(ticket)


def _gives_up_waiting(
    run: Run, began: bool, seconds: float | None = None, until: Latch | None = None
) -> Generator[Latch, None, bool]:
    """Wait at a gate. A cancel wakes any run, but one that must not be lost goes back to waiting."""
    chain = run.chain
    must_stay = chain.is_cancelled and not (began or chain.expendable(run))
    yield from _wait(run, chain.timer, seconds, until, ends_at_shutdown=not must_stay)
    return chain.is_cancelled and (began or chain.expendable(run))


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
        if run.chain.is_cancelled:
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
