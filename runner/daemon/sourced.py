"""What every run that a daemon starts comes to when it ends, be it a slot's, an item's or a job's."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from runner.execution.run import Chain, Run

if TYPE_CHECKING:
    from runner.daemon.daemon import Daemon
    from runner.execution.timer import Timer
    from runner.stores.records import RunState


class SourcedChain(Chain):
    daemon: Daemon
    #: The result of a first step.
    result: Any = None

    @property
    def timer(self) -> Timer:
        return self.daemon.timer

    def ended(self, run: Run, result: Any, error: BaseException | None) -> None:
        daemon = self.daemon
        if daemon.observer is not None:
            daemon.observer(run, result, error)
        if error is None:
            run.state.streak = 0
            if run.parent is None:
                self.result = result
            if daemon.history is not None:
                self.record(run, "succeeded")
            return
        self.fail(run, error)
        if run.lingering is not None:
            daemon.forget(run)

    def record(self, run: Run, state: RunState, error: str | None = None) -> None:
        """Put the run in the history, if its kind is kept there."""

    def fail(self, run: Run, error: BaseException) -> None:
        """Write the failure down, and tell `daemon.failed`."""
        raise NotImplementedError
