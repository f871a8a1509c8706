"""How a run waits: for a time, for a latch, and for its places under limiters."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import nullcontext

from runner.errors import UsageError
from runner.execution.cancellation import hooked
from runner.execution.environment import Environment
from runner.execution.limiter import Limiter
from runner.execution.run import Run, Steps
from runner.execution.timer import Timer
from runner.execution.waiting import Latch, Waitable

Answer = Generator[Waitable, None, bool]


def wait(
    env: Environment,
    run: Run,
    seconds: float | None = None,
    until: Latch | None = None,
    timer: Timer | None = None,
    cancellable: bool = True,
) -> Steps:
    """Until the time has passed, the latch has opened, or the run is cancelled."""
    over = Latch()
    if until is not None:
        until.then(over.open)
    with (
        hooked((env.shutdown_of(run.request), run.request), wake=over.open) if cancellable else nullcontext()
    ):
        if run.blocking:
            over.wait(env.clock, seconds)
        elif seconds is None:
            yield over
        else:
            timer = timer or run.request.timer or env.executors.timer
            ticket = timer.call_later(seconds, over.open)
            yield over
            timer.cancel(ticket)


def limiters_of(env: Environment, run: Run) -> tuple[Limiter, ...]:
    """Its own `@limit` comes first, so that waiting there keeps no shared place from other handlers."""
    children = env.executors.children if run.state.marks.process else None
    return tuple(filter(None, (run.state.limiter, children, *run.limiters)))


def add_limiter_of_key(env: Environment, run: Run) -> None:
    """For `@limit(per=)`, once the run has begun: only then does an item or an event have its arguments."""
    whole, signature = run.state.limiter, run.state.signature
    assert whole is not None
    assert whole.per is not None
    default = signature.default_of(whole.per, None) if whole.per in signature.names else None
    leave_places(env, run)  # so that it keeps none from other keys while it waits
    run.limiters = (whole.of(run.arguments.get(whole.per, default)), *run.limiters[1:])


def take_places(env: Environment, run: Run) -> Answer:
    """Wait for a place under each limiter, and a turn under its rate. False if it was given up meanwhile."""
    own, is_in = run.state.limiter and run.limiters[0], False
    try:
        for limiter in run.limiters[run.places :]:
            if limiter.try_acquire():
                pass
            elif limiter is env.executors.coroutine_places:  # a crowd waits here, so this way is kept short
                yield limiter
            elif not (yield from _wait_for_place(env, run, limiter)):
                return False
            run.places += 1
            if limiter.rate and (yield from _gives_up(env, run, limiter.book(env.monotonic()))):
                return False
        while own is not None and own.rate and (delay := own.start(env.monotonic())) > 0:
            if (yield from _gives_up(env, run, delay)):
                return False
        is_in = True
        return True
    finally:
        if not is_in:
            leave_places(env, run)


def leave_places(env: Environment, run: Run, may_retry: bool = False) -> None:
    """A body that has outlived its timeout still counts under its own `@limit`, but under no other."""
    kept = int(may_retry and run.limiters[0].keeps_order)
    places, run.places = run.limiters[kept : run.places], kept
    for limiter in places:
        if run.lingering is not None and limiter.whole is run.state.limiter:
            run.lingering.then(limiter.release)
        else:
            limiter.release()


def _wait_for_place(env: Environment, run: Run, limiter: Limiter) -> Answer:
    if sum(limiter in each.limiters[: each.places] for each in run.and_outer()) == limiter.size:
        raise UsageError(f"{run.handler.name} would wait for itself: raise its @limit.")
    granted, is_in = Latch(), False
    limiter.then(granted.open)
    try:
        env.at_limit.add(run)
        if env.joining:
            env.changes.notify()
        while not granted.is_open:
            if (yield from _gives_up(env, run, until=granted)) and not granted.is_open:
                return False
        is_in = True
        return True
    finally:
        env.at_limit.discard(run)
        if not is_in:
            limiter.withdraw(granted.open)


def _gives_up(env: Environment, run: Run, seconds: float | None = None, until: Latch | None = None) -> Answer:
    """Wait at a limiter. A cancel wakes any run, but one that must not be lost goes back to waiting."""
    if seconds is not None and seconds <= 0:
        return False
    request = run.request

    def may_leave() -> bool:
        return run.attempt > 0 or request.expendable or request.is_aborted

    yield from wait(env, run, seconds, until, cancellable=may_leave() or not env.is_cancelled(request))
    return env.is_cancelled(request) and may_leave()
