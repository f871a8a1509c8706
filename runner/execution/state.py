"""What a caller knows about each of its handlers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from runner.declaring.handler import Handler
from runner.execution.gate import Gate

if TYPE_CHECKING:
    from datetime import datetime


class HandlerState:
    """Counts are updated without a lock: CPython never switches threads inside `count += 1`."""

    __slots__ = (
        "executed",
        "failed",
        "gate",
        "gave_up",
        "handler",
        "is_bare",
        "last_error",
        "marks",
        "signature",
        "since",
        "skipped",
        "streak",
        "supplied",
        "whole",
    )

    def __init__(self, handler: Handler) -> None:
        self.handler = handler
        self.marks = handler.marks
        self.signature = handler.signature
        #: Whether it declares `ctx` or `partial`.
        self.supplied = self.signature.supplied
        takes_nothing = not self.signature.parameters and not self.signature.takes_any
        #: Whether an attempt is just `function()`, on this thread.
        self.is_bare = takes_nothing and not self.marks.timeout and not self.marks.process
        self.reset_gate()
        self.executed = self.failed = self.skipped = 0
        #: Failed runs in a row, among those that sources fired.
        self.streak = 0
        self.gave_up = False
        self.last_error: str | None = None
        #: Once a daemon has it: when its next run's period began, and whether that was at a slot.
        self.since = 0.0
        self.whole = False

    def reset_gate(self) -> None:
        self.gate = Gate(self.marks.limit) if self.marks.limit else None


class States(dict[Handler, HandlerState]):
    def __missing__(self, handler: Handler) -> HandlerState:
        return self.setdefault(handler, HandlerState(handler))


class HandlerStatus(dict[str, Any]):
    """One handler in `status()`. Read it by key or by attribute."""

    #: Runs under way, those that wait for a retry or have outlived their timeout included.
    running: int
    #: Runs that have ended, and how many of them failed.
    executed: int
    failed: int
    #: Slots passed over because a run was still going, or the handler was paused.
    skipped: int
    #: The age in seconds of the oldest run under way; 0 if there is none.
    busy: float
    last_error: str | None
    next_at: datetime | None

    if not TYPE_CHECKING:  # or a type checker would accept any name

        def __getattr__(self, name: str) -> Any:
            try:
                return self[name]
            except KeyError:
                raise AttributeError(name) from None
