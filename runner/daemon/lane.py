"""Plain handlers taking turns on the thread that called `run()`."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import repeat
from operator import attrgetter
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from runner.daemon.firing import Firing
from runner.declaring.handler import Handler
from runner.durations import in_words
from runner.execution.run import Run
from runner.execution.step import advance
from runner.wording import some

if TYPE_CHECKING:
    from runner.daemon.daemon import Daemon

#: A turn that takes this long is named in the log, with the handlers that it kept waiting.
_NOTICEABLE_SECONDS = 1.0
_CROWD = 500


class _Errand:
    """A task that is no run, but takes its handler's turn."""

    def __init__(self, handler: Handler, task: Callable[[], object]) -> None:
        self.handler, self._task = handler, task

    def __call__(self) -> None:
        self._task()


Turn = Run | _Errand


class Lane:
    """Turns go in rounds, each in priority order, so that a busy loop cannot starve anyone."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._turns: deque[Turn] = deque()
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._round: list[Turn] = []
        self._asleep = False
        #: Plain handlers share these, as they would on any one thread.
        self.variables = daemon.variables.copy()
        #: Whose turn it is.
        self.current: Handler | None = None

    def __bool__(self) -> bool:
        return bool(self._turns or self._round)

    def put(self, handler: Handler, task: Callable[[], object]) -> None:
        self._turns.append(task if type(task) is Run else _Errand(handler, task))
        if self._asleep:
            self.wake()

    def wake(self) -> None:
        """Safe in a signal handler."""
        self._asleep = False
        self._bell.put(None)

    def wait(self, seconds: float) -> None:
        self._asleep = True
        if not self:
            with suppress(Empty):
                self._bell.get(timeout=seconds)
        self._asleep = False

    def take_round(self) -> None:
        daemon, turns, monotonic = self._daemon, self._round, self._daemon.engine.monotonic
        if not turns:
            turns += map(deque.popleft, repeat(self._turns, len(self._turns)))
            if len(turns) > 1:
                turns.sort(key=attrgetter("handler.rank"))
                turns.reverse()
        _freed_afterwards = turns.copy() if len(turns) > _CROWD else None  # so that no turn waits for that
        began = monotonic()
        try:
            while turns:
                task = turns.pop()
                self.current = task.handler
                if type(task) is not Run:
                    task()
                elif not (daemon.stopping and _drop_at_stop(task)):
                    advance(task)
                if daemon.interruption is not None:
                    return
                ended = monotonic()
                if ended - began >= _NOTICEABLE_SECONDS:
                    self._name_delay(task.handler, ended - began)
                began = ended
        finally:
            self.current = None

    def _name_delay(self, slow: Handler, seconds: float) -> None:
        waiting = [*reversed(self._round), *self._turns.copy()]
        chain = self._daemon.engine.registry.reachable([slow])
        names = list(dict.fromkeys(turn.handler.name for turn in waiting if turn.handler not in chain))
        if names:
            message = "%s took %s and delayed %s. Give it @thread to let them run beside it"
            self._daemon.warn(("delay", slow), message, slow.name, in_words(seconds), some(names, 5))


def _drop_at_stop(task: Run) -> bool:
    return isinstance(task.chain, Firing) and task.chain.drop_at_stop(task)
