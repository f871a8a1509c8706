"""The main thread of a daemon: it starts, replaces and stops generations, and runs no code of the user's."""

from __future__ import annotations

import gc
import io
import math
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from runner.cli import exit_code_of, logs
from runner.cli.logs import log
from runner.cli.supervision import ending, signals
from runner.cli.supervision.generation import Generation, Recipe
from runner.cli.supervision.systemd import Notifier
from runner.cli.text import without_passwords
from runner.durations import in_words
from runner.errors import RunnerError
from runner.execution import tracebacks
from runner.execution.context import Context
from runner.wording import counted, some

if TYPE_CHECKING:
    from runner.cli.supervision.edits import Edits

#: A signal that lands on another thread does not wake this one, so it never sleeps for long.
_LONGEST_SLEEP = 1.0
#: `timeout` and other wrappers send one signal twice over: to the process, and to its group.
_ECHO_SECONDS = 0.05
#: An import that has taken this long does not hold up a newer edit.
_STUCK_SECONDS = 5.0
#: How long the store gets to hear of abandoned runs: after the grace time, and after a second signal.
_PATIENCE, _HURRIED_PATIENCE = 3.0, 0.5


class Supervisor:
    def __init__(self, recipe: Recipe, grace: float, fail_fast: bool, follow_edits: bool) -> None:
        self._recipe = recipe
        self._grace = grace
        self._fail_fast = fail_fast
        self._follow_edits = follow_edits
        #: All that happens is done on the main thread: other threads and signal handlers only post it here.
        self._tasks: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._systemd = Notifier()
        self._edits: Edits | None = None
        #: Every generation that has not ended; the one that fires; the one that is to take over.
        self._alive: set[Generation] = set()
        self._current: Generation | None = None
        self._coming: Generation | None = None
        self._wants_reload = False
        self._deadline = math.inf
        self._signalled_at = math.inf
        self._has_started = False
        self._code = 0

    def run(self) -> int:
        """Supervise until the last generation has ended, and give the exit code."""
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)  # what handlers print reaches a journal as it comes
        with signals.sent_to(lambda number: self._post(self._signalled, number, time.monotonic())):
            if self._follow_edits:
                from runner.cli.supervision.edits import Edits

                self._edits = Edits(self._recipe.dirs, lambda: self._post(lambda: None))
            self._begin()
            while self._alive:
                self._step()
        if self._has_started:
            log.info("Stopped")
        ending.exit_by(self._deadline, self._code)
        return self._code

    def on_error(self, error: BaseException, ctx: Context) -> None:
        logs.log_error(error, ctx)
        if self._fail_fast and not logs.is_about_the_past(error):
            self._code = 1
            self._post(self._stop, f"{ctx.handler} failed, and --fail-fast is set")
            for generation in self._alive.copy():  # at once, or more runs would start meanwhile
                generation.request_stop()

    def on_ready(self, generation: Generation) -> None:
        self._post(self._took_over, generation)

    def on_end(self, generation: Generation) -> None:
        self._post(self._ended, generation)

    @property
    def _stopping(self) -> bool:
        return self._deadline < math.inf

    def _post(self, task: Callable[..., object], *details: object) -> None:
        self._tasks.put(partial(task, *details))

    def _step(self) -> None:
        due = min(self._deadline, self._systemd.due, self._edits.due if self._edits else math.inf)
        with suppress(Empty):
            self._tasks.get(timeout=max(0.0, min(due - time.monotonic(), _LONGEST_SLEEP)))()
        now = time.monotonic()
        if now >= self._deadline and self._alive:
            self._give_up(f"The grace time of {in_words(self._grace)} is over", _PATIENCE, None)
        if now >= self._systemd.due:
            lifecycle = None if self._stopping or self._current is None else self._current.lifecycle
            self._systemd.feed_watchdog(lifecycle.daemon.timer_late if lifecycle else 0.0)
        if self._edits is not None and self._edits.have_settled():
            self._wants_reload = True
        if self._wants_reload and not self._stopping:
            self._reload()

    def _begin(self) -> None:
        self._coming = Generation(self._recipe, self, self._current)
        self._alive.add(self._coming)

    def _reload(self) -> None:
        if (coming := self._coming) is not None:
            if self._current is None or time.monotonic() - coming.began_at < _STUCK_SECONDS:
                return
            if not coming.dismiss():
                return
            self._alive.remove(coming)
            log.warning("The last reload is still importing, and is given up for a newer one")
        self._wants_reload = False
        log.info("Reloading")
        self._systemd.reloading()
        self._begin()

    def _took_over(self, generation: Generation) -> None:
        previous, self._current, self._coming = self._current, generation, None
        if previous is not None and previous.lifecycle is not None:
            previous.lifecycle.retire()
        caller = generation.caller
        handlers = counted(len(caller.registry.by_name), "handler")
        if self._has_started:
            log.info("Reloaded: %s", handlers)
        else:
            where = ", ".join(self._recipe.dirs)
            message = "Started: %s from %s, as process %d. The store is %s"
            log.info(message, handlers, where, os.getpid(), caller.store.location)
        self._has_started = True
        if not self._stopping:
            self._systemd.ready(handlers)

    def _ended(self, generation: Generation) -> None:
        if generation not in self._alive:
            return
        self._alive.remove(generation)
        error, current = generation.error, self._current
        if generation is self._coming:
            self._coming = None
            daemon = current.lifecycle.daemon if current and current.lifecycle else None
            if error is not None and daemon is not None and not daemon.stopping:
                daemon.outlive_reload(reason := _explain(error))
                log.error("The reload failed, so the last good code keeps running. %s", reason)
                self._systemd.ready("The last reload failed")
            else:
                self._stop_after(generation)
        elif generation is current and not _was_replaced(generation):
            self._stop_after(generation)
        elif error is not None:
            log.error("The replaced code ended with an error", exc_info=error)
        if not self._stopping:
            self._post(gc.collect)  # modules and classes are cycles, which an idle process never looks for

    def _stop_after(self, generation: Generation) -> None:
        if (error := generation.error) is not None:
            if generation.lifecycle is None and isinstance(error, RunnerError):
                log.error("%s", _explain(error))
                self._code = exit_code_of(error)
            else:
                tracebacks.trim(error)
                log.error("Stopped by an error", exc_info=error)
                self._code = 1
        self._stop(None)

    def _signalled(self, number: int, at: float) -> None:
        name = signal.Signals(number).name
        if number == signals.HANGUP:
            self._wants_reload = True
        elif self._signalled_at == math.inf:
            self._stop(None)
            time.sleep(_ECHO_SECONDS)
            self._signalled_at = time.monotonic()
            message = "Stopping on %s: running handlers get %s to end. A second signal exits at once"
            log.info(message, name, in_words(self._grace))
        elif at > self._signalled_at:
            self._give_up(f"{name} came again", _HURRIED_PATIENCE, 128 + number)

    def _stop(self, reason: str | None) -> None:
        if self._stopping:
            return
        # Even with no grace, an idle daemon gets the moment that it needs to leave the store.
        self._deadline = time.monotonic() + max(self._grace, 0.1)
        self._alive = {generation for generation in self._alive if not generation.dismiss()}
        for generation in self._alive:
            generation.request_stop()
        self._systemd.stopping()
        if self._edits is not None:
            self._edits.close()
            self._edits = None
        if reason is not None:
            log.info("Stopping: %s", reason)

    def _give_up(self, reason: str, patience: float, code: int | None) -> None:
        if names := ending.abandon(self._alive, patience):
            log.warning("%s. Abandoned: %s", reason, some(names, 100))
        else:
            log.info("Stopped")
        ending.exit_now(code or self._code or int(bool(names)))


def _was_replaced(generation: Generation) -> bool:
    return generation.lifecycle is not None and generation.lifecycle.daemon.retiring


def _explain(error: BaseException) -> str:
    return without_passwords(str(error)) if isinstance(error, RunnerError) else tracebacks.summary(error)
