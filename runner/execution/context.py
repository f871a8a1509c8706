"""The `ctx` that a handler may ask for."""

from __future__ import annotations

from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from inspect import CORO_CREATED, getcoroutinestate, unwrap
from math import inf
from types import CodeType, FunctionType, MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec
from weakref import WeakKeyDictionary, proxy

from runner.clock import Clock
from runner.declaring import options
from runner.declaring.members import under_partials
from runner.durations import seconds
from runner.errors import UsageError, expected
from runner.execution.cancellation import CancelScope, hooked
from runner.execution.ids import new_id
from runner.execution.waiting import Callback, running_loop

if TYPE_CHECKING:
    import logging
    import os
    from datetime import datetime, tzinfo

    from runner.declaring.handler import Which
    from runner.durations import Duration
    from runner.execution.output import Output
    from runner.execution.workflow import Workflow

P = ParamSpec("P")


#: The run on whose behalf this code is executing. `run.current` is its typed name.
current_run: ContextVar[Any] = ContextVar("runner.current", default=None)
#: In the child of a `@process` handler, which has no run of its own.
current_in_child: ContextVar[Context | None] = ContextVar("runner.child", default=None)

_asking = WeakKeyDictionary[type, bool]()


def current_output() -> Output | None:
    """Where the attempt that this code is part of keeps its output, if it does."""
    owner = current_run.get() or current_in_child.get()
    return None if owner is None else owner.find_output()


def _output_of_caller() -> Output | None:
    run = current_run.get()
    return None if run is None else run.find_output()


class Facts(NamedTuple):
    """What a `Context` answers from. All the plain calls of one handler share one."""

    handler: str
    clock: Clock
    logger: logging.Logger | None
    #: Called when the handler learns that it has been asked to end.
    on_cut_short: Callback
    request: CancelScope | None = None
    attempt: int = 1
    run_id: str | None = None  # None: made when it is first read
    job_id: int | None = None
    slot: float | None = None
    period_start: float | None = None
    zone: tzinfo | None = None
    meta: Mapping[str, str] | None = None
    queue: str | None = None
    #: Opens the backend of its workflow.
    backend: Callable[[], Any] | None = None


class Context(CancelScope):
    """What a handler can know about its attempt, and ways to wait that notice shutdown."""

    # It has no __init__, which would double the cost of a call that takes it. Its maker sets these.
    facts: Facts
    shutdown: CancelScope
    #: The event loop that is blocked while the handler runs, as when a coroutine calls a plain one.
    blocked_loop: Any
    given: Mapping[str, Any] = MappingProxyType({})
    find_output: Callable[[], Output | None] = staticmethod(_output_of_caller)
    _output: Output | None = None

    saw_cancellation = False

    #: The latest results of `sleep`, `sh` and the like that the handler has to await.
    unawaited: tuple[tuple[Coroutine[Any, Any, Any], str], ...] = ()

    @staticmethod
    def current() -> Context:
        """The `ctx` of the attempt that this code is part of."""
        run = current_run.get()
        context: Context | None = current_in_child.get() if run is None else run.env.context(run)
        if context is None:
            raise UsageError(
                "Context.current() found no run. It works in a handler and in what that calls, but not on a "
                "thread of your own. In a direct call, one of the runner's own methods must mention it."
            )
        return context

    @property
    def handler(self) -> str:
        return self.facts.handler

    @property
    def run_id(self) -> str:
        run_id: str = self.facts.run_id or vars(self).get("_id") or vars(self).setdefault("_id", new_id())
        return run_id

    @property
    def attempt(self) -> int:
        """From 1."""
        return self.facts.attempt

    @property
    def job_id(self) -> int | None:
        return self.facts.job_id

    @property
    def queue(self) -> str | None:
        """None outside a job."""
        return self.facts.queue

    @property
    def meta(self) -> Mapping[str, str]:
        """The text that travels with a job and its later steps. Empty outside a job."""
        return MappingProxyType(self.facts.meta or {})

    @property
    def arguments(self) -> Mapping[str, Any]:
        """What the run was given, whether or not the handler takes it."""
        return MappingProxyType(self.given)

    @property
    def scheduled_at(self) -> datetime | None:
        """The slot that this run is for, in its schedule's zone."""
        return self._local(self.facts.slot)

    @property
    def since(self) -> datetime | None:
        """When the period that this run covers began."""
        return self._local(self.facts.period_start)

    @property
    def cancelled(self) -> bool:
        """True at timeout, when its job is cancelled, and at shutdown.

        A run that has read it as true, and returns, counts as cut short. Raise `Stop` if the work is done.
        """
        request = self.facts.request
        if self.shutdown.cancel_called or (request is not None and request.cancel_called):
            self.facts.on_cut_short()
        elif not self.cancel_called:
            return False
        self.saw_cancellation = True
        return True

    @property
    def clock(self) -> Clock:
        return self.facts.clock

    @property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        """The caller's logger, with this run's `handler`, `run_id` and `job_id` on each record."""
        from runner.execution import logs

        fields = {"handler": self.handler, "run_id": self.run_id, "job_id": self.job_id}
        return logs.RunLogger(logs.usable(self.facts.logger), fields, self.find_output)

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Say how far the attempt has come. It is stored a few times a second, however often it is called."""
        if type(done) is not int or not (total is None or type(total) is int):
            done, total = _amount(done, "done"), None if total is None else _amount(total, "total")
        if message is not None and not isinstance(message, str):
            raise expected("ctx.progress(message)", "text", message)
        if (output := self._output) is None and (output := self.find_output()) is None:
            return
        self._output, output.progress = output, (done, total, message)
        if not output.has_news:
            output.changed()

    def sleep(self, duration: Duration) -> Any:
        """Sleep, but wake when cancelled; answer True if the whole time passed. Await it in a coroutine."""
        length = seconds(duration, "ctx.sleep(duration)")
        if self._in_coroutine():
            return self._to_await(self._sleep_on_loop(length), "sleep")
        return self.facts.clock.sleep(length, self.hooked) or not self.cancelled

    def sh(
        self,
        command: str | Sequence[str | os.PathLike[str]],
        *,
        timeout: Duration | None = None,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str | None] | None = None,
        input: str | bytes | None = None,
        ok: int | Collection[int] = 0,
        text: bool = True,
        stdout: str | os.PathLike[str] | None = None,
        shell: str | os.PathLike[str] | None = None,
    ) -> Any:
        """Run a list as it is, or a string in a shell; return a `CompletedProcess`. Await it in a coroutine.

        Raises `CommandError` unless the exit code is among `ok`. `env` adds to this process's environment,
        and None there leaves a variable out. `text=False` gives bytes, and `stdout` names a file to write to.
        A string runs in bash under `pipefail`, unless `shell` names another.
        """
        from runner.execution.commands.command import Command

        prepared = Command(
            self,
            command,
            timeout=timeout,
            cwd=cwd,
            env=env,
            input=input,
            ok=ok,
            text=text,
            stdout=stdout,
            shell=shell,
        )
        return self._to_await(prepared.run_on_loop(), "sh") if self._in_coroutine() else prepared.run()

    def step(self, function: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Any:
        """Call it and store its result, which comes back instead whenever the job runs again.

        Await it in a coroutine. Outside a job it only calls.
        """
        if not callable(function):
            getattr(function, "close", lambda: None)()
            fix = "Write ctx.step(send, user), not ctx.step(send(user))."
            raise expected("ctx.step(function)", "a function", type(function).__name__, fix)
        return self._in_workflow("step", function, args, kwargs)

    def wait(self, duration: Duration | datetime) -> Any:
        """Give the worker back for that long, or until then. The handler then runs again, past its steps.

        Await it in a coroutine. Outside a job it sleeps.
        """
        from datetime import datetime

        if not isinstance(duration, datetime):
            return self._in_workflow("wait", seconds(duration, "ctx.wait(duration)"), None)
        if duration.utcoffset() is None:
            raise expected(
                "ctx.wait", "a datetime with a zone", duration, "For local time, add .astimezone()."
            )
        return self._in_workflow("wait", None, duration.timestamp())

    def wait_for(self, name: str, timeout: Duration | None = None) -> Any:
        """`wait` until `jobs.send` brings a message of that name; give its value, or None at the timeout."""
        limit = options.optional_seconds(timeout, "ctx.wait_for(timeout)")
        return self._in_workflow("wait_for", options.text(name, "ctx.wait_for(name)"), limit)

    def gather(
        self,
        which: Which,
        mappings: Iterable[Mapping[str, Any]] = ({},),
        return_errors: bool = False,
        *,
        results: bool = True,
    ) -> Any:
        """Start a child job for each mapping and handler, `wait` for all, and give their results in order.

        A child that failed raises `JobFailed`, or with `return_errors` has that error as its result.
        With `results=False` none is read, so memory stays flat, and the list holds only those errors.
        """
        if isinstance(mappings, Mapping | str) or not isinstance(mappings, Iterable):
            raise expected("ctx.gather(mappings)", "an iterable of mappings", type(mappings).__name__)
        from runner.execution.workflow import Wanted

        errors = options.flag(return_errors, "ctx.gather(return_errors)")
        wanted = Wanted(options.flag(results, "ctx.gather(results)"), errors)
        return self._in_workflow("gather", which, mappings, wanted)

    def _in_workflow(self, name: str, *arguments: Any) -> Any:
        workflow: Workflow | None = vars(self).get("_workflow")
        if workflow is None:
            assert self.facts.backend is not None
            backend = self.facts.backend()
            workflow = vars(self).setdefault("_workflow", backend.front(proxy(self), backend))
        if self._in_coroutine():
            return self._to_await(getattr(workflow, name)(*arguments, True), name)
        return getattr(workflow, name)(*arguments, False)

    @property
    def scopes(self) -> tuple[CancelScope, ...]:
        """Itself, and those that cancel it too."""
        request = self.facts.request
        return (self, self.shutdown) if request is None else (self, self.shutdown, request)

    def hooked(
        self, wake: Callback | None = None, kill: Callback | None = None
    ) -> AbstractContextManager[None]:
        """For the block, call `wake` when the attempt is cancelled, and `kill` when it is given up."""
        return hooked(self.scopes, wake, kill)

    async def refuse_unawaited(self) -> None:
        """A coroutine handler has returned. It did not succeed if it left out an `await`."""
        import asyncio

        if any(_is_unstarted(coroutine) for coroutine, _ in self.unawaited):
            await asyncio.sleep(0)  # one that was given to a task starts now
        unawaited, self.unawaited = self.unawaited, ()
        for coroutine, name in unawaited:
            if _is_unstarted(coroutine):
                coroutine.close()
                raise UsageError(f"{self.handler} never awaited ctx.{name}(). Write `await ctx.{name}(...)`.")

    def _to_await(self, coroutine: Coroutine[Any, Any, Any], name: str) -> Coroutine[Any, Any, Any]:
        self.unawaited = (*(each for each in self.unawaited[:1] if _is_unstarted(each[0])), (coroutine, name))
        return coroutine

    def _in_coroutine(self) -> bool:
        return running_loop() not in (None, self.blocked_loop)

    async def _sleep_on_loop(self, length: float) -> bool:
        return await self.facts.clock.sleep_on_loop(length, self.hooked) or not self.cancelled

    def _local(self, instant: float | None) -> datetime | None:
        from datetime import UTC, datetime

        return None if instant is None else datetime.fromtimestamp(instant, self.facts.zone or UTC)

    def __repr__(self) -> str:
        return f"<Context of {self.handler}, attempt {self.attempt}>"


def _amount(value: Any, name: str) -> float:
    if hasattr(value, "__index__"):
        return int(value)
    if not hasattr(value, "__float__") or not -inf < float(value) < inf:
        raise expected(f"ctx.progress({name})", "a finite number", value)
    return float(value)


def new_context(facts: Facts, shutdown: CancelScope, blocked_loop: Any = None) -> Context:
    context = Context()
    context.facts, context.shutdown, context.blocked_loop = facts, shutdown, blocked_loop
    return context


def asks_for_current(runner_class: type) -> bool:
    """Whether a method mentions `Context.current`. If so, direct calls have to note their run."""
    if runner_class not in _asking:
        members = (under_partials(each) for owner in runner_class.__mro__ for each in vars(owner).values())
        functions = (unwrap(each) for each in members if type(each) is FunctionType)
        _asking[runner_class] = any(
            _mentions(each.__code__) for each in functions if type(each) is FunctionType
        )
    return _asking[runner_class]


def _mentions(code: CodeType) -> bool:
    if "current" in code.co_names and "Context" in (*code.co_names, *code.co_freevars):
        return True
    return any(_mentions(each) for each in code.co_consts if type(each) is CodeType)


def _is_unstarted(coroutine: Coroutine[Any, Any, Any]) -> bool:
    return getcoroutinestate(coroutine) == CORO_CREATED
