"""Riding out a store that cannot answer for now: locked, full, or out of reach."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from runner.errors import StoreUnavailable

if TYPE_CHECKING:
    from runner.daemon.daemon import Daemon

RETRY_SECONDS = 0.5
#: How long a shutdown waits for the store, before it leaves its last records to be found as interrupted.
_PATIENCE_SECONDS = 20.0


class Outage:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._failing: dict[object, float] = {}

    @property
    def hopeless(self) -> bool:
        now = self._daemon.engine.monotonic()
        return any(now - since > _PATIENCE_SECONDS for since in list(self._failing.values()))

    def patient(self, step: Callable[[], float | None]) -> Callable[[], float | None]:
        """The step, made to ask for another try when the store is unavailable."""

        def patient_step() -> float | None:
            daemon = self._daemon
            try:
                delay = step()
            except StoreUnavailable as error:
                if not self._failing:
                    daemon.log.warning("Waiting for the store: %s", error)
                self._failing.setdefault(step, daemon.engine.monotonic())
                return RETRY_SECONDS
            if self._failing and self._failing.pop(step, None) is not None and not self._failing:
                daemon.log.info("The store answers again")
            return delay

        return patient_step
