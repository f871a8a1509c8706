"""Waiting for background runs, and refusing a wait that could never end."""

from __future__ import annotations

from collections import Counter

from runner.errors import UsageError
from runner.execution.environment import Environment
from runner.execution.run import Run
from runner.execution.waiting import running_loop


def join(env: Environment, timeout: float | None = None) -> bool:
    """Wait for the background runs, but for those that are themselves waiting here."""
    own, loop, executors = env.own_runs(), running_loop(), env.executors

    def is_idle() -> bool:
        if executors.has_loop:
            executors.coroutines.end_stranded()
        if not own and loop is None:
            return not env.background
        others = env.background.copy() - (env.joining.copy() if own else set())
        if others and own:
            _refuse_held_places(env, others)
        if others and loop is not None and executors.has_loop:
            _refuse_held_loop(env, others, loop)
        return not others

    env.joining.update(own)
    env.changes.notify()
    try:
        return env.changes.wait_for(is_idle, timeout)
    finally:
        env.joining.difference_update(own)


def _refuse_held_places(env: Environment, others: set[Run]) -> None:
    """Refuse to wait for a run that needs a place or a thread, if runs that are joining hold them all."""
    joining, threads = env.joining.copy(), env.executors.threads
    held = Counter(run.limiters[0] for run in joining if run.places and run.state.limiter)
    for other in others & env.at_limit.copy():
        if other.state.limiter and held[other.limiters[0]] == other.limiters[0].size:
            name = other.handler.name
            raise UsageError(f"join() would never end: a run of {name} waits for this one's @limit.")
    if sum(run.state.marks.timeout is None for run in joining & env.background.copy()) >= threads.size:
        raise UsageError(f"join() would never end: all {threads.size} threads are waiting in it.")


def _refuse_held_loop(env: Environment, others: set[Run], loop: object) -> None:
    for run in env.executors.coroutines.runs_on(loop):
        if run not in env.joining and not others.isdisjoint(run.and_outer()):
            raise UsageError(
                f"join() would block the event loop that {run.handler.name} needs. "
                "Use `await asyncio.to_thread(caller.join)`, or `async with caller`."
            )
