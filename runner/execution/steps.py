"""The state machine of a run: limits, attempts, retries, chain and outcome. Every source goes through here.

`run_steps` is a generator that yields what it has to wait for. So the same code blocks under `run`, where it
never yields, and holds no thread under a source, where an executor takes it up again after each wait.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextvars import Context as Variables
from contextvars import copy_context
from functools import cache, partial
from typing import Any

from runner.backoff import backoff
from runner.durations import in_words, seconds
from runner.errors import (
    CommandError,
    Fail,
    InterruptedRun,
    Later,
    MissingArgumentError,
    ProcessError,
    Stop,
    UsageError,
)
from runner.execution import attempt as attempts
from runner.execution import tracebacks, waits
from runner.execution.body import Body, exit_forked_child
from runner.execution.environment import Environment, log_fields
from runner.execution.groups import STOPPED, Grouped
from runner.execution.run import Run, RunOutcome, Steps, current
from runner.execution.waiting import Latch, Waitable
from runner.execution.waits import Answer

_NOW = Latch(is_open=True)


def submit(env: Environment, run: Run, variables: Variables, error: BaseException | None = None) -> None:
    """Start a run on its executor, in these context variables."""
    run.variables = variables
    run.steps = run_steps(env, run, error)
    run.executor.submit(run, run.priority)


def run_here(env: Environment, run: Run, error: BaseException | None = None) -> None:
    """Take a run, and those in line after it, to their end on this thread."""
    outer = current.get()
    following: Run | None = run
    try:
        while following is not None:
            following.blocking, following.outer = True, outer
            current.set(following)
            next(run_steps(env, following, error), None)
            following, error = _next_in_line(following), None
    finally:
        current.set(outer)


def run_steps(env: Environment, run: Run, error: BaseException | None = None) -> Steps:
    """With `error`, `dispatch` has made the first attempt, and keeps the count."""
    state, request = run.state, run.request
    listener, is_counted = request.listener, error is None
    run.env = env
    outcome: RunOutcome = "skipped"
    result: Any = None
    delay: float | None = None
    if state.limiter is not None or state.marks.process:
        run.limiters = waits.limiters_of(env, run)
    try:
        while error is None or (
            (delay := _retry_delay(env, run, error)) is not None
            and (yield from _wait_to_retry(env, run, error, delay))
        ):
            if run.limiters and not (yield from waits.take_places(env, run)):
                break
            try:
                if run.began is None and is_counted:
                    if request.is_aborted or not listener.begin(run):
                        break
                    run.began = env.monotonic()
                    env.running.add(run)
                    if run.limiters and _counts_by_key(run):
                        waits.add_limiter_of_key(env, run)
                        if not (yield from waits.take_places(env, run)):
                            raise InterruptedRun(f"{run.handler.name} was cancelled at its @limit.")
                run.attempt += 1
                error = delay = None
                try:
                    if state.needs or env.generators or env.inline:
                        result = _layered_attempt()(env, run)
                    else:
                        result = attempts.attempt(env, run)
                    if type(result) is Body:
                        body, result = result, None
                        if run.keeps_thread:
                            result = attempts.collected(env, body)
                        elif not state.marks.timeout:
                            yield body
                            result = body.outcome()
                        else:
                            result = yield from _collect(env, body)
                    outcome = "succeeded"
                except Stop:
                    outcome = "stopped"
                except BaseException as raised:
                    if type(raised) is GeneratorExit and tracebacks.raiser(raised) is None:
                        raise  # this generator is being closed
                    error = raised
                if request.journal is not None and (error := request.journal.verdict(error)) is not None:
                    outcome = "skipped"
            finally:
                if run.places and not (error is not None and _reports_in_its_place(env, run, error)):
                    waits.leave_places(env, run, error is not None and not isinstance(error, Later))
            if run.is_forked and not run.blocking:
                exit_forked_child(error)
            if error is None:
                break
        if outcome == "succeeded":
            has_next = state.marks.then or type(run.arguments) is Grouped
            if run.cut_short and (has_next or not request.has_asker):
                outcome, error = "interrupted", _cut_short_error(run)
            elif has_next:
                listener.follow(run, result)
        elif outcome == "stopped" and type(run.arguments) is Grouped:
            listener.follow(run, STOPPED)
    except GeneratorExit:
        raise
    except (
        BaseException
    ) as raised:  # Ctrl-C in a wait, a limit that can never be passed, a listener's refusal
        outcome, error, delay = (
            "interrupted" if isinstance(raised, InterruptedRun) else "failed",
            raised,
            None,
        )
        if request.defers_retries and run.began is None and outcome == "failed":
            delay = _delay_for_other_code(env, run, raised)

    if run.end_later is not None and outcome == "succeeded" and run.end_later(run, result):
        return
    try:
        if run.places and run.limiters[0].keeps_order:  # kept for a retry that did not come
            waits.leave_places(env, run)
        if isinstance(error, Later) and not request.defers_retries:
            outcome, error = "interrupted", _never_resumed_error(run, error)
        if error is not None:
            if request.is_abandoned and outcome != "interrupted" and _comes_of_a_kill(error):
                outcome, error = "interrupted", _abandoned_error(run, error)
            outcome = _outcome_of_error(env, run, error, outcome, delay)
            if not run.keeps_thread and outcome != "retried" and run.executor is not env.executors.threads:
                run.executor = env.executors.threads  # whoever hears of the error may block
                yield _NOW
            if is_counted and not isinstance(error, Later):
                env.states.note_error(state, error)
                if outcome == "failed" or (outcome == "interrupted" and not request.resumes):
                    env.states.count(state, executed=1, failed=1)
            listener.ended(run, outcome, delay, error)
        else:
            if is_counted and outcome != "skipped":
                env.states.count(state, 1)
            listener.ended(run, outcome, result, None)
    finally:
        error = None  # else this frame and the traceback would keep each other alive
        _let_go(env, run)


def end(env: Environment, run: Run, result: Any) -> None:
    """The rest of a success that `end_later` took over."""
    try:
        env.states.count(run.state, 1)
        run.request.listener.ended(run, "succeeded", result, None)
    finally:
        _let_go(env, run)


def _let_go(env: Environment, run: Run) -> None:
    if run.places:
        waits.leave_places(env, run)
    if run.in_line and not run.blocking:
        _start_next_in_line(env, run)
    if run.lingering is None:
        _release(env, run)
    else:
        run.lingering.then(partial(_release, env, run))
    env.background.discard(run)
    if env.changes.subscribers and (env.joining or not env.background):
        env.changes.notify()


def mark_ended(env: Environment, run: Run) -> None:
    """Count it as over now, once its listener has the outcome, though its thread has yet to tidy up."""
    env.background.discard(run)
    if run.lingering is None:
        env.running.discard(run)


@cache
def _layered_attempt() -> Callable[[Environment, Run], Any]:
    """Imported on first need, since most programs have none."""
    from runner.execution.layered_attempt import attempt

    return attempt


def _reports_in_its_place(env: Environment, run: Run, error: BaseException) -> bool:
    """A failed coroutine keeps its place as a thread would, so `@max_failures` acts before more begin."""
    may_go_on = run.request.retry or run.state.marks.retry or isinstance(error, Later)
    return not may_go_on and run.limiters == (env.executors.coroutine_places,)


def _counts_by_key(run: Run) -> bool:
    """For a job, the store has done that."""
    limiter = run.state.limiter
    return limiter is not None and limiter.per is not None and run.request.job_id is None


def _release(env: Environment, run: Run) -> None:
    run.context = run.asker = None  # one refers back to the run, and the other would keep a long line alive
    env.running.discard(run)
    run.request.listener.released(run)


def _next_in_line(run: Run) -> Run | None:
    line, run.in_line = run.in_line, None
    if not line:
        return None
    following = line.pop()
    following.in_line = line
    return following


def _start_next_in_line(env: Environment, run: Run) -> None:
    following = _next_in_line(run)
    assert following is not None
    env.background.add(following)
    if following.executor is run.executor:  # on this very thread, so that steps can share what is bound to it
        following.variables, following.steps = copy_context(), run_steps(env, following)
        run.successor = following
    else:
        submit(env, following, copy_context())


def _cut_short_error(run: Run) -> InterruptedRun:
    return InterruptedRun(
        f"{run.handler.name} saw that it was cancelled and returned, so its work may be unfinished. "
        "To end it as a success, raise Stop."
    )


def _comes_of_a_kill(error: BaseException) -> bool:
    """Whether it is how a killed command, child or coroutine ends, or was raised in answer to that."""
    from asyncio import CancelledError

    kinds = (CommandError, ProcessError, CancelledError, InterruptedRun)
    return any(isinstance(each, kinds) for each in tracebacks.causes(error))


def _abandoned_error(run: Run, cause: BaseException) -> InterruptedRun:
    error = InterruptedRun(f"{run.handler.name} was abandoned at a shutdown ({tracebacks.summary(cause)}).")
    error.__cause__ = cause
    return error


def _outcome_of_error(
    env: Environment, run: Run, error: BaseException, outcome: RunOutcome, delay: float | None
) -> RunOutcome:
    request = run.request
    if outcome == "interrupted":
        return outcome
    if isinstance(error, Later):
        return "retried"
    if (
        request.resumes
        and run.began is not None
        and env.shutdown_of(request).cancel_called
        and not isinstance(error, Fail)
    ):
        return "interrupted"
    return "retried" if request.defers_retries and delay is not None else "failed"


def _retry_delay(env: Environment, run: Run, error: BaseException) -> float | None:
    """None if there is to be no other attempt."""
    tracebacks.trim(error)
    if isinstance(error, Later):
        return _later_delay(run, error)
    policy = run.request.retry or run.state.marks.retry
    if policy is None or run.attempt > policy.times or env.is_cancelled(run.request):
        return None
    if isinstance(error, Fail | MissingArgumentError) or not isinstance(error, policy.on):
        return None
    if run.request.journal is not None and run.request.journal.has_failed_children:
        return None  # they have had their own attempts
    return backoff(run.attempt, policy.delay, policy.max_delay, policy.backoff, env.random)


def _later_delay(run: Run, later: Later) -> float:
    try:
        delay = seconds(later.duration, f"{run.handler.name}, Later(duration)")
    except UsageError as error:
        raise error from later
    if not run.request.defers_retries:
        run.attempt -= 1
    return delay


def _never_resumed_error(run: Run, later: Later) -> InterruptedRun:
    error = InterruptedRun(f"{run.handler.name} asked to run again later, and was cancelled before then.")
    error.__cause__ = later
    return error


def _delay_for_other_code(env: Environment, run: Run, error: BaseException) -> float | None:
    """A job that could not begin may fit the next worker's code, whatever `@retry(on=)` says."""
    policy = run.request.retry
    if policy is None or run.attempt >= policy.times:
        return None
    run.attempt += 1
    delay = backoff(run.attempt, policy.delay, policy.max_delay, policy.backoff, env.random)
    _log_retry(env, run, error, delay)
    return delay


def _log_retry(env: Environment, run: Run, error: BaseException, delay: float) -> None:
    details = (run.handler.name, run.attempt, tracebacks.summary(error), in_words(delay))
    env.log.warning("%s failed attempt %d (%s); the next is in %s", *details, extra=log_fields(run))


def _wait_to_retry(env: Environment, run: Run, error: BaseException, delay: float) -> Answer:
    """Say whether to make the next attempt here."""
    request, has_failed = run.request, not isinstance(error, Later)
    if has_failed:
        _log_retry(env, run, error, delay)
    if request.defers_retries:
        return False
    if has_failed:
        run.state.last_error = tracebacks.summary(error)
        request.listener.ended(run, "retried", delay, error)
    if run.lingering is not None:  # no retry starts beside it
        yield from waits.wait(env, run, until=run.lingering)
    yield from waits.wait(env, run, delay)
    if env.is_cancelled(request):
        return False
    run.lingering = None
    return True


def _collect(env: Environment, body: Body) -> Generator[Waitable, None, Any]:
    """`attempt.collected`, holding no thread."""
    run, timer = body.run, env.executors.timer
    while not body.is_open and (left := attempts.time_left(env, body)) != 0:
        yield from waits.wait(env, run, left, body, timer, cancellable=False)
    if body.is_open:
        return body.outcome()
    if attempts.give_up(env, body):
        yield from waits.wait(env, run, attempts.DYING_SECONDS, body, timer, cancellable=False)
    attempts.note_lingering(env, body)
    raise attempts.timeout_error(run)
