"""Notices when one run keeps other work from being done, and says so once."""

from __future__ import annotations

from collections import Counter
from typing import Any

from runner.declaring.handler import Handler
from runner.durations import in_words
from runner.errors import MissedRun
from runner.execution.environment import Environment
from runner.execution.executors.bundle import MOST_GIVEN_UP
from runner.execution.run import Run
from runner.runtime.lifecycle import Lifecycle, Phase
from runner.runtime.listings import shares_limit
from runner.runtime.overlap import OverlapGuard
from runner.runtime.placement import Placement
from runner.runtime.runs import Runs
from runner.wording import counted, some

#: A turn has waited too long after this; and no run counts as hung before it.
_LONG_SECONDS = 60.0
#: A turn has also waited too long once it has lost this many slots, over this much time.
_LOST_SLOTS, _LOSING_SECONDS = 3, 10.0
#: A run has hung once it has lasted this many times its usual time.
_TIMES_USUAL = 10
#: Stands for the usual time of a job whose handler has yet to succeed here.
_UNKNOWN_JOB_SECONDS = 360.0


class Stalls:
    """`look` runs on the scheduler's thread. Any thread may read its findings."""

    def __init__(
        self,
        env: Environment,
        lifecycle: Lifecycle,
        runs: Runs,
        placement: Placement,
        losing: dict[OverlapGuard, int],
    ) -> None:
        self._env, self._lifecycle, self._runs, self._placement = env, lifecycle, runs, placement
        self._losing = losing
        self._began = env.monotonic()
        self._reported: set[object] = set()
        self._first_seen: dict[object, float] = {}
        #: In sentences.
        self.problems: list[str] = []
        #: The handlers whose jobs cannot start here, since runs that have hung hold all that they need.
        self.stuck_jobs: list[str] = []

    def look(self) -> bool:
        """Say whether the findings have changed."""
        now = self._env.monotonic()
        found = self._waiting_turns(now) | self._hung_runs(now)
        for subject in found.keys() - self._reported:
            handler, problem, slot = found[subject]
            self._runs.report(handler, MissedRun(problem), scheduled_at=slot)
        is_news, self._reported = found.keys() != self._reported, set(found)
        problems = [problem for _, problem, _ in found.values()][:20] + self._general_problems(now)
        stuck = self._stuck_jobs(now)
        if stuck and not self.stuck_jobs:
            self._env.log.warning("Jobs of %s cannot start, behind runs that seem to have hung", some(stuck))
        is_news |= len(problems) != len(self.problems) or stuck != self.stuck_jobs
        self.problems, self.stuck_jobs = problems, stuck
        return is_news

    def _waiting_turns(self, now: float) -> dict[object, tuple[Handler, str, float | None]]:
        serial, found = self._placement.serial, {}
        blocker = serial.current
        turns = serial.waiting() if blocker is not None else []
        self._first_seen = {turn: self._first_seen.get(turn, now) for turn in turns}
        lost = {guard.latest: count for guard, count in self._losing.items()}
        for turn, seen in self._first_seen.items():
            request: Any = turn.request if isinstance(turn, Run) else None
            is_first_step = request is not None and not request.begun
            waited = now - (request.submitted_at or seen if is_first_step else seen)
            is_losing = is_first_step and lost.get(request, 0) >= _LOST_SLOTS and waited >= _LOSING_SECONDS
            handler: Handler = turn.handler  # type: ignore[attr-defined]
            if blocker is not None and (waited >= _LONG_SECONDS or is_losing):
                problem = (
                    f"{handler.name} has waited {in_words(round(waited))} for its turn, behind "
                    f"{blocker.name}. Give that @thread, and @timeout if it can hang."
                )
                found[turn] = handler, problem, request and request.scheduled_at
        return found

    def _hung_runs(self, now: float) -> dict[object, tuple[Handler, str, float | None]]:
        found: dict[object, tuple[Handler, str, float | None]] = {}
        lost = {guard.latest: count for guard, count in self._losing.items()}
        for run in self._env.running.copy() if lost else ():
            request: Any = run.request
            if (slots := lost.get(request)) is None:
                continue
            age, usual = now - (run.began or now), self._usual(run)
            # With no run to compare it with, its schedule's period stands for its usual time.
            if age >= _LONG_SECONDS and (
                slots >= _TIMES_USUAL if usual is None else age >= _TIMES_USUAL * usual
            ):
                problem = (
                    f"{request.handler.name} has lost {counted(slots, 'slot')}, because a run of "
                    f"{run.handler.name} has lasted {in_words(round(age))}. Give it @timeout if it can hang."
                )
                found[run] = request.handler, problem, request.scheduled_at
        return found

    def _general_problems(self, now: float) -> list[str]:
        problems = []
        if self._lifecycle.phase is Phase.STARTING and now - self._began >= _LONG_SECONDS:
            names = some(sorted({run.handler.name for run in self._runs.open.copy()})) or "the last process"
            problems.append(f"Nothing has fired yet: start-up is still waiting for {names}.")
        if (count := len(self._env.executors.given_up)) > MOST_GIVEN_UP:
            problems.append(
                f"{count} threads have outlived their @timeout, and each past {MOST_GIVEN_UP} takes a "
                "worker's place. Restart it, and give those handlers @process."
            )
        return problems

    def _stuck_jobs(self, now: float) -> list[str]:
        env, placement = self._env, self._placement
        # For each limiter and executor, how many of its places the hung runs take.
        hung_in, is_all_hung = Counter[object](), dict[Handler, bool]()
        for run in env.running.copy():
            has_hung = not run.blocking and self._has_hung(run, now)
            is_all_hung[run.handler] = has_hung and is_all_hung.get(run.handler, True)
            if has_hung:
                hung_in.update(run.limiters[: run.places])
                hung_in[run.executor] += run.keeps_thread and not run.lingering
        if not hung_in:
            return []
        stuck = []
        for handler in env.registry.handlers:
            state, executors = env.states[handler], env.executors
            own = placement.workers if placement.takes_a_thread(state) else executors.coroutine_places
            needs = own, state.limiter, executors.children if handler.process else None
            is_full = any(each is not None and hung_in[each] >= max(1, each.places) for each in needs)
            # Other workers may have the rest of a shared limit, so `health` looks at them all together.
            if is_full or (is_all_hung.get(handler) and shares_limit(handler)):
                stuck.append(handler.name)
        return stuck

    def _has_hung(self, run: Run, now: float) -> bool:
        age = now - (run.began or now)
        if age < _LONG_SECONDS:
            return False
        usual = self._usual(run)
        return age >= _TIMES_USUAL * (_UNKNOWN_JOB_SECONDS if usual is None else usual)

    def _usual(self, run: Run) -> float | None:
        has_succeeded = run.state.executed > run.state.failed
        return self._runs.usual_seconds.get(run.handler, 0.0 if has_succeeded else None)
