"""Turns the attempts of sourced runs into records. A job's attempts are recorded with its outcome."""

from __future__ import annotations

from runner.execution import tracebacks
from runner.execution.briefs import cause_of, in_brief
from runner.execution.environment import Environment
from runner.execution.ids import new_id
from runner.execution.run import Run, RunOutcome
from runner.runtime.journal import Journal
from runner.stores.records import RunRecord, RunState


class History:
    def __init__(self, env: Environment, journal: Journal) -> None:
        self._env = env
        self._journal = journal

    def started(self, run: Run, origin: str) -> None:
        self._record(run, origin, "running")

    def ended(
        self,
        run: Run,
        origin: str,
        outcome: RunOutcome,
        error: BaseException | None,
        in_full: bool = True,
        result: object = None,
    ) -> None:
        """Unless `in_full`, a silent success is only counted, and a run that never began leaves nothing."""
        if error is not None:
            text = str(error) if outcome == "interrupted" else tracebacks.full_text(error)
            self._record(run, origin, outcome if outcome in ("interrupted", "retried") else "failed", text)
        elif outcome != "skipped" and (in_full or run.output is not None):
            self._record(run, origin, "succeeded", result=None if result is None else in_brief(result))
        elif outcome != "skipped":
            self._journal.count(run.handler.name, origin, _source_of(run))
        elif in_full:
            was_paused = getattr(run.request, "was_paused", False)
            reason = "At shutdown it was still waiting for its turn or its @limit."
            self._record(run, origin, "skipped", "It was paused." if was_paused else reason)

    def _record(
        self, run: Run, origin: str, state: RunState, error: str | None = None, result: str | None = None
    ) -> None:
        now, monotonic = self._env.clock.now(), self._env.monotonic()
        finished = now if run.finished is None else now - (monotonic - run.finished)
        self._journal.record(
            RunRecord(
                new_id() if state == "retried" else run.id,  # the run itself goes on
                run.handler.name,
                origin,
                _source_of(run),
                state,
                now if run.began is None else now - (monotonic - run.began),
                run.request.scheduled_at,
                None if state == "running" else finished,
                run.attempt + (state == "running"),
                error,
                run.id if state == "retried" else run.parent,
                None,
                1,
                result,
                cause_of(run.request.source, run.arguments),
            )
        )


def _source_of(run: Run) -> str:
    return run.request.source if run.parent is None else "chain"
