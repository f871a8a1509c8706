"""The child's side of `@process`."""

from __future__ import annotations

import _thread
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from multiprocessing.context import SpawnProcess
from multiprocessing.spawn import import_main_path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from runner.clock import Clock
from runner.declaring import folder_imports
from runner.errors import Fail, ProcessError
from runner.execution import tracebacks
from runner.execution.cancellation import CancelScope
from runner.execution.commands.groups import kill_group
from runner.execution.context import Context, Facts, new_context
from runner.execution.executors.child_call import Request, call, resources
from runner.execution.executors.child_logs import Sender, SentOutput
from runner.execution.workflow import Ask, RemoteBackend

if TYPE_CHECKING:
    from logging import Logger
    from multiprocessing.connection import Connection

_FACTS = ("handler", "run_id", "attempt", "job_id", "slot", "period_start", "zone", "queue")

#: Gives a context manager that a child enters around all that it does.
Around = Callable[[], AbstractContextManager[object]]


class RunnerChild(SpawnProcess):
    """Its class's name is how a child that is importing the main script knows not to run it."""

    #: Set in the child, once it has imported the main script.
    is_prepared = False

    def __init__(self, **details: Any) -> None:
        super().__init__(**details)
        self._started_by = os.getpid()

    def join(self, timeout: float | None = None) -> None:
        """multiprocessing joins every child at exit, even in a fork of their parent, where that fails."""
        if os.getpid() == self._started_by:
            super().join(timeout)


class Reply(NamedTuple):
    value: bytes  # the pickled result or error
    traceback: str | None = None
    #: Whether the handler has seen a cancellation.
    was_cut_short: bool = False


class ChildTraceback(Exception):
    """Stands as the cause of an error that was raised in a child, to show where."""


#: That of the run under way, or else of the next.
_scope = CancelScope()
_logs: Sender
_questions: Connection
_asking = threading.Lock()


def facts_of(context: Context) -> dict[str, Any]:
    return {name: getattr(context.facts, name) for name in _FACTS} | {"meta": dict(context.meta)}


def connect(log_pipe: Connection, question_pipe: Connection) -> None:
    global _logs, _questions
    _logs, _questions = Sender(log_pipe), question_pipe


def _ask_parent(method: str, *arguments: object) -> Any:
    """Call a method of the workflow's backend."""
    with _asking:
        _questions.send_bytes(pickle.dumps((method, arguments)))
        value, is_error = pickle.loads(_questions.recv_bytes())
    if is_error:
        raise pickle.loads(value)
    return value


def _ask_nobody(method: str, *arguments: object) -> Any:
    raise Fail(
        "A @process handler on Caller(executor=) cannot reach its worker, so it can have no stored steps, "
        "waits or children. Give the workflow a plain handler, which gathers the @process ones."
    )


def answer_question(context: Context, question: bytes) -> bytes:
    """In the parent: the other end of `_ask_parent`."""
    try:
        method, arguments = pickle.loads(question)
        assert context.facts.backend is not None
        member = getattr(context.facts.backend(), method)
        return pickle.dumps((member if method == "front" else member(*arguments), False))
    except BaseException as error:
        return pickle.dumps((_portable(error), True))


def prepare(script: str | None) -> None:
    if hasattr(os, "setsid"):
        os.setsid()  # out of Ctrl-C's reach, and killable together with its own children
        signal.signal(signal.SIGTERM, _on_sigterm)
    threading.Thread(target=_die_with_parent, name="runner-parent-watch", daemon=True).start()
    if script and not hasattr(sys.modules["__main__"], "__file__"):
        import_main_path(script)
    cast(RunnerChild, multiprocessing.current_process()).is_prepared = True


def _on_sigterm(number: int, frame: object) -> None:
    _scope.cancel_called = True
    _thread.start_new_thread(_scope.cancel, ())  # waking takes locks, which a signal handler must not


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    # The pipe that `join` watches stays open if the parent had forked, so look at the parent itself too.
    while parent.is_alive() and (os.name == "nt" or os.getppid() == parent.pid):
        parent.join(1)
    kill_group(os.getpid())


def learn(packages: dict[str, folder_imports.Package], runner_class: bytes, around: Around | None) -> None:
    """Import a runner's module ahead of its first run."""
    for name, package in packages.items():
        folder_imports.adopt(name, package)
    with suppress(Exception, SystemExit), (around or nullcontext)():  # `work` meets the same error
        pickle.loads(runner_class)


def work(handler: str, request: bytes, keeps_output: bool, keeps_prints: bool) -> Reply:
    global _scope
    output = _logs.output(keeps_prints) if keeps_output else None
    try:
        return answer(handler, request, _scope, _logs.logger, output, _ask_parent)
    finally:
        if output is not None:
            output.close()
        _scope = CancelScope()
        _end_run()


def finish(around: Around | None) -> None:
    """The child is about to be ended."""
    try:
        with (around or nullcontext)():
            resources.close()
    finally:
        _end_run()


def _end_run() -> None:
    _logs.end_run()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()


def answer(
    handler: str,
    request: bytes,
    scope: CancelScope,
    logger_for: Callable[[int], Logger],
    output: SentOutput | None = None,
    ask: Ask = _ask_nobody,
) -> Reply:
    """Make one attempt. Several threads may do so at once."""
    cut_short = threading.Event()
    try:
        around, rest = pickle.loads(request)
        with (around or nullcontext)():
            received = _received(handler, rest)
            logger = logger_for(received.log_level)
            facts = Facts(clock=Clock(), logger=logger, on_cut_short=cut_short.set, **received.facts)
            facts = facts._replace(backend=partial(RemoteBackend, ask, facts.job_id is not None))
            if received.is_cancelled:
                scope.cancel()
            context = new_context(facts, scope)
            if output is not None:
                context.find_output = output.find
            result = call(received, context)
            return Reply(_pickled(handler, result), None, cut_short.is_set())
    except BaseException as error:
        tracebacks.trim(error)
        return Reply(_portable(error), tracebacks.full_text(error))


def _received(handler: str, request: bytes) -> Request:
    try:
        received: Request = pickle.loads(request)
    except Exception as error:
        raise ProcessError(
            f"{handler} cannot be rebuilt in its child process: {tracebacks.summary(error)}. Its class, and "
            'those of its arguments, must stand at the top of a file, outside `if __name__ == "__main__":`.'
        ) from error
    return received


def _pickled(handler: str, result: object) -> bytes:
    try:
        return pickle.dumps(result)
    except Exception as error:
        raise ProcessError(f"{handler}: its result cannot be sent back from its child: {error}.") from None


def unpack(reply: Reply, handler: str) -> Any:
    """In the parent: return or raise what the child did."""
    try:
        value = pickle.loads(reply.value)
    except Exception as error:
        raise ProcessError(f"{handler}: what its child sent back cannot be rebuilt: {error}.") from None
    if reply.traceback is None:
        return value
    raise value from ChildTraceback(f"in the child process\n{reply.traceback.rstrip()}")


def _portable(error: BaseException) -> bytes:
    try:
        pickled = pickle.dumps(error)
        pickle.loads(pickled)
    except Exception:
        return pickle.dumps(ProcessError(tracebacks.summary(error)))
    return pickled
