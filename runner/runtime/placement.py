"""Which executor a sourced run goes to, and how much room there is."""

from __future__ import annotations

from contextvars import ContextVar, copy_context
from typing import Protocol

from runner.execution.environment import Environment
from runner.execution.executors.serial import SerialExecutor
from runner.execution.run import Executor, Run
from runner.execution.state import HandlerState
from runner.execution.waiting import Callback

#: The placement of the scheduler on whose behalf this code is executing.
_inside: ContextVar[object] = ContextVar("runner.scheduler", default=None)


class Workers(Executor, Protocol):
    @property
    def places(self) -> int: ...


class Placement:
    """Plain steps take turns, `@thread` ones go to the background, and items and jobs to the workers."""

    def __init__(self, env: Environment, serial: SerialExecutor) -> None:
        self._env = env
        self.serial = serial
        self.workers: Workers = env.executors.workers
        #: For the user's code that belongs to no run, such as an error's callbacks.
        self.errands: Executor = env.executors.threads
        self._mark = object()
        #: What runs start from. Copy it: nothing may change it.
        self.variables = copy_context()
        self.variables.run(_inside.set, self._mark)
        #: Plain handlers share these, as they would on any one thread.
        self.serial_variables = self.variables.copy()

    @property
    def is_inside(self) -> bool:
        """Whether this code is a handler, callback or iterator that the scheduler would wait for."""
        return _inside.get() is self._mark

    def keep_set_up(self) -> None:
        """From now on, all runs see the context variables that plain handlers have set so far."""
        self.variables = self.serial_variables.copy()

    def takes_a_thread(self, state: HandlerState) -> bool:
        """Whether an item or a job of this handler holds a worker thread, rather than a coroutine's place."""
        return not state.is_coroutine or bool(self._env.middleware)

    def capacity(self, state: HandlerState) -> int:
        """How many runs of its kind may go at once."""
        if self.takes_a_thread(state):
            return self.workers.places
        return self._env.executors.coroutine_places.places

    def on_workers(self, run: Run) -> None:
        state, executors = run.state, self._env.executors
        if self.takes_a_thread(state):
            run.executor = self.workers
            return
        run.keeps_thread, run.limiters = False, (executors.coroutine_places,)
        if not state.handler.is_async:  # a plain decorator around it may block
            run.executor = self.workers
        elif state.marks.timeout:  # which must come on time even if the loop is blocked
            run.executor = executors.steps
        else:
            run.executor = executors.coroutines

    def errand(self, task: Callback, executor: Executor | None = None) -> None:
        variables = self.variables.copy()
        (executor or self.errands).submit(lambda: variables.run(task))
