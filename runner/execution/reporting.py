"""Errors that nobody is waiting for: each goes to the callbacks, or else to the log and to `join`."""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from typing import Any

from runner.declaring.signatures import NO_PARAMETERS, REQUIRED, Parameter, Signature, read_signature
from runner.errors import expected
from runner.execution import tracebacks
from runner.execution.attempt import await_here
from runner.execution.briefs import cause_of
from runner.execution.direct import Call, DirectCalls
from runner.execution.environment import Environment, log_fields
from runner.execution.run import Run, RunOutcome
from runner.execution.steps import run_here

#: Set while a callback runs, and in whatever it starts: reporting their errors to it could never end.
_reporting: ContextVar[bool] = ContextVar("runner.reporting", default=False)
is_reporting = _reporting.get

#: Hears how each run of an `@on_failure` handler ended.
Alerted = Callable[[Run, BaseException | None], object]

#: What a callback or an `@on_failure` handler gets of the failed run, if it names it.
_DETAILS: dict[str, Callable[[Run], object]] = {
    "arguments": lambda run: dict(run.arguments),
    "run_id": lambda run: run.id,
    "job_id": lambda run: run.request.job_id,
    "output": lambda run: "" if run.output is None else run.output.text(),
}


def _details(run: Run, signature: Signature) -> dict[str, object]:
    return {name: read(run) for name, read in _DETAILS.items() if name in signature.names}


class Errors:
    def __init__(self, env: Environment) -> None:
        self._env = env
        self._callbacks: list[tuple[Callable[..., object], Signature, str]] = []
        #: Those of the running scheduler, which reach `@on_failure` handlers too.
        self.arguments: Mapping[str, Any] = {}
        self._lock = threading.RLock()
        self._first_unseen: BaseException | None = None
        self._unseen = 0

    def add(self, callback: Callable[..., object]) -> None:
        try:
            signature = read_signature(callback) if callable(callback) else NO_PARAMETERS
        except ValueError:  # a built-in that has no signature, such as `deque.append`
            signature = Signature((Parameter("error", "positional", REQUIRED, None),))
        first = [each.name for each in signature.parameters if each.name != "ctx"][:1]
        names = [name for name in signature.required if name not in _DETAILS] or first
        if len(names) != 1:
            wanted = f"a function of the error, and perhaps of `ctx`, `{'`, `'.join(_DETAILS)}`"
            raise expected("on_error(callback)", wanted, callback)
        self._callbacks.append((callback, signature, names[0]))

    @property
    def has_callbacks(self) -> bool:
        return bool(self._callbacks or self._env.registry.failure_handlers)

    def report(
        self, error: BaseException, run: Run, keep: bool = True, alerted: Alerted | None = None
    ) -> None:
        """Give the error to the callbacks. Unless all take it, log it, and `keep` it for `join`."""
        taken = False
        if not _reporting.get():
            token = _reporting.set(True)
            try:
                taken = self._tell_callbacks(error, run, alerted)
            finally:
                _reporting.reset(token)
        if not taken:
            self.log(run, error)
            if keep:
                with self._lock:
                    self._first_unseen = self._first_unseen if self._unseen else error
                    self._unseen += 1
        tracebacks.free_locals(error)

    def raise_unseen(self) -> None:
        with self._lock:
            error, more = self._first_unseen, self._unseen - 1
            self._first_unseen, self._unseen = None, 0
        if error is not None:
            if more:
                error.add_note(f"{more} more background {'run' if more == 1 else 'runs'} failed; see the log")
            raise error

    def after_fork(self) -> None:
        self._lock, self._first_unseen, self._unseen = threading.RLock(), None, 0

    def log(self, run: Run, error: BaseException, message: str = "%s failed") -> None:
        tracebacks.trim(error)
        fields = log_fields(run)
        if cause := cause_of(run.request.source, run.arguments):
            fields["cause"] = cause
        self._env.log.error(message, run.handler.name, exc_info=error, extra=fields)

    def _tell_callbacks(self, error: BaseException, run: Run, alerted: Alerted | None) -> bool:
        env = self._env
        taken = []
        for callback, signature, name in tuple(self._callbacks):
            try:
                context = {"ctx": env.context(run)} if "ctx" in signature.names else {}
                answer = signature.call(callback, {**_details(run, signature), name: error, **context})
                if isinstance(answer, Awaitable):
                    await_here(env, answer, run)
                taken.append(True)
            except BaseException as failure:
                self.log(run, failure, "The on_error callback failed on an error of %s")
                taken.append(False)
        arguments = {**self.arguments, "error": error, "handler": run.handler.name}
        for handler in env.registry.failure_handlers:
            alert = _Alert(env, self, error, run, alerted)
            alerting = Run(env.states[handler], arguments | _details(run, handler.signature), Call(alert))
            alerting.request.source = "failure"
            alert.start(alerting) if handler.thread else run_here(env, alerting)
            taken.append(not alert.failed)
        return bool(taken) and all(taken)


class _Alert(DirectCalls):
    """Listens to the run of an `@on_failure` handler. If that fails too, both errors are logged."""

    failed = False

    def __init__(
        self, env: Environment, errors: Errors, error: BaseException, about: Run, alerted: Alerted | None
    ) -> None:
        super().__init__(env, errors.report)
        self._error = error
        self._about = about
        self._alerted = alerted

    def ended(self, run: Run, outcome: RunOutcome, result: Any, error: BaseException | None) -> None:
        if outcome == "retried" or outcome == "skipped":
            return
        if self._alerted is not None:
            self._alerted(run, error)
        if error is not None:
            self.failed = True
            self._report(error, run)
            if not run.blocking:
                self._report(self._error, self._about)
