"""Deletes old history and finished jobs, every few minutes or after many new rows."""

from __future__ import annotations

from collections.abc import Callable

from runner.errors import StoreError
from runner.execution.environment import Environment
from runner.runtime.lifecycle import Lifecycle
from runner.runtime.services import Services
from runner.stores.protocol import Store
from runner.stores.records import Retention

_PRUNE_SECONDS = 300.0
_PRUNE_AFTER_ROWS = 20_000


class Pruner:
    """It has a thread of its own, so that a slow prune delays no heartbeat."""

    def __init__(
        self,
        env: Environment,
        lifecycle: Lifecycle,
        services: Services,
        store: Store,
        rows_written: Callable[[], int],
    ) -> None:
        self._env, self._lifecycle, self._services, self._store = env, lifecycle, services, store
        self._rows_written = rows_written
        self._pruned_at, self._pruned_rows = env.monotonic() - _PRUNE_SECONDS, 0
        self._service = services.add("runner-pruner", self._step)

    def wake_if_due(self) -> None:
        if self._is_due():
            self._service.wake()

    def _is_due(self) -> bool:
        is_overdue = self._env.monotonic() - self._pruned_at >= _PRUNE_SECONDS
        return is_overdue or self._rows_written() - self._pruned_rows > _PRUNE_AFTER_ROWS

    def _step(self) -> None:
        if not self._is_due() or self._lifecycle.is_ending:
            return
        rows = self._rows_written()
        try:
            self._store.prune(Retention())
        except StoreError as error:  # only a warning, so that no shutdown waits for it
            self._services.warn("prune", "Old history is not pruned for now: %s", error)
        self._pruned_at, self._pruned_rows = self._env.monotonic(), rows
