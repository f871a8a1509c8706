"""The parent's side of `@process`: reused children, each of which can be killed alone."""

from __future__ import annotations

import logging
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, wait
from contextlib import suppress
from contextvars import copy_context
from multiprocessing.connection import Connection
from multiprocessing.context import SpawnContext
from typing import Any, TypeVar

from runner.clock import SIGNAL_CHECK_SECONDS
from runner.declaring import folder_imports
from runner.declaring.base import built_with
from runner.declaring.handler import Handler
from runner.declaring.resources import Needs, Resource
from runner.errors import ProcessError, UsageError
from runner.execution import capture, exit_hook
from runner.execution.commands.groups import describe_exit, kill_group
from runner.execution.context import Context
from runner.execution.executors import child, child_logs
from runner.execution.executors.child import Around
from runner.execution.executors.child_call import Blueprint, Request
from runner.execution.ids import new_id

Answer = TypeVar("Answer")

_IMPORT_SECONDS = 300
#: How long a child gets to close its resources.
_CLOSING_SECONDS = 10

exit_hook.register()  # again, so that it comes before the executor's own hook, which waits for children

# Python forgets the script's path when its last line has run, and a child may start after that.
_main = sys.modules["__main__"]
_SCRIPT = None if getattr(_main, "__spec__", None) else getattr(_main, "__file__", None)


class _Spawner(SpawnContext):
    """Keeps hold of the one process that its executor starts."""

    process: child.RunnerChild

    def Process(self, **details: Any) -> child.RunnerChild:  # type: ignore[override]
        self.process = child.RunnerChild(**details)
        return self.process


class _Child:
    """An executor of one, so that a kill or a crash takes no other run with it."""

    def __init__(self, handler: str, around: Around | None) -> None:
        self._around = around
        #: Set once it may have resources to close.
        self.closing_log: logging.Logger | None = None
        spawner = _Spawner()
        self._logs, theirs = spawner.Pipe(duplex=False)
        questions, their_questions = spawner.Pipe()
        self.executor = ProcessPoolExecutor(1, spawner, child.connect, (theirs, their_questions))
        try:
            self.executor.submit(child.prepare, _SCRIPT).result()
        except BaseException as error:
            self.executor.shutdown(wait=isinstance(error, Exception))
            if not isinstance(error, BrokenExecutor | UsageError):
                raise
            raise ProcessError(
                f"{handler}: its child process could not start. A script with @process handlers must be "
                'a file, and do its work under `if __name__ == "__main__":`.'
            ) from None
        finally:
            theirs.close()
            their_questions.close()
        #: Answers the questions of the run under way, in its context variables.
        self._answer: list[Callable[[bytes], bytes]] = []
        threading.Thread(
            target=_serve, args=(questions, self._answer), name="runner-child", daemon=True
        ).start()
        self.process = spawner.process
        self.killed = False
        self._known: set[type] = set()
        self._packages: set[str] = set()

    def work(
        self, context: Context, runner_class: type, request: bytes, is_ready: Callable[[], object] | None
    ) -> child.Reply:
        with context.hooked(kill=self.kill):
            self._learn(context.handler, runner_class)
            if is_ready is not None:
                is_ready()
            with context.hooked(wake=self.ask_to_end):
                variables = copy_context()
                self._answer[:] = [lambda question: variables.run(child.answer_question, context, question)]
                keeps = context.find_output() is not None, capture.copies_prints
                reply = self.executor.submit(child.work, context.handler, request, *keeps)
                child_logs.relay(
                    self._logs, self.process.sentinel, context.log.logger, find_output=context.find_output
                )
                return _result(reply)

    def _learn(self, handler: str, runner_class: type) -> None:
        packages = {
            name: each for name, each in folder_imports.packages.copy().items() if name not in self._packages
        }
        if packages or runner_class not in self._known:
            copies = {name: each.copy() for name, each in packages.items()}
            imported = self.executor.submit(child.learn, copies, pickle.dumps(runner_class), self._around)
            if not wait([imported], _IMPORT_SECONDS).done:
                raise ProcessError(
                    f"{handler}: its child process was still importing after {_IMPORT_SECONDS} s."
                )
            imported.result()
            self._known.add(runner_class)
            self._packages.update(packages)

    def forget_run(self) -> None:
        self._answer.clear()

    def ask_to_end(self) -> None:
        if self.process.pid and hasattr(os, "killpg"):
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, signal.SIGTERM)

    def kill(self) -> None:
        self.killed = True
        if self.process.pid:
            kill_group(self.process.pid)

    def finish(self) -> None:
        """Have it close its resources, and end it."""
        try:
            if self.closing_log is not None and not self.killed:
                with suppress(RuntimeError):  # it has died, or the interpreter's exit has ended its executor
                    self.executor.submit(child.finish, self._around)
                    child_logs.relay(self._logs, self.process.sentinel, self.closing_log, _CLOSING_SECONDS)
        finally:
            self.end()

    def end(self) -> None:
        self.kill()  # a thread that the handler left would hold up a polite exit
        self.executor.shutdown()


class Processes:
    """As many children as there are runs at once, which a limiter bounds."""

    def __init__(self, around: Around | None) -> None:
        self._around = around
        self._idle: list[_Child] = []
        self._closed = False

    def call(
        self,
        handler: Handler,
        arguments: Mapping[str, Any],
        context: Context,
        is_ready: Callable[[], object] | None,
        needs: Needs | None,
    ) -> Any:
        sent = request(handler, arguments, context, needs, self._around)
        worker = self._take(handler.name)
        if needs is not None:
            worker.closing_log = context.log.logger
        try:
            reply = worker.work(context, type(handler.runner), sent, is_ready)
        except BaseException as error:
            worker.end()
            if not isinstance(error, BrokenExecutor):
                raise
            ending = describe_exit(worker.process.exitcode or 0)
            raise ProcessError(f"{handler.name}: its child process {ending}.") from None
        worker.forget_run()
        self._put_back(worker)
        if reply.was_cut_short:
            context.facts.on_cut_short()
        return child.unpack(reply, handler.name)

    def close(self) -> None:
        self._closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop().finish()

    def _put_back(self, worker: _Child) -> None:
        self._idle.append(worker)
        if self._closed:
            self.close()

    def _take(self, handler: str) -> _Child:
        while True:
            try:
                worker = self._idle.pop()
            except IndexError:
                return _Child(handler, self._around)
            if not worker.killed and worker.process.is_alive():
                return worker
            worker.executor.shutdown()


def _serve(questions: Connection, answer: list[Callable[[bytes], bytes]]) -> None:
    """Until the child has ended. A thread that its handler left behind gets the end of the pipe."""
    with questions, suppress(EOFError, OSError, IndexError):
        while True:
            question = questions.recv_bytes()
            questions.send_bytes(answer[0](question))


def _result(future: Future[Answer]) -> Answer:
    while not wait([future], SIGNAL_CHECK_SECONDS).done:
        continue
    return future.result()


def request(
    handler: Handler,
    arguments: Mapping[str, Any],
    context: Context,
    needs: Needs | None,
    around: Around | None,
) -> bytes:
    """All that `child.answer` has to know."""
    taken = {name: value for name, value in arguments.items() if handler.signature.takes(name)}
    wants_context = taken.get("ctx") is context
    if wants_context:
        del taken["ctx"]
    owners: list[Handler | Resource] = [handler, *(step.resource for step in (needs.steps if needs else ()))]
    blueprints = {id(each.runner): _blueprint(each) for each in owners}
    details = Request(
        tuple(blueprints.values()),
        handler.method,
        taken,
        handler.signature.resources,
        child.facts_of(context),
        any(scope.cancel_called for scope in context.scopes),
        wants_context,
        context.log.getEffectiveLevel(),
    )
    try:
        return pickle.dumps((around, pickle.dumps(details)))  # `around` may have to come before any import
    except Exception as error:
        raise ProcessError(
            f"{handler.name} cannot be sent to a child process: {error}. Its arguments, and those that its "
            "runner was built with, must be picklable, and the class must stand at the top of a module."
        ) from None


def _blueprint(member: Handler | Resource) -> Blueprint:
    runner = member.runner
    # An executor's worker may outlive this runner, and a copy of a runner has the same attributes.
    unique = f"{vars(runner).setdefault('__runner_id__', new_id())} {id(runner)}"
    return Blueprint(unique, member.name.rpartition(".")[0], type(runner), built_with(runner))
