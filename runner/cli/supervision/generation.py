"""One version of the user's code, from its import to the end of its last run."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from runner.caller import Caller
from runner.cli.logs import keep_enabled, log, log_error
from runner.cli.project import Project
from runner.daemon.lifecycle import Lifecycle
from runner.execution.context import Context
from runner.execution.run import Run


class Recipe(NamedTuple):
    dirs: Sequence[str]
    recursive: bool
    new_caller: Callable[[], Caller]
    #: Given the loaded caller and the lifecycle that it replaces.
    prepare: Callable[[Caller, Lifecycle | None], Lifecycle]


class Listener(Protocol):
    """Each is called on one of the generation's threads."""

    def on_error(self, error: BaseException, ctx: Context) -> None: ...
    def on_ready(self, generation: Generation) -> None: ...
    def on_end(self, generation: Generation) -> None: ...


class Generation:
    """Imports, builds and runs on one thread, so that plain handlers can use what `__init__` opened."""

    def __init__(self, recipe: Recipe, listener: Listener, previous: Generation | None) -> None:
        self._recipe = recipe
        self._listener = listener
        self._previous = previous
        self._lock = threading.Lock()
        self._is_loaded = self._is_unwanted = False
        #: The number of workers that the flags and the runners asked for.
        self._usual_workers: int | None = None
        self.began_at = time.monotonic()
        self.caller = recipe.new_caller()
        self.lifecycle: Lifecycle | None = None
        self.error: BaseException | None = None
        threading.Thread(target=self._live, name="runner-main", daemon=True).start()

    def dismiss(self) -> bool:
        """Unless its code has been loaded, see that it never starts, and say so."""
        with self._lock:
            self._is_unwanted |= not self._is_loaded
            return not self._is_loaded

    def request_stop(self) -> None:
        self._is_unwanted = True
        if daemon := self.caller.engine.daemon:  # there already while `prepare` waits for the store
            daemon.request_stop()

    def _on_error(self, error: BaseException, ctx: Context) -> None:
        if self.lifecycle is not None and self.lifecycle.start_up.is_on_trial(ctx.handler):
            log_error(error, ctx)  # it fails the reload, which even under --fail-fast stops nothing
        else:
            self._listener.on_error(error, ctx)

    def _live(self) -> None:
        project = None
        try:
            project = Project(self._recipe.dirs, self._recipe.recursive)
            if lifecycle := self._prepare(project):
                lifecycle.run()
        except BaseException as error:
            self.error = error
        finally:
            self._previous = None
            if project is not None:
                project.unload()
            self._listener.on_end(self)

    def _prepare(self, project: Project) -> Lifecycle | None:
        caller, previous, self._previous = self.caller, self._previous, None
        caller.on_error(self._on_error)
        if previous is not None:
            project.forget_public_imports()
        try:
            project.load_into(caller, may_be_empty=previous is not None)
        finally:
            keep_enabled()
        with self._lock:
            if self._is_unwanted:
                return None
            self._is_loaded = True
        self._usual_workers = caller.workers
        lifecycle = self.lifecycle = self._recipe.prepare(caller, previous.lifecycle if previous else None)
        if previous is not None and previous.caller.workers != previous._usual_workers:
            caller.workers = previous.caller.workers  # it was scaled
        if log.isEnabledFor(logging.DEBUG):
            lifecycle.daemon.observer = _log_success
        if self._is_unwanted:
            lifecycle.request_stop()
        lifecycle.ready.then(lambda: self._listener.on_ready(self))
        return lifecycle


def _log_success(run: Run, result: Any, error: BaseException | None) -> None:
    if error is None:
        name = run.handler.name
        log.debug("%s succeeded", name, extra={"handler": name, "run_id": run.id, "job_id": run.chain.job_id})
