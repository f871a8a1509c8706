"""Errors that nobody is waiting for: each goes to the callbacks, or else to the log and to `join`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from runner.declaring.signatures import NO_PARAMETERS, REQUIRED, Parameter, Signature, read_signature
from runner.durations import in_words
from runner.errors import expected
from runner.execution import tracebacks
from runner.execution.run import Chain, Run
from runner.execution.step import finish_here

if TYPE_CHECKING:
    import logging

    from runner.execution.engine import Engine

#: Set while a callback runs, and in whatever it starts: reporting their errors to it could never end.
_reporting: ContextVar[bool] = ContextVar("runner.reporting", default=False)
is_reporting = _reporting.get

#: Hears how each run of an `@on_failure` handler ended.
Alerted = Callable[[Run, BaseException | None], object]


class Errors:
    def __init__(self, engine: Engine, logger: logging.Logger | None) -> None:
        self._engine = engine
        self.logger = logger
        self._callbacks: list[tuple[Callable[..., object], Signature, str]] = []
        self._unseen: list[BaseException] = []
        self._more_unseen = 0

    @property
    def log(self) -> logging.Logger:
        import logging

        return self.logger or logging.getLogger("runner")

    def add(self, callback: Callable[..., object]) -> None:
        try:
            signature = read_signature(callback) if callable(callback) else NO_PARAMETERS
        except ValueError:  # a built-in that has no signature, such as `deque.append`
            signature = Signature((Parameter("error", "positional", REQUIRED, None),))
        names = signature.required or [each.name for each in signature.parameters if each.name != "ctx"][:1]
        if len(names) != 1:
            raise expected("on_error(callback)", "a function of the error, and perhaps `ctx`", callback)
        self._callbacks.append((callback, signature, names[0]))

    @property
    def has_callbacks(self) -> bool:
        return bool(self._callbacks or self._engine.registry.failure_handlers)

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
            self.log_failure(run, error)
            if keep and self._unseen:
                self._more_unseen += 1
            elif keep:
                self._unseen.append(error)
        tracebacks.free_locals(error)

    def raise_unseen(self) -> None:
        try:
            error = self._unseen.pop()
        except IndexError:
            return
        more, self._more_unseen = self._more_unseen, 0
        if more:
            error.add_note(f"{more} more background {'run' if more == 1 else 'runs'} failed; see the log")
        raise error

    def forget_unseen(self) -> None:
        self._unseen, self._more_unseen = [], 0

    def log_retry(self, run: Run, error: BaseException, delay: float) -> None:
        name = run.handler.name
        details = (name, run.attempt, tracebacks.summary(error), in_words(delay))
        self.log.warning("%s failed attempt %d (%s); the next is in %s", *details, extra=_fields(run))

    def log_failure(self, run: Run, error: BaseException) -> None:
        self._log(run, error, "%s failed")

    def log_late(self, run: Run, error: BaseException) -> None:
        self._log(run, error, "%s raised after it had been given up")

    def _log(self, run: Run, error: BaseException, message: str) -> None:
        tracebacks.trim(error)
        self.log.error(message, run.handler.name, exc_info=error, extra=_fields(run))

    def _tell_callbacks(self, error: BaseException, run: Run, alerted: Alerted | None) -> bool:
        engine = self._engine
        taken = []
        for callback, signature, name in tuple(self._callbacks):
            try:
                context = {"ctx": engine.context(run)} if "ctx" in signature.names else {}
                answer = signature.call(callback, {name: error, **context})
                if isinstance(answer, Awaitable):
                    engine.wait_on_loop(answer, run)
                taken.append(True)
            except BaseException as failure:
                self._log(run, failure, "The on_error callback failed on an error of %s")
                taken.append(False)
        arguments = {**engine.arguments, "error": error, "handler": run.handler.name}
        for handler in engine.registry.failure_handlers:
            chain = _Alert(engine, error, run, alerted)
            alert = Run(engine.states[handler], arguments, chain)
            chain.start(alert) if handler.thread else finish_here(alert)
            taken.append(not chain.failed)
        return bool(taken) and all(taken)


class _Alert(Chain):
    """A run of an `@on_failure` handler. If it fails too, both errors are logged."""

    source = "failure"
    failed = False

    def __init__(self, engine: Engine, error: BaseException, about: Run, alerted: Alerted | None) -> None:
        super().__init__(engine)
        self._error = error
        self._about = about
        self._alerted = alerted

    def ended(self, run: Run, result: Any, error: BaseException | None) -> None:
        if self._alerted is not None:
            self._alerted(run, error)
        if error is not None:
            self.failed = True
            self.engine.errors.report(error, run)
            if not run.blocking:
                self.engine.errors.report(self._error, self._about)


def _fields(run: Run) -> dict[str, object]:
    return {"handler": run.handler.name, "run_id": run.id, "job_id": run.chain.job_id}
