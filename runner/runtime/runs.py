"""The one way in which a source's run is submitted, and the listener that hears how each step goes."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Mapping
from contextvars import copy_context
from typing import Any

from runner.declaring.base import Runner
from runner.declaring.handler import Handler
from runner.declaring.marks import UNMARKED
from runner.errors import InterruptedRun, Later
from runner.execution import steps, tracebacks
from runner.execution.direct import DirectCalls
from runner.execution.environment import Environment, log_fields
from runner.execution.reporting import Errors
from runner.execution.run import Request, Run, RunOutcome
from runner.execution.timer import Timer
from runner.execution.waiting import Callback
from runner.runtime.failures import Failures
from runner.runtime.history import History
from runner.runtime.late_ends import LateEnds
from runner.runtime.lifecycle import Lifecycle, Phase
from runner.runtime.outputs import Outputs
from runner.runtime.pauses import Pauses
from runner.runtime.placement import Placement
from runner.runtime.requests import SourceRequest
from runner.runtime.reruns import Reruns

Observer = Callable[[Run, RunOutcome, Any, BaseException | None], object]

#: A shorter run says nothing about when a later one has hung, which takes a minute at the least.
_NOTABLE_SECONDS = 6.0


class Runs:
    """Any thread may submit. Shutdown waits until `open` is empty."""

    def __init__(
        self,
        env: Environment,
        errors: Errors,
        lifecycle: Lifecycle,
        pauses: Pauses,
        placement: Placement,
        timer: Timer,
        history: History | None,
        outputs: Outputs | None,
        reruns: Reruns,
    ) -> None:
        self._env, self._errors, self._lifecycle, self._pauses = env, errors, lifecycle, pauses
        self._placement, self._timer, self._history = placement, timer, history
        self._outputs, self._reruns = outputs, reruns
        self._recorder = None if outputs is None else outputs.of
        self.failures = Failures(env, errors, lifecycle, pauses)
        self.late_ends = LateEnds(env, timer, self.failures)
        self.open: set[Run] = set()
        #: How long the slower handlers take when they succeed.
        self.usual_seconds: dict[Handler, float] = {}
        self.observer: Observer | None = _log_success(env) if env.log.isEnabledFor(logging.DEBUG) else None
        #: Called when history has a record that has yet to be reported.
        self.on_unreported: Callback = lambda: None
        #: Set while the scheduler's thread waits for `open` to be empty.
        self.is_awaited = False
        self._lock = threading.Lock()
        #: Later steps of chains, which wait for a resume.
        self._paused: list[Run] = []

    def submit(self, request: SourceRequest) -> None:
        run = self.prepare(request)
        if self._history is not None and request.is_recorded and request.run_id is None:
            self._history.started(run, request.handler.name)
        self.open.add(run)
        self._hand_over(run)

    def prepare(self, request: SourceRequest) -> Run:
        """The half of `submit` that nothing else can see, so that it may be done early, or in vain."""
        request.listener, request.timer, request.shutdown = self, self._timer, self._env.shutdown
        run = Run(self._env.states[request.handler], request.arguments, request)
        run.attempt = request.attempts
        if request.run_id is not None:
            run.id = request.run_id
        self._set_up(run, request)
        return run

    def start_all(self, runs: list[Run]) -> None:
        """The other half, for a crowd."""
        if self._history is not None:
            for run in runs:
                request: SourceRequest = run.request  # type: ignore[assignment]
                if request.is_recorded and request.run_id is None:
                    self._history.started(run, request.handler.name)
        self.open.update(runs)
        serial = self._placement.serial
        turns = [run for run in runs if run.executor is serial]
        if self.observer is None:
            self.late_ends.allow(turns)
        serial.submit_all(turns)
        for run in runs if len(turns) < len(runs) else ():
            if run.executor is not serial:
                self._hand_over(run)

    def report(
        self,
        handler: Handler,
        error: BaseException,
        keep: bool = False,
        then: Callback | None = None,
        **facts: Any,
    ) -> None:
        """Report an error that belongs to no run here, on a thread where a slow callback delays nothing."""
        request = Request()
        vars(request).update(facts, since=facts.get("scheduled_at"))
        run = Run(self._env.states[handler], {}, request)
        tracebacks.trim(error)
        run.state.last_error = tracebacks.summary(error)

        def deliver() -> None:
            try:
                self._errors.report(error, run, keep, self._record_alert)
                if then is not None:
                    then()
            finally:
                self._forget(run)

        self.open.add(run)
        self._placement.errand(deliver)

    def report_own(self, name: str, error: BaseException) -> None:
        """Callbacks are told of a handler, so one stands for the scheduler itself."""
        self.report(Handler(_Itself(), "runner", name, UNMARKED, 0), error)

    def run_late(self, handler: Handler, arguments: Mapping[str, Any]) -> None:
        state = self._env.states[handler]
        try:
            DirectCalls(self._env, self._errors.report).call(state, arguments)
        except Exception as error:
            self._errors.report(error, Run(state, arguments, Request()))

    def refresh(self) -> None:
        """Pauses have changed, or the scheduler is ending."""
        self.failures.forgive_resumed()
        with self._lock:
            waiting, self._paused = self._paused, []
        for run in waiting:
            if self._is_paused(run) and not self._lifecycle.is_ending:
                self._park(run)
            else:
                self._start(run, run.request)  # type: ignore[arg-type]

    def begin(self, run: Run) -> bool:
        request: SourceRequest = run.request  # type: ignore[assignment]
        if self._history is not None or request.job_id is not None:
            run.recorder = self._recorder
        if request.begun:
            if not self._is_paused(run):
                return True
            if self._lifecycle.is_ending:
                raise InterruptedRun(
                    f"{run.handler.name} was paused until the caller stopped, and never ran."
                )
            return False
        # A stop drops a turn that has yet to come, unless it is a slot that no other process could now get.
        if self._lifecycle.is_ending and request.run_id is None and self._is_dropped_at_stop(run):
            return False
        # So does a pause, for a slot. A value or a file that was taken would be lost, and so still runs.
        if request.source == "schedule" and self._pauses.is_paused(run.handler.name):
            request.was_paused = True
            return False
        arguments = request.take()
        if arguments is None:
            return False
        run.arguments, request.begun, request.expendable = arguments, True, False
        if request.also:
            others = [Run(self._env.states[handler], arguments, request) for handler in request.also]
            self._add_steps(run, request, others, in_line=True)
        return True

    def follow(self, run: Run, result: Any) -> None:
        request: SourceRequest = run.request  # type: ignore[assignment]
        if not request.store_steps(result):
            self._add_steps(run, request, self._env.followers(run, result), request.pooled)

    def ended(self, run: Run, outcome: RunOutcome, result: Any, error: BaseException | None) -> None:
        request: SourceRequest = run.request  # type: ignore[assignment]
        if error is not None or run.output is not None:
            self._close_output(run, request, outcome, error)
        else:
            run.recorder = None
        if outcome == "skipped" and request.begun:
            self._wait_for_resume(run, request)
            return
        if self.observer is not None:
            self.observer(run, outcome, result, error)
        try:
            if error is None and outcome != "skipped":
                if run.handler is request.handler and run.parent is None:
                    request.result, request.was_stopped = result, outcome == "stopped"
                if self.failures.streaks and not request.ended_late:  # else the failure came afterwards
                    self.failures.succeeded(run.handler)
                if (took := self._env.monotonic() - (run.began or 0)) >= _NOTABLE_SECONDS:
                    self._note_duration(run.handler, took)
            elif outcome != "retried":
                self._note_failure(run, request, outcome, error)
        finally:
            # After the report: if the process dies in between, the run is found interrupted, and reported.
            if self._history is not None and request.job_id is None:
                self._history.ended(run, request.handler.name, outcome, error, request.is_recorded, result)
                if outcome == "interrupted":
                    self.on_unreported()
            request.step_ended(outcome, result, error, run.lingering is not None)
        if run.lingering is not None and (outcome != "retried" or request.defers_retries):
            self._forget(run)  # shutdown does not wait for what has been given up

    def released(self, run: Run) -> None:
        request: SourceRequest = run.request  # type: ignore[assignment]
        try:
            if request.open_steps:
                with self._lock:
                    request.open_steps = left = request.open_steps - 1
                if left:
                    return
            request.done()
        except Exception as error:
            self._lifecycle.break_down(error)
        finally:
            self._forget(run)

    def _close_output(
        self, run: Run, request: SourceRequest, outcome: RunOutcome, error: BaseException | None
    ) -> None:
        """Each failure gets one, by which its `run_id` is found again."""
        if self._outputs is None or run.recorder is None:
            return
        is_last = outcome != "retried" or request.defers_retries
        if is_last:
            run.recorder = None  # the report of its error is no part of it
        has_failed = error is not None and not isinstance(error, Later)
        if self._history is not None and request.job_id is None and not request.is_recorded:
            self._history.started(run, request.handler.name)  # or its output could be pruned as nobody's
        can_rerun = is_last and has_failed and request.job_id is None
        self._outputs.close(run, has_failed, self._reruns.of(run, request) if can_rerun else None)

    def _forget(self, run: Run) -> None:
        self.open.discard(run)
        if self.is_awaited and not self.open:
            self._timer.service.wake()

    def _start(self, run: Run, request: SourceRequest) -> None:
        self._set_up(run, request)
        self._hand_over(run)

    def _set_up(self, run: Run, request: SourceRequest) -> None:
        placement = self._placement
        self._place(run, request)
        if run.executor is placement.serial:
            run.variables = placement.serial_variables
        else:
            run.variables = placement.variables.copy() if run.parent is None else copy_context()
        run.steps = steps.run_steps(self._env, run)

    def _hand_over(self, run: Run) -> None:
        if run.executor is not self._placement.serial:
            self._env.background.add(run)
        run.executor.submit(run, run.priority)

    def _place(self, run: Run, request: SourceRequest) -> None:
        if request.pooled and not (run.parent and run.state.marks.thread):
            self._placement.on_workers(run)
            run.priority = request.begun or request.is_urgent  # what has begun ends before more begins
        elif run.state.marks.thread:
            self._env.place_in_background(run)
        else:
            run.executor = self._placement.serial

    def _wait_for_resume(self, run: Run, request: SourceRequest) -> None:
        """The run found itself paused, so a copy of it takes its place."""
        copy = Run(run.state, run.arguments, request)
        copy.id, copy.parent, copy.attempt = run.id, run.parent, run.attempt
        copy.in_line, run.in_line = run.in_line, None
        self._open_steps(request, [copy])
        self._park(copy)
        self._timer.call_soon(self.refresh)  # the resume may have come already

    def _open_steps(self, request: SourceRequest, added: list[Run]) -> None:
        with self._lock:
            request.open_steps = (request.open_steps or 1) + len(added)
        self.open.update(added)

    def _add_steps(self, run: Run, request: SourceRequest, added: list[Run], in_line: bool) -> None:
        self._open_steps(request, added)
        line = []
        for step in added:
            if self._history is not None and request.is_recorded:
                self._history.started(step, request.handler.name)
            if in_line and not (step.parent and step.state.marks.thread):
                self._place(step, request)
                line.append(step)
            else:
                self._start(step, request)
        if line:
            run.in_line = [*(run.in_line or ()), *reversed(line)]

    def _park(self, run: Run) -> None:
        with self._lock:
            self._paused.append(run)

    def _is_dropped_at_stop(self, run: Run) -> bool:
        is_in_turn = run.executor is self._placement.serial
        return is_in_turn and run.request.expendable and self._lifecycle.has_reached(Phase.STOPPING)

    def _is_paused(self, run: Run) -> bool:
        request: SourceRequest = run.request  # type: ignore[assignment]
        return self._pauses.is_paused(run.handler.name) and not request.ignores_pauses

    def _note_duration(self, handler: Handler, took: float) -> None:
        self.usual_seconds[handler] = max(took, 0.9 * self.usual_seconds.get(handler, 0))

    def _note_failure(
        self, run: Run, request: SourceRequest, outcome: RunOutcome, error: BaseException | None
    ) -> None:
        request.failed = True
        if error is None:
            if request.is_recorded:
                self._env.states.count(run.state, skipped=1)
            return
        request.error = request.error or error
        if outcome == "failed":
            origin = run.handler if run.parent is None else request.handler
            in_turn = run.executor is self._placement.serial
            self.failures.failed(run, error, origin, in_turn, request.keeps_errors, self._record_alert)
        elif request.resumes or request.cancel_called or (request.job_id and request.is_abandoned):
            self._env.log.info("%s was cut short", run.handler.name, extra=log_fields(run))
        elif self._history is None or request.job_id is not None:  # else it is reported from its record
            self._errors.report(error, run, False, self._record_alert)

    def _record_alert(self, run: Run, error: BaseException | None) -> None:
        """An alert cannot tell of its own failure, so history must."""
        if self._history is not None:
            self._history.ended(run, run.handler.name, "succeeded" if error is None else "failed", error)


class _Itself(Runner):
    def reload(self) -> None: ...

    def load(self) -> None: ...

    def schedules(self) -> None: ...


def _log_success(env: Environment) -> Observer:
    def log(run: Run, outcome: RunOutcome, result: Any, error: BaseException | None) -> None:
        if outcome in ("succeeded", "stopped"):
            env.log.debug("%s succeeded", run.handler.name, extra=log_fields(run))

    return log
