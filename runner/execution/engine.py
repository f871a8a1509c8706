"""One caller's share of this folder, put together: its environment, its errors and its plans."""

from __future__ import annotations

import sys
import threading

from runner.errors import UsageError
from runner.execution import joining, shutdown
from runner.execution.environment import Environment
from runner.execution.plans import Plans
from runner.execution.reporting import Errors
from runner.execution.state import HandlerStatus


class Engine:
    def __init__(self, env: Environment, graceful: bool) -> None:
        self.env = env
        self.graceful = graceful
        self.errors = Errors(env)
        env.backend = self._backend
        self.plans = Plans(env, self.errors.report, self.before_running)
        #: While one is running.
        self.scheduler: shutdown.Stoppable | None = None
        self._counted: dict[str, int] = {}
        shutdown.watch(self)

    def _backend(self) -> object:
        from runner.execution.gathering import InMemory

        return InMemory(self.env, self.errors.report)

    def before_running(self) -> None:
        if multiprocessing := sys.modules.get("multiprocessing"):
            # While a child imports the main script, this object has the child's name but not yet its class.
            process = multiprocessing.current_process()
            if process.name.startswith("RunnerChild") and not getattr(process, "is_prepared", False):
                raise UsageError(
                    "The child of a @process handler imports the main script, and must not run it again. "
                    'Put what the script does under `if __name__ == "__main__":`.'
                )
        self.env.states.refresh()
        if self.env.registry.uses_processes:
            import runner.execution.executors.processes  # noqa: F401  # too late once the exit has begun
        if self.graceful:
            shutdown.hook_signals()

    def join(self, timeout: float | None = None) -> bool:
        return joining.join(self.env, timeout)

    def calls_under_way(self) -> set[object]:
        """Something that stands for each run that has begun, and has not outlived its timeout."""
        runs = {run for run in self.env.running.copy() if not run.lingering}
        return set[object]().union(runs, *(plan.calls_under_way() for plan in self.plans.all()))

    def heed_signals(self) -> None:
        for plan in self.plans.all():
            if plan.calls_under_way():
                plan.heed_signals()

    def status(self) -> dict[str, HandlerStatus]:
        env = self.env
        # Before the handlers are listed, since another thread may add a runner and run it meanwhile.
        rows = [(run.state, 0, [run.began or 0.0]) for run in env.running.copy()]
        rows += [row for plan in self.plans.all() for row in plan.tally()]
        table = {}
        with env.registry.lock:
            states = [env.states[handler] for handler in env.registry.handlers]
        with env.states.lock:
            for state in states:
                table[state.handler.name] = HandlerStatus(
                    running=0,
                    executed=state.executed,
                    failed=state.failed,
                    skipped=state.skipped,
                    busy=0.0,
                    last_error=state.last_error,
                    next_at=None,
                )
            now = env.monotonic()
            for state, executed, began in rows:
                row = table[state.handler.name]
                row["executed"] += executed
                row["running"] += len(began)
                row["busy"] = max([row["busy"], *(now - each for each in began)])
            for name, row in table.items():  # a tally may miss a call that is just ending
                row["executed"] = self._counted[name] = max(row["executed"], self._counted.get(name, 0))
        return table

    def close(self) -> None:
        """Let go of resources, threads, the loop and children. Whatever is needed later starts again."""
        env = self.env
        env.let_go()
        env.executors.close(lambda: not env.background and all(run.lingering for run in env.running.copy()))

    def after_fork(self) -> None:
        self._inherited, self.scheduler = self.scheduler, None
        self.env.after_fork()
        self.env.registry.lock = threading.RLock()
        self.errors.after_fork()
        self.plans.after_fork()
