"""Lets each of a crowd's plain runs start without waiting for the last one's count, record and release.

For a run that simply succeeded, those wait in the inbox of the scheduler's thread. They are ahead of any
later slot or poke there, so no overlap guard takes the run for one that is still going.
"""

from __future__ import annotations

from collections import deque
from typing import Any

from runner.execution import steps
from runner.execution.environment import Environment
from runner.execution.run import Run
from runner.execution.timer import Timer
from runner.runtime.failures import Failures
from runner.runtime.requests import SourceRequest

#: Ends are put off for this long after a crowd's start, for each of its runs. Quick handlers need less.
_SECONDS_A_RUN = 5e-6
#: Any other result might have changed by the time that it is recorded.
_UNCHANGING = frozenset({bool, int, float, str})


class LateEnds:
    def __init__(self, env: Environment, timer: Timer, failures: Failures) -> None:
        self._env, self._timer, self._streaks = env, timer, failures.streaks
        self._monotonic = env.monotonic
        self._ended: deque[Run] = deque()
        #: How many timers have yet to wake the scheduler's thread for them.
        self._wakeups = 0

    def allow(self, runs: list[Run]) -> None:
        """They are about to take their turns. On the scheduler's thread."""
        take = self._take
        for run in runs:
            run.end_later = take
        if runs:
            self._wakeups += 1
            self._timer.call_later(len(runs) * _SECONDS_A_RUN, self._time_is_up)

    def _take(self, run: Run, result: Any) -> bool:
        """On the run's thread. It leaves any end that a later turn could depend on."""
        request: SourceRequest = run.request  # type: ignore[assignment]
        if not self._wakeups or request.open_steps or run.output or run.lingering:
            return False
        if (result is not None and type(result) not in _UNCHANGING) or run.handler in self._streaks:
            return False
        run.finished, run.recorder, request.result = self._monotonic(), None, result
        self._ended.append(run)
        if len(self._ended) == 1:
            self._timer.post(self._end_all)
        if not self._wakeups:  # the last has come meanwhile
            self._timer.service.wake()
        return True

    def _time_is_up(self) -> None:
        self._wakeups -= 1
        self._end_all()  # one that was posted during this batch of callbacks has woken nobody

    def flush(self) -> None:
        """On any thread, before it leaves the store, which would otherwise have them as interrupted."""
        self._end_all(is_on_scheduler=False)

    def _end_all(self, is_on_scheduler: bool = True) -> None:
        while self._ended:
            try:
                run = self._ended.popleft()
            except IndexError:  # `flush` is at it too
                return
            request: SourceRequest = run.request  # type: ignore[assignment]
            request.ended_late = is_on_scheduler
            steps.end(self._env, run, request.result)
