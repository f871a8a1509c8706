"""The parts of a scheduler that its guards, sources and heartbeat all work with."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from runner.execution.environment import Environment
from runner.execution.executors.serial import SerialExecutor
from runner.execution.timer import Timer
from runner.runtime.journal import Journal
from runner.runtime.lifecycle import Lifecycle
from runner.runtime.pauses import Pauses
from runner.runtime.queueing import Queueing
from runner.runtime.runs import Runs


class SchedulerCore(NamedTuple):
    env: Environment
    lifecycle: Lifecycle
    pauses: Pauses
    runs: Runs
    timer: Timer
    serial: SerialExecutor
    journal: Journal | None  # None if no history is kept
    arguments: Mapping[str, Any]
    started_at: float
    warn: Callable[..., None]
    #: Whether an operator has paused the handler of that name, and so in every process.
    is_paused_everywhere: Callable[[str], bool]
    #: The members that this one replaces or is replaced by. They share its per-process handlers.
    peers: Callable[[], Collection[int]]
    queueing: Queueing | None = None
