"""A scheduler's background loops, and how they ride out a store that fails."""

from __future__ import annotations

import threading
from typing import NamedTuple

from runner.errors import StoreError, StoreUnavailable
from runner.execution.environment import Environment
from runner.execution.service import Service, Step
from runner.runtime.lifecycle import Lifecycle

RETRY_SECONDS = 0.5
#: How long a shutdown waits for the store, before it leaves its last records to be found as interrupted.
_SHUTDOWN_SECONDS = 20.0
#: An error that is not known to pass, such as a damaged page, stops the scheduler if it lasts this long.
_LASTING_SECONDS = 10.0
#: An outage this long is ill health.
_UNHEALTHY_SECONDS = 5.0
#: One kind of warning about one subject is logged at most this often.
_WARNING_SECONDS = 60.0


class _Outage(NamedTuple):
    since: float
    error: StoreError


class Services:
    def __init__(self, env: Environment, lifecycle: Lifecycle) -> None:
        self._env = env
        self._lifecycle = lifecycle
        self.all: list[Service] = []
        self._lock = threading.Lock()
        self._outages: dict[Step, _Outage] = {}
        self._warned: dict[object, float] = {}

    def add(self, name: str, step: Step, every: float = 3600.0) -> Service:
        """A loop that lasts as long as the scheduler. When the store fails, its step is tried again."""

        def guarded() -> float | None:
            try:
                delay = step()
            except StoreError as error:
                return self._failed(step, error)
            if self._outages:
                self._recovered(step)
            return delay

        self.all.append(service := Service(name, guarded, self._lifecycle.break_down, every))
        return service

    @property
    def cannot_settle(self) -> bool:
        """Whether a shutdown should stop waiting for what has yet to be written."""
        return self._lifecycle.is_broken or self.has_given_up_on_store

    @property
    def is_failing(self) -> bool:
        return bool(self._outages)

    @property
    def has_given_up_on_store(self) -> bool:
        return bool(self._lasting(_SHUTDOWN_SECONDS))

    @property
    def lasting_error(self) -> StoreError | None:
        """One that a service still meets, and that is not known to pass."""
        errors = (each.error for each in self._outages.copy().values())
        return next((error for error in errors if not isinstance(error, StoreUnavailable)), None)

    def problems(self) -> list[str]:
        lasting = self._lasting(_UNHEALTHY_SECONDS)
        outages = self._outages.copy().values()
        failing = [
            each for each in outages if each in lasting or not isinstance(each.error, StoreUnavailable)
        ]
        return [f"Work is held up by the store. {each.error}" for each in failing[:1]]

    def warn(self, subject: object, message: str, *details: object) -> None:
        now = self._env.monotonic()
        with self._lock:
            if now - self._warned.get(subject, -_WARNING_SECONDS) < _WARNING_SECONDS:
                return
            self._warned[subject] = now
        self._env.log.warning(message, *details)

    def _lasting(self, seconds: float) -> list[_Outage]:
        now = self._env.monotonic()
        return [each for each in self._outages.copy().values() if now - each.since > seconds]

    def _failed(self, step: Step, error: StoreError) -> float:
        now, may_pass = self._env.monotonic(), isinstance(error, StoreUnavailable)
        with self._lock:
            is_news = not any(
                isinstance(each.error, StoreUnavailable) == may_pass for each in self._outages.values()
            )
            before = self._outages.get(step)
            is_same = before is not None and isinstance(before.error, StoreUnavailable) == may_pass
            outage = self._outages[step] = _Outage(before.since if before and is_same else now, error)
        if not may_pass and now - outage.since >= _LASTING_SECONDS:
            raise error
        if is_news and may_pass:
            self._env.log.warning("Waiting for the store: %s", error)
        elif is_news:
            self._env.log.error("The store has failed, and is tried again: %s", error)
        return RETRY_SECONDS

    def _recovered(self, step: Step) -> None:
        with self._lock:
            is_over = self._outages.pop(step, None) is not None and not self._outages
        if is_over:
            self._env.log.info("The store answers again")
