"""`Caller(executor=)`: the user's own `concurrent.futures.Executor` runs the `@process` handlers.

An executor can neither signal nor kill a call that has begun, and Dask's `cancel()` answers True while the
call runs on. So a timeout cancels nothing. The call carries its deadline and watches it for itself, and this
side waits for its end, which keeps a job's next attempt from starting beside it.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future
from typing import Any

from runner.declaring import folder_imports
from runner.declaring.handler import Handler
from runner.declaring.resources import Needs
from runner.errors import ProcessError
from runner.execution import tracebacks
from runner.execution.cancellation import CancelScope
from runner.execution.context import Context
from runner.execution.executors import child, processes
from runner.execution.ids import new_id
from runner.execution.waiting import Latch

_adopting = threading.Lock()


class External:
    """Stands in for `Processes`. The executor is the user's, and so is shutting it down."""

    def __init__(self, executor: Executor, around: child.Around | None) -> None:
        self._executor, self._around = executor, around

    def call(
        self,
        handler: Handler,
        arguments: Mapping[str, Any],
        context: Context,
        is_ready: Callable[[], object] | None,
        needs: Needs | None,
    ) -> Any:
        request = processes.request(handler, arguments, context, needs, self._around)
        packages = {name: each.copy() for name, each in folder_imports.packages.copy().items()}
        if is_ready is not None:
            is_ready()
        deadline = time.time() + handler.marks.timeout if handler.marks.timeout else None
        try:
            # Dask runs calls with equal arguments once, so each has an id.
            future = self._executor.submit(run_handler, new_id(), handler.name, request, packages, deadline)
            reply = _result(future, context)
        except Exception as error:  # the handler's own errors come inside a reply
            message = f"{handler.name}: its executor gave no result: {tracebacks.summary(error)}"
            raise ProcessError(message) from error
        if reply is None:
            raise ProcessError(
                f"{handler.name} was not started: by its executor's clock, its @timeout had already passed."
            )
        if reply.was_cut_short:
            context.facts.on_cut_short()
        return child.unpack(reply, handler.name)

    def close(self) -> None:
        pass


def _result(future: Future[child.Reply | None], context: Context) -> child.Reply | None:
    ended = Latch()
    future.add_done_callback(lambda _: ended.open())
    try:
        ended.wait(context.facts.clock)
    except BaseException:  # Ctrl-C
        future.cancel()
        raise
    return future.result()


def run_handler(
    id: str, handler: str, request: bytes, packages: dict[str, folder_imports.Package], deadline: float | None
) -> child.Reply | None:
    """In the executor, perhaps on another machine, and on several threads at once."""
    _adopt(packages)
    scope = CancelScope()
    if deadline is None:
        return child.answer(handler, request, scope, _logger)
    if (left := deadline - time.time()) <= 0:
        return None
    timer = threading.Timer(min(left, threading.TIMEOUT_MAX), scope.abort)
    timer.daemon = True
    timer.start()
    try:
        return child.answer(handler, request, scope, _logger)
    finally:
        timer.cancel()


def _adopt(packages: dict[str, folder_imports.Package]) -> None:
    """Runner folders travel as text. A worker that has outlived a reload cannot import them again."""
    with _adopting:
        for name, package in packages.items():
            if name not in folder_imports.packages:
                folder_imports.adopt(name, package)
            known = folder_imports.packages[name].sources
            for module, source in package.sources.items():
                if known.setdefault(module, source)[1] != source[1]:
                    raise ProcessError(
                        f"It has imported another version of {source[0]}. Restart its workers."
                    )


def _logger(level: int) -> logging.Logger:
    return logging.getLogger("runner")
